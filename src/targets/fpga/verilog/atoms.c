/* The atoms, element by element. One that does the same to every beat of its operands is built
 * once, for a beat; for any other the beats are collected first. */
#include <math.h>

#include "ir/expr_internal.h"
#include "ir/maps.h"
#include "targets/fpga/fixed_graph.h"
#include "targets/fpga/verilog/circuit.h"

typedef struct {
    tj_circuit *d;
    const tj_node *node;
    tj_lanes **in, *out;
    tj_netlist *n;
} atom;

static int64_t evaluate(tj_expr e, const int64_t *axes)
{
    if (e->kind == TJ_EXPR_AXIS)
        return axes[e->number];
    if (e->kind == TJ_EXPR_SUM) {
        int64_t total = e->number;
        for (int i = 0; i < e->term_count; i++)
            total += e->terms[i].scale * evaluate(e->terms[i].factor, axes);
        return total;
    }
    int64_t a = evaluate(e->a, axes), b = evaluate(e->b, axes);
    switch (e->kind) {
    case TJ_EXPR_PRODUCT: return a * b;
    case TJ_EXPR_DIV: return tj_floor_div(a, b);
    case TJ_EXPR_MOD: return a - b * tj_floor_div(a, b);
    default: return e->kind == TJ_EXPR_MIN ? tj_min(a, b) : tj_max(a, b);
    }
}

static void unravel(const tj_value *value, int64_t element, int64_t *axes)
{
    for (int axis = tj_rank(value) - 1; axis >= 0; axis--) {
        axes[axis] = element % tj_dim(value, axis)->number;
        element /= tj_dim(value, axis)->number;
    }
}

/* The position in `part` of an element of the tensor that it broadcasts to. */
static int64_t position_in(const tj_value *part, const tj_value *whole, int64_t element)
{
    int64_t axes[TJ_MAX_RANK], position = 0;
    unravel(whole, element, axes);
    for (int back = tj_rank(part); back > 0; back--) {
        int64_t size = tj_dim(part, -back)->number;
        position = position * size + axes[tj_rank(whole) - back] % size;
    }
    return position;
}

/* The position that a read takes from; -1 in its padding. */
static int64_t locate(const tj_node *read, const int64_t *axes)
{
    const tj_dims *index = tj_attr_dims(read, "index");
    int64_t position = 0;
    for (int i = 0; i < index->count; i++) {
        int64_t size = tj_dim(read->in[0], i)->number, at = evaluate(index->at[i], axes);
        at += at < 0 && index->at[i]->axes >> tj_rank(read->out) ? size : 0;
        if (at < 0 || at >= size)
            return -1;
        position = position * size + at;
    }
    return position;
}

/* Where an element of the result comes from in an operand; -1 if it does not. Positions that are
 * not constant count as 0. */
static int64_t source_of(const atom *a, int operand, int64_t element)
{
    const tj_node *node = a->node;
    if (node->op->atom == TJ_ATOM_MAP || (node->op == &tj_op_read && operand))
        return position_in(node->in[operand], node->out, element);
    int64_t axes[2 * TJ_MAX_RANK];
    unravel(node->out, element, axes);
    if (node->op == &tj_op_read) {
        for (int k = 1; k < node->input_count; k++)
            axes[tj_rank(node->out) + k - 1] =
                a->in[k]->section ? 0
                                  : (int64_t)tj_wire_low(&a->in[k]->at[source_of(a, k, element)]);
        return locate(node, axes);
    }
    int along = tj_attr_axis(node, "axis");
    for (int k = 0; k < operand; k++)
        axes[along] -= tj_dim(node->in[k], along)->number;
    if (axes[along] < 0 || axes[along] >= tj_dim(node->in[operand], along)->number)
        return -1;
    int64_t position = 0;
    for (int axis = 0; axis < tj_rank(node->out); axis++)
        position = position * tj_dim(node->in[operand], axis)->number + axes[axis];
    return position;
}

static bool has_moving_positions(const atom *a)
{
    bool moves = false;
    for (int k = 1; a->node->op == &tj_op_read && k < a->node->input_count; k++)
        moves |= a->in[k]->section != NULL;
    return moves;
}

static bool repeats_in(const atom *a, int operand, int64_t beats)
{
    const tj_lanes *x = a->in[operand];
    int64_t count = tj_elements(a->node->out), per_beat = count / beats;
    int64_t step = x->section ? tj_elements(a->node->in[operand]) / beats : 0;
    bool is_table = !operand && has_moving_positions(a);
    for (int64_t i = 0; i < per_beat; i++) {
        int64_t first = source_of(a, operand, i);
        if (x->section && (first >= step || is_table))
            return false;
        for (int64_t beat = 1; beat < beats; beat++) {
            int64_t at = source_of(a, operand, beat * per_beat + i);
            if (at != (first < 0 ? first : first + beat * step)
                && (x->section || is_table || at < 0 || first < 0
                    || !tj_same_wire(&x->at[at], &x->at[first])))
                return false;
        }
    }
    return true;
}

/* Whether each beat adds to the results that lie `step` after those of the beat before. */
static bool reduces_by_beat(const tj_node *reduce, int64_t beats, int64_t step)
{
    int64_t count = tj_elements(reduce->in[0]), per_beat = count / beats;
    for (int64_t i = per_beat; i < count; i++)
        if (position_in(reduce->out, reduce->in[0], i)
            != position_in(reduce->out, reduce->in[0], i - per_beat) + step)
            return false;
    return true;
}

static bool works_by_beat(const atom *a, int64_t beats)
{
    int64_t count = tj_elements(a->node->out);
    if (count % beats || !count)
        return false;
    if (a->node->op == &tj_op_reduce)
        return reduces_by_beat(a->node, beats, count / beats);
    for (int k = 0; k < a->node->input_count; k++)
        if (!repeats_in(a, k, beats))
            return false;
    return true;
}

/* As many as the operands have; or else as the first has places in its leading axes, such as
 * pixels or rows of pixels; or else one. */
static int64_t choose_beats(const atom *a, int64_t *finest)
{
    const tj_value *x = NULL;
    int64_t beats = 0;
    for (int k = a->node->input_count - 1; k >= 0; k--) {
        x = a->in[k]->section ? a->node->in[k] : x;
        beats = a->in[k]->section ? tj_common_divisor(beats, a->in[k]->beats) : beats;
    }
    *finest = beats;
    for (int64_t axis = 1, places = x ? tj_elements(x) : 0, tried = 0; beats > 1; axis++) {
        if (beats != tried && works_by_beat(a, tried = beats))
            return beats;
        places /= tj_max(1, tj_dim(x, (int)-axis)->number);
        beats = places ? tj_common_divisor(beats, places) : 1;
    }
    return 1;
}

static void settle(const atom *a, int operand, tj_wire_form form)
{
    tj_settle_wires(a->n, a->in[operand]->at, a->in[operand]->count, form);
}

static tj_wire operand_at(const atom *a, int operand, int64_t element)
{
    return a->in[operand]->at[source_of(a, operand, element)];
}

/* Elements that differ only along the last axis, like the outputs of a layer. */
static void form_families(const atom *a)
{
    int64_t size = tj_dim(a->node->out, -1)->number;
    for (int64_t i = 0; i < a->out->count; i++)
        a->out->at[i].family = a->d->families += i % size == 0;
}

static tj_wire read_element(const atom *a, int64_t element, int64_t *axes, int operand)
{
    const tj_node *read = a->node;
    if (operand == read->input_count) {
        int64_t position = locate(read, axes);
        return position < 0 ? tj_constant_wire(tj_fill_of(read)) : a->in[0]->at[position];
    }
    tj_wire index = operand_at(a, operand, element);
    int own = tj_rank(read->out) + operand - 1, axis = 0;
    axes[own] = (int64_t)tj_wire_low(&index);
    if (!index.sum)
        return read_element(a, element, axes, operand + 1);
    while (!(tj_attr_dims(read, "index")->at[axis]->axes >> own & 1))
        axis++;
    int64_t size = tj_dim(read->in[0], axis)->number;
    if (index.low < 0)
        index = tj_choose_wire(a->n, tj_wire_at_least(a->n, index, 0), index,
                               tj_add_wires(a->n, index, tj_constant_wire(size)));
    tj_arena scratch = {.on_exhausted = a->d->arena->on_exhausted};
    tj_wire *options = TJ_NEW(&scratch, tj_wire, size + 1);
    for (axes[own] = 0; axes[own] < size; axes[own]++)
        options[axes[own]] = read_element(a, element, axes, operand + 1);
    tj_wire picked = tj_pick_wire(a->n, index, options, size);
    tj_arena_release(&scratch);
    return picked;
}

static void lower_read(const atom *a)
{
    if (a->out->count > a->in[0]->count)
        settle(a, 0, TJ_AS_TERM);
    for (int k = !has_moving_positions(a); k < a->node->input_count; k++)
        settle(a, k, TJ_AS_WORD);
    for (int64_t i = 0, axes[2 * TJ_MAX_RANK]; i < a->out->count; i++) {
        unravel(a->node->out, i, axes);
        a->out->at[i] = read_element(a, i, axes, 1);
    }
}

static void lower_concat(const atom *a)
{
    for (int k = 0; k < a->node->input_count; k++)
        for (int64_t i = 0, at; i < a->out->count; i++)
            if ((at = source_of(a, k, i)) >= 0)
                a->out->at[i] = a->in[k]->at[at];
}

static tj_wire combine(const atom *a, const tj_wire *terms, int64_t count)
{
    tj_fn fn = tj_fn_of(a->node);
    if (count < 2)
        return count ? *terms : tj_constant_wire(tj_neutral_cell(fn, a->node->out->type.elem).i);
    tj_wire left = combine(a, terms, count / 2);
    tj_wire right = combine(a, terms + count / 2, count - count / 2);
    return fn == TJ_ADD   ? tj_add_wires(a->n, left, right)
           : fn == TJ_MUL ? tj_multiply_wires(a->n, left, right)
                          : tj_extreme_wire(a->n, left, right, fn == TJ_MAX);
}

static void lower_reduce(const atom *a)
{
    const tj_lanes *x = a->in[0];
    int64_t size = x->count / tj_max(1, a->out->count);
    int64_t *filled = TJ_NEW(a->d->arena, int64_t, a->out->count);
    tj_wire *terms = TJ_NEW(a->d->arena, tj_wire, x->count);
    if (size > 1)
        settle(a, 0, tj_fn_of(a->node) == TJ_ADD ? TJ_AS_SUM : TJ_AS_WORD);
    for (int64_t i = 0; i < x->count; i++) {
        int64_t total = position_in(a->node->out, a->node->in[0], i);
        terms[total * size + filled[total]++] = x->at[i];
    }
    for (int64_t i = 0; i < a->out->count; i++)
        a->out->at[i] = combine(a, terms + i * size, size);
    form_families(a);
}

/* A factor that only shifts, or a constant to add or to clamp by, leaves a wire pending. */
static void settle_operands(const atom *a, tj_fn fn)
{
    for (int k = 0; k < a->node->input_count; k++) {
        const tj_lanes *other = a->in[a->node->input_count - 1 - k];
        bool only_shifts = !other->section;
        for (int64_t i = 0; i < other->count && only_shifts; i++)
            only_shifts = other->at[i].constant == 0 || other->at[i].constant == 1;
        if (a->in[k]->count < a->out->count)
            settle(a, k, TJ_AS_TERM);
        if (fn == TJ_SELECT || (other->section && (fn == TJ_MUL || fn == TJ_MIN || fn == TJ_MAX)))
            settle(a, k, TJ_AS_WORD);
        else if (fn == TJ_MUL && !only_shifts)
            settle(a, k, TJ_AS_TERM);
        else if (other->section && fn != TJ_CAST)
            settle(a, k, TJ_AS_SUM);
    }
}

static tj_bit is_nonzero(tj_netlist *n, tj_wire s)
{
    const tj_word *word = tj_wire_word(n, s, s.shift);
    return tj_any_bit(n, word->bits, word->width);
}

static tj_wire bitwise(tj_netlist *n, tj_fn fn, tj_wire x, tj_wire y)
{
    const tj_word *a = tj_wire_word(n, x, 0), *b = tj_wire_word(n, y, 0);
    bool is_signed = a->low < 0 || b->low < 0;
    tj_wide limit = tj_two_to((int)tj_max(a->width - (a->low < 0), b->width - (b->low < 0)));
    tj_word *result = tj_word_new(n->arena, is_signed ? -limit : 0, limit - 1);
    for (int i = 0; i < result->width; i++)
        result->bits[i] = tj_logic(n,
                                   fn == TJ_AND  ? 0x8
                                   : fn == TJ_OR ? 0xe
                                                 : 0x6,
                                   (tj_bit[]){tj_bit_of(a, i), tj_bit_of(b, i)}, 2);
    return tj_word_wire(n, result, 0);
}

/* Comparisons give the difference, for now. */
static bool map_element(const atom *a, tj_fn fn, tj_wire *x)
{
    tj_netlist *n = a->n;
    for (int k = 0; fn <= TJ_SUB && k < 2; k++)
        x[k] = tj_shift_wire(n, x[k],
                             tj_fraction_bits(a->node->out->type.elem)
                                 - tj_fraction_bits(a->node->in[k]->type.elem));
    switch (fn) {
    case TJ_ADD: *x = tj_add_wires(n, x[0], x[1]); break;
    case TJ_SUB:
    case TJ_EQUAL:
    case TJ_LESS:
    case TJ_LESS_EQUAL:
        *x = x[0].sum || fn == TJ_SUB ? tj_subtract_wires(n, x[0], x[1])
                                      : tj_subtract_wires(n, x[1], x[0]);
        break;
    case TJ_MUL: *x = tj_multiply_wires(n, x[0], x[1]); break;
    case TJ_MIN:
    case TJ_MAX: *x = tj_extreme_wire(n, x[0], x[1], fn == TJ_MAX); break;
    case TJ_NEG: *x = tj_subtract_wires(n, tj_constant_wire(0), *x); break;
    case TJ_NOT: *x = tj_bit_wire(n, is_nonzero(n, *x) ^ 1); break;
    case TJ_AND:
    case TJ_OR:
    case TJ_XOR: *x = bitwise(n, fn, x[0], x[1]); break;
    case TJ_SELECT: *x = tj_choose_wire(n, is_nonzero(n, *x), x[1], x[2]); break;
    default: return fn == TJ_CAST;
    }
    return true;
}

/* Such as the arithmetic on a scan's step number. */
static tj_wire fold_element(const tj_node *map, const tj_wire *x)
{
    tj_cell cells[3];
    for (int k = 0; k < TJ_COUNT(cells); k++)
        cells[k].i = (int64_t)tj_wire_low(&x[k]);
    tj_map_cells(map, (tj_cell *[]){cells, cells + 1, cells + 2}, 1);
    return tj_constant_wire(cells[0].i);
}

static void finish_tests(const atom *a, tj_fn fn)
{
    tj_wire *differences = a->out->at;
    tj_settle_wires(a->n, differences, a->out->count, TJ_AS_TERM);
    for (int64_t i = 0; i < a->out->count; i++) {
        bool is_swapped = !operand_at(a, 0, i).sum;
        tj_bit bit = fn == TJ_CAST ? is_nonzero(a->n, differences[i])
                     : fn == TJ_EQUAL
                         ? is_nonzero(a->n, differences[i]) ^ 1
                         : tj_wire_at_least(a->n, differences[i], (fn == TJ_LESS) == is_swapped)
                               ^ !is_swapped;
        differences[i] = tj_bit_wire(a->n, bit);
    }
}

static tj_status lower_map(const atom *a)
{
    const tj_node *node = a->node;
    tj_fn fn = tj_fn_of(node);
    tj_elem to = node->out->type.elem;
    settle_operands(a, fn);
    for (int64_t i = 0; i < a->out->count; i++) {
        tj_wire x[3] = {0};
        for (int k = 0; k < node->input_count && k < TJ_COUNT(x); k++)
            x[k] = operand_at(a, k, i);
        if (!map_element(a, fn, x)) {
            if (a->out->section)
                return tj_fail(a->d->arena, "%s has no hardware", node->op->name);
            *x = fold_element(node, x);
        }
        a->out->at[i] = *x;
    }
    if (fn == TJ_MUL)
        form_families(a);
    if (fn == TJ_EQUAL || fn == TJ_LESS || fn == TJ_LESS_EQUAL
        || (fn == TJ_CAST && to.kind == TJ_BOOL))
        finish_tests(a, fn);
    else if (fn == TJ_CAST || tj_is_integer(to))
        tj_cast_wires(a->n, a->out->at, a->out->count, node->in[0]->type.elem, to);
    return TJ_OK;
}

static void lower_constant(const atom *a)
{
    const tj_value *value = a->node->out;
    for (int64_t i = 0, axes[TJ_MAX_RANK]; i < a->out->count; i++) {
        tj_cell cell;
        if (a->node->op == &tj_op_index) {
            const tj_dims *values = tj_attr_dims(a->node, "values");
            unravel(value, i, axes);
            cell.i = evaluate(values->at[values->count > 1 ? i : 0], axes);
            cell = tj_convert(cell, TJ_ELEM(TJ_I64), value->type.elem);
        } else {
            tj_load_cells(value->type.elem, value->blob->data, i, 1, 1, &cell);
        }
        a->out->at[i] = tj_constant_wire(cell.i);
    }
}

/* A sum or a maximum over all the beats. */
static bool accumulates(const atom *a)
{
    const tj_node *node = a->node;
    return node->op == &tj_op_reduce && a->in[0]->beats > 1
           && (tj_fn_of(node) == TJ_ADD || tj_fn_of(node) == TJ_MAX)
           && reduces_by_beat(node, a->in[0]->beats, 0);
}

tj_status tj_build_atom(tj_circuit *d, const tj_node *node, tj_lanes **in, tj_lanes **out)
{
    atom a = {d, node, in};
    bool is_total = accumulates(&a);
    int64_t finest = 0, beats = is_total ? in[0]->beats : choose_beats(&a, &finest);
    for (int k = -1; k < node->input_count; k++)
        if ((k < 0 ? node->input_count : in[k]->section != NULL)
            && tj_elements(k < 0 ? node->out : node->in[k]) / beats > TJ_MOST_AT_ONCE)
            return tj_too_large(d);
    for (int k = 0; k < node->input_count; k++)
        in[k] = tj_regroup(d, in[k], tj_elements(node->in[k]) / beats);
    tj_section *section = tj_join_lanes(d, in, node->input_count);
    a.n = tj_netlist_of(d, section);
    *out = a.out = tj_lanes_new(d, section, beats, tj_elements(node->out) / (is_total ? 1 : beats));
    switch (node->op->atom) {
    case TJ_ATOM_MAP: return lower_map(&a);
    case TJ_ATOM_READ: lower_read(&a); break;
    case TJ_ATOM_CONCAT: lower_concat(&a); break;
    case TJ_ATOM_REDUCE: lower_reduce(&a); break;
    default: lower_constant(&a);
    }
    if (is_total)
        *out = tj_accumulate_beats(
            d, *out, tj_fn_of(node) == TJ_ADD ? TJ_BLOCK_SUM : TJ_BLOCK_MAXIMUM, beats);
    else if (d->is_stream && beats > 1 && beats < finest && node->op == &tj_op_read)
        *out = tj_regroup(d, *out, tj_dim(node->out, -1)->number); /* rows go on as pixels */
    return TJ_OK;
}
