/* Runs the emulator's programs. RT_USED_32, RT_USED_64 and RT_USED_WIDE may be defined first, with
 * a bit for each operation on such lanes, so that no other is compiled. */
#ifndef TRIJET_RT_LANES_RUN_H
#define TRIJET_RT_LANES_RUN_H

#include "rt-lanes_blocks.h"
#include "rt-lanes_ports.h"
#include "rt-lanes_wide.h"

#ifndef RT_USED_32
#define RT_USED_32 UINT32_MAX
#define RT_USED_64 UINT32_MAX
#define RT_USED_WIDE UINT32_MAX
#endif

#define RT_INT int32_t
#define RT_UINT uint32_t
#define RT_OWN(name) name##_32
#include "rt-lanes_typed.h"

#define RT_INT int64_t
#define RT_UINT uint64_t
#define RT_OWN(name) name##_64
#include "rt-lanes_typed.h" // NOLINT(readability-duplicate-include)

#define RT_BLOCKS(name, op)                                                        \
    static __attribute__((noinline)) void name(const rt_tile *t, const rt_step *s) \
    {                                                                              \
        if (RT_USED_32 >> op & 1)                                                  \
            rt_sum_blocks(t, s, op);                                               \
    }
RT_BLOCKS(rt_sum_pairs, RT_SUM_PAIRS)
RT_BLOCKS(rt_sum_short, RT_SUM_SHORT)
RT_BLOCKS(rt_sum_plain, RT_SUM_PLAIN)

typedef void rt_host_runner(rt_tile *t, const rt_step *s);

RT_INLINE void rt_run_step(rt_tile *t, const rt_step *s, rt_host_runner *run_on_host)
{
    if (run_on_host && s->op == RT_HOST)
        run_on_host(t, s);
    else if (s->op == RT_LOAD)
        rt_load_port(t, s);
    else if (s->op == RT_STORE)
        rt_store_port(t, s);
    else if (s->op == RT_SIGHT && s->kind >= RT_WIDE)
        rt_sight_wide(t, s);
    else if (RT_USED_WIDE && (s->kind == RT_WIDE || (s->op == RT_CONVERT && s->source == RT_WIDE)))
        rt_run_wide_step(t, s);
    else if (s->kind != RT_INT32)
        rt_run_step_64(t, s);
    else if (s->op == RT_SUM_PAIRS)
        rt_sum_pairs(t, s);
    else if (s->op == RT_SUM_SHORT)
        rt_sum_short(t, s);
    else if (s->op == RT_SUM_PLAIN)
        rt_sum_plain(t, s);
    else
        rt_run_step_32(t, s);
}

static __attribute__((noinline)) void rt_run_parts(rt_tile *t, const rt_step *s,
                                                   rt_host_runner *run_on_host)
{
    rt_step part = *s;
    for (int64_t first = 0; first < s->count; first += s->part) {
        uint32_t *table = (uint32_t *)(t->memory + t->program->tables);
        part.count = (int32_t)rt_min(s->part, s->count - first);
        part.result = (uint32_t)(s->result + first * rt_row_words(s->kind));
        for (int n = 0; n < RT_OPERANDS && s->operands[n]; n++) {
            const rt_table_rule *rule = rt_data(t, s->operands[n]);
            const int64_t entries = rt_entries_for(s, n, part.count);
            rt_spell_table(rule, rule->list ? rt_data(t, rule->list) : NULL,
                           rt_entries_for(s, n, first), entries, table);
            t->tables[n] = table;
            table += entries;
        }
        rt_run_step(t, &part, run_on_host);
    }
}

/* Runs tiles [begin, end) of so many samples, or until a fault. */
RT_INLINE void rt_run_tiles(rt_tile *t, int64_t begin, int64_t end, int64_t samples,
                            rt_host_runner *run_on_host)
{
    const rt_program *p = t->program;
    const rt_step *steps = (const rt_step *)(p + 1);
    memcpy(t->memory, rt_data(t, p->constants), (size_t)p->constant_bytes);
    for (t->first = begin * RT_TILE; t->first < end * RT_TILE && !t->fault; t->first += RT_TILE) {
        t->samples = (int)rt_min(samples - t->first, RT_TILE);
        for (const rt_step *s = steps; s < steps + p->step_count && !t->fault; s++) {
            for (int n = 0; n < RT_OPERANDS; n++)
                t->tables[n] = rt_data(t, s->operands[n]);
            if (s->part)
                rt_run_parts(t, s, run_on_host);
            else
                rt_run_step(t, s, run_on_host);
        }
    }
}

#endif
