/* Nodes that hold or call other nodes. */
#include "import/onnx/subgraphs.h"

void tj_onnx_import_subgraph(tj_onnx_scope *outer, const TjOnnx__Graph *graph, tj_value *const *in,
                             tj_value **results)
{
    tj_onnx_scope scope = *outer;
    scope.parent = outer;
    scope.names = (tj_table){0};
    for (size_t i = 0; in && i < graph->n_inputs; i++)
        tj_onnx_define(&scope, graph->inputs[i]->name, in[i]);
    tj_onnx_define_initializers(&scope, graph);
    tj_onnx_import_nodes(&scope, graph->nodes, graph->n_nodes);
    for (size_t i = 0; i < graph->n_outputs; i++)
        results[i] = tj_onnx_result(&scope, graph->outputs[i]->name);
}

const TjOnnx__Graph *tj_onnx_subgraph(tj_onnx_node *n, const char *name, int inputs, int outputs)
{
    const TjOnnx__Attribute *given = tj_onnx_attribute(n, name, TJ_ONNX_GRAPH);
    if (given && given->g && (int)given->g->n_inputs == inputs
        && (int)given->g->n_outputs == outputs)
        return given->g;
    tj_reject(n->scope->b, "%s must be a graph with %d inputs and %d outputs", name, inputs,
              outputs);
    return NULL;
}

/* Constants and sizes are copied into a region, where they can still decide shapes. */
static bool is_operand(const tj_value *value)
{
    return !value->blob && !tj_is(value, &tj_op_index);
}

static void add_operands(tj_onnx_model *model, tj_value *value, tj_values *operands)
{
    const tj_onnx_sequence *sequence = tj_onnx_as_sequence(value);
    for (int i = 0; sequence && i < sequence->items.count; i++)
        add_operands(model, sequence->items.at[i], operands);
    if (value && !sequence && is_operand(value))
        TJ_PUSH(&model->scratch, *operands, value);
}

tj_onnx_captures tj_onnx_capture(tj_onnx_node *n)
{
    tj_onnx_model *model = n->scope->model;
    tj_strings reads = {0};
    tj_onnx_list_reads(model, n->proto, &reads);
    tj_onnx_captures all = {0};
    tj_table seen = {0};
    for (int i = (int)n->proto->n_inputs; i < reads.count; i++) {
        if (!tj_onnx_is_defined(n->scope, reads.at[i]) || tj_onnx_find(&seen, reads.at[i]))
            continue;
        *tj_onnx_slot(model, &seen, reads.at[i]) = n;
        TJ_PUSH(&model->scratch, all.names, reads.at[i]);
        TJ_PUSH(&model->scratch, all.values, tj_onnx_lookup(n->scope, reads.at[i]));
        add_operands(model, all.values.at[all.values.count - 1], &all.operands);
    }
    return all;
}

/* `next` steps through the region's inputs, in the order of add_operands. */
static tj_value *seen_inside(tj_onnx_scope *scope, tj_value *value, int *next)
{
    const tj_onnx_sequence *sequence = tj_onnx_as_sequence(value);
    if (sequence) {
        tj_onnx_sequence *copy = tj_onnx_copy_sequence(scope->model, sequence);
        for (int i = 0; i < copy->items.count; i++)
            copy->items.at[i] = seen_inside(scope, copy->items.at[i], next);
        return &copy->handle;
    }
    if (value && is_operand(value))
        return scope->b->graph->inputs.at[(*next)++];
    if (value)
        tj_clone(scope->b, value->node, NULL, &value);
    return value;
}

tj_onnx_scope tj_onnx_enter_region(tj_onnx_node *n, tj_builder *region, const tj_onnx_captures *all)
{
    tj_onnx_scope scope = {n->scope->model, region, .call = n->scope->call, .opset = n->opset};
    int next = region->graph->inputs.count;
    for (int i = 0; i < all->operands.count; i++)
        tj_onnx_note_origin(scope.model, tj_input(region, NULL, all->operands.at[i]->type),
                            all->operands.at[i]);
    for (int i = 0; i < all->names.count; i++)
        tj_onnx_define(&scope, all->names.at[i], seen_inside(&scope, all->values.at[i], &next));
    return scope;
}

tj_value *tj_onnx_resized(tj_builder *b, tj_value *x, const tj_dims *shape)
{
    return tj_dims_equal(tj_shape(x), shape) ? x
                                             : tj_read(b, x, *shape, tj_own_index(b, tj_rank(x)));
}

typedef struct {
    tj_builder b;
    tj_value **results;
} branch;

/* Where the branches differ in a size, each binds one new symbol to its own. Results that differ
 * alike share it. */
static void reconcile(tj_onnx_node *n, branch *branches, int result, tj_table *symbols)
{
    tj_value *yes = branches[0].results[result], *no = branches[1].results[result];
    if (tj_onnx_as_sequence(yes) || tj_onnx_as_sequence(no) || tj_rank(yes) != tj_rank(no)) {
        tj_onnx_demand(n, n->in[0], "the choice between sequences, or results of different ranks,");
        return;
    }
    tj_dims shape = *tj_shape(yes);
    for (int axis = 0; axis < shape.count; axis++) {
        tj_expr sizes[] = {tj_dim(yes, axis), tj_dim(no, axis)};
        if (sizes[0] == sizes[1])
            continue;
        void **symbol = tj_table_slot(&n->scope->model->scratch, symbols, sizes, sizeof sizes);
        if (!*symbol) {
            *symbol = (void *)tj_onnx_new_symbol(n->scope->b);
            tj_onnx_note_origin(n->scope->model, *symbol, n->in[0]);
            for (int i = 0; i < 2; i++)
                tj_onnx_bind_size(&branches[i].b, *symbol, sizes[i]);
        }
        shape.at[axis] = *symbol;
    }
    for (branch *own = branches; own < branches + 2; own++)
        own->results[result] = tj_onnx_resized(&own->b, own->results[result], &shape);
}

/* A branch may be invalid for the very inputs that never take it. A known condition leaves it out,
 * so the inputs that decide it are noted as needs. */
static void fail_in_branch(tj_onnx_node *n, const char *name, tj_status cause)
{
    const tj_onnx_needs *needs = &n->scope->model->source->needs;
    if (!needs->constants.count && !needs->shapes.count)
        tj_onnx_demand(n, n->in[0], "the condition");
    n->scope->b->status = tj_wrap(cause, "%s", name);
}

static tj_value *import_if(tj_builder *b, tj_onnx_node *n)
{
    static const char *const names[] = {"then_branch", "else_branch"};
    const TjOnnx__Graph *graphs[2];
    for (int i = 0; i < 2; i++)
        graphs[i] = tj_onnx_subgraph(n, names[i], 0, n->output_count);
    tj_value *condition = tj_as_scalar(b, n->in[0]);
    tj_dims known;
    if (!b->status && tj_known_contents(condition, &known) && tj_is_number(known.at[0])) {
        tj_onnx_import_subgraph(n->scope, graphs[known.at[0]->number == 0], NULL, n->out);
        return n->out[0];
    }
    tj_onnx_captures all = tj_onnx_capture(n);
    branch branches[2];
    for (int i = 0; i < 2 && !b->status; i++) {
        branches[i] = (branch){tj_begin_region(b), TJ_NEW(b->arena, tj_value *, n->output_count)};
        tj_onnx_scope scope = tj_onnx_enter_region(n, &branches[i].b, &all);
        tj_onnx_import_subgraph(&scope, graphs[i], NULL, branches[i].results);
        if (branches[i].b.status)
            fail_in_branch(n, names[i], branches[i].b.status);
    }
    tj_table symbols = {0};
    for (int i = 0; i < n->output_count && !b->status; i++)
        reconcile(n, branches, i, &symbols);
    if (b->status)
        return NULL;
    tj_values operands = {0};
    TJ_PUSH(b->arena, operands, condition);
    for (int i = 0; i < all.operands.count; i++)
        TJ_PUSH(b->arena, operands, all.operands.at[i]);
    tj_graph *regions[2];
    for (int i = 0; i < 2; i++)
        regions[i] = tj_end_region(b, &branches[i].b, branches[i].results, n->output_count);
    tj_apply_all(b, &tj_op_if, (tj_args){operands.at, operands.count, .regions = regions}, n->out,
                 n->output_count);
    return n->out[0];
}

tj_value *tj_onnx_call_function(tj_builder *b, tj_onnx_node *n)
{
    const TjOnnx__Function *f = n->callee.function;
    if (n->output_count > (int)f->n_outputs)
        return tj_reject(b, "it has %d outputs, but the function gives %zu", n->output_count,
                         f->n_outputs);
    tj_onnx_scope scope = {n->scope->model, b, .call = n,
                           .opset = (int)tj_onnx_opset(f->opsets, f->n_opsets, n->opset)};
    for (int i = 0; i < (int)f->n_inputs; i++)
        tj_onnx_define(&scope, f->inputs[i], i < n->input_count ? n->in[i] : NULL);
    tj_onnx_import_nodes(&scope, f->nodes, f->n_nodes);
    for (int i = 0; i < n->output_count; i++)
        if (tj_onnx_wants(n, i))
            n->out[i] = tj_onnx_result(&scope, f->outputs[i]);
    return n->out[0];
}

static tj_attr custom_attribute(tj_onnx_node *n, const tj_attr *spec,
                                const TjOnnx__Attribute *given)
{
    tj_elem elem;
    const char *text = given->s;
    if (given->type == TJ_ONNX_FLOAT)
        return TJ_FLOAT(spec->name, given->f);
    if (given->type == TJ_ONNX_INT)
        return TJ_INT(spec->name, given->i);
    if (spec->kind == TJ_ATTR_ELEM && tj_elem_parse(&text, &elem) && !*text)
        return TJ_TYPE(spec->name, elem);
    if (given->type == TJ_ONNX_STRING)
        return TJ_TEXT(spec->name, given->s);
    return TJ_LIST(spec->name, tj_onnx_list(n, TJ_ONNX_NO_INPUT, spec->name));
}

tj_value *tj_onnx_call_custom(tj_builder *b, tj_onnx_node *n)
{
    const tj_op *op = n->callee.custom;
    if (op->atom && op->atom != TJ_ATOM_MAP)
        return tj_reject(b, "a model cannot name the atom %s", op->name);
    tj_attrs attrs = {0};
    for (int i = 0; i < op->attr_count; i++) {
        const TjOnnx__Attribute *given = tj_onnx_attribute(n, op->attrs[i].name, TJ_ONNX_ANY);
        if (given)
            TJ_PUSH(b->arena, attrs, custom_attribute(n, &op->attrs[i], given));
    }
    tj_apply_all(b, op, (tj_args){n->in, n->input_count, attrs.at, attrs.count}, n->out,
                 n->output_count);
    return n->out[0];
}

const tj_onnx_rule tj_onnx_control_rules[] = {
    {"If", import_if, 1, 1},
    {"Loop", tj_onnx_loop, 0, TJ_ONNX_MANY, .takes_sequences = true},
    {"Scan", tj_onnx_scan, 0, TJ_ONNX_MANY},
    {0},
};
