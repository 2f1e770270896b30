/* Placing intermediate results in one workspace. */
#ifndef TJ_CODEGEN_MEMORY_PLAN_H
#define TJ_CODEGEN_MEMORY_PLAN_H

#include "trijet/expr.h"

enum { TJ_BUFFER_ALIGNMENT = 64 };

typedef struct {
    tj_expr bytes;
    int first_step, last_step;
    /* The plan is made for typical sizes. At other sizes it holds if each buffer starts at the
     * highest end of those beneath it. */
    int64_t offset, size;
    TJ_VEC(int) beneath;
    bool has_slot;
} tj_buffer;

typedef struct {
    TJ_VEC(tj_buffer) buffers;
    int *bottom_up; /* the buffers, each after those beneath it */
    int64_t size, most_live;
} tj_memory_plan;

void tj_plan_memory(tj_arena *arena, tj_memory_plan *plan);

#endif
