/* The report's data. Each part adds to a JSON object, which the page in runtime/report/ shows. */
#ifndef TJ_DRIVER_REPORT_REPORT_H
#define TJ_DRIVER_REPORT_REPORT_H

#include "driver/model.h"

typedef struct {
    tj_arena *arena;
    const tj_folder *folder;
    trijet_model *model;        /* null if it cannot run here */
    const trijet_array *inputs; /* the user's, or null */
    json_t *data;
} tj_report_draft;

/* page.c: tells the reader why something is missing, but not where the folder is. */
void tj_add_remark(const tj_report_draft *r, tj_status reason, const char *missing);

/* timing.c: "timing" and "roofline". It fails only if the user's inputs do. */
tj_status tj_add_timing(const tj_report_draft *r, double seconds);
/* layouts.c: "holders", for each of the manifest's layouts. */
void tj_add_holders(const tj_report_draft *r);
/* ranges.c: "on_inputs", the layers of a design as they are on the user's inputs. */
tj_status tj_add_ranges(const tj_report_draft *r);

#endif
