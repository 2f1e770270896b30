/* The memory plan, on random lives: from a few buffers at a time to thousands. */
#include <stdlib.h>

#include "codegen/memory_plan.h"
#include "support.h"

static tj_memory_plan random_plan(fixture *f, int count, int longest_life, unsigned seed)
{
    tj_exprs *pool = &tj_module_new(&f->arena)->exprs;
    tj_memory_plan plan = {0};
    for (int i = 0; i < count; i++) {
        tj_expr unit = rand_r(&seed) % 2 ? tj_symbol(pool, "n") : tj_number(pool, 50);
        tj_expr bytes = tj_scaled(unit, (int64_t)(1 + rand_r(&seed) % 5) * TJ_BUFFER_ALIGNMENT);
        TJ_PUSH(&f->arena, plan.buffers,
                (tj_buffer){bytes, i / 2, i / 2 + rand_r(&seed) % longest_life});
    }
    tj_plan_memory(&f->arena, &plan);
    return plan;
}

/* Stacks the buffers as generated code does. */
static void assert_apart(fixture *f, const tj_memory_plan *plan, int64_t n)
{
    const tj_buffer *buffers = plan->buffers.at;
    int64_t *starts = TJ_NEW(&f->arena, int64_t, plan->buffers.count),
            *ends = TJ_NEW(&f->arena, int64_t, plan->buffers.count);
    for (const int *i = plan->bottom_up; i < plan->bottom_up + plan->buffers.count; i++) {
        for (int k = 0; k < buffers[*i].beneath.count; k++)
            starts[*i] = tj_max(starts[*i], ends[buffers[*i].beneath.at[k]]);
        ends[*i] = starts[*i] + tj_evaluate(buffers[*i].bytes, &n);
    }
    for (int i = 0; i < plan->buffers.count; i++)
        for (int k = i + 1;
             k < plan->buffers.count && buffers[k].first_step <= buffers[i].last_step; k++)
            assert_true(ends[i] <= starts[k] || ends[k] <= starts[i]);
}

static void keeps_live_buffers_apart_at_every_size(void **state)
{
    for (int life = 1; life < 2000; life *= 3) {
        tj_memory_plan plan = random_plan(*state, 1500, life, (unsigned)life);
        for (int64_t n = 1; n <= 1000; n *= 10)
            assert_apart(*state, &plan, n);
        assert_in_range(plan.size, plan.most_live, plan.most_live * 3 / 2);
    }
}

/* Pairs of these would fill 20 GB. */
static void plans_a_crowd_in_linear_room(void **state)
{
    tj_memory_plan plan = random_plan(*state, 50000, 1000000, 1);
    int64_t entries = 0;
    for (int i = 0; i < plan.buffers.count; i++)
        entries += plan.buffers.at[i].beneath.count;
    assert_in_range(entries, 1, 2 * plan.buffers.count);
    assert_in_range(plan.size, plan.most_live, plan.most_live * 11 / 10);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(keeps_live_buffers_apart_at_every_size),
        TEST(plans_a_crowd_in_linear_room),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
