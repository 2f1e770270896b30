/* Contractions of quantized tensors, in whichever form a model has them. As atoms, each operand is
 * views of (q - zero) * scale, and with x as u8 and w as i8, over the depth:
 *
 *     sum (x - x0) (w - w0) = sum x w - x0 sum (w - w0) - w0 sum x
 *
 * The first term is a narrow contraction, the second is mostly constant, and the third mostly 0. */
#include <math.h>

#include "ir/view.h"
#include "targets/cpu/kernel.h"
#include "targets/cpu/narrow.h"

enum {
    HALF_RANGE = 128,
    LARGEST = 255, /* of a byte less its zero point */
    FLOAT_INTEGERS = 1 << 24,
    WORD_BYTES = 4,
};

typedef struct {
    const tj_value *operand; /* of the contraction */
    tj_value *q;             /* null if the operand is not quantized */
    tj_value *zero, *scale;  /* either may be null */
} factor;

static bool is_byte(const tj_value *value)
{
    return value->type.elem.kind == TJ_U8 || value->type.elem.kind == TJ_I8;
}

static bool is_cast_byte(const tj_value *value)
{
    return tj_is(value, &tj_op_map[TJ_CAST]) && is_byte(value->node->in[0]);
}

static bool is_integer_constant(const tj_value *value, double low, double high)
{
    if (!value->blob)
        return false;
    tj_tensor tensor = tj_tensor_of(value);
    for (int64_t i = 0, count = tj_tensor_count(&tensor); i < count; i++) {
        double number = tj_tensor_at(&tensor, i);
        if (!(number >= low && number <= high) || number != floor(number))
            return false;
    }
    return true;
}

static bool is_zero(const tj_value *value)
{
    return is_integer_constant(value, 0, 0);
}

/* Whether a value is `fn` of its first operand, which is not stretched, and of a parameter. */
static bool takes_parameter(const tj_value *value, tj_fn fn)
{
    return tj_is(value, &tj_op_map[fn]) && tj_type_equal(&value->node->in[0]->type, &value->type);
}

/* Small weights have been folded into an i32 constant. */
static factor factor_of(const tj_value *operand)
{
    factor f = {operand};
    tj_value *value = tj_under_views(operand);
    if (value->type.elem.kind == TJ_I32 && is_integer_constant(value, INT8_MIN, INT8_MAX))
        return (factor){operand, value};
    if (value->type.elem.kind == TJ_F32 && takes_parameter(value, TJ_MUL)) {
        f.scale = value->node->in[1];
        value = value->node->in[0];
    }
    if (takes_parameter(value, TJ_SUB)) {
        f.zero = value->node->in[1];
        value = value->node->in[0];
    }
    if (!is_cast_byte(value))
        return f;
    tj_value *q = value->node->in[0];
    double low = q->type.elem.kind == TJ_I8 ? INT8_MIN : 0;
    bool has_byte_zero =
        !f.zero || is_integer_constant(f.zero, low, low + LARGEST)
        || (is_cast_byte(f.zero) && f.zero->node->in[0]->type.elem.kind == q->type.elem.kind);
    f.q = has_byte_zero ? q : NULL;
    return f;
}

static bool is_padded(const tj_node *view)
{
    return tj_attr_int(tj_read_of(view), "padded");
}

static bool has_padding(const tj_value *value)
{
    return tj_is_view(value->node) && (is_padded(value->node) || has_padding(value->node->in[0]));
}

static bool pads_with_zeros(const tj_value *value)
{
    for (; tj_is_view(value->node); value = value->node->in[0])
        if (is_padded(value->node) && tj_attr_float(tj_read_of(value->node), "fill") != 0)
            return false;
    return true;
}

static bool is_single(const tj_value *parameter)
{
    return !parameter || tj_equals(tj_count(parameter), 1);
}

/* The index in a scale or a zero point, by the contraction's axes; returns the axes that it uses.
 */
static uint64_t parameter_index(const factor *f, const tj_value *parameter, tj_dims *index)
{
    *index = tj_axes_over(f->operand->exprs, tj_shape(f->operand), 0);
    for (const tj_node *view = f->operand->node; tj_is_view(view); view = view->in[0]->node)
        *index = tj_source_index(view, index);
    *index = tj_broadcast_index(parameter, index);
    uint64_t axes = 0;
    for (int i = 0; i < index->count; i++)
        axes |= index->at[i]->axes;
    return axes;
}

/* Whether its parameters can be taken out of the sum. */
static bool is_separable(const factor *f, unsigned depth)
{
    const tj_value *parameters[] = {f->zero, f->scale};
    for (int i = 0; i < TJ_COUNT(parameters); i++)
        if (!is_single(parameters[i])
            && (has_padding(f->operand)
                || parameter_index(f, parameters[i], &(tj_dims){0}) & depth))
            return false;
    return f->q && pads_with_zeros(f->operand);
}

static bool suits_bytes(const tj_node *contract)
{
    tj_kind kind = contract->out->type.elem.kind;
    if ((kind != TJ_F32 && kind != TJ_I32) || !tj_rank(contract->out) || tj_cpu_is_window(contract))
        return false;
    tj_contraction p = tj_contraction_of(contract);
    factor x = factor_of(p.x), w = factor_of(p.w);
    unsigned depth = tj_attr_axes(contract, "axes");
    if (!is_separable(&x, depth) || !is_separable(&w, depth) || has_padding(p.w))
        return false;
    for (int axis = 0; axis < tj_rank(p.x); axis++)
        if (p.kind[axis] == TJ_DEPTH && tj_dim(p.x, axis) != tj_dim(p.w, axis))
            return false;
    /* A sum of floats does not wrap. */
    return tj_cpu_has_product_shape(&p, tj_is_constant_view(w.q))
           && (kind == TJ_I32 || p.extent[TJ_DEPTH]->high * LARGEST * LARGEST <= INT32_MAX);
}

/* A scale or a zero point, shaped to broadcast against the sums. */
static tj_value *beside_sums(tj_builder *b, const factor *f, tj_value *parameter)
{
    if (is_single(parameter))
        return tj_as_scalar(b, parameter);
    tj_dims index, shape = *tj_shape(f->operand), own = tj_own_index(b, shape.count);
    uint64_t axes = parameter_index(f, parameter, &index);
    for (int i = 0; i < shape.count; i++)
        shape.at[i] = axes >> i & 1 ? shape.at[i] : tj_number(b->exprs, 1);
    for (int i = 0; i < index.count; i++)
        index.at[i] = tj_substitute(index.at[i], own.at, own.count);
    return tj_read(b, parameter, shape, index);
}

static tj_value *wide(tj_builder *b, tj_value *x)
{
    return tj_cast(b, x, TJ_ELEM(TJ_I32));
}

/* What takes a factor's values into the range of `kind`. */
static int shift_into(const factor *f, tj_kind kind)
{
    return ((kind == TJ_U8) - (f->q->type.elem.kind == TJ_U8)) * HALF_RANGE;
}

static tj_value *shifted(tj_builder *b, tj_value *q, int shift, tj_kind kind)
{
    return tj_cast(b, shift ? tj_with_number(b, TJ_ADD, wide(b, q), shift) : q, TJ_ELEM(kind));
}

/* The operand of what `shifted` has made, or null. */
static tj_value *unshifted(const tj_value *q, int shift)
{
    const tj_value *sum = tj_is(q, &tj_op_map[TJ_CAST]) ? q->node->in[0] : q;
    double number;
    return tj_is(sum, &tj_op_map[TJ_ADD]) && sum->type.elem.kind == TJ_I32
                   && is_cast_byte(sum->node->in[0]) && !tj_rank(sum->node->in[1])
                   && tj_is_scalar(sum->node->in[1], &number) && number == shift
               ? sum->node->in[0]->node->in[0]
               : NULL;
}

static tj_value *ahead_if_constant(tj_builder *b, tj_value *value, const factor *f)
{
    return tj_is_constant_view(f->q) && !value->blob ? tj_computed(b, value) : value;
}

/* The other users of a shifted tensor shift it back, so that only one of the two is stored. */
static tj_value *bytes_of(tj_builder *b, const factor *f, tj_kind kind)
{
    int shift = shift_into(f, kind);
    tj_value *earlier = unshifted(f->q, -shift);
    if (earlier && earlier->type.elem.kind == kind)
        return earlier;
    tj_value *bytes = ahead_if_constant(b, shifted(b, f->q, shift, kind), f);
    if (shift && !bytes->blob && !b->status)
        tj_insert_after(b, f->q, shifted(b, bytes, -shift, f->q->type.elem.kind));
    return bytes;
}

static tj_value *zero_of(tj_builder *b, const factor *f, tj_kind kind)
{
    tj_value *shift = tj_scalar(b, TJ_ELEM(TJ_I32), shift_into(f, kind));
    return f->zero ? tj_add(b, wide(b, beside_sums(b, f, f->zero)), shift) : shift;
}

/* Applies a padded read to bytes, so that it fills with their zero point. */
static tj_value *padded(tj_builder *b, tj_value *bytes, tj_value *zero, tj_dims shape,
                        tj_dims index)
{
    tj_value *centred = tj_read_padded(b, tj_sub(b, wide(b, bytes), zero), shape, index, 0);
    return tj_cast(b, tj_add(b, centred, zero), bytes->type.elem);
}

static tj_value *slide_over_padded(tj_builder *b, const tj_node *slide, tj_value *bytes,
                                   tj_value *zero)
{
    const tj_dims *before = tj_attr_dims(slide, "before"), *after = tj_attr_dims(slide, "after");
    tj_dims shape = *tj_shape(bytes), index = tj_own_index(b, shape.count);
    /* An image is quantized by whole vectors before its few channels are brought together. */
    if (tj_is(bytes, &tj_op_transpose) && bytes->node->in[0]->node->op->atom == TJ_ATOM_MAP)
        tj_annotate(bytes->node->in[0]->node, TJ_INT("stored", 1));
    for (int i = 0; i < before->count; i++) {
        shape.at[1 + i] = tj_plus(shape.at[1 + i], before->at[i]);
        index.at[1 + i] = tj_minus(index.at[1 + i], before->at[i]);
    }
    for (int i = 0; i < after->count; i++)
        shape.at[1 + i] = tj_plus(shape.at[1 + i], after->at[i]);
    return TJ_APPLY(b, &tj_op_slide, TJ_IN(padded(b, bytes, zero, shape, index)),
                    TJ_WITH(*tj_attr_of(slide, "window"), *tj_attr_of(slide, "strides"),
                            *tj_attr_of(slide, "dilations")));
}

/* As tj_same_views, for bytes. A kernel can pad with 0 by itself. An image whose pixels do not fill
 * words is padded first all the same, which makes one run of each line of a window. */
static tj_value *byte_views(tj_builder *b, const tj_value *value, tj_value *bytes, tj_value *zero)
{
    const tj_node *view = value->node;
    if (!has_padding(value))
        return tj_same_views(b, value, bytes);
    tj_value *operand = byte_views(b, view->in[0], bytes, zero), *copy;
    bool fills_words = tj_equals(tj_modulo(tj_dim(value, -1), tj_number(b->exprs, WORD_BYTES)), 0);
    if (is_padded(view) && view->op == &tj_op_slide && !(is_zero(zero) && fills_words))
        return slide_over_padded(b, view, operand, zero);
    if (is_padded(view) && !is_zero(zero))
        return padded(b, operand, zero, *tj_shape(value), *tj_attr_dims(tj_read_of(view), "index"));
    tj_clone(b, view, &operand, &copy);
    return copy;
}

/* In floats where those are exact, since their sums along a row have a vector form. */
static tj_value *depth_sums(tj_builder *b, const tj_contraction *p, tj_value *bytes)
{
    bool is_exact = p->extent[TJ_DEPTH]->high * LARGEST <= FLOAT_INTEGERS;
    tj_value *terms = tj_cast(b, bytes, TJ_ELEM(is_exact ? TJ_F32 : TJ_I32));
    return wide(b, tj_reduce(b, TJ_ADD, terms, tj_attr_axes(p->node, "axes")));
}

static tj_value *scaled(tj_builder *b, tj_value *sums, const factor *x, const factor *w)
{
    tj_value *scale = tj_like(b, sums, 1);
    scale = x->scale ? tj_mul(b, scale, beside_sums(b, x, x->scale)) : scale;
    scale = w->scale ? tj_mul(b, scale, beside_sums(b, w, w->scale)) : scale;
    return tj_mul(b, sums, scale);
}

static tj_status multiply_bytes(tj_builder *b, tj_node *contract)
{
    tj_contraction p = tj_contraction_of(contract);
    factor x = factor_of(p.x);
    tj_value *x_zero = zero_of(b, &x, TJ_U8);
    tj_value *rows = byte_views(b, p.x, bytes_of(b, &x, TJ_U8), x_zero);
    factor w = factor_of(p.w); /* only now, since it may be the same tensor */
    tj_value *w_zero = zero_of(b, &w, TJ_I8);
    tj_value *columns = tj_same_views(b, p.w, bytes_of(b, &w, TJ_I8));
    tj_value *sums = tj_same_contraction(b, &tj_op_narrow_contract, &p, rows, columns);
    if (!is_zero(x_zero)) {
        tj_value *totals = depth_sums(b, &p, columns);
        totals = tj_is_constant_view(columns) && !totals->blob ? tj_computed(b, totals) : totals;
        tj_value *depth = tj_size_scalar(b, p.extent[TJ_DEPTH], TJ_ELEM(TJ_I32));
        totals = tj_sub(b, totals, tj_mul(b, w_zero, depth));
        sums = tj_sub(b, sums, tj_mul(b, x_zero, totals));
    }
    if (!is_zero(w_zero))
        sums = tj_sub(b, sums, tj_mul(b, w_zero, depth_sums(b, &p, rows)));
    if (contract->out->type.elem.kind == TJ_F32)
        sums = scaled(b, tj_cast(b, sums, TJ_ELEM(TJ_F32)), &x, &w);
    return tj_replace(b, contract, sums);
}

const tj_pass tj_pass_byte_products = {
    .name = "byte-products",
    .summary = "Multiplies quantized tensors as bytes, and applies scales and zero points after.",
    .root = &tj_op_contract,
    .match = suits_bytes,
    .transform = multiply_bytes,
};

static bool is_small(const tj_value *operand)
{
    return pads_with_zeros(operand)
           && (factor_of(operand).q
               || is_integer_constant(tj_under_views(operand), -LARGEST, LARGEST));
}

static bool is_exact_in_floats(const tj_node *contract)
{
    return contract->out->type.elem.kind == TJ_I32 && tj_rank(contract->out)
           && is_small(contract->in[0]) && is_small(contract->in[1])
           && tj_contraction_of(contract).extent[TJ_DEPTH]->high * LARGEST * LARGEST
                  <= FLOAT_INTEGERS;
}

static tj_status multiply_floats(tj_builder *b, tj_node *contract)
{
    tj_contraction p = tj_contraction_of(contract);
    tj_value *x = tj_same_views(b, p.x, tj_cast(b, tj_under_views(p.x), TJ_ELEM(TJ_F32)));
    tj_value *w = tj_same_views(b, p.w, tj_cast(b, tj_under_views(p.w), TJ_ELEM(TJ_F32)));
    tj_value *sums = tj_same_contraction(b, &tj_op_contract, &p, x, w);
    if (!b->status)
        tj_annotate(sums->node, TJ_INT("exact", 1));
    return tj_replace(b, contract, wide(b, sums));
}

const tj_pass tj_pass_exact_float_products = {
    .name = "exact-float-products",
    .summary = "Takes the other short sums of bytes, such as depthwise ones, in floats.",
    .root = &tj_op_contract,
    .match = is_exact_in_floats,
    .transform = multiply_floats,
};
