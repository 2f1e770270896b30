/* Ensembles of decision trees. All rows walk all trees at once, for as many steps as the deepest
 * has. */
#include <math.h>

#include "import/onnx/classical.h"

enum { MOST_DEPTH = 1024 };

/* A walk down the trees is at a node, or at leaf i as -1 - i. The tables are by node. */
enum { PLACES, ROWS, FEATURE, SPLIT, MODE, IF_NAN, IF_TRUE, IF_FALSE, MEMBERS, TREE_OPERANDS };
enum { BRANCH_MEMBER = 6 };
enum { AVERAGE, SUM, LEAST, GREATEST };

static tj_value *children(tj_builder *b, tj_onnx_node *n, const char *numbers,
                          const char *are_leaves)
{
    tj_value *child = tj_onnx_required(n, numbers), *leaf = tj_sub(b, tj_like(b, child, -1), child);
    return tj_select(b, tj_cast(b, tj_onnx_required(n, are_leaves), TJ_ELEM(TJ_BOOL)), leaf, child);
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
static tj_value *member_table(tj_builder *b, tj_onnx_node *n, const tj_value *modes, tj_elem elem)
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
    return tj_constant_from(b, elem, TJ_NUMBERS(b->exprs, nodes, width), table);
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

/* [rows, trees]: the leaf that each reaches. Fills in the tables that all forms have alike. */
static tj_value *leaves(tj_builder *b, tj_onnx_node *n, tj_value **in)
{
    tj_onnx_allow(n, TJ_NAMES("nodes_hitrates", "nodes_hitrates_as_tensor"));
    in[PLACES] = tj_broadcast(b, in[PLACES], TJ_DIMS(tj_dim(in[ROWS], 0), tj_count(in[PLACES])));
    in[FEATURE] = tj_onnx_required(n, "nodes_featureids");
    in[IF_NAN] = tj_onnx_tensor_attribute(n, "nodes_missing_value_tracks_true");
    in[IF_NAN] = in[IF_NAN] ? tj_cast(b, in[IF_NAN], TJ_ELEM(TJ_BOOL))
                            : tj_filled(b, TJ_ELEM(TJ_BOOL), *tj_shape(in[MODE]), 0);
    if (b->status || tj_rank(in[ROWS]) != 2 || !in[IF_TRUE]->blob || !in[IF_FALSE]->blob
        || tj_count(in[IF_TRUE]) != tj_count(in[IF_FALSE]))
        return tj_reject(b, "it needs a matrix, and lists with an entry for each node");
    in[MEMBERS] = member_table(b, n, in[MODE], in[ROWS]->type.elem);
    tj_expr depth = tj_number(b->exprs, tree_depth(b, in));
    tj_builder loop;
    tj_value *places = descend(&loop, tj_begin_scan(b, &loop, in, TREE_OPERANDS));
    tj_end_scan(b, &loop, in, depth, 1, &places, 1);
    return tj_sub(b, tj_like(b, places, -1), places);
}

static double no_vote(int64_t how)
{
    return how == LEAST ? INFINITY : how == GREATEST ? -INFINITY : 0;
}

/* [rows, targets]. The two tables have a vote for each leaf, or a row of them. */
static tj_value *tally(tj_builder *b, tj_value *leaf, tj_value *weights, tj_value *targets,
                       tj_expr target_count, int64_t how)
{
    static const char *const combiners[] = {"add", "add", "min", "max"};
    tj_value *votes[] = {weights, targets};
    for (int i = 0; i < 2; i++) {
        votes[i] = tj_gather(b, votes[i], leaf, 0);
        votes[i] = tj_merge_axes(b, votes[i], 1, tj_rank(votes[i]));
    }
    tj_dims shape = TJ_DIMS(tj_dim(leaf, 0), target_count);
    tj_value *y = tj_filled(b, weights->type.elem, shape, no_vote(how));
    y = tj_onnx_combined_at(b, y, votes[0], votes[1], combiners[how]);
    tj_value *is_unreached = tj_with_number(b, TJ_EQUAL, y, no_vote(how));
    y = tj_select(b, is_unreached, tj_like(b, y, 0), y);
    return how == AVERAGE ? tj_div(b, y, tj_size_scalar(b, tj_dim(leaf, 1), y->type.elem)) : y;
}

static tj_value *import_tree_ensemble(tj_builder *b, tj_onnx_node *n)
{
    int64_t how = tj_onnx_int(n, "aggregate_function", SUM);
    if (how < AVERAGE || how > GREATEST)
        return tj_reject(b, "the aggregate_function %lld is unknown", (long long)how);
    tj_value *in[TREE_OPERANDS] = {tj_onnx_required(n, "tree_roots"), n->in[0]};
    in[SPLIT] = tj_onnx_required(n, "nodes_splits");
    in[MODE] = tj_onnx_required(n, "nodes_modes");
    in[IF_TRUE] = children(b, n, "nodes_truenodeids", "nodes_trueleafs");
    in[IF_FALSE] = children(b, n, "nodes_falsenodeids", "nodes_falseleafs");
    tj_value *leaf = leaves(b, n, in), *weights = tj_onnx_required(n, "leaf_weights");
    tj_value *targets = tj_onnx_required(n, "leaf_targetids");
    tj_expr count = tj_number(b->exprs, tj_onnx_required_int(n, "n_targets"));
    tj_value *y = tally(b, leaf, weights, targets, count, how);
    return tj_onnx_transformed(b, y, tj_onnx_int(n, "post_transform", TJ_ONNX_PLAIN_SCORES));
}

/* The older operators list leaves among the nodes, and name a node by its tree and a number. */
typedef struct {
    tj_onnx_node *n;
    const char *voted; /* "class" or "target" */
    tj_table places;   /* by name: a double, as a walk holds it */
    int64_t leaf_count;
    tj_value *weights, *targets; /* [leaves, votes] */
    bool has_one_target, has_negative_weight;
} forest;

/* Null after an error. */
static const int64_t *integers(tj_onnx_node *n, const char *name, size_t count)
{
    const TjOnnx__Attribute *list = tj_onnx_attribute(n, name, TJ_ONNX_INTS);
    if (list && count && list->n_ints == count)
        return list->ints;
    tj_reject(n->scope->b, "%s must have %zu entries, and at least one", name, count);
    return NULL;
}

/* In f64, from either form of the attribute; null if absent. */
static tj_value *reals(tj_builder *b, tj_onnx_node *n, const char *name)
{
    tj_value *given = tj_onnx_tensor_attribute(n, tj_format(b->arena, "%s_as_tensor", name));
    given = given ? given : tj_onnx_tensor_attribute(n, name);
    return given ? tj_cast(b, tj_flattened(b, given), TJ_ELEM(TJ_F64)) : NULL;
}

static double place_of(tj_builder *b, const forest *f, int64_t tree, int64_t node)
{
    const double *place = tj_table_get(&f->places, (int64_t[]){tree, node}, 2 * sizeof tree);
    if (!place)
        tj_reject(b, "tree %lld has no node %lld", (long long)tree, (long long)node);
    return place ? *place : 0;
}

static int mode_named(tj_builder *b, const char *name)
{
    static const char *const names[] = {"BRANCH_LEQ", "BRANCH_LT",  "BRANCH_GTE", "BRANCH_GT",
                                        "BRANCH_EQ",  "BRANCH_NEQ", "LEAF"};
    for (int mode = 0; mode < TJ_COUNT(names); mode++)
        if (!strcmp(name, names[mode]))
            return mode;
    tj_reject(b, "the mode \"%s\" is not supported", name);
    return 0;
}

/* The first node of a tree is its root. */
static void read_nodes(tj_builder *b, forest *f, tj_value **in)
{
    enum { LEAF = BRANCH_MEMBER };
    tj_arena *scratch = &f->n->scope->model->scratch;
    const TjOnnx__Attribute *names = tj_onnx_attribute(f->n, "nodes_modes", TJ_ONNX_STRINGS);
    size_t count = names ? names->n_strings : 0;
    const int64_t *trees = integers(f->n, "nodes_treeids", count);
    const int64_t *ids = integers(f->n, "nodes_nodeids", count);
    const int64_t *sides[] = {integers(f->n, "nodes_truenodeids", count),
                              integers(f->n, "nodes_falsenodeids", count)};
    double *modes = TJ_NEW(scratch, double, count), *places = TJ_NEW(scratch, double, count);
    TJ_VEC(double) roots = {0};
    tj_table seen = {0};
    for (size_t i = 0; i < count && !b->status; i++) {
        int mode = mode_named(b, names->strings[i]);
        modes[i] = mode == LEAF ? 0 : mode;
        places[i] = mode == LEAF ? (double)(-1 - f->leaf_count++) : (double)i;
        *tj_table_slot(scratch, &f->places, (int64_t[]){trees[i], ids[i]}, 2 * sizeof *ids) =
            &places[i];
        void **root = tj_table_slot(scratch, &seen, &trees[i], sizeof *trees);
        if (!*root)
            TJ_PUSH(scratch, roots, places[i]);
        *root = &places[i];
    }
    tj_dims shape = TJ_NUMBERS(b->exprs, (int64_t)count);
    for (int side = 0; side < 2; side++) {
        double *next = TJ_NEW(scratch, double, count);
        for (size_t i = 0; i < count && !b->status; i++)
            next[i] = places[i] < 0 ? places[i] : place_of(b, f, trees[i], sides[side][i]);
        in[IF_TRUE + side] = tj_constant_from(b, TJ_ELEM(TJ_I64), shape, next);
    }
    in[MODE] = tj_constant_from(b, TJ_ELEM(TJ_U8), shape, modes);
    in[PLACES] = tj_constant_from(b, TJ_ELEM(TJ_I64), TJ_NUMBERS(b->exprs, roots.count), roots.at);
}

static void read_votes(tj_builder *b, forest *f, int64_t how)
{
    tj_arena *scratch = &f->n->scope->model->scratch;
    tj_value *given = reals(b, f->n, tj_format(b->arena, "%s_weights", f->voted));
    size_t count = given && given->blob ? (size_t)tj_count(given)->number : 0;
    const int64_t *trees = integers(f->n, tj_format(b->arena, "%s_treeids", f->voted), count);
    const int64_t *nodes = integers(f->n, tj_format(b->arena, "%s_nodeids", f->voted), count);
    const int64_t *ids = integers(f->n, tj_format(b->arena, "%s_ids", f->voted), count);
    int64_t width = 1, *filled = TJ_NEW(scratch, int64_t, f->leaf_count);
    for (size_t i = 0; i < count && !b->status; i++) {
        int64_t leaf = -1 - (int64_t)place_of(b, f, trees[i], nodes[i]);
        width = leaf < 0 ? width : tj_max(width, ++filled[leaf]); /* only leaves vote */
    }
    if (b->status || !given)
        return;
    double *weights = TJ_NEW(scratch, double, f->leaf_count *width);
    double *targets = TJ_NEW(scratch, double, f->leaf_count *width);
    for (int64_t i = 0; i < f->leaf_count * width; i++)
        weights[i] = no_vote(how);
    tj_tensor list = tj_tensor_of(given);
    f->has_one_target = true;
    for (size_t i = 0; i < count; i++) {
        int64_t leaf = -1 - (int64_t)place_of(b, f, trees[i], nodes[i]);
        if (leaf < 0)
            continue;
        int64_t at = leaf * width + --filled[leaf];
        weights[at] = tj_tensor_at(&list, (int64_t)i);
        targets[at] = (double)ids[i];
        f->has_negative_weight |= weights[at] < 0;
        f->has_one_target &= !ids[i];
    }
    tj_dims shape = TJ_NUMBERS(b->exprs, f->leaf_count, width);
    f->weights = tj_constant_from(b, TJ_ELEM(TJ_F64), shape, weights);
    f->targets = tj_constant_from(b, TJ_ELEM(TJ_I64), shape, targets);
}

/* Two classes may share one score. Sums are in f64, since a label may hang on their last bit. */
static tj_value *forest_scores(tj_builder *b, forest *f, tj_expr count, int64_t how, bool may_share)
{
    tj_value *x = tj_with_rank(b, f->n->in[0], 2), *splits = reals(b, f->n, "nodes_values");
    tj_value *in[TREE_OPERANDS] = {[ROWS] = tj_cast(b, x, TJ_ELEM(TJ_F64)), [SPLIT] = splits};
    read_nodes(b, f, in);
    read_votes(b, f, how);
    if (b->status || !splits)
        return tj_reject(b, "the attribute \"nodes_values\" is missing");
    count = may_share && f->has_one_target ? tj_number(b->exprs, 1) : count;
    tj_value *y = tally(b, leaves(b, f->n, in), f->weights, f->targets, count, how);
    tj_value *base = reals(b, f->n, "base_values");
    if (base)
        tj_require_equal(b, tj_count(base), count, "the numbers of base values and of scores");
    return tj_cast(b, tj_onnx_with_bias(b, y, base), TJ_ELEM(TJ_F32));
}

static tj_value *import_tree_regressor(tj_builder *b, tj_onnx_node *n)
{
    static const int ways[] = {SUM, AVERAGE, LEAST, GREATEST};
    int way = tj_onnx_choice(n, "aggregate_function", TJ_NAMES("SUM", "AVERAGE", "MIN", "MAX"));
    tj_expr count = tj_number(b->exprs, tj_onnx_required_int(n, "n_targets"));
    tj_value *y = forest_scores(b, &(forest){n, "target"}, count, ways[way], false);
    return tj_onnx_transformed(b, y, tj_onnx_post_transform(n));
}

/* A shared score is the second class's: a probability, unless it is transformed or may be
 * negative. */
static tj_value *import_tree_classifier(tj_builder *b, tj_onnx_node *n)
{
    tj_value *labels = tj_onnx_labels(n, "classlabels_int64s");
    int transform = tj_onnx_post_transform(n);
    forest f = {n, "class"};
    bool is_binary = tj_equals(tj_count(labels), 2);
    tj_value *scores = forest_scores(b, &f, tj_count(labels), SUM, is_binary);
    if (is_binary && f.has_one_target) {
        if (transform == TJ_ONNX_SOFTMAX)
            return tj_reject(b, "a SOFTMAX of one score for two classes is not supported");
        scores = tj_onnx_both_classes(b, scores, !transform && !f.has_negative_weight);
    }
    n->out[1] = tj_onnx_transformed(b, scores, transform);
    return tj_onnx_best_label(b, scores, labels);
}

const tj_onnx_rule tj_onnx_tree_rules[] = {
    {"ai.onnx.ml.TreeEnsemble", import_tree_ensemble, 1, 1},
    {"ai.onnx.ml.TreeEnsembleClassifier", import_tree_classifier, 1, 1},
    {"ai.onnx.ml.TreeEnsembleRegressor", import_tree_regressor, 1, 1},
    {0},
};
