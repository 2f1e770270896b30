/* Making nodes: checking operands and attributes, and finding result types from bodies. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "ir/links.h"

#ifdef TJ_FUZZING
/* The fuzzer counts this down to an error, to reach the code that goes on after one. */
__attribute__((visibility("default"))) long tj_nodes_until_failure;
#endif

tj_builder tj_builder_for(tj_graph *graph)
{
    return (tj_builder){
        .graph = graph, .arena = graph->module->arena, .exprs = &graph->module->exprs};
}

tj_builder tj_builder_at(tj_node *node)
{
    tj_builder b = tj_builder_for(node->graph);
    b.before = node;
    b.layer = node->layer;
    b.source = node->source;
    return b;
}

tj_builder tj_begin_region(const tj_builder *outer)
{
    tj_builder region = *outer;
    region.graph = tj_graph_new(outer->graph->module);
    region.before = NULL;
    return region;
}

tj_graph *tj_end_region(tj_builder *outer, tj_builder *region, tj_value *const *results, int count)
{
    tj_status status = tj_output(region, results, NULL, count);
    outer->status = outer->status ? outer->status : status;
    return region->graph;
}

static tj_value *placeholder(tj_builder *b)
{
    tj_node *node = TJ_NEW(b->arena, tj_node, 1);
    *node = (tj_node){.op = &tj_op_input, .graph = b->graph};
    tj_add_result(node, (tj_type){0});
    return node->out;
}

tj_value *tj_reject(tj_builder *b, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (!b->status)
        b->status = tj_fail(b->arena, "%s", tj_vformat(b->arena, format, arguments));
    va_end(arguments);
    return placeholder(b);
}

bool tj_require(tj_builder *b, tj_expr nonnegative, const char *format, ...)
{
    if (b->status || tj_proves_nonnegative(nonnegative)
        || tj_table_get(&b->graph->checked, &nonnegative, sizeof(tj_expr)))
        return !b->status;
    va_list arguments;
    va_start(arguments, format);
    const char *message = tj_vformat(b->arena, format, arguments);
    va_end(arguments);
    if (nonnegative->high < 0) {
        tj_reject(b, "%s", message);
        return false;
    }
    if (b->layer)
        message = tj_format(b->arena, "node \"%s\": %s", b->layer, message);
    *tj_table_slot(b->arena, &b->graph->checked, &nonnegative, sizeof(tj_expr)) = b->graph;
    TJ_PUSH(b->arena, b->graph->checks, (tj_check){nonnegative, message});
    return true;
}

bool tj_require_equal(tj_builder *b, tj_expr x, tj_expr y, const char *what)
{
    return x == y
               ? !b->status
               : tj_require(b, tj_least(tj_minus(x, y), tj_minus(y, x)),
                            "%s do not match: %s and %s", what, tj_expr_text(x), tj_expr_text(y));
}

static int normalize_axis(tj_builder *b, int64_t axis, int rank)
{
    if (axis >= -rank && axis < rank)
        return (int)(axis < 0 ? axis + rank : axis);
    tj_reject(b, "axis %lld is out of range for rank %d", (long long)axis, rank);
    return 0;
}

static tj_dims normalize_axes(tj_builder *b, const tj_dims *list, int rank)
{
    unsigned axes = 0;
    for (int i = 0; i < list->count; i++) {
        unsigned bit = 1U << normalize_axis(b, list->at[i]->number, rank);
        if (axes & bit || !tj_is_number(list->at[i]))
            tj_reject(b, "axes %s are not distinct numbers", tj_dims_text(b->arena, list));
        axes |= bit;
    }
    return tj_axes_list(b, axes);
}

/* Gives an attribute the kind that the schema states. */
static tj_attr conform(tj_builder *b, const tj_attr *spec, tj_attr attr, int rank)
{
    if (spec->kind == TJ_ATTR_FLOAT && attr.kind == TJ_ATTR_INT)
        attr = TJ_FLOAT(attr.name, (double)attr.i);
    if (attr.kind != spec->kind && (attr.kind < TJ_ATTR_DIMS || spec->kind < TJ_ATTR_DIMS)
        && (attr.kind > TJ_ATTR_AXIS || spec->kind > TJ_ATTR_AXIS)) {
        tj_reject(b, "attribute \"%s\" has the wrong kind of value", spec->name);
        return *spec;
    }
    attr.name = spec->name;
    attr.kind = spec->kind;
    if (attr.kind == TJ_ATTR_AXIS)
        attr.i = normalize_axis(b, attr.i, rank);
    else if (attr.kind == TJ_ATTR_AXES)
        attr.dims = normalize_axes(b, &attr.dims, rank);
    else if (attr.kind == TJ_ATTR_TEXT)
        attr.text = tj_format(b->arena, "%s", attr.text ? attr.text : "");
    else if (attr.kind == TJ_ATTR_PER_AXIS && attr.dims.count != rank)
        tj_reject(b, "\"%s\" has %d entries for rank %d", spec->name, attr.dims.count, rank);
    return attr;
}

static void set_attrs(tj_builder *b, tj_node *node, const tj_args *args)
{
    const tj_op *op = node->op;
    for (int i = 0; i < args->attr_count; i++)
        if (!tj_find_attr(op->attrs, op->attr_count, args->attrs[i].name))
            tj_reject(b, "%s has no attribute \"%s\"", op->name, args->attrs[i].name);
    node->attrs = TJ_NEW(b->arena, tj_attr, op->attr_count);
    for (int i = 0; i < op->attr_count; i++) {
        const tj_attr *spec = &op->attrs[i];
        const tj_attr *given = tj_find_attr(args->attrs, args->attr_count, spec->name);
        if (!given && spec->required)
            tj_reject(b, "%s needs the attribute \"%s\"", op->name, spec->name);
        node->attrs[i] =
            conform(b, spec, given ? *given : *spec, args->input_count ? tj_rank(args->in[0]) : 0);
    }
}

static void check_operands(tj_builder *b, const tj_op *op, const tj_args *args)
{
    int extra = args->input_count - op->input_count;
    if (extra < 0 || extra > op->optional_inputs)
        tj_reject(b, "%s cannot take %d operands", op->name, args->input_count);
    if (op->region_count && !args->regions)
        tj_reject(b, "%s needs %d regions", op->name, op->region_count);
    bool takes_buffers = op->region_count || op->traits & TJ_HAS_EFFECT;
    for (int i = 0; i < args->input_count; i++) {
        if (args->in[i]->node->graph != b->graph)
            tj_reject(b, "operand %d of %s was removed, or is in another region", i, op->name);
        if (args->in[i]->type.is_buffer && !takes_buffers)
            tj_reject(b, "operand %d of %s is a buffer; load it first", i, op->name);
    }
}

static tj_graph *build_body(tj_builder *outer, const tj_node *node)
{
    tj_builder b = tj_builder_for(tj_graph_new(outer->graph->module));
    tj_node formal = *node;
    formal.in = TJ_NEW(b.arena, tj_value *, node->input_count);
    for (int i = 0; i < node->input_count; i++)
        formal.in[i] = tj_input(&b, NULL, node->in[i]->type);
    tj_values results = {0};
    tj_value *first = node->op->body(&b, &formal);
    if (first)
        TJ_PUSH(b.arena, results, first);
    for (int i = 0; i < b.also.count; i++)
        TJ_PUSH(b.arena, results, b.also.at[i]);
    tj_end_region(outer, &b, results.at, results.count);
    for (tj_node *inner = b.graph->first, *next; inner; inner = next) {
        next = inner->next;
        tj_sweep(inner);
    }
    return outer->status ? NULL : b.graph;
}

static const tj_graph *body_for(tj_builder *b, const tj_node *node)
{
    char room[1024];
    tj_text key = {.arena = b->arena, .chars = room, .capacity = sizeof room};
    tj_append(&key, &node->op, sizeof(tj_op *));
    for (int i = 0; i < node->op->attr_count; i++)
        tj_append_attr_key(&key, &node->attrs[i]);
    for (int i = 0; i < node->input_count; i++) {
        tj_append(&key, &node->in[i]->type.elem, sizeof(tj_elem));
        tj_append(&key, &node->in[i]->type.is_buffer, sizeof(bool));
        tj_append_attr_key(&key, &TJ_LIST("", node->in[i]->type.shape));
    }
    tj_table *bodies = &b->graph->module->bodies;
    tj_graph *body = tj_table_get(bodies, key.chars, key.length);
    if (!body && (body = build_body(b, node)))
        *tj_table_slot(b->arena, bodies, key.chars, key.length) = body;
    return body;
}

static void infer_from_body(tj_builder *b, tj_node *node)
{
    const tj_graph *body = node->body = body_for(b, node);
    for (int i = 0; body && i < body->checks.count; i++)
        tj_require(b, body->checks.at[i].nonnegative, "%s", body->checks.at[i].message);
    for (int i = 0; body && i < body->output->input_count; i++)
        tj_add_result(node, body->output->in[i]->type);
}

void tj_add_result(tj_node *node, tj_type type)
{
    tj_graph *graph = node->graph;
    int count = node->output_count++;
    if ((count & (count - 1)) == 0) {
        tj_value *larger = TJ_NEW(graph->module->arena, tj_value, count ? 2 * count : 1);
        node->out = count ? memcpy(larger, node->out, (size_t)count * sizeof *larger) : larger;
    }
    node->out[count] = (tj_value){
        .node = node, .exprs = &graph->module->exprs, .id = graph->value_count++, .type = type};
}

static void attach(tj_builder *b, tj_node *node)
{
    tj_link_node(b->graph, node, b->before ? b->before : b->graph->output);
    bool channels_last = node->op->traits & TJ_CHANNELS_LAST;
    for (int i = 0; i < node->input_count; i++) {
        tj_link_use(node, i, node->in[i]);
        channels_last |= node->in[i]->channels_last && node->op->traits & TJ_ANY_AXIS_ORDER;
    }
    for (int i = 0; i < node->output_count; i++)
        node->out[i].channels_last = channels_last;
    for (int i = 0; i < node->op->region_count; i++)
        node->regions[i]->owner = node;
    struct tj_edit_log *log = b->graph->module->log;
    node->generation = log ? log->generation : 0;
    if (node->op->traits & TJ_HAS_EFFECT && node->op != &tj_op_output)
        tj_count_edit(b->graph);
    tj_touch(node);
}

static tj_value **captured_operands(tj_builder *b, const tj_args *args)
{
    tj_value **in = TJ_NEW(b->arena, tj_value *, args->input_count);
    for (int i = 0; i < args->input_count; i++)
        in[i] = args->in[i]->node->graph == b->graph ? args->in[i]
                                                     : b->capture(b->capture_context, args->in[i]);
    return in;
}

tj_node *tj_make(tj_builder *b, const tj_op *op, tj_args args)
{
#ifdef TJ_FUZZING
    if (--tj_nodes_until_failure == 0)
        tj_reject(b, "a planted failure");
#endif
    if (b->capture && !b->status)
        args.in = captured_operands(b, &args);
    check_operands(b, op, &args);
    if (b->status)
        return NULL;
    tj_node *node = TJ_NEW(b->arena, tj_node, 1);
    *node = (tj_node){
        .op = op,
        .graph = b->graph,
        .input_count = args.input_count,
        .in = tj_copy(b->arena, args.in, (size_t)args.input_count * sizeof(tj_value *)),
        .uses = TJ_NEW(b->arena, tj_use, args.input_count),
        .regions = tj_copy(b->arena, args.regions, (size_t)op->region_count * sizeof(tj_graph *)),
        .layer = b->layer,
        .source = b->source,
    };
    set_attrs(b, node, &args);
    if (!b->status)
        (op->infer ? op->infer : infer_from_body)(b, node);
    if (b->exprs->overflowed)
        tj_reject(b,
                  "a size overflows 64 bits, or its formula is too long unless open sizes are "
                  "pinned, or a rank exceeds the limit of %d",
                  TJ_MAX_RANK);
    if (b->status)
        return NULL;
    attach(b, node);
    return node;
}

void tj_apply_all(tj_builder *b, const tj_op *op, tj_args args, tj_value **results, int count)
{
    tj_node *node = tj_make(b, op, args);
    if (node && node->output_count < count)
        tj_reject(b, "%s has %d results, not %d", op->name, node->output_count, count);
    tj_value **folded = NULL;
    if (node && !b->verbatim && tj_can_fold(node)) {
        folded = TJ_NEW(b->arena, tj_value *, node->output_count);
        folded = tj_fold(b, node, folded) ? folded : NULL;
    }
    for (int i = 0; i < count; i++)
        results[i] = !node || b->status ? placeholder(b) : folded ? folded[i] : &node->out[i];
}

tj_value *tj_apply(tj_builder *b, const tj_op *op, tj_args args)
{
    tj_value *result;
    tj_apply_all(b, op, args, &result, 1);
    return result;
}

tj_args tj_args_of(const tj_node *node)
{
    return (tj_args){node->in, node->input_count, node->attrs, node->op->attr_count, node->regions};
}

static tj_value *add_leaf(tj_builder *b, const tj_op *op, tj_type type)
{
    tj_node *node = tj_make(b, op, (tj_args){0});
    if (!node)
        return placeholder(b);
    tj_add_result(node, type);
    return node->out;
}

tj_value *tj_input(tj_builder *b, const char *name, tj_type type)
{
    tj_product(b->exprs, &type.shape); /* notices an overflow */
    tj_value *input = add_leaf(b, &tj_op_input, type);
    input->origin.tensor = name ? tj_format(b->arena, "%s", name) : NULL;
    TJ_PUSH(b->arena, b->graph->inputs, input);
    return input;
}

tj_status tj_output(tj_builder *b, tj_value *const *results, const char *const *names, int count)
{
    b->graph->output = tj_make(b, &tj_op_output, (tj_args){.in = results, .input_count = count});
    if (names) {
        b->graph->output_names = TJ_NEW(b->arena, const char *, count);
        for (int i = 0; i < count; i++)
            b->graph->output_names[i] = names[i] ? tj_format(b->arena, "%s", names[i]) : NULL;
    }
    return b->status;
}

void tj_also(tj_builder *b, tj_value *result)
{
    TJ_PUSH(b->arena, b->also, result);
}

tj_value *tj_constant(tj_builder *b, const tj_tensor *tensor)
{
    tj_type type = {.elem = tensor->elem,
                    .shape = tj_numbers(b->exprs, tensor->dims, tensor->rank)};
    if (tj_is_wide(type.elem))
        return tj_reject(b, "a constant has at most 64 bits (63 if unsigned), so it cannot be %s",
                         tj_elem_text(b->arena, type.elem));
    tj_value *constant = add_leaf(b, &tj_op_const, type);
    if (!b->status) {
        TJ_PUSH(b->arena, b->graph->module->constants, constant);
        constant->blob = tj_blob_hold(tensor->blob);
    }
    return constant;
}

tj_value *tj_constant_from(tj_builder *b, tj_elem elem, tj_dims shape, const double *values)
{
    tj_tensor tensor = {.elem = elem, .rank = shape.count};
    for (int i = 0; i < shape.count; i++)
        tensor.dims[i] = shape.at[i]->number;
    if (b->status || (b->status = tj_tensor_allocate(b->arena, &tensor)))
        return placeholder(b);
    for (int64_t i = 0, count = tj_tensor_count(&tensor); i < count; i++) {
        tj_cell cell = tj_convert((tj_cell){.f = values[i]}, TJ_ELEM(TJ_F64), elem);
        tj_store_cells(elem, tensor.blob->data, i, 1, 1, &cell);
    }
    tj_value *constant = tj_constant(b, &tensor);
    tj_blob_drop(tensor.blob);
    return constant;
}

tj_value *tj_scalar(tj_builder *b, tj_elem elem, double value)
{
    if (tj_is_wide(elem) && isfinite(value)) {
        int exponent;
        frexp(value, &exponent);
        tj_elem exact = {TJ_FIXED, value ? DBL_MANT_DIG + 1 : 1, (int16_t)(exponent + 1)};
        return tj_cast(b, tj_scalar(b, exact, value), elem);
    }
    return tj_constant_from(b, elem, (tj_dims){0}, &value);
}

tj_value *tj_like(tj_builder *b, const tj_value *x, double value)
{
    return tj_scalar(b, x->type.elem, value);
}
