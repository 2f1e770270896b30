/* What the driver knows of a target. Only targets.c names one, and emulation.c the host. */
#ifndef TJ_DRIVER_TARGET_H
#define TJ_DRIVER_TARGET_H

#include "targets/fpga/hardware.h"
#include "trijet/flow.h"

typedef struct {
    const char *name;
    const char *flow;                           /* null for hardware: see design.h */
    tj_status (*add_to)(tj_registry *registry); /* may be null */
    tj_status (*write)(tj_graph *graph, tj_product_files *product); /* of the library */
    const tj_hardware *hardware;                                    /* or null */
    /* May be null. Adds the settings that it works out for itself, once it has been chosen. */
    tj_status (*settle)(tj_arena *arena, tj_attrs *settings);
    const char *widening;    /* the flow, if any, that turns its arithmetic on halves into f32 */
    bool has_fp16, has_bf16; /* as its precision */
    bool is_simulated;       /* its times mean nothing */
    /* May be null. As tj_cpu_measure_roofline. */
    tj_status (*measure_roofline)(tj_arena *arena, const char *cpu, int threads, double footprint,
                                  json_t **roofline);
} tj_target;

/* The first is the default, and the last has no name. */
extern const tj_target tj_targets[];
tj_status tj_find_target(tj_arena *arena, const char *name, const tj_target **target);
/* The first that has hardware: that of hls4ml's commands and projects. */
const tj_target *tj_default_hardware_target(void);

/* An option that names a kind of machine. It may be given with any target. */
typedef struct {
    const char *name; /* also of the setting that it gives */
    /* Checks a choice, and turns "native" into what this machine has. */
    tj_status (*resolve)(tj_arena *arena, const char *choice, const char **resolved);
} tj_machine_option;
/* The first is the host's, which starts as "native", and the last has no name. */
extern const tj_machine_option tj_machine_options[];

/* "cpu, cuda, ...". */
const char *tj_target_names(tj_arena *arena);
/* Fails for operators that only a target's own programs may hold. */
tj_status tj_refuse_inner_ops(const tj_graph *model);

#endif
