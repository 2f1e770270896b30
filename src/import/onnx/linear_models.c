/* The linear models and support vector machines of the domain ai.onnx.ml. */
#include "import/onnx/classical.h"

int tj_onnx_post_transform(tj_onnx_node *n)
{
    return tj_onnx_choice(n, "post_transform", TJ_NAMES("NONE", "SOFTMAX", "LOGISTIC"));
}

tj_value *tj_onnx_transformed(tj_builder *b, tj_value *scores, int64_t transform)
{
    if (transform < TJ_ONNX_PLAIN_SCORES || transform > TJ_ONNX_LOGISTIC)
        return tj_reject(b, "the post_transform %lld is not supported", (long long)transform);
    const tj_op *op = transform == TJ_ONNX_SOFTMAX ? &tj_op_softmax : &tj_op_sigmoid;
    return transform ? TJ_APPLY(b, op, TJ_IN(scores)) : scores;
}

tj_value *tj_onnx_labels(tj_onnx_node *n, const char *name)
{
    if (tj_onnx_attribute(n, "classlabels_strings", TJ_ONNX_ANY))
        return tj_reject(n->scope->b, "labels that are strings are not supported");
    return tj_onnx_required(n, name);
}

tj_value *tj_onnx_best_label(tj_builder *b, tj_value *scores, tj_value *labels)
{
    tj_require_equal(b, tj_dim(scores, 1), tj_count(labels), "the numbers of scores and of labels");
    tj_value *best = TJ_APPLY(b, &tj_op_argmax, TJ_IN(scores), TJ_WITH(TJ_INT("axis", 1)));
    return tj_gather(b, labels, tj_flattened(b, best), 0);
}

tj_value *tj_onnx_both_classes(tj_builder *b, tj_value *second, double total)
{
    return tj_concat(b, (tj_value *[]){tj_sub(b, tj_like(b, second, total), second), second}, 2, 1);
}

static tj_value *rows_of(tj_builder *b, const tj_onnx_node *n)
{
    if (tj_rank(n->in[0]) > 2)
        return tj_reject(b, "its input must be a vector or a matrix");
    return tj_with_rank(b, tj_cast(b, n->in[0], TJ_ELEM(TJ_F32)), 2);
}

/* A list of `count` rows, as the columns of a matrix. */
static tj_value *columns_of(tj_builder *b, tj_value *list, tj_expr count)
{
    tj_require(b, tj_offset(count, -1), "it has no classes, targets or support vectors");
    list = b->status ? list : tj_reshape(b, list, TJ_DIMS(count, tj_over(tj_count(list), count)));
    return tj_move_axis(b, list, 0, 1);
}

static tj_value *linear_scores(tj_builder *b, tj_onnx_node *n, tj_expr count, const char *bias)
{
    tj_value *w = columns_of(b, tj_onnx_required(n, "coefficients"), count);
    tj_value *y = tj_matmul(b, rows_of(b, n), w);
    return tj_onnx_with_bias(b, y, tj_onnx_tensor_attribute(n, bias));
}

static tj_value *import_linear_regressor(tj_builder *b, tj_onnx_node *n)
{
    tj_expr targets = tj_number(b->exprs, tj_onnx_int(n, "targets", 1));
    tj_value *y = linear_scores(b, n, targets, "intercepts");
    return tj_onnx_transformed(b, y, tj_onnx_post_transform(n));
}

static tj_value *import_linear_classifier(tj_builder *b, tj_onnx_node *n)
{
    tj_onnx_allow(n, TJ_NAMES("multi_class")); /* how it was trained */
    tj_value *labels = tj_onnx_labels(n, "classlabels_ints");
    tj_value *scores = linear_scores(b, n, tj_count(labels), "intercepts");
    n->out[1] = tj_onnx_transformed(b, scores, tj_onnx_post_transform(n));
    return tj_onnx_best_label(b, scores, labels);
}

/* [rows, support vectors]. */
static tj_value *kernel_values(tj_builder *b, tj_onnx_node *n, tj_expr count)
{
    enum { LINEAR, POLY, RBF, SIGMOID };
    enum { GAMMA, OFFSET, DEGREE };
    int kind = tj_onnx_choice(n, "kernel_type", TJ_NAMES("LINEAR", "POLY", "RBF", "SIGMOID"));
    const TjOnnx__Attribute *given = tj_onnx_attribute(n, "kernel_params", TJ_ONNX_FLOATS);
    const float *parameters = given && given->n_floats > DEGREE ? given->floats : (float[3]){0};
    tj_value *vectors = columns_of(b, tj_onnx_required(n, "support_vectors"), count);
    tj_value *x = rows_of(b, n);
    if (kind == RBF) {
        tj_require_equal(b, tj_dim(x, 1), tj_dim(vectors, 0), "the numbers of features");
        x = tj_sub(b, tj_unsqueeze(b, x, 2), vectors);
        x = tj_squeeze(b, tj_reduce(b, TJ_ADD, tj_mul(b, x, x), 2), 2);
        return tj_map(b, TJ_EXP, tj_with_number(b, TJ_MUL, x, -parameters[GAMMA]));
    }
    x = tj_matmul(b, x, vectors);
    if (kind == LINEAR)
        return x;
    x = tj_with_number(b, TJ_MUL, x, parameters[GAMMA]);
    x = tj_with_number(b, TJ_ADD, x, parameters[OFFSET]);
    return kind == POLY ? tj_with_number(b, TJ_POW, x, parameters[DEGREE]) : tj_map(b, TJ_TANH, x);
}

static tj_value *import_svm_regressor(tj_builder *b, tj_onnx_node *n)
{
    tj_expr count = tj_number(b->exprs, tj_onnx_int(n, "n_supports", 0));
    tj_expr one = tj_number(b->exprs, 1);
    tj_value *y;
    if (tj_equals(count, 0)) {
        tj_onnx_allow(n, TJ_NAMES("kernel_type", "kernel_params"));
        y = linear_scores(b, n, one, "rho");
    } else {
        tj_value *w = columns_of(b, tj_onnx_required(n, "coefficients"), one);
        y = tj_matmul(b, kernel_values(b, n, count), w);
        y = tj_add(b, y, tj_onnx_required(n, "rho"));
    }
    tj_onnx_choice(n, "post_transform", TJ_NAMES("NONE"));
    if (!tj_onnx_int(n, "one_class", 0))
        return y;
    tj_value *is_inside = tj_cast(b, tj_map2(b, TJ_LESS, tj_like(b, y, 0), y), y->type.elem);
    return tj_with_number(b, TJ_SUB, tj_add(b, is_inside, is_inside), 1);
}

/* [classes, classes]: the place of a pair among those of the upper triangle, from either side. */
static tj_value *pair_numbers(tj_builder *b, tj_expr classes)
{
    tj_expr low = tj_least(tj_at(b, 0), tj_at(b, 1)), high = tj_greatest(tj_at(b, 0), tj_at(b, 1));
    tj_expr before = tj_times(low, tj_offset(tj_minus(tj_scaled(classes, 2), low), -3));
    tj_expr place = tj_offset(tj_plus(tj_over_int(before, 2), high), -1);
    return tj_index(b, TJ_DIMS(classes, classes), tj_greatest(place, tj_number(b->exprs, 0)));
}

/* [rows, pairs]. A class's vectors have a row of coefficients against each of the other classes. */
static tj_value *pair_scores(tj_builder *b, tj_onnx_node *n, const tj_onnx_sizes *counts)
{
    tj_expr total = tj_number(b->exprs, 0), start = total;
    for (int i = 0; i < counts->count; i++)
        total = tj_plus(total, counts->at[i]);
    tj_value *kernel = kernel_values(b, n, total);
    tj_expr others = tj_number(b->exprs, counts->count - 1);
    tj_value *w = columns_of(b, tj_onnx_required(n, "coefficients"), others);
    tj_value *pairs = pair_numbers(b, tj_offset(others, 1)), *rho = tj_onnx_required(n, "rho");
    tj_expr width = tj_over_int(tj_times(others, tj_offset(others, 1)), 2);
    tj_value *y = tj_broadcast(b, rho, TJ_DIMS(tj_dim(kernel, 0), width));
    for (int i = 0; i < counts->count && !b->status; start = tj_plus(start, counts->at[i++])) {
        tj_value *own = tj_narrow(b, kernel, 1, start, counts->at[i]);
        own = tj_matmul(b, own, tj_narrow(b, w, 0, start, counts->at[i]));
        tj_expr is_later =
            tj_least(tj_greatest(tj_offset(tj_at(b, 0), 1 - i), tj_number(b->exprs, 0)),
                     tj_number(b->exprs, 1));
        tj_value *places = tj_read(b, pairs, TJ_DIMS(others),
                                   TJ_DIMS(tj_number(b->exprs, i), tj_plus(tj_at(b, 0), is_later)));
        y = tj_onnx_combined_at(b, y, own, places, "add");
    }
    return y;
}

/* A pair votes for its first class if its score is above 0. */
static tj_value *import_svm_classifier(tj_builder *b, tj_onnx_node *n)
{
    tj_value *labels = tj_onnx_labels(n, "classlabels_ints");
    tj_onnx_sizes counts = tj_onnx_long_shape(n, TJ_ONNX_NO_INPUT, "vectors_per_class");
    if (counts.count < 2 || tj_onnx_attribute(n, "prob_a", TJ_ONNX_ANY))
        return tj_reject(b,
                         "probabilities, and a model without support vectors, are not supported");
    tj_onnx_choice(n, "post_transform", TJ_NAMES("NONE"));
    tj_value *scores = pair_scores(b, n, &counts);
    tj_expr classes = tj_number(b->exprs, counts.count);
    tj_value *is_for_first = tj_map2(b, TJ_LESS, tj_like(b, scores, 0), scores);
    tj_value *places = pair_numbers(b, classes);
    places = tj_map2(b, TJ_MIN, places,
                     tj_size_scalar(b, tj_offset(tj_dim(scores, 1), -1), places->type.elem));
    tj_value *lead = tj_index(b, TJ_DIMS(classes, classes), tj_minus(tj_at(b, 1), tj_at(b, 0)));
    tj_value *is_first = tj_map2(b, TJ_LESS, tj_like(b, lead, 0), lead);
    tj_value *is_second = tj_with_number(b, TJ_LESS, lead, 0);
    tj_value *wins = tj_select(b, tj_gather(b, is_for_first, places, 1), is_first, is_second);
    wins = tj_squeeze(b, tj_reduce(b, TJ_ADD, tj_cast(b, wins, TJ_ELEM(TJ_I32)), 4), 4);
    n->out[1] = counts.count == 2 ? tj_onnx_both_classes(b, scores, 0) : scores;
    return tj_onnx_best_label(b, wins, labels);
}

const tj_onnx_rule tj_onnx_linear_model_rules[] = {
    {"ai.onnx.ml.LinearClassifier", import_linear_classifier, 1, 1},
    {"ai.onnx.ml.LinearRegressor", import_linear_regressor, 1, 1},
    {"ai.onnx.ml.SVMClassifier", import_svm_classifier, 1, 1},
    {"ai.onnx.ml.SVMRegressor", import_svm_regressor, 1, 1},
    {0},
};
