/* What the driver knows of a target. Only targets.c names one. */
#ifndef TJ_DRIVER_TARGET_H
#define TJ_DRIVER_TARGET_H

#include "targets/fpga/hls/hls.h"
#include "trijet/flow.h"

/* What a target whose product is a design for an FPGA adds to the emulator. */
typedef struct {
    /* Adds the project's files, under relative paths. */
    tj_status (*write)(const tj_graph *graph, tj_product_files *files);
    /* Runs a written project. `*kept` starts null, and may hold in `arena` what later calls use. */
    tj_status (*simulate)(tj_arena *arena, void **kept, const char *folder, int64_t samples,
                          const double *const *inputs, double *const *outputs);
    /* These two drive the vendor's tool, and may be null. */
    tj_status (*build)(tj_arena *arena, const char *folder, tj_hls_steps steps);
    tj_status (*report)(tj_arena *arena, const char *folder, json_t **report);
    /* Runs before anything is made of a design, and may be null. */
    tj_status (*check)(const tj_graph *design);
} tj_hardware;

typedef struct {
    const char *name;
    const char *flow;                           /* null for hardware: see design.h */
    tj_status (*add_to)(tj_registry *registry); /* may be null */
    tj_status (*write)(tj_graph *graph, tj_product_files *product); /* of the library */
    const tj_hardware *hardware;                                    /* or null */
    /* May be null. Adds the settings that it works out for itself, once it has been chosen. */
    tj_status (*settle)(tj_arena *arena, tj_attrs *settings);
    bool has_fp16, has_bf16; /* as its precision */
} tj_target;

/* The first is the default, and the last has no name. */
extern const tj_target tj_targets[];
tj_status tj_find_target(tj_arena *arena, const char *name, const tj_target **target);
/* The first that has hardware: that of hls4ml's commands and projects. */
const tj_target *tj_default_hardware_target(void);

#endif
