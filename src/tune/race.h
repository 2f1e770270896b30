/* Measuring. Candidates are timed where they will run: a variant of the whole model, with one
 * candidate at each kernel, takes turns with the default model. So each sees the real model's data
 * and the state of its caches. A race runs in a child process, which a candidate can crash. */
#ifndef TJ_TUNE_RACE_H
#define TJ_TUNE_RACE_H

#include "tune/tuner.h"

typedef struct {
    double seconds;     /* of the default */
    double ratio;       /* of the variant's time to that: the median of the turns */
    double worse_ratio; /* their upper quartile */
} tj_lap;

typedef struct {
    enum { TJ_RACE_BUILDING, TJ_RACE_ON_DEFAULT, TJ_RACE_ON_VARIANT, TJ_RACE_FINISHED } stage;
    int site; /* the kernel that was running, or that gave another result */
    char trouble[512];
    tj_lap laps[]; /* by site, then that of the whole model */
} tj_outcome;

typedef struct {
    const tj_tuner *tuner;
    tj_graph *graph;
    tj_nodes sites; /* its kernels */
    bool is_whole;  /* the target may merge kernels, so only whole runs are timed and compared */
    const char *folder;
    tj_outcome *outcome; /* of the last race */
} tj_track;

/* Builds the default model. */
tj_status tj_track_open(tj_track *track);
/* Takes a choice for each site, where one with no generator keeps the default. Fails only if racing
 * cannot go on; a candidate's failure is in the outcome. */
tj_status tj_race(tj_track *track, const tj_choice *choices, double seconds);

#endif
