/* Features and models from before neural networks: those of the domain ai.onnx.ml, and n-grams. */
#include <math.h>

#include "import/onnx/node.h"

enum { MOST_DEPTH = 1024, MOST_GRAM = 64 };

static tj_value *required(tj_builder *b, tj_onnx_node *n, const char *name)
{
    tj_value *given = tj_onnx_tensor_attribute(n, name);
    return given ? given : tj_reject(b, "the attribute \"%s\" is missing", name);
}

static tj_value *floats(tj_builder *b, const tj_onnx_node *n)
{
    return tj_cast(b, n->in[0], TJ_ELEM(TJ_F32));
}

static tj_value *import_binarizer(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = tj_cast(b, n->in[0], TJ_ELEM(TJ_F64));
    x = tj_map2(b, TJ_LESS, tj_like(b, x, tj_onnx_float(n, "threshold", 0)), x);
    return tj_cast(b, x, n->in[0]->type.elem);
}

static tj_value *import_scaler(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = floats(b, n);
    x = tj_sub(b, x, required(b, n, "offset"));
    return tj_mul(b, x, required(b, n, "scale"));
}

static tj_value *import_normalizer(tj_builder *b, tj_onnx_node *n)
{
    enum { LARGEST, L1, L2 };
    int norm = tj_onnx_choice(n, "norm", TJ_NAMES("MAX", "L1", "L2"));
    tj_value *x = floats(b, n), *size = norm == L2 ? tj_mul(b, x, x)
                                        : norm     ? tj_map(b, TJ_ABS, x)
                                                   : x;
    size = tj_reduce(b, norm ? TJ_ADD : TJ_MAX, size, 1U << tj_onnx_axis(b, -1, tj_rank(x)));
    size = norm == L2 ? tj_map(b, TJ_SQRT, size) : size;
    tj_value *is_zero = tj_with_number(b, TJ_EQUAL, size, 0);
    return tj_select(b, is_zero, x, tj_div(b, x, size));
}

static tj_value *import_imputer(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = n->in[0];
    bool is_float = tj_is_float(x->type.elem);
    double missing = is_float ? tj_onnx_float(n, "replaced_value_float", 0)
                              : (double)tj_onnx_int(n, "replaced_value_int64", 0);
    tj_value *is_missing =
        isnan(missing) ? tj_map(b, TJ_IS_NAN, x) : tj_with_number(b, TJ_EQUAL, x, missing);
    tj_value *values = required(b, n, is_float ? "imputed_value_floats" : "imputed_value_int64s");
    return tj_select(b, is_missing, tj_cast(b, values, x->type.elem), x);
}

static tj_value *import_feature_extractor(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = tj_with_rank(b, n->in[0], 2);
    return tj_gather(b, x, tj_flattened(b, n->in[1]), -1);
}

static tj_value *transformed(tj_builder *b, tj_value *y, int64_t transform)
{
    if (transform < 0 || transform > 2)
        return tj_reject(b, "the post_transform %lld is not supported", (long long)transform);
    return transform ? TJ_APPLY(b, transform == 1 ? &tj_op_softmax : &tj_op_sigmoid, TJ_IN(y)) : y;
}

static tj_value *import_linear_regressor(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = tj_with_rank(b, floats(b, n), 2),
             *bias = tj_onnx_tensor_attribute(n, "intercepts");
    tj_dims shape = TJ_DIMS(tj_number(b->exprs, tj_onnx_int(n, "targets", 1)), tj_dim(x, -1));
    x = tj_matmul(b, x,
                  tj_move_axis(b, tj_reshape(b, required(b, n, "coefficients"), shape), 0, 1));
    return transformed(
        b, bias ? tj_add(b, x, bias) : x,
        tj_onnx_choice(n, "post_transform", TJ_NAMES("NONE", "SOFTMAX", "LOGISTIC")));
}

/* A walk down the trees is at a node, or at leaf i as -1 - i. The tables are by node. */
enum { PLACES, ROWS, FEATURE, SPLIT, MODE, IF_NAN, IF_TRUE, IF_FALSE, MEMBERS, TREE_OPERANDS };
enum { BRANCH_MEMBER = 6 };

static tj_value *children(tj_builder *b, tj_onnx_node *n, const char *numbers,
                          const char *are_leaves)
{
    tj_value *child = required(b, n, numbers), *leaf = tj_sub(b, tj_like(b, child, -1), child);
    return tj_select(b, tj_cast(b, required(b, n, are_leaves), TJ_ELEM(TJ_BOOL)), leaf, child);
}

static int64_t tree_depth(tj_builder *b, tj_value *const *tables)
{
    tj_tensor sides[] = {tj_tensor_of(tables[IF_TRUE]), tj_tensor_of(tables[IF_FALSE])};
    int64_t count = tj_tensor_count(sides), depth = 0, *heights = TJ_NEW(b->arena, int64_t, count);
    for (bool grew = true; grew && depth <= MOST_DEPTH;) {
        grew = false;
        for (int64_t i = 2 * count - 1; i >= 0; i--) {
            double child = tj_tensor_at(&sides[i % 2], i / 2);
            int64_t height =
                1 + (child >= 0 && child < (double)count ? heights[(int64_t)child] : 0);
            grew |= height > heights[i / 2];
            depth = tj_max(depth, heights[i / 2] = tj_max(heights[i / 2], height));
        }
    }
    if (depth > MOST_DEPTH)
        tj_reject(b, "a tree has a cycle, or exceeds the limit of %d levels", MOST_DEPTH);
    return depth;
}

/* [nodes, members], padded with NaN. The attribute ends each set with one. */
static tj_value *member_table(tj_builder *b, tj_onnx_node *n, const tj_value *modes)
{
    tj_value *listed = tj_onnx_tensor_attribute(n, "membership_values");
    tj_tensor kinds = tj_tensor_of(modes),
              all = listed ? tj_tensor_of(listed) : (tj_tensor){.rank = 1};
    int64_t nodes = tj_tensor_count(&kinds), count = b->status ? 0 : tj_tensor_count(&all),
            width = 1;
    for (int64_t i = 0, run = 0; i < count; i++)
        width = tj_max(width, run = isnan(tj_tensor_at(&all, i)) ? 0 : run + 1);
    double *table = TJ_NEW(&n->scope->model->scratch, double, nodes *width);
    for (int64_t node = 0, next = 0; node < nodes; node++) {
        bool goes_on = tj_tensor_at(&kinds, node) == BRANCH_MEMBER;
        for (int64_t i = 0; i <= width; i++) {
            double member = goes_on && next < count ? tj_tensor_at(&all, next++) : NAN;
            goes_on = !isnan(member);
            if (i < width)
                table[node * width + i] = member;
        }
    }
    return tj_constant_from(b, n->in[0]->type.elem, TJ_NUMBERS(b->exprs, nodes, width), table);
}

static tj_value *descend(tj_builder *b, tj_value *const *in)
{
    tj_value *node = tj_with_number(b, TJ_MAX, in[PLACES], 0), *own[TREE_OPERANDS];
    for (int i = FEATURE; i < TREE_OPERANDS; i++)
        own[i] = tj_gather(b, in[i], node, 0);
    tj_value *x = tj_take_along(b, in[ROWS], own[FEATURE], 1), *split = own[SPLIT];
    tj_value *holds = tj_map2(b, TJ_EQUAL, tj_unsqueeze(b, x, 2), own[MEMBERS]);
    holds = tj_squeeze(b, tj_reduce(b, TJ_MAX, holds, 4), 4);
    for (int mode = 0; mode < BRANCH_MEMBER; mode++) { /* <=, <, >=, >, ==, != */
        tj_fn fn = mode >= 4 ? TJ_EQUAL : mode % 2 ? TJ_LESS : TJ_LESS_EQUAL;
        tj_value *test = mode < 2 ? tj_map2(b, fn, x, split) : tj_map2(b, fn, split, x);
        test = mode == 5 ? tj_map(b, TJ_NOT, test) : test;
        holds = tj_select(b, tj_with_number(b, TJ_EQUAL, own[MODE], mode), test, holds);
    }
    holds = tj_map2(b, TJ_OR, holds, tj_map2(b, TJ_AND, own[IF_NAN], tj_map(b, TJ_IS_NAN, x)));
    tj_value *next = tj_select(b, holds, own[IF_TRUE], own[IF_FALSE]);
    return tj_select(b, tj_with_number(b, TJ_LESS, in[PLACES], 0), in[PLACES], next);
}

/* [rows, trees]: the leaf that each reaches. */
static tj_value *leaves(tj_builder *b, tj_onnx_node *n)
{
    tj_value *in[TREE_OPERANDS] = {required(b, n, "tree_roots"), n->in[0]};
    in[PLACES] = tj_broadcast(b, in[PLACES], TJ_DIMS(tj_dim(in[ROWS], 0), tj_count(in[PLACES])));
    in[FEATURE] = required(b, n, "nodes_featureids");
    in[SPLIT] = required(b, n, "nodes_splits");
    in[MODE] = required(b, n, "nodes_modes");
    in[IF_NAN] = tj_onnx_tensor_attribute(n, "nodes_missing_value_tracks_true");
    in[IF_NAN] = in[IF_NAN] ? tj_cast(b, in[IF_NAN], TJ_ELEM(TJ_BOOL))
                            : tj_filled(b, TJ_ELEM(TJ_BOOL), *tj_shape(in[MODE]), 0);
    in[IF_TRUE] = children(b, n, "nodes_truenodeids", "nodes_trueleafs");
    in[IF_FALSE] = children(b, n, "nodes_falsenodeids", "nodes_falseleafs");
    if (b->status || tj_rank(in[ROWS]) != 2 || !in[IF_TRUE]->blob || !in[IF_FALSE]->blob
        || tj_count(in[IF_TRUE]) != tj_count(in[IF_FALSE]))
        return tj_reject(b, "it needs a matrix, and lists with an entry for each node");
    in[MEMBERS] = member_table(b, n, in[MODE]);
    tj_expr depth = tj_number(b->exprs, tree_depth(b, in));
    tj_builder loop;
    tj_value *places = descend(&loop, tj_begin_scan(b, &loop, in, TREE_OPERANDS));
    tj_end_scan(b, &loop, in, depth, 1, &places, 1);
    return tj_sub(b, tj_like(b, places, -1), places);
}

static tj_value *combined_at(tj_builder *b, tj_value *x, tj_value *items, tj_value *columns,
                             const char *fn)
{
    return TJ_APPLY(
        b, &tj_op_write, TJ_IN(x, items, tj_with_rank(b, columns, 2)),
        TJ_WITH(TJ_LIST("index", TJ_DIMS(tj_at(b, 0), tj_at(b, 2))), TJ_TEXT("fn", fn)));
}

static tj_value *import_tree_ensemble(tj_builder *b, tj_onnx_node *n)
{
    static const char *const combiners[] = {"add", "add", "min", "max"};
    tj_onnx_allow(n, TJ_NAMES("nodes_hitrates"));
    int64_t how = tj_onnx_int(n, "aggregate_function", 1);
    if (how < 0 || how >= TJ_COUNT(combiners))
        return tj_reject(b, "the aggregate_function %lld is unknown", (long long)how);
    tj_value *leaf = leaves(b, n), *weights = tj_gather(b, required(b, n, "leaf_weights"), leaf, 0);
    tj_value *targets = tj_gather(b, required(b, n, "leaf_targetids"), leaf, 0);
    tj_dims shape =
        TJ_DIMS(tj_dim(leaf, 0), tj_number(b->exprs, tj_onnx_required_int(n, "n_targets")));
    double none = how < 2 ? 0 : how == 2 ? INFINITY : -INFINITY;
    tj_value *y = combined_at(b, tj_filled(b, weights->type.elem, shape, none), weights, targets,
                              combiners[how]);
    tj_value *is_unreached = tj_with_number(b, TJ_EQUAL, y, none);
    y = tj_select(b, is_unreached, tj_like(b, y, 0), y);
    y = how ? y : tj_div(b, y, tj_size_scalar(b, tj_dim(leaf, 1), y->type.elem));
    return transformed(b, y, tj_onnx_int(n, "post_transform", 0));
}

/* [rows, grams]: how often each of [grams, length] occurs, with its items `stride` apart. */
static tj_value *occurrences(tj_builder *b, tj_value *x, tj_value *grams, int64_t stride)
{
    tj_expr length = tj_dim(grams, 1), one = tj_number(b->exprs, 1);
    tj_expr starts = tj_minus(tj_dim(x, 1), tj_scaled(tj_offset(length, -1), stride));
    starts = tj_greatest(starts, tj_number(b->exprs, 0));
    x = tj_read(b, x, TJ_DIMS(tj_dim(x, 0), starts, one, length),
                TJ_DIMS(tj_at(b, 0), tj_plus(tj_at(b, 1), tj_scaled(tj_at(b, 3), stride))));
    x = tj_cast(b, tj_reduce(b, TJ_MIN, tj_map2(b, TJ_EQUAL, x, grams), 8), TJ_ELEM(TJ_F32));
    return tj_squeeze(b, tj_reduce(b, TJ_ADD, x, 2), 2 | 8);
}

static tj_value *count_grams(tj_builder *b, tj_onnx_node *n, tj_value *x)
{
    tj_value *pool = required(b, n, "pool_int64s"), *columns = required(b, n, "ngram_indexes");
    tj_onnx_sizes starts = tj_onnx_long_list(n, TJ_ONNX_NO_INPUT, "ngram_counts");
    int64_t least = tj_onnx_required_int(n, "min_gram_length"),
            skip = tj_onnx_required_int(n, "max_skip_count");
    int64_t most = tj_min(tj_onnx_required_int(n, "max_gram_length"), starts.count);
    double last = 0;
    if (most > MOST_GRAM || skip > MOST_GRAM
        || !tj_is_scalar(tj_reduce(b, TJ_MAX, columns, 1), &last))
        return tj_reject(b, "lengths and skips above %d are not supported", MOST_GRAM);
    tj_expr seen = tj_number(b->exprs, 0);
    tj_value *y = tj_filled(b, TJ_ELEM(TJ_F32),
                            TJ_DIMS(tj_dim(x, 0), tj_number(b->exprs, (int64_t)last + 1)), 0);
    for (int length = 1; length <= most; length++) {
        tj_expr start = starts.at[length - 1];
        tj_expr size = tj_minus(length < starts.count ? starts.at[length] : tj_count(pool), start);
        tj_expr count = tj_over_int(size, length);
        tj_value *grams = tj_reshape(b, tj_narrow(b, pool, 0, start, size),
                                     TJ_DIMS(count, tj_number(b->exprs, length)));
        tj_value *places = tj_narrow(b, columns, 0, seen, count);
        for (int64_t gap = 0; length >= least && gap <= (length > 1 ? skip : 0); gap++)
            y = combined_at(b, y, occurrences(b, x, grams, gap + 1), places, "add");
        seen = tj_plus(seen, count);
    }
    return y;
}

static tj_value *import_tf_idf(tj_builder *b, tj_onnx_node *n)
{
    enum { TF, IDF };
    int mode = tj_onnx_choice(n, "mode", TJ_NAMES("TF", "IDF", "TFIDF"));
    tj_value *y = count_grams(b, n, tj_with_rank(b, tj_cast(b, n->in[0], TJ_ELEM(TJ_I64)), 2));
    tj_value *weights = tj_onnx_tensor_attribute(n, "weights");
    y = mode == IDF ? tj_with_number(b, TJ_MIN, y, 1) : y;
    y = mode != TF && weights ? tj_mul(b, y, weights) : y;
    return tj_rank(n->in[0]) == 1 ? tj_flattened(b, y) : y;
}

const tj_onnx_rule tj_onnx_classical_rules[] = {
    {"TfIdfVectorizer", import_tf_idf, 1, 1},
    {"ai.onnx.ml.ArrayFeatureExtractor", import_feature_extractor, 2, 2},
    {"ai.onnx.ml.Binarizer", import_binarizer, 1, 1},
    {"ai.onnx.ml.Imputer", import_imputer, 1, 1},
    {"ai.onnx.ml.LinearRegressor", import_linear_regressor, 1, 1},
    {"ai.onnx.ml.Normalizer", import_normalizer, 1, 1},
    {"ai.onnx.ml.Scaler", import_scaler, 1, 1},
    {"ai.onnx.ml.TreeEnsemble", import_tree_ensemble, 1, 1},
    {0},
};
