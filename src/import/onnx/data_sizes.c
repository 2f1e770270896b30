/* Sizes that only a run can find, and what the user must state where a run would be too late. */
#include "import/onnx/node.h"

/* A model is compiled for the value of an input only if that is small, or a list of integers. */
enum { MOST_ELEMENTS = 2 * TJ_MAX_RANK };

static void **origin_slot(tj_onnx_model *model, const void *thing)
{
    return tj_table_slot(&model->scratch, &model->origins, &thing, sizeof thing);
}

void tj_onnx_note_origin(tj_onnx_model *model, const void *thing, const tj_value *origin)
{
    *origin_slot(model, thing) = (void *)origin;
}

tj_expr tj_onnx_new_symbol(tj_builder *b)
{
    for (int count = b->exprs->symbols.count, number = count;; number++) {
        tj_expr symbol = tj_symbol(b->exprs, tj_format(b->arena, "size%d", number));
        if (b->exprs->symbols.count > count)
            return symbol;
    }
}

void tj_onnx_bind(tj_builder *b, tj_expr symbol, tj_value *size)
{
    tj_make(b, &tj_op_bind, (tj_args){TJ_IN(size), TJ_WITH(TJ_LIST("symbol", TJ_DIMS(symbol)))});
}

void tj_onnx_bind_size(tj_builder *b, tj_expr symbol, tj_expr size)
{
    tj_onnx_bind(b, symbol, tj_index(b, (tj_dims){0}, size));
}

tj_expr tj_onnx_found_size(tj_onnx_node *n, tj_value *size)
{
    tj_builder *b = n->scope->b;
    size = tj_cast(b, tj_as_scalar(b, size), TJ_ELEM(TJ_I64));
    tj_dims known;
    if (tj_known_contents(size, &known) && known.at[0]->low >= 0)
        return known.at[0];
    tj_expr symbol = tj_onnx_new_symbol(b);
    tj_onnx_bind(b, symbol, size);
    tj_onnx_note_origin(n->scope->model, symbol, size);
    return symbol;
}

tj_expr tj_onnx_renamed(tj_onnx_node *n, tj_expr size)
{
    tj_builder *b = n->scope->b;
    if (size->weight == 1)
        return size;
    tj_expr symbol = tj_onnx_new_symbol(b);
    tj_value *value = tj_index(b, (tj_dims){0}, size);
    tj_onnx_bind(b, symbol, value);
    tj_onnx_note_origin(n->scope->model, symbol, value);
    return symbol;
}

tj_value *tj_onnx_true_positions(tj_onnx_node *n, tj_value *mask)
{
    tj_builder *b = n->scope->b;
    tj_value *count = tj_reduce(b, TJ_ADD, tj_cast(b, mask, TJ_ELEM(TJ_I64)), 1);
    return tj_argsort(b, mask, tj_onnx_found_size(n, count), true);
}

/* A walk from a value back to the model's inputs. */
typedef struct {
    tj_onnx_model *model;
    TJ_VEC(const tj_value *) pending;
    tj_table seen;
    tj_strings values, shapes;
    bool is_hopeless; /* it met something that the user cannot state */
} trace;

static bool is_first_visit(trace *t, const void *thing)
{
    void **slot = tj_table_slot(&t->model->scratch, &t->seen, &thing, sizeof thing);
    return !*slot && (*slot = t);
}

static void follow_origin(trace *t, const void *thing)
{
    const tj_value *origin = *origin_slot(t->model, thing);
    if (origin)
        TJ_PUSH(&t->model->scratch, t->pending, origin);
    t->is_hopeless |= !origin;
}

static void trace_size(trace *t, tj_expr size)
{
    if (!size || !size->symbolic || !is_first_visit(t, size))
        return;
    for (int i = 0; i < size->term_count; i++)
        trace_size(t, size->terms[i].factor);
    trace_size(t, size->a);
    trace_size(t, size->b);
    const tj_values *inputs = &t->model->graph->inputs;
    for (int i = 0; size->kind == TJ_EXPR_SYMBOL && i < inputs->count; i++) {
        for (int axis = 0; axis < tj_rank(inputs->at[i]); axis++) {
            if (tj_dim(inputs->at[i], axis) == size) {
                tj_add_unique(t->model->arena, &t->shapes, inputs->at[i]->origin.tensor);
                return;
            }
        }
    }
    if (size->kind == TJ_EXPR_SYMBOL)
        follow_origin(t, size);
}

static void trace_node(trace *t, const tj_value *value)
{
    const tj_node *node = value->node;
    if (node->op == &tj_op_input && node->graph == t->model->graph) {
        bool is_list = tj_is_integer(value->type.elem) && tj_rank(value) == 1
                       && !tj_dims_static(tj_shape(value));
        t->is_hopeless |=
            !value->origin.tensor || (!is_list && tj_count(value)->high > MOST_ELEMENTS);
        if (!t->is_hopeless)
            tj_add_unique(t->model->arena, &t->values, value->origin.tensor);
    } else if (node->op == &tj_op_input || node->op == &tj_op_tick) {
        follow_origin(t, value);
    }
    for (int i = 0; i < node->input_count; i++)
        TJ_PUSH(&t->model->scratch, t->pending, node->in[i]);
    for (int i = 0; i < node->op->attr_count; i++)
        for (int k = 0; node->attrs[i].kind >= TJ_ATTR_DIMS && k < node->attrs[i].dims.count; k++)
            trace_size(t, node->attrs[i].dims.at[k]);
}

static const char *listed(tj_arena *arena, const tj_strings *names)
{
    return tj_format(arena, "input%s \"%s\"", names->count > 1 ? "s" : "",
                     tj_join(arena, names, "\", \""));
}

tj_value *tj_onnx_demand(tj_onnx_node *n, const tj_value *value, const char *what)
{
    tj_builder *b = n->scope->b;
    trace t = {n->scope->model};
    if (!b->status)
        TJ_PUSH(&t.model->scratch, t.pending, value);
    while (t.pending.count && !t.is_hopeless) {
        const tj_value *next = t.pending.at[--t.pending.count];
        if (is_first_visit(&t, next))
            trace_node(&t, next);
    }
    if (t.is_hopeless || (!t.values.count && !t.shapes.count))
        return tj_reject(b, "%s must be known at compile time, and cannot depend on data", what);
    if (t.values.count) {
        t.model->source->needs.constants = t.values;
        return tj_reject(b,
                         "%s must be known at compile time; make a constant of the %s, as in "
                         "--constant %s=1,2",
                         what, listed(b->arena, &t.values), t.values.at[0]);
    }
    t.model->source->needs.shapes = t.shapes;
    return tj_reject(b, "%s must be known at compile time; pin the shape of the %s", what,
                     listed(b->arena, &t.shapes));
}

int64_t tj_onnx_number(tj_onnx_node *n, tj_expr size, const char *what)
{
    if (tj_is_number(size))
        return size->number;
    tj_onnx_demand(n, tj_index(n->scope->b, (tj_dims){0}, size), what);
    return 1;
}
