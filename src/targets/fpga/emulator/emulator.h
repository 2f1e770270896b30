/* Lowering a graph of one sample to a program that runs a sample in each lane. */
#ifndef TJ_TARGETS_FPGA_EMULATOR_EMULATOR_H
#define TJ_TARGETS_FPGA_EMULATOR_EMULATOR_H

#include "codegen/lane_program.h"
#include "trijet/builder.h"

/* A step of the kind RT_HOST, which works on the interpreter's cells. */
typedef struct {
    enum { TJ_HOST_MAP, TJ_HOST_COMBINE, TJ_HOST_SUM, TJ_HOST_TO_FLOAT } task;
    const tj_node *node; /* a map, or a reduce */
    tj_elem elem;        /* of the result */
} tj_host_step;

typedef struct {
    const char *layer, *role;
    tj_elem type;
} tj_watched;

typedef struct {
    const char *name;
    const tj_value *value;
} tj_trace;

typedef struct {
    tj_lane_program program;
    TJ_VEC(tj_watched) watches; /* by number */
    TJ_VEC(tj_trace) traces;
    tj_elem *limits; /* by input: the type that it must lie in, if that is fixed point */
    TJ_VEC(tj_host_step) host_steps;
} tj_emulation;

/* A program for this process has doubles in all its ports, sights what comes to each watch, and may
 * hold steps for the host. The graph and its module are left as they were. */
tj_status tj_fpga_emulation(tj_arena *arena, const tj_graph *graph, bool is_for_this_process,
                            tj_emulation *emulation);
/* The type of a port's elements in a program that is not for this process. */
tj_elem tj_emulated_port(tj_elem own);

#endif
