/* Rules for the layers that accumulate: dense, convolution, pooling and reductions. */
#include <math.h>
#include <string.h>

#include "targets/fpga/reuse.h"
#include "targets/fpga/rules/rules.h"
#include "targets/fpga/sample_graph.h"

static double weight_at(const tj_signal *w, int64_t i)
{
    return ldexp((double)((const int64_t *)w->value->blob->data)[i], -tj_fraction_of(w));
}

typedef struct {
    double low, high;
} range;

/* Of the results, and of the sums on the way there. */
static void bound_products(tj_arena *arena, const tj_signal *x, const tj_signal *w,
                           const tj_signal *bias, range *total, range *partial)
{
    int64_t columns = tj_dim(w->value, -1)->number, count = tj_count(w->value)->number;
    range *totals = TJ_NEW(arena, range, columns), *partials = TJ_NEW(arena, range, columns);
    for (int64_t i = 0; i < count; i++) {
        double weight = weight_at(w, i), at_low = weight * x->low, at_high = weight * x->high;
        range term = {fmin(at_low, at_high), fmax(at_low, at_high)};
        totals[i % columns].low += term.low;
        totals[i % columns].high += term.high;
        partials[i % columns].low += fmin(term.low, 0);
        partials[i % columns].high += fmax(term.high, 0);
    }
    *total = (range){INFINITY, -INFINITY};
    *partial = (range){0, 0};
    for (int64_t j = 0; j < columns; j++) {
        double start = bias ? weight_at(bias, j) : 0;
        total->low = fmin(total->low, totals[j].low + start);
        total->high = fmax(total->high, totals[j].high + start);
        partial->low = fmin(partial->low, partials[j].low + fmin(start, 0));
        partial->high = fmax(partial->high, partials[j].high + fmax(start, 0));
    }
}

static const char *product_kind(const tj_signal *x, const tj_signal *w)
{
    bool is_ternary = true, has_zero = false;
    for (int64_t i = 0, count = tj_count(w->value)->number; i < count; i++) {
        has_zero |= weight_at(w, i) == 0;
        is_ternary &= weight_at(w, i) == 0 || fabs(weight_at(w, i)) == 1;
    }
    if (w->encoding == TJ_EXPONENT && !has_zero)
        return "weight_exponential";
    if (w->encoding == TJ_XNOR && !has_zero)
        return x->encoding == TJ_XNOR ? "both_binary" : "weight_binary";
    return x->encoding == TJ_XNOR ? "data_binary" : is_ternary ? "weight_ternary" : "mult";
}

static bool order_matters(tj_elem accum)
{
    return accum.overflow != TJ_WRAP || accum.saturation_bits;
}

/* An accumulator that was stated rounds each of its terms, and may overflow. */
static tj_signal accumulated(tj_lowering *l, tj_value *sum, range total, int fraction,
                             int64_t terms, tj_hw_type accum)
{
    tj_elem type = sum->type.elem;
    double slack =
        fraction > tj_fraction_bits(type) ? ldexp((double)terms, -tj_fraction_bits(type)) : 0;
    double low = total.low >= 0 ? fmax(total.low - slack, 0) : total.low - slack;
    return tj_bounded(l, sum, low, total.high + slack, "accum", tj_is_stated(accum));
}

static tj_elem accumulator(tj_lowering *l, tj_hw_type accum, range sums, int fraction)
{
    tj_elem type = tj_is_stated(accum) ? accum.elem : tj_type_for(sums.low, sums.high, fraction);
    if (!type.width)
        tj_reject(l->b, "its sums need more than %d bits: give samples, or a type",
                  TJ_MAX_FIXED_WIDTH);
    return type;
}

static void note_schedule(tj_node *product, const tj_schedule *s, const char *kind)
{
    tj_annotate(product, TJ_TEXT("product", kind));
    tj_annotate(product, TJ_INT("reuse", s->reuse));
    tj_annotate(product, TJ_TEXT("strategy", s->strategy));
    tj_annotate(product, TJ_INT("compression", s->compression));
    if (product->op == &tj_op_fixed_conv)
        tj_annotate(product, TJ_TEXT("windows", s->windows));
    tj_annotate(product, TJ_INT("parallel", s->parallel));
}

static bool is_padded(const tj_node *node)
{
    bool found = false;
    for (const char *const *side = TJ_NAMES("before", "after"); *side; side++)
        for (int i = 0; i < tj_attr_dims(node, *side)->count; i++)
            found |= !tj_equals(tj_attr_dims(node, *side)->at[i], 0);
    return found;
}

static tj_signal with_zero(tj_signal x)
{
    return (tj_signal){x.value, NULL, fmin(x.low, 0), fmax(x.high, 0), TJ_PLAIN, x.is_raw};
}

tj_signal tj_accumulate_products(tj_lowering *l, tj_signal x, tj_signal w, const tj_signal *bias,
                                 tj_hw_type accum, bool is_recurrent)
{
    tj_builder *b = l->b;
    if (b->status)
        return x;
    bool is_conv = l->node->op == &tj_op_conv;
    x = is_conv && is_padded(l->node) ? with_zero(x) : x;
    int64_t columns = tj_dim(w.value, -1)->number, terms = tj_count(w.value)->number / columns;
    int64_t pixels =
        is_conv ? tj_count(l->node->out)->number / columns : tj_count(x.value)->number / terms;
    range total, partial;
    bound_products(b->arena, &x, &w, bias, &total, &partial);
    int fraction = tj_fraction_of(&x) + tj_fraction_of(&w);
    fraction = (int)tj_max(fraction, bias ? tj_fraction_of(bias) : fraction);
    tj_elem type = accumulator(l, accum, partial, fraction);
    tj_schedule s = tj_choose_schedule(
        &l->config, &l->layer, (tj_product_size){terms, columns, pixels, is_recurrent}, l->warn);
    bool takes_turns = !strncmp(s.strategy, "resource", strlen("resource")) && s.reuse < terms;

    tj_attrs attrs = {0};
    const tj_attr *windows = tj_attrs_for_one(b, l->node);
    for (int i = 0; is_conv && i < l->node->op->attr_count; i++)
        TJ_PUSH(b->arena, attrs, windows[i]);
    TJ_PUSH(b->arena, attrs, TJ_TYPE("accum", type));
    TJ_PUSH(b->arena, attrs,
            TJ_INT("interleave", takes_turns && order_matters(type) ? s.reuse : 1));
    tj_value *operands[] = {x.value, w.value, bias ? bias->value : NULL};
    tj_node *sum = tj_make(b, is_conv ? &tj_op_fixed_conv : &tj_op_fixed_dense,
                           (tj_args){operands, bias ? 3 : 2, attrs.at, attrs.count});
    if (!sum)
        return x;
    note_schedule(sum, &s, product_kind(&x, &w));
    bool may_clip = tj_is_stated(accum) && (order_matters(type) || type.is_unsigned);
    tj_signal y = accumulated(l, sum->out, may_clip ? partial : total, fraction, terms + 1, accum);
    y.is_raw = true;
    return y;
}

static tj_signal lower_product(tj_lowering *l, const tj_node *node, tj_signal **in)
{
    tj_signal x = tj_ready(l, in[TJ_DENSE_X], "input");
    tj_signal w = tj_signal_of(l, in, TJ_DENSE_W, l->is_in_loop ? "recurrent_weight" : "weight"),
              bias;
    if (node->input_count > TJ_DENSE_B) {
        bias = tj_signal_of(l, in, TJ_DENSE_B, l->is_in_loop ? "recurrent_bias" : "bias");
        if (tj_rank(bias.value) != 1)
            bias.value = tj_reshape(l->b, bias.value, TJ_DIMS(tj_count(bias.value)));
    }
    return tj_accumulate_products(l, x, w, node->input_count > TJ_DENSE_B ? &bias : NULL,
                                  tj_stated(l, "accum"), l->is_in_loop);
}

static tj_signal sum_of_terms(tj_lowering *l, tj_signal x, int64_t terms, tj_hw_type accum,
                              const tj_op *op, tj_attrs attrs)
{
    range total = {x.low * (double)terms, x.high * (double)terms};
    range partial = {fmin(total.low, 0), fmax(total.high, 0)};
    TJ_PUSH(l->b->arena, attrs,
            TJ_TYPE("accum", accumulator(l, accum, partial, tj_fraction_of(&x))));
    tj_value *sum = TJ_APPLY(l->b, op, TJ_IN(x.value), attrs.at, attrs.count);
    tj_signal y = accumulated(l, sum, tj_is_stated(accum) ? partial : total, tj_fraction_of(&x),
                              terms, accum);
    y.is_raw = x.is_raw;
    return y;
}

/* The reduced axes as one, which stands where the last of them did. */
static tj_value *gather_axes(tj_builder *b, tj_value *x, unsigned axes, int *axis)
{
    int last = 31 - __builtin_clz(axes), first = last;
    for (int i = last - 1; i >= 0; i--)
        if (axes >> i & 1)
            x = tj_move_axis(b, x, i, --first);
    *axis = first;
    return tj_merge_axes(b, x, first, last + 1);
}

tj_signal tj_total(tj_lowering *l, tj_signal x, unsigned axes, tj_hw_type accum, bool as_tree)
{
    if (!axes || l->b->status)
        return x;
    tj_dims shape = *tj_shape(x.value);
    for (int i = 0; i < shape.count; i++)
        shape.at[i] = axes >> i & 1 ? tj_number(l->b->exprs, 1) : shape.at[i];
    int axis;
    x.value = gather_axes(l->b, x.value, axes, &axis);
    tj_attrs attrs = {0};
    TJ_PUSH(l->b->arena, attrs, TJ_INT("axis", axis));
    TJ_PUSH(l->b->arena, attrs, TJ_INT("tree", as_tree));
    x = sum_of_terms(l, x, tj_dim(x.value, axis)->number, accum, &tj_op_fixed_sum, attrs);
    return tj_moved(x, tj_reshape(l->b, x.value, shape));
}

tj_signal tj_pooled(tj_lowering *l, tj_signal x, tj_fn fn, tj_hw_type accum, bool as_tree)
{
    const tj_node *node = l->node;
    tj_builder *b = l->b;
    tj_dims after = {0};
    bool hangs_over = false;
    for (int i = 0; i < tj_rank(node->out) - 2; i++) { /* a last window may pass the padding */
        int64_t span =
            (tj_window_entry(node, "window", i, 1) - 1) * tj_window_entry(node, "dilations", i, 1)
            + 1;
        int64_t end =
            (tj_dim(node->out, 1 + i)->number - 1) * tj_window_entry(node, "strides", i, 1) + span
            - tj_window_entry(node, "before", i, 0) - tj_dim(node->in[0], 1 + i)->number;
        tj_dims_push(&after, tj_number(b->exprs, tj_max(end, 0)));
        hangs_over |= end > 0 || tj_window_entry(node, "before", i, 0);
    }
    tj_attrs attrs = {0};
    for (const char *const *name = TJ_NAMES("window", "strides", "dilations", "before"); *name;
         name++)
        TJ_PUSH(b->arena, attrs,
                TJ_LIST(*name, tj_dims_for_one(b->exprs, tj_attr_dims(node, *name))));
    TJ_PUSH(b->arena, attrs, TJ_LIST("after", after));
    TJ_PUSH(b->arena, attrs, TJ_TEXT("fn", tj_op_map[fn].name));
    TJ_PUSH(b->arena, attrs, TJ_INT("tree", as_tree));
    tj_signal y;
    if (fn == TJ_ADD) {
        int64_t terms = tj_product(node->out->exprs, tj_attr_dims(node, "window"))->number;
        y = sum_of_terms(l, hangs_over ? with_zero(x) : x, terms, accum, &tj_op_fixed_pool, attrs);
    } else {
        TJ_PUSH(b->arena, attrs, TJ_FLOAT("fill", hangs_over ? x.low : 0));
        TJ_PUSH(b->arena, attrs,
                TJ_TYPE("accum", tj_is_stated(accum) ? accum.elem : x.value->type.elem));
        tj_value *largest = TJ_APPLY(b, &tj_op_fixed_pool, TJ_IN(x.value), attrs.at, attrs.count);
        y = tj_is_stated(accum) ? tj_bounded(l, largest, x.low, x.high, "accum", true)
                                : tj_moved(x, largest);
    }
    if (!b->status)
        tj_annotate(y.value->node, TJ_TEXT("windows", tj_config_choice(&l->config, &l->layer,
                                                                       "ConvImplementation")));
    return y;
}

static int64_t taps_counted(const tj_node *pool, int axis, int64_t position)
{
    bool counts_padding = tj_attr_int(pool, "count_padding");
    int64_t before = tj_window_entry(pool, "before", axis, 0),
            size = tj_dim(pool->in[0], 1 + axis)->number;
    int64_t first = counts_padding ? -before : 0, count = 0;
    int64_t end = size + (counts_padding ? tj_window_entry(pool, "after", axis, 0) : 0);
    for (int64_t tap = 0; tap < tj_window_entry(pool, "window", axis, 1); tap++) {
        int64_t at = position * tj_window_entry(pool, "strides", axis, 1) - before
                     + tap * tj_window_entry(pool, "dilations", axis, 1);
        count += at >= first && at < end;
    }
    return count;
}

tj_numbers_in tj_averaged_counts(tj_lowering *l)
{
    const tj_node *node = l->node;
    tj_numbers_in counts = {TJ_NEW(l->b->arena, double, 1), 1};
    *counts.at = (double)tj_count(node->in[0])->number / (double)tj_count(node->out)->number;
    if (node->op != &tj_op_avg_pool)
        return counts;
    tj_dims shape = tj_dims_for_one(l->b->exprs, tj_shape(node->out));
    shape.at[0] = shape.at[shape.count - 1] = tj_number(l->b->exprs, 1);
    int64_t count = tj_product(l->b->exprs, &shape)->number;
    counts.at = TJ_NEW(l->b->arena, double, count);
    bool are_equal = true;
    for (int64_t i = 0; i < count; i++) {
        counts.at[i] = 1;
        for (int64_t axis = shape.count - 2, rest = i; axis > 0; rest /= shape.at[axis--]->number)
            counts.at[i] *=
                (double)taps_counted(node, (int)axis - 1, rest % shape.at[axis]->number);
        are_equal &= counts.at[i] == counts.at[0];
    }
    return are_equal ? counts : (tj_numbers_in){counts.at, count, shape};
}

static tj_signal lower_average(tj_lowering *l, const tj_node *node, tj_signal **in)
{
    tj_signal x = tj_ready(l, in[0], "input");
    tj_signal sum = node->op == &tj_op_mean
                        ? tj_total(l, x, tj_attr_axes(node, "axes"), tj_stated(l, "accum"), false)
                        : tj_pooled(l, x, TJ_ADD, tj_stated(l, "accum"), false);
    tj_numbers_in shares = tj_averaged_counts(l);
    for (int64_t i = 0; i < shares.count; i++)
        shares.at[i] = 1 / shares.at[i];
    tj_signal mean = tj_combine(l, TJ_MUL, sum, tj_weights(l, &shares, "factor", (tj_hw_type){0}));
    mean.is_raw = true;
    return mean;
}

static tj_signal lower_max_pool(tj_lowering *l, const tj_node *node, tj_signal **in)
{
    (void)node;
    return tj_pooled(l, *in[0], TJ_MAX, tj_stated(l, "accum"), false);
}

static tj_signal lower_reduce(tj_lowering *l, const tj_node *node, tj_signal **in)
{
    unsigned axes = tj_attr_axes(node, "axes");
    if (tj_fn_of(node) == TJ_ADD)
        return tj_total(l, *in[0], axes, tj_stated(l, "accum"), false);
    return tj_moved(*in[0], tj_reduce(l->b, tj_fn_of(node), in[0]->value, axes));
}

tj_rule tj_product_rule(const tj_node *node)
{
    const tj_op *op = node->op;
    if (op == &tj_op_dense || op == &tj_op_conv) {
        bool has_bias = node->input_count > TJ_DENSE_B;
        return node->in[TJ_DENSE_W]->blob && (!has_bias || node->in[TJ_DENSE_B]->blob)
                       && !tj_equals(tj_count(node->in[TJ_DENSE_W]), 0)
                   ? lower_product
                   : NULL;
    }
    if (op == &tj_op_avg_pool || (op == &tj_op_mean && tj_is_float(node->out->type.elem)))
        return lower_average;
    if (op == &tj_op_reduce)
        return tj_fn_of(node) == TJ_MUL ? NULL : lower_reduce;
    return op == &tj_op_max_pool ? lower_max_pool : NULL;
}
