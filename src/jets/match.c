/* The matcher walks backwards from a node, twice, and backtracks over both walks.
 *
 * The first walk follows the wiring of the example's body alone. It finds the operands, and the
 * attributes: where the body shows the value of one of the example's, the graph shows the real one.
 * The second walk follows the body built for those, and everything must agree. So a match means
 * what the operator means, and a failure in the second walk is a near miss.
 *
 * Products and quotients are compared as one constant and a bag of factors, which covers every
 * order, grouping and reciprocal. A fixed number of steps bounds each attempt. */
#include "jets/match.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "passes/passes.h"
#include "trijet/text.h"

enum {
    MOST_STEPS = 1000,
    STEPS_PER_BODY = 50,
    MOST_FACTORS = 4,
    MOST_PRODUCTS = 8,      /* nodes of the graph in one product */
    SMALLEST_NEAR_MISS = 4, /* smaller formulas almost match too much */
};

/* What is still to be matched. */
typedef struct goal {
    const tj_value *formula;
    tj_value *value;
    const struct goal *next;
} goal;

/* What has been: two nodes, or with a null `formula` two constants. */
typedef struct pair {
    const tj_node *formula, *node;
    double wanted, found;
    const struct pair *previous;
    int depth;
} pair;

typedef struct {
    const tj_formula *formula;
    tj_node *root;
    tj_match match;
    const tj_graph *body;
    bool is_exact; /* in the second walk */
    const pair *pairs;
    int steps;
    /* For near misses. */
    bool explains, may_forgive;
    const pair *forgiven;
    const char *reason;
    int reason_depth;
} matcher;

static bool solve(matcher *m, const goal *g);

static tj_arena *arena_of(const matcher *m)
{
    return m->root->graph->module->arena;
}

static int depth_of(const matcher *m)
{
    return m->pairs ? m->pairs->depth : 0;
}

/* Keeps the reason of the attempt that came furthest. */
TJ_PRINTF(2) static bool miss(matcher *m, const char *format, ...)
{
    int depth = depth_of(m);
    va_list arguments;
    va_start(arguments, format);
    if (m->explains && (!m->reason || depth > m->reason_depth)) {
        m->reason = tj_vformat(arena_of(m), format, arguments);
        m->reason_depth = depth;
    }
    va_end(arguments);
    return false;
}

static bool solve_with(matcher *m, pair matched, const goal *rest)
{
    matched.previous = m->pairs;
    matched.depth = 1 + depth_of(m);
    m->pairs = &matched;
    bool solved = solve(m, rest);
    m->pairs = matched.previous;
    return solved;
}

static bool is_close(tj_elem elem, double x, double y)
{
    static const double rounding[] = {
        [TJ_F32] = FLT_EPSILON, [TJ_F64] = DBL_EPSILON, [TJ_F16] = 0x1p-10, [TJ_BF16] = 0x1p-7};
    return x == y || (isfinite(y) && fabs(x - y) <= 2 * rounding[elem.kind] * fabs(y));
}

static bool solve_constant(matcher *m, double wanted, double found, const goal *rest)
{
    if (m->is_exact && !is_close(m->root->out->type.elem, found, wanted))
        return miss(m, "the constant %g stands where the formula has %g", found, wanted);
    return solve_with(m, (pair){.wanted = wanted, .found = found}, rest);
}

/* A table, such as a mask, must be the same but for axes of size 1 in front. */
static bool is_same_table(const tj_value *wanted, const tj_value *found)
{
    for (int back = 1; back <= tj_max(tj_rank(wanted), tj_rank(found)); back++)
        if (tj_dim(wanted, -back) != tj_dim(found, -back))
            return false;
    return tj_elem_equal(wanted->type.elem, found->type.elem)
           && !memcmp(wanted->blob->data, found->blob->data, found->blob->size);
}

static bool solve_table(matcher *m, const goal *g)
{
    if (g->value->blob && m->is_exact && !is_same_table(g->formula, g->value))
        return miss(m, "a constant tensor is not the formula's");
    return g->value->blob && solve(m, g->next);
}

static bool solve_operand(matcher *m, const tj_value *input, bool is_swapped, const goal *g)
{
    int i = input->id; /* a body's first values are its inputs */
    if (m->match.operands[i])
        return m->match.operands[i] == g->value && m->match.is_swapped[i] == is_swapped
               && solve(m, g->next);
    m->match.operands[i] = g->value;
    m->match.is_swapped[i] = is_swapped;
    if ((!is_swapped || tj_rank(g->value) > 1) && solve(m, g->next))
        return true;
    m->match.operands[i] = NULL;
    return false;
}

/* Any value is the transpose of something. */
static bool swaps_an_operand(const tj_node *node)
{
    if (node->op != &tj_op_transpose || !tj_is(node->in[0], &tj_op_input))
        return false;
    const tj_dims *order = tj_attr_dims(node, "order");
    for (int i = 0; i < order->count - 2; i++)
        if (!tj_equals(order->at[i], i))
            return false;
    return true;
}

/* Whether the jet may take over the work of the value's node. */
static bool can_take(const matcher *m, const tj_value *value, int uses_in_formula)
{
    return !tj_has_stated_type(value->node)
           && (!m->formula->jet->is_exclusive || value->node == m->root
               || value->use_count == uses_in_formula);
}

/* Products. */

typedef struct {
    tj_value *value;
    bool divides;
} factor;

typedef struct {
    double constant;
    int count, settled, opened; /* the first `settled` factors will not be opened */
    factor at[MOST_FACTORS + MOST_PRODUCTS + 1];
} product;

static bool is_product(const tj_value *value)
{
    return (tj_is(value, &tj_op_map[TJ_MUL]) || tj_is(value, &tj_op_map[TJ_DIV]))
           && tj_is_float(value->type.elem);
}

static void add_factor(product *p, tj_value *value, bool divides)
{
    double number;
    if (tj_is_scalar(value, &number))
        p->constant = divides ? p->constant / number : p->constant * number;
    else
        p->at[p->count++] = (factor){value, divides};
}

/* Puts the operands of the first unsettled factor in its place. */
static product opened(product p)
{
    factor f = p.at[p.settled];
    p.at[p.settled] = p.at[--p.count];
    p.opened++;
    add_factor(&p, f.value->node->in[0], f.divides);
    add_factor(&p, f.value->node->in[1], f.divides != tj_is(f.value, &tj_op_map[TJ_DIV]));
    return p;
}

static product product_of(const tj_value *value)
{
    return (product){.constant = 1, .count = 1, .at = {{(tj_value *)value}}};
}

/* Tries each free factor of the graph for the formula's last one. */
static bool pair_factors(matcher *m, const product *wanted, const product *found, int left,
                         unsigned taken, const goal *rest)
{
    if (!left)
        return solve_constant(m, wanted->constant, found->constant, rest);
    factor f = wanted->at[left - 1];
    for (int i = 0; i < found->count; i++)
        if (!(taken >> i & 1) && found->at[i].divides == f.divides
            && pair_factors(m, wanted, found, left - 1, taken | 1U << i,
                            &(goal){f.value, found->at[i].value, rest}))
            return true;
    return false;
}

/* A factor of the graph that is itself a product may be an operand, so try it whole and opened. */
static bool solve_product(matcher *m, const product *wanted, product found, const goal *rest)
{
    if (found.count > wanted->count)
        return false;
    if (found.settled == found.count)
        return found.count == wanted->count && isnormal((float)found.constant)
               && pair_factors(m, wanted, &found, found.count, 0, rest);
    const tj_value *next = found.at[found.settled].value;
    if (is_product(next) && found.opened < MOST_PRODUCTS && can_take(m, next, 1)
        && solve_product(m, wanted, opened(found), rest))
        return true;
    found.settled++;
    return solve_product(m, wanted, found, rest);
}

static bool solve_as_product(matcher *m, const goal *g)
{
    product wanted = product_of(g->formula);
    while (wanted.settled < wanted.count && wanted.count <= MOST_FACTORS)
        if (is_product(wanted.at[wanted.settled].value))
            wanted = opened(wanted);
        else
            wanted.settled++;
    return wanted.count <= MOST_FACTORS && solve_product(m, &wanted, product_of(g->value), g->next);
}

/* Other nodes. */

static bool is_same_op(const tj_node *formula, const tj_node *node)
{
    return (formula->op == node->op || (formula->op == &tj_op_dense && node->op == &tj_op_matmul))
           && formula->input_count == node->input_count && node->input_count <= TJ_MOST_OPERANDS
           && node->output_count == 1 && !node->op->region_count && !tj_has_effect(node);
}

static bool attrs_agree(matcher *m, const tj_node *formula, const tj_node *node)
{
    for (int i = 0; i < formula->op->attr_count; i++) {
        const tj_attr *wanted = &formula->attrs[i], *found = &node->attrs[i];
        const char *ours = tj_attr_text(arena_of(m), found),
                   *its = tj_attr_text(arena_of(m), wanted);
        if (wanted->kind == TJ_ATTR_FLOAT ? !is_close(m->root->out->type.elem, found->f, wanted->f)
                                          : strcmp(ours, its) != 0)
            return miss(m, "%s has %s = %s where the formula has %s", node->op->name, found->name,
                        ours, its);
    }
    return tj_dims_equal(tj_shape(formula->out), tj_shape(node->out))
           || miss(m, "the result of %s has another shape than in the formula", node->op->name);
}

static bool solve_node(matcher *m, const goal *g)
{
    const tj_node *formula = g->formula->node, *node = g->value->node;
    if (!is_same_op(formula, node) || !can_take(m, g->value, g->formula->use_count)
        || (m->is_exact && !attrs_agree(m, formula, node)))
        return false;
    for (int i = 0; i < m->body->output->input_count; i++)
        if (m->body->output->in[i] == g->formula)
            m->match.results[i] = g->value;
    for (int swap = 0; swap <= !!(node->op->traits & TJ_COMMUTATIVE); swap++) {
        goal operands[TJ_MOST_OPERANDS];
        const goal *rest = g->next;
        for (int i = node->input_count - 1; i >= 0; rest = &operands[i--])
            operands[i] = (goal){formula->in[i], node->in[i ^ swap], rest};
        if (solve_with(m, (pair){formula, node}, rest))
            return true;
    }
    return false;
}

/* Goes on as if the graph's node were not there, or were the formula's. */
static bool forgive(matcher *m, const goal *g)
{
    const tj_node *formula = g->formula->node, *node = g->value->node;
    if (!m->may_forgive || m->forgiven || node == m->root || node->input_count > TJ_MOST_OPERANDS)
        return false;
    bool solved = false;
    for (int i = 0; i < 2 * node->input_count && formula->input_count && !solved; i++) {
        bool is_extra = i < node->input_count;
        m->forgiven = &(pair){is_extra ? NULL : formula, node};
        solved = solve(m, &(goal){is_extra ? g->formula : formula->in[0],
                                  node->in[i % node->input_count], g->next});
    }
    m->forgiven = NULL;
    return solved;
}

/* Between the walks. */

static bool holds_axes(const tj_attr *attr)
{
    return attr->kind == TJ_ATTR_AXIS || (attr->kind == TJ_ATTR_AXES && attr->dims.count);
}

static int64_t first_axis(const tj_attr *attr)
{
    return attr->kind == TJ_ATTR_AXIS ? attr->i : attr->dims.at[0]->number;
}

/* If the formula's attribute `shown` holds the example's `given`, takes it from `found`. */
static void take_from_attr(const tj_attr *given, const tj_attr *shown, const tj_attr *found,
                           tj_attr *taken)
{
    if (given->kind == TJ_ATTR_FLOAT && shown->kind == TJ_ATTR_FLOAT && given->f == shown->f)
        taken->f = found->f;
    if (given->kind == TJ_ATTR_AXIS && holds_axes(shown) && holds_axes(found)
        && given->i == first_axis(shown))
        taken->i = first_axis(found);
    if (given->kind == TJ_ATTR_AXES && shown->kind == TJ_ATTR_AXES
        && tj_dims_equal(&given->dims, &shown->dims))
        taken->dims = found->dims;
    if (given->kind == TJ_ATTR_INT && shown->kind == TJ_ATTR_DIMS && given->i > 1)
        for (int i = 0; i < shown->dims.count && i < found->dims.count; i++)
            if (tj_equals(shown->dims.at[i], given->i))
                taken->i = found->dims.at[i]->number;
}

static tj_attr *attrs_from_pairs(const matcher *m)
{
    const tj_node *example = m->formula->example;
    int count = example->op->attr_count;
    tj_attr *attrs = tj_copy(arena_of(m), example->attrs, (size_t)count * sizeof *attrs);
    for (const pair *p = m->pairs; p; p = p->previous) {
        for (int i = 0; i < count; i++) {
            const tj_attr *given = &example->attrs[i];
            if (!p->formula && given->kind == TJ_ATTR_FLOAT && (float)given->f == p->wanted)
                attrs[i].f = p->found;
            for (int k = 0; p->formula && k < p->formula->op->attr_count; k++)
                take_from_attr(given, &p->formula->attrs[k], &p->node->attrs[k], &attrs[i]);
        }
    }
    return attrs;
}

/* The jet's node for the operands' types, in a graph of its own; null if it does not fit. */
static const tj_node *candidate(matcher *m)
{
    const tj_op *op = m->formula->example->op;
    tj_builder b = tj_builder_for(tj_graph_new(m->root->graph->module));
    for (int i = 0; i < m->formula->example->input_count; i++) {
        if (!m->match.operands[i])
            return NULL;
        tj_type type = m->match.operands[i]->type;
        for (int back = 1; m->match.is_swapped[i] && back <= 2; back++)
            type.shape.at[type.shape.count - back] = tj_dim(m->match.operands[i], back - 3);
        tj_input(&b, NULL, type);
    }
    m->match.attrs = attrs_from_pairs(m);
    const tj_node *node = tj_make(
        &b, op,
        (tj_args){b.graph->inputs.at, b.graph->inputs.count, m->match.attrs, op->attr_count});
    if (!node)
        return miss(m, "%s", b.status->message), NULL;
    for (int i = 0; i < b.graph->checks.count; i++)
        if (!tj_table_get(&m->root->graph->checked, &b.graph->checks.at[i].nonnegative,
                          sizeof(tj_expr)))
            return miss(m, "it could fail with \"%s\"", b.graph->checks.at[i].message), NULL;
    if (!tj_type_equal(&node->out->type, &m->root->out->type))
        return miss(m, "the result has another type than the formula's"), NULL;
    return !m->formula->jet->applies || m->formula->jet->applies(node) ? node : NULL;
}

static bool walk(matcher *m, const tj_graph *body)
{
    m->body = body;
    return solve(m, &(goal){body->output->in[0], m->root->out});
}

static bool walk_exactly(matcher *m)
{
    if (m->forgiven && depth_of(m) < SMALLEST_NEAR_MISS)
        return false;
    if (m->forgiven) {
        const char *name = m->forgiven->node->op->name;
        if (m->forgiven->formula)
            return miss(m, "%s stands where the formula has %s", name,
                        m->forgiven->formula->op->name);
        return miss(m, "the formula has no %s there", name);
    }
    m->steps -= STEPS_PER_BODY;
    const tj_node *node = m->may_forgive ? NULL : candidate(m);
    m->is_exact = true;
    bool solved = node && walk(m, node->body);
    m->is_exact = false;
    m->body = m->formula->example->body;
    return solved;
}

static bool solve(matcher *m, const goal *g)
{
    if (--m->steps < 0)
        return false;
    if (!g)
        return m->is_exact || walk_exactly(m);
    const tj_node *formula = g->formula->node;
    double wanted, found;
    if (formula->op == &tj_op_input)
        return solve_operand(m, g->formula, false, g);
    if (swaps_an_operand(formula))
        return solve_operand(m, formula->in[0], true, g);
    if (g->formula->blob && tj_rank(g->formula))
        return solve_table(m, g);
    if (tj_is_scalar(g->formula, &wanted))
        return tj_is_scalar(g->value, &found) && solve_constant(m, wanted, found, g->next);
    /* Bodies widen 16-bit floats, where a graph need not. */
    if (formula->op == &tj_op_map[TJ_CAST] && m->root->out->type.elem.kind > TJ_F64
        && tj_is_float(formula->in[0]->type.elem) && tj_is_float(g->formula->type.elem))
        return solve(m, &(goal){formula->in[0], g->value, g->next});
    return (is_product(g->formula) ? solve_as_product(m, g) : solve_node(m, g)) || forgive(m, g);
}

/* Most pairs of a formula and a node end here. */
static bool may_end(const tj_formula *formula, const tj_node *root)
{
    const tj_value *last = formula->example->body->output->in[0];
    return root->output_count == 1 && tj_is_float(root->out->type.elem)
           && (is_product(last) ? is_product(root->out) : is_same_op(last->node, root));
}

static bool attempt(matcher *m)
{
    m->steps = MOST_STEPS;
    return walk(m, m->formula->example->body);
}

bool tj_match_formula(const tj_formula *formula, tj_node *root, tj_match *match)
{
    if (!may_end(formula, root))
        return false;
    matcher m = {formula, root};
    bool found = attempt(&m);
    *match = m.match;
    return found;
}

const char *tj_near_miss(const tj_formula *formula, tj_node *root)
{
    if (formula->size < SMALLEST_NEAR_MISS || !may_end(formula, root))
        return NULL;
    matcher m = {formula, root, .explains = true};
    if (attempt(&m))
        return NULL;
    m.may_forgive = true;
    if (!m.reason && formula->size > SMALLEST_NEAR_MISS)
        attempt(&m);
    return m.reason;
}
