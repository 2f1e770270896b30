/* The rule for loops, and so for recurrent layers. A state keeps one type all the way round, so its
 * range is found first, by lowering the step on trial. */
#include <math.h>

#include "targets/fpga/passes/lower.h"
#include "targets/fpga/rules/rules.h"
#include "targets/fpga/sample_graph.h"

enum { TRIAL_STEPS = 6, RAW_FRACTION = 32 };
/* A state whose bound grows geometrically saturates here, and that is counted. */
static const double LARGEST_STATE = 0x1p24;

typedef struct {
    const tj_node *node;
    int carried;
    int64_t steps;
    tj_signal *operands, *results;
    tj_knob **knobs;
    tj_elem *types;
} loop;

static bool is_whole(const loop *o, int state)
{
    return !tj_is_float(o->node->in[state]->type.elem);
}

static tj_elem state_type(tj_lowering *l, const loop *o, int state)
{
    tj_knob *knob = o->knobs[state];
    tj_hw_type stated = tj_stated(l, "state");
    if (is_whole(o, state))
        return tj_type_for(knob->low, knob->high, 0);
    if (tj_is_stated(stated))
        return stated.elem;
    tj_elem type =
        tj_knob_type(l, knob, knob->low, knob->high, l->is_exact ? knob->fraction : INT8_MAX);
    type.overflow = TJ_SATURATE;
    return type;
}

/* Lowers the step into `inner`, which the caller ends or abandons. */
static void lower_step(tj_lowering *l, loop *o, tj_builder *inner, bool is_trial)
{
    int count = o->node->input_count;
    tj_signal *in = TJ_NEW(inner->arena, tj_signal, count + 1);
    tj_value *step = tj_input(inner, NULL, (tj_type){.elem = TJ_ELEM(TJ_I64)});
    for (int i = 0; i < count; i++) {
        tj_type type = o->operands[i].value->type;
        in[i + 1] = o->operands[i];
        if (i < o->carried) {
            type.elem = o->types[i] = state_type(l, o, i);
            in[i + 1] = (tj_signal){.low = tj_lowest(type.elem), .high = tj_highest(type.elem)};
        }
        if (i < o->carried && is_trial) {
            in[i + 1].low = fmax(in[i + 1].low, o->knobs[i]->low);
            in[i + 1].high = fmin(in[i + 1].high, o->knobs[i]->high);
        }
        in[i + 1].value = tj_input(inner, NULL, type);
    }
    double last = (double)tj_max(o->steps - 1, 0);
    in[0] = (tj_signal){tj_cast(inner, step, tj_type_for(0, last, 0)), NULL, 0, last, TJ_PLAIN};
    l->b = inner;
    tj_lower_region(l, o->node->regions[0], in, o->results);
}

/* Takes in a step's result, and gives how far that moved the bounds. */
static double widen(tj_knob *knob, const tj_signal *next, double limit)
{
    double low = fmax(fmin(knob->low, next->low), -limit),
           high = fmin(fmax(knob->high, next->high), limit);
    double growth = fmax(knob->low - low, high - knob->high);
    knob->low = low;
    knob->high = high;
    knob->fraction = (int)tj_max(knob->fraction, tj_min(tj_fraction_of(next), RAW_FRACTION));
    return growth;
}

/* After a few steps, the growth of a bound is carried on as a geometric series. */
static void bound_states(tj_lowering *l, loop *o)
{
    const tj_lowering saved = *l;
    const tj_attr *known = tj_note(o->node, "state_bound");
    double limit = known ? known->f : LARGEST_STATE;
    double *growth = TJ_NEW(l->b->arena, double, o->carried),
           *ratio = TJ_NEW(l->b->arena, double, o->carried);
    for (int i = 0; i < o->carried; i++) {
        *o->knobs[i] =
            (tj_knob){.cost = o->knobs[i]->cost, .watch = -1, .seen = -1, .has_bounds = true};
        widen(o->knobs[i], &o->operands[i], LARGEST_STATE);
    }
    int64_t done = 0;
    for (; done < tj_min(o->steps, TRIAL_STEPS) && !saved.b->status; done++) {
        tj_builder inner = tj_begin_region(saved.b);
        l->warn = NULL;
        lower_step(l, o, &inner, true);
        saved.b->status = inner.status;
        for (int i = 0; i < o->carried && !inner.status; i++) {
            double moved = widen(o->knobs[i], &o->results[i], limit);
            ratio[i] = growth[i] > 0 ? moved / growth[i] : 1;
            growth[i] = moved;
        }
        *l = saved;
    }
    for (int i = 0; i < o->carried; i++) {
        tj_knob *knob = o->knobs[i];
        double left = (double)(o->steps - done);
        double more = growth[i] * left * (ratio[i] > 1.01 ? pow(ratio[i], left) : 1);
        knob->low = knob->low < 0 ? fmax(knob->low - more, -limit) : 0;
        knob->high = fmin(knob->high + more, limit);
    }
}

tj_signal tj_lower_scan(tj_lowering *l, const tj_node *node, tj_signal **in)
{
    tj_builder *b = l->b;
    int count = node->input_count, carried = (int)tj_attr_int(node, "carried");
    loop o = {node,
              carried,
              tj_attr_dims(node, "steps")->at[0]->number,
              TJ_NEW(b->arena, tj_signal, count),
              TJ_NEW(b->arena, tj_signal, node->output_count),
              TJ_NEW(b->arena, tj_knob *, carried),
              TJ_NEW(b->arena, tj_elem, carried)};
    for (int i = 0; i < carried; i++)
        o.knobs[i] = tj_next_knob(l, (double)tj_count(node->in[i])->number * 64);
    for (int i = 0; i < count; i++)
        o.operands[i] =
            in[i]->constant ? tj_signal_of(l, in, i, "state") : tj_ready(l, in[i], "projection");
    if (carried && !o.knobs[0]->has_bounds && !b->status)
        bound_states(l, &o);
    if (b->status)
        return o.operands[0];

    tj_builder inner = tj_begin_region(b);
    lower_step(l, &o, &inner, false);
    tj_value **results = TJ_NEW(b->arena, tj_value *, node->output_count);
    tj_value *const *leaving = node->regions[0]->output->in;
    for (int i = 0; i < node->output_count && !inner.status; i++) {
        int same = 0;
        while (leaving[same] != leaving[i])
            same++;
        if (i < carried)
            o.results[i] = tj_cast_for_knob(l, o.knobs[i], o.results[i], o.types[i], "state");
        else
            o.results[i] = same < i ? o.results[same] : tj_ready(l, &o.results[i], "step");
        results[i] = o.results[i].value;
    }
    l->b = b;
    if ((b->status = inner.status))
        return o.operands[0];
    tj_graph *region = tj_end_region(b, &inner, results, node->output_count);
    tj_value **operands = TJ_NEW(b->arena, tj_value *, count);
    for (int i = 0; i < count; i++)
        operands[i] =
            (i < carried ? tj_cast_to(l, o.operands[i], o.types[i], NULL, true) : o.operands[i])
                .value;
    tj_apply_all(
        b, node->op,
        (tj_args){operands, count, tj_attrs_for_one(b, node), node->op->attr_count, &region},
        results, node->output_count);
    for (int i = 1; i < node->output_count; i++)
        TJ_PUSH(b->arena, l->also, tj_moved(o.results[i], results[i]));
    return tj_moved(o.results[0], results[0]);
}
