/* What keras.ops and Python's operators leave in a model of Keras 3, and TensorFlow's functions in
 * one of Keras 2. An operand may be a constant, and may be given by keyword. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "import/keras/layer.h"

static const json_t *argument(tj_keras_layer *l, int position, const char *const *keywords)
{
    for (; *keywords; keywords++)
        if (tj_keras_option(l->o, *keywords))
            return tj_keras_option(l->o, *keywords);
    if (l->model->files.major == 3)
        return tj_keras_unwrap(json_array_get(l->arguments, (size_t)position));
    /* Keras 2 has only the first by position, and a constant there is marked. */
    const json_t *first = position ? NULL : l->arguments;
    const char *mark = json_string_value(json_array_get(first, 0));
    return mark && !strcmp(mark, "_CONSTANT_VALUE") ? json_array_get(first, 2) : first;
}

static tj_value *tensor_in(tj_keras_layer *l, const json_t *given)
{
    if (l->model->files.major == 2 && given == l->arguments)
        return l->x;
    tj_keras_tensors tensors = tj_keras_tensors_in(l, given);
    return tensors.count == 1 ? tensors.at[0].value : NULL;
}

static bool is_whole(const json_t *given)
{
    return json_is_number(given) && json_number_value(given) == floor(json_number_value(given));
}

/* The two operands from `first` on, in one type: a float if either is one. */
static void read_pair(tj_builder *b, tj_keras_layer *l, int first, bool needs_floats,
                      tj_value **pair)
{
    const json_t *given[] = {argument(l, first, TJ_KERAS_NAMES("x1", "x", "a")),
                             argument(l, first + 1, TJ_KERAS_NAMES("x2", "y", "b"))};
    tj_elem elem = TJ_ELEM(TJ_BOOL);
    for (int i = 0; i < 2; i++) {
        pair[i] = tensor_in(l, given[i]);
        needs_floats |= !pair[i] && !is_whole(given[i]);
        tj_elem own = pair[i] ? pair[i]->type.elem : elem;
        bool is_wider = tj_is_float(own) == tj_is_float(elem)
                            ? tj_elem_size(own) >= tj_elem_size(elem)
                            : tj_is_float(own);
        elem = is_wider ? own : elem;
    }
    if (!tj_is_float(elem) && (needs_floats || (first && !pair[0] && !pair[1])))
        elem = l->elem;
    for (int i = 0; i < 2; i++)
        pair[i] = pair[i] ? tj_cast(b, pair[i], elem) : tj_keras_constant(b, given[i], elem);
}

enum { SWAPPED = 1 << 8, NEGATED = 1 << 9 };

static tj_value *import_binary(tj_builder *b, tj_keras_layer *l)
{
    tj_fn fn = l->rule->variant % SWAPPED;
    bool swaps = l->rule->variant & SWAPPED;
    tj_value *pair[2];
    read_pair(b, l, 0, fn == TJ_DIV, pair);
    for (int i = 0; i < 2 && (fn == TJ_AND || fn == TJ_OR); i++)
        pair[i] = tj_cast(b, pair[i], TJ_ELEM(TJ_BOOL));
    tj_value *y = tj_map2(b, fn, pair[swaps], pair[!swaps]);
    return l->rule->variant & NEGATED ? tj_map(b, TJ_NOT, y) : y;
}

static tj_value *import_matmul(tj_builder *b, tj_keras_layer *l)
{
    tj_value *pair[2];
    read_pair(b, l, 0, true, pair);
    for (int i = 0; i < 2; i++)
        if (tj_keras_flag(l->o, i ? "transpose_b" : "transpose_a", false))
            pair[i] = tj_move_axis(b, pair[i], -1, -2);
    return tj_matmul(b, pair[0], pair[1]);
}

static tj_value *import_where(tj_builder *b, tj_keras_layer *l)
{
    tj_value *pair[2], *condition = tensor_in(l, argument(l, 0, TJ_KERAS_NAMES("condition")));
    if (!condition)
        return tj_reject(b, "its condition must come from a layer");
    read_pair(b, l, 1, false, pair);
    return tj_select(b, tj_cast(b, condition, TJ_ELEM(TJ_BOOL)), pair[0], pair[1]);
}

static tj_value *import_unary(tj_builder *b, tj_keras_layer *l)
{
    return tj_map(b, l->rule->variant, l->x);
}

static tj_value *import_square(tj_builder *b, tj_keras_layer *l)
{
    return tj_mul(b, l->x, l->x);
}

static tj_value *import_reciprocal(tj_builder *b, tj_keras_layer *l)
{
    tj_value *x = l->rule->variant ? tj_map(b, TJ_SQRT, l->x) : l->x;
    return tj_div(b, tj_like(b, x, 1), x);
}

static tj_value *import_function(tj_builder *b, tj_keras_layer *l)
{
    const char *name = l->rule->class_name;
    return tj_keras_function(
        l, tj_keras_snake_case(b->arena, tj_copy(b->arena, name, strcspn(name, " "))), l->x);
}

static tj_value *import_parametric(tj_builder *b, tj_keras_layer *l)
{
    const tj_op *op = l->rule->op;
    if (op == &tj_op_gelu)
        return TJ_APPLY(b, op, TJ_IN(l->x),
                        TJ_WITH(TJ_INT("tanh", tj_keras_flag(l->o, "approximate", false))));
    double alpha = tj_keras_float(l->o, "alpha", op == &tj_op_elu ? 1 : 0.2);
    return TJ_APPLY(
        b, op, TJ_IN(l->x),
        TJ_WITH(TJ_FLOAT("alpha", (float)tj_keras_float(l->o, "negative_slope", alpha))));
}

static tj_value *import_clip(tj_builder *b, tj_keras_layer *l)
{
    double low = tj_keras_float(l->o, "x_min", tj_keras_float(l->o, "clip_value_min", -INFINITY));
    return tj_clamp(
        b, l->x, low,
        tj_keras_float(l->o, "x_max", tj_keras_float(l->o, "clip_value_max", INFINITY)));
}

static tj_value *import_cast(tj_builder *b, tj_keras_layer *l)
{
    return tj_cast(b, l->x, tj_keras_elem(b, tj_keras_text(l->o, "dtype", "float32")));
}

enum { MEAN = TJ_FN_COUNT, ANY, ALL };

static tj_value *import_reduction(tj_builder *b, tj_keras_layer *l)
{
    int fn = l->rule->variant;
    unsigned axes = tj_keras_axes(l->o, "axis", tj_rank(l->x), tj_axes_from(l->x, 0));
    tj_value *y = fn == MEAN  ? tj_mean(b, l->x, axes)
                  : fn > MEAN ? tj_keras_reduce_flags(b, fn == ANY ? TJ_MAX : TJ_MIN, l->x, axes)
                              : tj_reduce(b, fn, l->x, axes);
    return tj_keras_flag(l->o, "keepdims", false) ? y : tj_squeeze(b, y, axes);
}

static tj_value *import_reshape(tj_builder *b, tj_keras_layer *l)
{
    return tj_keras_reshape(
        b, l->x, tj_keras_ints(l->o, tj_keras_option(l->o, "shape") ? "shape" : "newshape"), 0);
}

static tj_value *import_transpose(tj_builder *b, tj_keras_layer *l)
{
    int rank = tj_rank(l->x);
    tj_keras_allow(l->o, TJ_KERAS_NAMES("conjugate"));
    tj_dims given = tj_keras_ints(l->o, tj_keras_option(l->o, "perm") ? "perm" : "axes"),
            order = {0};
    for (int i = 0; i < (given.count ? given.count : rank); i++)
        tj_dims_push(&order,
                     tj_number(b->exprs, given.count ? tj_keras_axis(b, given.at[i]->number, rank)
                                                     : rank - 1 - i));
    return tj_transpose(b, l->x, order);
}

static tj_value *import_expand(tj_builder *b, tj_keras_layer *l)
{
    return tj_unsqueeze(b, l->x,
                        tj_keras_axis(b, tj_keras_int(l->o, "axis", 0), tj_rank(l->x) + 1));
}

static tj_value *import_squeeze(tj_builder *b, tj_keras_layer *l)
{
    unsigned ones = 0;
    for (int axis = 0; axis < tj_rank(l->x); axis++)
        ones |= (unsigned)tj_equals(tj_dim(l->x, axis), 1) << axis;
    return tj_squeeze(b, l->x, tj_keras_axes(l->o, "axis", tj_rank(l->x), ones));
}

/* Every element of the list must be a tensor, for constants are not among the inputs. */
static bool takes_all(tj_builder *b, tj_keras_layer *l, const json_t *list)
{
    if (!l->in.count || json_array_size(list) != (size_t)l->in.count)
        tj_reject(b, "its operands must all come from layers");
    return !b->status;
}

/* The variant joins along a new axis. */
static tj_value *import_join(tj_builder *b, tj_keras_layer *l)
{
    if (!takes_all(b, l, argument(l, 0, TJ_KERAS_NAMES(NULL))))
        return NULL;
    int axis = tj_keras_axis(b, tj_keras_int(l->o, "axis", 0), tj_rank(l->x) + l->rule->variant);
    tj_value **parts = tj_keras_values(b, l->in);
    for (int i = 0; i < l->in.count && l->rule->variant; i++)
        parts[i] = tj_unsqueeze(b, parts[i], axis);
    return tj_concat(b, parts, l->in.count, axis);
}

static tj_value *import_einsum(tj_builder *b, tj_keras_layer *l)
{
    if (!takes_all(b, l, tj_keras_unwrap(l->arguments)))
        return NULL;
    return tj_einsum(b, tj_keras_text(l->o, "subscripts", ""), tj_keras_values(b, l->in),
                     l->in.count);
}

/* Python's rule for one end of a slice. */
static tj_expr slice_end(tj_keras_options *o, const char *name, tj_expr size, int step,
                         bool is_start)
{
    tj_expr low = tj_number(size->pool, step < 0 ? -1 : 0), high = tj_plus(size, low);
    if (!tj_keras_option(o, name))
        return is_start == (step > 0) ? low : high;
    int given = tj_keras_int(o, name, 0);
    return given < 0 ? tj_greatest(tj_offset(size, given), low)
                     : tj_least(tj_number(size->pool, given), high);
}

static tj_value *slice_axis(tj_builder *b, tj_value *x, int axis, const json_t *item)
{
    const json_t *config = json_object_get(item, "config");
    tj_keras_options *o = tj_keras_options_of(b, config ? config : item);
    int step = tj_keras_int(o, "step", 1);
    if (!step || !json_object_get(o->config, "stop"))
        return tj_reject(b, "only integers, slices, None and ... are supported as indices");
    tj_expr size = tj_dim(x, axis), start = slice_end(o, "start", size, step, true);
    tj_expr distance =
        tj_scaled(tj_minus(slice_end(o, "stop", size, step, false), start), step < 0 ? -1 : 1);
    tj_dims starts = tj_repeated(b, 0, tj_rank(x)), steps = tj_repeated(b, 1, tj_rank(x)),
            shape = *tj_shape(x);
    starts.at[axis] = start;
    steps.at[axis] = tj_number(b->exprs, step);
    shape.at[axis] = tj_greatest(tj_ceil_over(distance, abs(step)), tj_number(b->exprs, 0));
    if (step == 1 && shape.at[axis] == size)
        return x;
    return TJ_APPLY(
        b, &tj_op_slice, TJ_IN(x),
        TJ_WITH(TJ_LIST("starts", starts), TJ_LIST("steps", steps), TJ_LIST("shape", shape)));
}

static tj_value *pick(tj_builder *b, tj_value *x, int axis, double position)
{
    tj_expr size = tj_dim(x, axis),
            at = tj_number(b->exprs, (int64_t)fmax(fmin(position, INT32_MAX), INT32_MIN));
    at = position < 0 ? tj_plus(size, at) : at;
    tj_require(b, tj_least(at, tj_offset(tj_minus(size, at), -1)), "the index %.0f is out of range",
               position);
    return tj_squeeze(b, tj_narrow(b, x, axis, at, tj_number(b->exprs, 1)), 1U << axis);
}

static tj_value *import_item(tj_builder *b, tj_keras_layer *l)
{
    const json_t *key = argument(l, 1, TJ_KERAS_NAMES("key", "slice_spec"));
    size_t count = json_is_array(key) ? json_array_size(key) : 1;
    tj_value *x = l->x;
    int axis = 0;
    for (size_t i = 0; i < count && !b->status; i++) {
        const json_t *item = json_is_array(key) ? json_array_get(key, i) : key;
        if (!item || json_is_null(item)) {
            x = tj_unsqueeze(b, x, axis++);
        } else if (!strcmp(tj_keras_class(item), "__ellipsis__")) {
            int later = 0;
            for (size_t k = i + 1; k < count; k++)
                later += !json_is_null(json_array_get(key, k));
            axis = (int)tj_max(axis, tj_rank(x) - later);
        } else if (axis >= tj_rank(x)) {
            return tj_reject(b, "it has more indices than its input has axes");
        } else {
            x = is_whole(item) ? pick(b, x, axis, json_number_value(item))
                               : slice_axis(b, x, axis++, item);
        }
    }
    return x;
}

enum { ANY_TYPE = TJ_KERAS_ANY_TYPE, MANY = TJ_KERAS_ANY_TYPE | TJ_KERAS_MANY_INPUTS };

/* Each has the names of its classes in Keras 3, and the last words of its names in TensorFlow. */
static const tj_keras_rule rules[] = {
    {"Add add add_v2", import_binary, MANY, TJ_ADD},
    {"Subtract subtract", import_binary, MANY, TJ_SUB},
    {"Multiply multiply", import_binary, MANY, TJ_MUL},
    {"Divide TrueDivide divide truediv", import_binary, MANY, TJ_DIV},
    {"Power pow", import_binary, MANY, TJ_POW},
    {"Maximum maximum", import_binary, MANY, TJ_MAX},
    {"Minimum minimum", import_binary, MANY, TJ_MIN},
    {"Equal equal", import_binary, MANY, TJ_EQUAL},
    {"NotEqual not_equal", import_binary, MANY, TJ_EQUAL | NEGATED},
    {"Less less", import_binary, MANY, TJ_LESS},
    {"LessEqual less_equal", import_binary, MANY, TJ_LESS_EQUAL},
    {"Greater greater", import_binary, MANY, TJ_LESS | SWAPPED},
    {"GreaterEqual greater_equal", import_binary, MANY, TJ_LESS_EQUAL | SWAPPED},
    {"LogicalAnd logical_and", import_binary, MANY, TJ_AND},
    {"LogicalOr logical_or", import_binary, MANY, TJ_OR},
    {"LogicalNot logical_not", import_unary, ANY_TYPE, TJ_NOT},
    {"Negative negative", import_unary, ANY_TYPE, TJ_NEG},
    {"Abs Absolute abs", import_unary, ANY_TYPE, TJ_ABS},
    {"Floor floor", import_unary, 0, TJ_FLOOR},
    {"Ceil ceil", import_unary, 0, TJ_CEIL},
    {"Sqrt sqrt", import_unary, 0, TJ_SQRT},
    {"Exp exp", import_unary, 0, TJ_EXP},
    {"Log log", import_unary, 0, TJ_LOG},
    {"Log1p log1p", import_unary, 0, TJ_LOG1P},
    {"Erf erf", import_unary, 0, TJ_ERF},
    {"Sin sin", import_unary, 0, TJ_SIN},
    {"Cos cos", import_unary, 0, TJ_COS},
    {"Tanh tanh", import_unary, 0, TJ_TANH},
    {"Square square", import_square, ANY_TYPE},
    {"Reciprocal reciprocal", import_reciprocal},
    {"Rsqrt rsqrt", import_reciprocal, 0, true},
    {"Relu relu", import_function},
    {"Relu6 relu6", import_function},
    {"Sigmoid sigmoid", import_function},
    {"HardSigmoid", import_function},
    {"Silu silu", import_function},
    {"HardSilu", import_function},
    {"Selu selu", import_function},
    {"Softplus softplus", import_function},
    {"Softsign softsign", import_function},
    {"ReLU", tj_keras_relu},
    {"Elu elu", import_parametric, .op = &tj_op_elu},
    {"Gelu gelu", import_parametric, .op = &tj_op_gelu},
    {"LeakyRelu leaky_relu", import_parametric, .op = &tj_op_leaky_relu},
    {"Softmax softmax", tj_keras_softmax, .op = &tj_op_softmax},
    {"LogSoftmax log_softmax", tj_keras_softmax, .op = &tj_op_log_softmax},
    {"Clip clip_by_value", import_clip, ANY_TYPE},
    {"Cast cast", import_cast, ANY_TYPE},
    {"Where where", import_where, MANY},
    {"Matmul matmul", import_matmul, MANY},
    {"Einsum", import_einsum, TJ_KERAS_MANY_INPUTS},
    {"Sum reduce_sum", import_reduction, ANY_TYPE, TJ_ADD},
    {"Prod reduce_prod", import_reduction, ANY_TYPE, TJ_MUL},
    {"Max Amax reduce_max", import_reduction, ANY_TYPE, TJ_MAX},
    {"Min Amin reduce_min", import_reduction, ANY_TYPE, TJ_MIN},
    {"Mean reduce_mean", import_reduction, 0, MEAN},
    {"Any reduce_any", import_reduction, ANY_TYPE, ANY},
    {"All reduce_all", import_reduction, ANY_TYPE, ALL},
    {"Reshape reshape", import_reshape, ANY_TYPE},
    {"Transpose transpose", import_transpose, ANY_TYPE},
    {"ExpandDims expand_dims", import_expand, ANY_TYPE},
    {"Squeeze squeeze", import_squeeze, ANY_TYPE},
    {"Concatenate concat", import_join, MANY},
    {"Stack stack", import_join, MANY, true},
    {"GetItem getitem", import_item, ANY_TYPE},
};

const tj_keras_rule *tj_keras_find_operation(const char *name)
{
    name = strrchr(name, '.') ? strrchr(name, '.') + 1 : name;
    for (int i = 0; i < TJ_COUNT(rules); i++) {
        for (const char *word = rules[i].class_name; *word; word += strspn(word, " ")) {
            size_t length = strcspn(word, " ");
            if (length == strlen(name) && !strncmp(word, name, length))
                return &rules[i];
            word += length;
        }
    }
    return NULL;
}
