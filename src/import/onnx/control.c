/* Nodes that hold or call other nodes. */
#include "import/onnx/node.h"

static void import_branch(tj_onnx_scope *outer, const TjOnnx__Graph *graph, tj_value **results)
{
    tj_onnx_scope scope = *outer;
    scope.parent = outer;
    scope.names = (tj_table){0};
    tj_onnx_define_initializers(&scope, graph);
    tj_onnx_import_nodes(&scope, graph->nodes, graph->n_nodes);
    for (size_t i = 0; i < graph->n_outputs; i++)
        results[i] = tj_onnx_result(&scope, graph->outputs[i]->name);
}

/* What the branches read from outside. Regions are closed, so each gets its own view of it. */
typedef struct {
    tj_strings names;
    tj_values values;
} captures;

static captures capture(tj_onnx_node *n)
{
    tj_onnx_model *model = n->scope->model;
    tj_strings reads = {0};
    tj_onnx_list_reads(model, n->proto, &reads);
    captures all = {0};
    tj_table seen = {0};
    for (int i = (int)n->proto->n_inputs; i < reads.count; i++) {
        if (!tj_onnx_is_defined(n->scope, reads.at[i]) || tj_onnx_find(&seen, reads.at[i]))
            continue;
        *tj_onnx_slot(model, &seen, reads.at[i]) = n;
        TJ_PUSH(&model->scratch, all.names, reads.at[i]);
        TJ_PUSH(&model->scratch, all.values, tj_onnx_lookup(n->scope, reads.at[i]));
    }
    return all;
}

/* Constants and sizes are copied into a region, where they can still decide shapes. */
static bool is_operand(const tj_value *value)
{
    return value && !value->blob && !tj_is(value, &tj_op_index);
}

static tj_graph *import_region(tj_onnx_node *n, const TjOnnx__Graph *graph, const captures *all)
{
    tj_builder region = tj_begin_region(n->scope->b);
    tj_onnx_scope scope = {n->scope->model, &region, .call = n->scope->call, .opset = n->opset};
    for (int i = 0; i < all->names.count; i++)
        if (is_operand(all->values.at[i]))
            tj_onnx_define(&scope, all->names.at[i],
                           tj_input(&region, NULL, all->values.at[i]->type));
    for (int i = 0; i < all->names.count; i++) {
        tj_value *known = all->values.at[i];
        if (is_operand(known))
            continue;
        if (known)
            tj_clone(&region, known->node, NULL, &known);
        tj_onnx_define(&scope, all->names.at[i], known);
    }
    import_branch(&scope, graph, n->out);
    return tj_end_region(n->scope->b, &region, n->out, n->output_count);
}

static tj_value *import_if(tj_builder *b, tj_onnx_node *n)
{
    const TjOnnx__Graph *branches[2];
    for (int i = 0; i < 2; i++) {
        const char *name = i ? "else_branch" : "then_branch";
        const TjOnnx__Attribute *branch = tj_onnx_attribute(n, name, TJ_ONNX_GRAPH);
        if (!branch || !branch->g || (int)branch->g->n_outputs != n->output_count)
            return tj_reject(b, "%s must be a graph with %d outputs", name, n->output_count);
        branches[i] = branch->g;
    }
    tj_value *condition = tj_reshape(b, n->in[0], (tj_dims){0});
    tj_dims known;
    if (tj_known_contents(condition, &known) && tj_is_number(known.at[0])) {
        import_branch(n->scope, branches[known.at[0]->number == 0], n->out);
        return n->out[0];
    }
    captures all = capture(n);
    if (b->status)
        return NULL;
    tj_values operands = {0};
    TJ_PUSH(b->arena, operands, condition);
    for (int i = 0; i < all.values.count; i++)
        if (is_operand(all.values.at[i]))
            TJ_PUSH(b->arena, operands, all.values.at[i]);
    tj_graph *regions[2];
    for (int i = 0; i < 2; i++)
        regions[i] = import_region(n, branches[i], &all);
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
    {0},
};
