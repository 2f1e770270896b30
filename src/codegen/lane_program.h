/* A program of runtime/cpu/rt-lanes.h, as the FPGA targets make it and the cpu target ships it. */
#ifndef TJ_CODEGEN_LANE_PROGRAM_H
#define TJ_CODEGEN_LANE_PROGRAM_H

#include "cpu/rt-lanes.h"
#include "trijet/base.h"

typedef struct {
    const rt_program *start;
    size_t size;
    tj_strings faults;  /* what each means, from 1 */
    const char *legend; /* lines of a C comment that name the watches and the traces */
    int trace_count;
} tj_lane_program;

#endif
