/* Dense layers and convolutions, a row at a time. With a reuse factor, a row stays for several
 * passes, and a ROM gives the weights of each. Passes take other columns where they can, for that
 * needs no accumulator and keeps the order of every sum; beyond that they take other terms. */
#include <math.h>

#include "targets/fpga/fixed_graph.h"
#include "targets/fpga/verilog/circuit.h"

typedef struct {
    tj_circuit *d;
    const tj_node *node;
    const tj_lanes *weights, *bias; /* the bias may be null */
    int64_t terms, columns, groups;
    int64_t column_passes, term_passes; /* the latter are the inner loop */
    int64_t lanes, slots;               /* the terms and the columns of one pass */
    tj_netlist *n;
    tj_wire pass;
} product;

static tj_value *placeholder(tj_circuit *d, const tj_value *like, tj_dims shape)
{
    return tj_input(&d->scratch, NULL, (tj_type){.elem = like->type.elem, .shape = shape});
}

static tj_status lower_windows(tj_circuit *d, const tj_node *conv, tj_lanes **x)
{
    const tj_value *w = conv->in[TJ_DENSE_W];
    tj_value *image = placeholder(d, conv->in[TJ_DENSE_X], *tj_shape(conv->in[TJ_DENSE_X]));
    const tj_node *slide =
        tj_make(&d->scratch, &tj_op_slide,
                (tj_args){TJ_IN(image),
                          TJ_WITH(TJ_LIST("window", tj_dims_range(tj_shape(w), 0, tj_rank(w) - 2)),
                                  *tj_attr_of(conv, "strides"), *tj_attr_of(conv, "dilations"),
                                  *tj_attr_of(conv, "before"), *tj_attr_of(conv, "after"))});
    TJ_TRY(d->scratch.status);
    return tj_build_node(d, slide, (tj_lanes *[]){*x}, x);
}

/* The position in a row of a column's term. A row is [window, group, channel]. */
static int64_t term_position(const product *p, int64_t term, int64_t column)
{
    int64_t channels = tj_dim(p->node->in[TJ_DENSE_W], -2)->number;
    int64_t group = column / (p->columns / p->groups);
    return (term / channels * p->groups + group) * channels + term % channels;
}

static double real(tj_wide raw, const tj_value *value)
{
    return ldexp((double)raw, -tj_fraction_bits(value->type.elem));
}

/* Whether the order of the terms is free. */
static bool only_wraps(const product *p, const tj_lanes *x)
{
    tj_elem accum = tj_attr_of(p->node, "accum")->elem;
    if (accum.overflow == TJ_WRAP && !accum.saturation_bits)
        return true;
    double step = ldexp(1, -tj_fraction_bits(accum)), reach = 0;
    for (const tj_wire *s = x->at; s < x->at + x->count; s++)
        reach = fmax(reach, fmax(-real(tj_wire_low(s), p->node->in[0]),
                                 real(tj_wire_high(s), p->node->in[0])));
    for (int64_t column = 0; column < p->columns; column++) {
        double total = 2 * step;
        if (p->bias)
            total += fabs(real(tj_wire_low(&p->bias->at[column]), p->node->in[TJ_DENSE_B]));
        for (int64_t term = 0; term < p->terms; term++)
            total += step
                     + reach
                           * fabs(real(tj_wire_low(&p->weights->at[term * p->columns + column]),
                                       p->node->in[TJ_DENSE_W]));
        if (accum.is_unsigned || total * (1 + 0x1p-30) >= ldexp(1, accum.integer - 1))
            return false;
    }
    return true;
}

static int64_t note_of(const product *p, const char *name)
{
    return p->d->loops ? 1 : tj_int_note(p->node, name, 1);
}

/* The fewest multipliers that do the work in `reuse` passes. */
static void choose_passes(product *p, const tj_lanes *x)
{
    int64_t reuse = note_of(p, "reuse");
    bool splits_terms = reuse > 1 && only_wraps(p, x);
    p->lanes = p->terms;
    p->slots = p->columns;
    for (int64_t passes = 1; passes <= tj_min(reuse, p->columns); passes++) {
        int64_t lanes = splits_terms ? tj_ceil_div(p->terms, reuse / passes) : p->terms;
        if (p->columns % passes == 0 && lanes * (p->columns / passes) <= p->lanes * p->slots) {
            p->lanes = lanes;
            p->slots = p->columns / passes;
        }
    }
    p->column_passes = p->columns / p->slots;
    p->term_passes = tj_ceil_div(p->terms, p->lanes);
    if (!splits_terms && 2 * p->column_passes <= reuse)
        tj_module_warn(
            p->d->graph->module,
            "layer \"%s\": its accumulator may saturate, so its terms stay together, and "
            "it uses each multiplier %lld times instead of %lld",
            p->d->layer, (long long)p->column_passes, (long long)reuse);
}

typedef enum { INPUTS, WEIGHTS, BIASES } operand_kind;

/* What a lane and a slot see in a pass. Lanes past the last term get a weight of zero. */
static tj_wire operand_in(const product *p, operand_kind kind, const tj_wire *row, int64_t pass,
                          int64_t lane, int64_t slot)
{
    int64_t term = pass % p->term_passes * p->lanes + lane;
    int64_t column = pass / p->term_passes * p->slots + slot;
    if (kind == INPUTS)
        return row[term_position(p, term < p->terms ? term : term - p->lanes, column)];
    if (kind == BIASES)
        return term ? tj_constant_wire(0) : p->bias->at[column];
    return term < p->terms ? p->weights->at[term * p->columns + column] : tj_constant_wire(0);
}

static tj_wire pass_of_terms(const product *p)
{
    int64_t passes = p->column_passes * p->term_passes;
    tj_wire *numbers = TJ_NEW(p->d->arena, tj_wire, passes);
    for (int64_t pass = 0; pass < passes; pass++)
        numbers[pass] = tj_constant_wire(pass % p->term_passes);
    return tj_pick_wire(p->n, p->pass, numbers, passes);
}

/* [lanes, slots], for the slots from `first` on. */
static tj_lanes *operands(const product *p, operand_kind kind, tj_section *section,
                          const tj_wire *row, int64_t first, int64_t slots)
{
    bool is_by_terms = kind == INPUTS && p->groups == 1;
    int64_t passes = p->term_passes * (is_by_terms ? 1 : p->column_passes);
    tj_wire pass = is_by_terms && p->column_passes > 1 ? pass_of_terms(p) : p->pass;
    tj_lanes *all = tj_lanes_new(p->d, kind == INPUTS || passes > 1 ? section : NULL, 1,
                                 (kind == BIASES ? 1 : p->lanes) * slots);
    tj_wire *options = TJ_NEW(p->d->arena, tj_wire, passes);
    for (int64_t i = 0; i < all->count; i++) {
        for (int64_t k = 0; k < passes; k++)
            options[k] = operand_in(p, kind, row, k, i / slots, first + i % slots);
        all->at[i] = passes > 1 ? tj_pick_wire(p->n, pass, options, passes) : *options;
    }
    return all;
}

/* The layer for one row and one pass, which gives every rounding and overflow its meaning. */
static const tj_node *one_pass(const product *p, int64_t slots)
{
    tj_circuit *d = p->d;
    tj_exprs *exprs = d->scratch.exprs;
    tj_value *const *own = p->node->in, *in[3];
    in[TJ_DENSE_X] = placeholder(d, own[TJ_DENSE_X], TJ_NUMBERS(exprs, 1, p->lanes));
    in[TJ_DENSE_W] = placeholder(d, own[TJ_DENSE_W], TJ_NUMBERS(exprs, p->lanes, slots));
    in[TJ_DENSE_B] = p->bias ? placeholder(d, own[TJ_DENSE_B], TJ_NUMBERS(exprs, slots)) : NULL;
    tj_attr accum = *tj_attr_of(p->node, "accum"), order = *tj_attr_of(p->node, "interleave");
    if (p->term_passes > 1) {
        accum.elem.overflow = accum.elem.saturation_bits = 0;
        order.i = 1;
    }
    return tj_make(&d->scratch, &tj_op_fixed_dense,
                   (tj_args){in, p->node->input_count, TJ_WITH(accum, order)});
}

/* Slots that read the same inputs go together, and share adders. */
static tj_status lower_rows(const product *p, const tj_lanes *x, tj_lanes *y)
{
    int64_t slots = p->groups == 1 ? p->slots : p->column_passes > 1 ? 1 : p->columns / p->groups;
    const tj_node *dense = one_pass(p, slots);
    TJ_TRY(p->d->scratch.status);
    for (int64_t first = 0; first < p->slots; first += slots) {
        tj_lanes *in[3] = {NULL, operands(p, WEIGHTS, x->section, NULL, first, slots)}, *sums;
        in[TJ_DENSE_B] = p->bias ? operands(p, BIASES, x->section, NULL, first, slots) : NULL;
        for (int64_t row = 0; row < y->count / p->slots; row++) {
            const tj_wire *inputs = x->at + row * p->terms * p->groups;
            in[TJ_DENSE_X] = operands(p, INPUTS, x->section, inputs, first, 1);
            TJ_TRY(tj_build_graph(p->d, dense->body, in, &sums));
            for (int64_t i = 0; i < slots; i++)
                y->at[row * p->slots + first + i] = sums->at[i];
        }
    }
    return TJ_OK;
}

/* From [column pass, row, slot] to [row, column]. */
static tj_lanes *in_row_order(const product *p, tj_lanes *y)
{
    int64_t rows = y->count / p->slots;
    if (rows == 1 || p->column_passes == 1)
        return y;
    const tj_lanes *all = tj_regroup(p->d, y, rows * p->columns);
    y = tj_lanes_new(p->d, all->section, all->beats, all->count);
    for (int64_t i = 0; i < y->count; i++)
        y->at[i] =
            all->at[(i % p->columns / p->slots * rows + i / p->columns) * p->slots + i % p->slots];
    return y;
}

static tj_lanes *in_whole_rows(const product *p, tj_lanes *x)
{
    int64_t size = p->terms * p->groups, parallel = note_of(p, "parallel");
    if (x->count % size)
        x = tj_regroup(p->d, x, size);
    bool is_folded = parallel > 1 && x->count % (parallel * size) == 0;
    return is_folded ? tj_regroup(p->d, x, parallel * size) : x;
}

tj_status tj_build_product(tj_circuit *d, const tj_node *node, tj_lanes **in, tj_lanes **out)
{
    product p = {d, node, in[TJ_DENSE_W], node->input_count > TJ_DENSE_B ? in[TJ_DENSE_B] : NULL,
                 .columns = tj_dim(node->in[TJ_DENSE_W], -1)->number};
    tj_lanes *x = in[TJ_DENSE_X];
    bool is_dense = node->op == &tj_op_fixed_dense;
    if (!x->section || p.weights->section || !p.weights->count
        || (is_dense && tj_rank(node->in[TJ_DENSE_W]) != 2)
        || (p.bias && (p.bias->section || p.bias->count != p.columns)))
        return tj_build_graph(d, node->body, in, out);
    p.terms = p.weights->count / p.columns;
    p.groups = is_dense ? 1 : tj_attr_int(node, "groups");
    tj_settle_wires(x->section->netlist, x->at, x->count, TJ_AS_TERM);
    TJ_TRY(is_dense ? TJ_OK : lower_windows(d, node, &x));
    x = in_whole_rows(&p, x);
    choose_passes(&p, x);
    int64_t rows = x->count / (p.terms * p.groups);
    d->work += x->beats * rows * p.terms * p.columns;
    if ((d->products += rows * p.lanes * p.slots) > TJ_MOST_AT_ONCE)
        return tj_too_large(d);
    if (p.column_passes * p.term_passes > 1)
        x = tj_repeat_beats(d, x, p.column_passes * p.term_passes, &p.pass);
    p.n = x->section->netlist;
    tj_lanes *y = tj_lanes_new(d, x->section, x->beats, rows * p.slots);
    TJ_TRY(lower_rows(&p, x, y));
    if (p.term_passes > 1) {
        tj_elem accum = tj_attr_of(node, "accum")->elem;
        accum.overflow = accum.saturation_bits = 0;
        y = tj_accumulate_beats(d, y, TJ_BLOCK_SUM, p.term_passes);
        tj_cast_wires(y->section->netlist, y->at, y->count, accum, accum);
    }
    *out = in_row_order(&p, y);
    return TJ_OK;
}
