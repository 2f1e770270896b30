/* The search among candidates. Equal kernels are tuned together, as one kind. Every race tries the
 * next candidate of each kind. The best ones then race again, and must win once more, alone and as
 * a whole model. */
#ifndef TJ_TUNE_SEARCH_H
#define TJ_TUNE_SEARCH_H

#include "tune/race.h"

typedef struct {
    json_t *entry;      /* of the records */
    tj_choices all;     /* that generators offer; the default is first */
    tj_choices untried; /* the next one last */
    tj_choice racing;
    bool is_open; /* its choice is still to be made */
    TJ_VEC(int) sites;
} tj_kernel_kind;

typedef struct {
    const tj_tuner *tuner;
    tj_graph *graph;
    tj_arena *arena;
    json_t *known, *used; /* entries by key: all that were read, and this model's */
    const char *file, *cache;
    int64_t budget; /* in seconds */
    double deadline;
    TJ_VEC(tj_kernel_kind *) kinds;
    tj_track track;
} tj_search;

/* Gives the entry of each open kind its times and its choice, and saves them as it goes. */
tj_status tj_measure_kinds(tj_search *s);
/* For the "choice" of an entry, or one of its "candidates". */
bool tj_is_record_of(const json_t *record, tj_choice choice);

#endif
