/* A polynomial is bounded in doubles, which cannot wrap. Its other factors, such as a quotient, are
 * computed as integers, after their own operands have passed. */
#include "codegen/size_limits.h"

#include <math.h>

#include "codegen/c_text.h"
#include "codegen/late.h"

/* A tensor that is never stored may exceed a stored one, but its bytes must fit 64 bits. */
#define MOST_ELEMENTS 0x1p56
#define LARGEST_INTEGER 0x1p63

typedef struct {
    const tj_program *program;
    tj_table known;
    tj_text code;
} limits;

static void require(limits *l, tj_expr e, double limit);

static void require_operands(limits *l, tj_expr e)
{
    for (int i = 0; i < e->term_count; i++)
        require_operands(l, e->terms[i].factor);
    if (e->kind == TJ_EXPR_PRODUCT) {
        require_operands(l, e->a);
        require_operands(l, e->b);
    } else if (e->kind != TJ_EXPR_SUM && e->kind != TJ_EXPR_SYMBOL) {
        require(l, e->a, LARGEST_INTEGER);
        require(l, e->b, LARGEST_INTEGER);
    }
}

static const char *magnitude(tj_arena *arena, tj_expr e)
{
    if (e->kind == TJ_EXPR_PRODUCT)
        return tj_format(arena, "%s * %s", magnitude(arena, e->a), magnitude(arena, e->b));
    if (e->kind != TJ_EXPR_SUM)
        return tj_format(arena, e->low < 0 ? "__builtin_fabs((double)%s)" : "(double)%s",
                         tj_c_expr(e, NULL));
    tj_text sum = {.arena = arena};
    for (int i = 0; i < e->term_count; i++)
        tj_print(&sum, "%s * %.1f + ", magnitude(arena, e->terms[i].factor),
                 fabs((double)e->terms[i].scale));
    return tj_format(arena, "%s%.1f", tj_string(&sum), fabs((double)e->number));
}

static void require(limits *l, tj_expr e, double limit)
{
    if (!e->symbolic)
        return;
    const struct {
        tj_expr e;
        double limit;
    } key = {e, limit};
    void **seen = tj_table_slot(l->code.arena, &l->known, &key, sizeof key);
    if (*seen)
        return;
    *seen = l;
    require_operands(l, e);
    if ((e->high > limit || e->low < -limit) && !tj_is_late(l->program, e))
        tj_print(&l->code, "if (%s > %a)\n    return RT_BAD_SIZE;\n", magnitude(l->code.arena, e),
                 limit);
}

const char *tj_size_limits(const tj_program *p)
{
    limits l = {p, .code = {.arena = p->arena}};
    tj_nodes nodes = p->symbols.count ? tj_all_nodes(p->graph) : (tj_nodes){0};
    for (int i = 0; i < p->memory.buffers.count; i++)
        require(&l, p->memory.buffers.at[i].bytes, (double)TJ_MAX_TENSOR_BYTES);
    for (int i = 0; i < nodes.count; i++) {
        const tj_node *node = nodes.at[i];
        for (const tj_value *value = node->out; value < node->out + node->output_count; value++) {
            require(&l, tj_count(value), MOST_ELEMENTS);
            for (int axis = 0; axis < tj_rank(value); axis++)
                require(&l, tj_dim(value, axis), MOST_ELEMENTS);
        }
        for (int k = 0; node == node->graph->output && k < node->graph->checks.count; k++)
            require(&l, node->graph->checks.at[k].nonnegative, LARGEST_INTEGER);
    }
    return tj_string(&l.code);
}
