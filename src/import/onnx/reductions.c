/* Reductions, and other operators that look along an axis. */
#include <math.h>

#include "import/onnx/node.h"

typedef enum {
    SUM,
    PRODUCT,
    MINIMUM,
    MAXIMUM,
    MEAN,
    L1,
    L2,
    SQUARES,
    LOG_SUM,
    LOG_SUM_EXP
} formula;

/* An infinite peak is not subtracted, which would turn it into NaN. */
static tj_value *log_sum_exp(tj_builder *b, tj_value *x, unsigned axes)
{
    tj_value *peak = tj_reduce(b, TJ_MAX, x, axes);
    tj_value *is_finite = tj_with_number(b, TJ_LESS, tj_map(b, TJ_ABS, peak), INFINITY);
    peak = tj_select(b, is_finite, peak, tj_like(b, x, 0));
    tj_value *sum = tj_reduce(b, TJ_ADD, tj_map(b, TJ_EXP, tj_sub(b, x, peak)), axes);
    return tj_add(b, tj_map(b, TJ_LOG, sum), peak);
}

static tj_value *reduce_reals(tj_builder *b, formula f, tj_value *x, unsigned axes)
{
    x = tj_is_float(x->type.elem) ? tj_widen(b, x) : tj_cast(b, x, TJ_ELEM(TJ_F64));
    if (f == LOG_SUM_EXP)
        return log_sum_exp(b, x, axes);
    return tj_map(b, f == L2 ? TJ_SQRT : TJ_LOG,
                  tj_reduce(b, TJ_ADD, f == L2 ? tj_mul(b, x, x) : x, axes));
}

static tj_value *reduce(tj_builder *b, formula f, tj_value *x, unsigned axes)
{
    switch (f) {
    case SUM: return tj_reduce(b, TJ_ADD, x, axes);
    case PRODUCT: return tj_reduce(b, TJ_MUL, x, axes);
    case MINIMUM: return tj_reduce(b, TJ_MIN, x, axes);
    case MAXIMUM: return tj_reduce(b, TJ_MAX, x, axes);
    case MEAN: return tj_mean(b, x, axes);
    case L1: return tj_reduce(b, TJ_ADD, tj_map(b, TJ_ABS, x), axes);
    case SQUARES: return tj_reduce(b, TJ_ADD, tj_mul(b, x, x), axes);
    default: return tj_cast(b, reduce_reals(b, f, x, axes), x->type.elem);
    }
}

static tj_value *import_reduce(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = n->in[0];
    unsigned axes = tj_onnx_axis_set(n, 1, tj_rank(x));
    if (!tj_onnx_int(n, "noop_with_empty_axes", 0) && !axes)
        axes = tj_axes_from(x, 0);
    tj_value *result = reduce(b, (formula)n->callee.rule->variant, x, axes);
    return tj_onnx_int(n, "keepdims", 1) ? result : tj_squeeze(b, result, axes);
}

static tj_value *import_global_pool(tj_builder *b, tj_onnx_node *n)
{
    return reduce(b, (formula)n->callee.rule->variant, n->in[0], tj_axes_from(n->in[0], 2));
}

static tj_value *norm_over(tj_builder *b, tj_onnx_node *n, unsigned axes)
{
    const TjOnnx__Attribute *given = tj_onnx_attribute(n, "p", TJ_ONNX_ANY);
    bool is_real = n->opset < 2 && given && given->type == TJ_ONNX_FLOAT;
    double p = is_real ? given->f : (double)tj_onnx_int(n, "p", 2);
    if (p == 1 || p == 2)
        return reduce(b, p == 1 ? L1 : L2, n->in[0], axes);
    tj_value *powers = tj_with_number(b, TJ_POW, tj_map(b, TJ_ABS, n->in[0]), p);
    return tj_with_number(b, TJ_POW, tj_reduce(b, TJ_ADD, powers, axes), 1 / p);
}

static tj_value *import_global_lp_pool(tj_builder *b, tj_onnx_node *n)
{
    return norm_over(b, n, tj_axes_from(n->in[0], 2));
}

/* A vector of zeros stays as it is. */
static tj_value *import_lp_normalization(tj_builder *b, tj_onnx_node *n)
{
    tj_value *norm = norm_over(b, n, 1U << tj_onnx_own_axis(n, -1));
    tj_value *is_zero = tj_with_number(b, TJ_EQUAL, norm, 0);
    return tj_div(b, n->in[0], tj_select(b, is_zero, tj_like(b, norm, 1), norm));
}

static tj_value *import_arg_extreme(tj_builder *b, tj_onnx_node *n)
{
    int axis = tj_onnx_own_axis(n, 0);
    tj_value *positions = TJ_APPLY(
        b, n->callee.rule->op, TJ_IN(n->in[0]),
        TJ_WITH(TJ_INT("axis", axis), TJ_INT("last", tj_onnx_int(n, "select_last_index", 0))));
    return tj_onnx_int(n, "keepdims", 1) ? positions : tj_squeeze(b, positions, 1U << axis);
}

static tj_value *import_top_k(tj_builder *b, tj_onnx_node *n)
{
    tj_onnx_allow(n, TJ_NAMES("sorted")); /* without it, any order will do */
    tj_dims count = n->in[1] ? tj_onnx_shape(n, 1, "k")
                             : TJ_DIMS(tj_number(b->exprs, tj_onnx_required_int(n, "k")));
    tj_apply_all(b, &tj_op_top_k,
                 (tj_args){TJ_IN(n->in[0]),
                           TJ_WITH(TJ_INT("axis", tj_onnx_own_axis(n, -1)), TJ_LIST("count", count),
                                   TJ_INT("smallest", !tj_onnx_int(n, "largest", 1)))},
                 n->out, 2);
    return n->out[0];
}

/* Before opset 13 the axes from `axis` on count as one. */
static tj_value *import_softmax(tj_builder *b, tj_onnx_node *n)
{
    const tj_op *op = n->callee.rule->op;
    int axis = tj_onnx_own_axis(n, n->opset < 13 ? 1 : -1);
    tj_value *x = n->opset < 13 ? tj_merge_axes(b, n->in[0], axis, tj_rank(n->in[0])) : n->in[0];
    tj_value *y = TJ_APPLY(b, op, TJ_IN(x), TJ_WITH(TJ_INT("axis", axis)));
    if (op == &tj_op_argmax)
        y = tj_cast(b, tj_map2(b, TJ_EQUAL, y, tj_positions(b, x, axis)), x->type.elem);
    return tj_reshape(b, y, *tj_shape(n->in[0]));
}

static tj_value *import_running(tj_builder *b, tj_onnx_node *n)
{
    const tj_op *op = n->callee.rule->op;
    tj_value *x = n->in[0];
    int64_t given = tj_onnx_number(n, tj_onnx_element(n, n->in[1], 0, "axis").above, "the axis");
    int axis = tj_onnx_axis(b, given, tj_rank(x));
    bool reverse = tj_onnx_int(n, "reverse", 0);
    x = reverse ? tj_flip(b, x, axis) : x;
    if (tj_onnx_int(n, "exclusive", 0))
        x = tj_pad_axis(b, x, axis, tj_number(b->exprs, 1), tj_number(b->exprs, -1),
                        op == &tj_op_cumprod);
    x = TJ_APPLY(b, op, TJ_IN(x), TJ_WITH(TJ_INT("axis", axis)));
    return reverse ? tj_flip(b, x, axis) : x;
}

static tj_value *import_log_cumsum_exp(tj_builder *b, tj_onnx_node *n)
{
    return TJ_APPLY(b, &tj_op_log_cumsum_exp, TJ_IN(n->in[0]),
                    TJ_WITH(TJ_INT("axis", tj_onnx_own_axis(n, 0))));
}

const tj_onnx_rule tj_onnx_reduction_rules[] = {
    {"ArgMax", import_arg_extreme, 1, 1, &tj_op_argmax},
    {"ArgMin", import_arg_extreme, 1, 1, &tj_op_argmin},
    {"CumProd", import_running, 2, 2, &tj_op_cumprod},
    {"CumSum", import_running, 2, 2, &tj_op_cumsum},
    {"GlobalAveragePool", import_global_pool, 1, 1, .variant = MEAN},
    {"GlobalLpPool", import_global_lp_pool, 1, 1},
    {"GlobalMaxPool", import_global_pool, 1, 1, .variant = MAXIMUM},
    {"Hardmax", import_softmax, 1, 1, &tj_op_argmax},
    {"LogCumSumExp", import_log_cumsum_exp, 1, 1},
    {"LogSoftmax", import_softmax, 1, 1, &tj_op_log_softmax},
    {"LpNormalization", import_lp_normalization, 1, 1},
    {"ReduceL1", import_reduce, 1, 2, .variant = L1},
    {"ReduceL2", import_reduce, 1, 2, .variant = L2},
    {"ReduceLogSum", import_reduce, 1, 2, .variant = LOG_SUM},
    {"ReduceLogSumExp", import_reduce, 1, 2, .variant = LOG_SUM_EXP},
    {"ReduceMax", import_reduce, 1, 2, .variant = MAXIMUM},
    {"ReduceMean", import_reduce, 1, 2, .variant = MEAN},
    {"ReduceMin", import_reduce, 1, 2, .variant = MINIMUM},
    {"ReduceProd", import_reduce, 1, 2, .variant = PRODUCT},
    {"ReduceSum", import_reduce, 1, 2, .variant = SUM},
    {"ReduceSumSquare", import_reduce, 1, 2, .variant = SQUARES},
    {"Softmax", import_softmax, 1, 1, &tj_op_softmax},
    {"TopK", import_top_k, 1, 2},
    {0},
};
