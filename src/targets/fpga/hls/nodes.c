/* Which values of a layer are stored, and the loops that fill their arrays. */
#include <string.h>

#include "ir/view.h"
#include "targets/fpga/hls/layer.h"

static const char several_loops = 0;

static bool can_be_pulled(const tj_node *node)
{
    return node->op->atom == TJ_ATOM_MAP || node->op == &tj_op_index || tj_read_of(node);
}

/* Whether pulling the operand through this user would compute some element of it twice. */
static bool repeats(const tj_node *user, const tj_value *operand)
{
    if (user->op == &tj_op_scan || user->op == &tj_op_fixed_conv || user->op == &tj_op_fixed_pool)
        return true;
    if (user->op == &tj_op_fixed_dense)
        return operand != user->in[TJ_DENSE_X];
    return can_be_pulled(user)
           && (tj_hls_count(user->out) > tj_hls_count(operand)
               || (tj_read_of(user) && operand->use_count > 1));
}

void tj_hls_plan_storage(tj_hls_layer *layer, const tj_graph *graph)
{
    for (const tj_node *node = graph->last; node; node = node->previous) {
        const void *loop = node;
        if (node->output_count && node->op != &tj_op_input && node->op != &tj_op_const) {
            tj_hls_place *place = tj_hls_place_of(layer, node->out);
            bool is_free = tj_is_view(node) || node->op == &tj_op_index;
            place->is_stored = !can_be_pulled(node) || node == layer->pivot
                               || (place->user == &several_loops && !is_free);
            loop = place->is_stored ? node : place->user;
        }
        for (int i = 0; i < node->input_count && loop; i++) {
            tj_hls_place *operand = tj_hls_place_of(layer, node->in[i]);
            const void *user = node == graph->output ? (const void *)&node->in[i] : loop;
            bool is_shared = (operand->user && operand->user != user)
                             || ((node != layer->pivot || i) && repeats(node, node->in[i]));
            operand->user = is_shared ? &several_loops : user;
        }
    }
}

tj_hls_combiner tj_hls_combiner_of(const tj_node *node)
{
    const char *function = node->op == &tj_op_fixed_sum ? "add" : tj_attr_of(node, "fn")->text;
    if (strcmp(function, "add") != 0)
        return (tj_hls_combiner){function, false, true, true};
    tj_elem total = node->out->type.elem;
    bool is_any_order = total.overflow == TJ_WRAP && !total.saturation_bits;
    bool is_tree = !is_any_order && tj_attr_int(node, "tree");
    return (tj_hls_combiner){function, true, !is_tree, is_any_order || is_tree};
}

const char *tj_hls_term(tj_hls_layer *layer, const tj_node *node, const char *element)
{
    return tj_hls_combiner_of(node).casts_first
               ? tj_hls_cast(layer, element, node->in[0], node->out)
               : element;
}

const char *tj_hls_term_type(tj_hls_layer *layer, const tj_node *node)
{
    return tj_hls_type_of(layer, tj_hls_combiner_of(node).casts_first ? node->out : node->in[0]);
}

const char *tj_hls_total(tj_hls_layer *layer, const tj_node *node, const char *terms, int64_t count)
{
    tj_hls_combiner combiner = tj_hls_combiner_of(node);
    if (!count || !strcmp(combiner.function, "mul"))
        tj_hls_refuse(layer->design, "a reduction must add or compare at least one term");
    const char *total =
        tj_format(layer->arena, "nnet::%s<nnet::%s, %" PRId64 ">::of(%s)",
                  combiner.may_branch ? "tree" : "chain", combiner.function, count, terms);
    return combiner.casts_first ? total : tj_hls_cast(layer, total, node->in[0], node->out);
}

static void write_reduction(tj_hls_layer *layer, const tj_node *node)
{
    const tj_value *x = node->in[0];
    const char *results = tj_hls_declare(layer, node->out);
    tj_hls_depth outside = tj_hls_here(layer);
    tj_dims index = *tj_hls_prefix(layer, node->out);
    tj_hls_extend(layer, &index, tj_shape(node->out), 0);
    int64_t count = tj_hls_count(x) / tj_max(1, tj_hls_count(node->out));
    const char *terms = tj_hls_registers(layer, tj_hls_term_type(layer, node), "terms", count);
    tj_hls_depth per_result = tj_hls_here(layer);
    tj_dims source = index;
    tj_expr nth = tj_number(x->exprs, 0);
    for (int axis = 0; axis < tj_rank(x); axis++) {
        if (tj_dim(x, axis) == tj_dim(node->out, axis))
            continue;
        source.at[axis] = tj_hls_loop(layer, tj_dim(x, axis)->number, TJ_HLS_UNROLLED);
        nth = tj_plus(tj_times(nth, tj_dim(x, axis)), source.at[axis]);
    }
    const char *term = tj_hls_term(layer, node, tj_hls_at(layer, x, &source));
    tj_hls_line(layer, "%s[%s] = %s;", terms, tj_hls_expr(layer, nth), term);
    tj_hls_back_to(layer, per_result);
    const char *total = tj_hls_total(layer, node, terms, count);
    tj_hls_line(layer, "%s = %s;", tj_hls_slot(layer, results, node->out, &index), total);
    tj_hls_back_to(layer, outside);
}

static void write_concat(tj_hls_layer *layer, const tj_node *node)
{
    const char *results = tj_hls_declare(layer, node->out);
    int axis = tj_attr_axis(node, "axis");
    int64_t offset = 0;
    for (int i = 0; i < node->input_count; i++) {
        tj_hls_depth outside = tj_hls_here(layer);
        tj_dims index = *tj_hls_prefix(layer, node->out);
        tj_hls_extend(layer, &index, tj_shape(node->in[i]), 0);
        const char *element = tj_hls_at(layer, node->in[i], &index);
        index.at[axis] = tj_offset(index.at[axis], offset);
        tj_hls_line(layer, "%s = %s;", tj_hls_slot(layer, results, node->out, &index), element);
        tj_hls_back_to(layer, outside);
        offset += tj_dim(node->in[i], axis)->number;
    }
}

static void stack_row(tj_hls_layer *layer, const tj_value *stack, tj_expr step, const tj_value *row)
{
    tj_hls_depth outside = tj_hls_here(layer);
    tj_dims own = {0}, index = TJ_DIMS(step);
    tj_hls_extend(layer, &own, tj_shape(row), 0);
    for (int i = 0; i < own.count; i++)
        tj_dims_push(&index, own.at[i]);
    const char *element = tj_hls_at(layer, row, &own);
    const char *array = tj_hls_place_of(layer, stack)->array;
    tj_hls_line(layer, "%s = %s;", tj_hls_slot(layer, array, stack, &index), element);
    tj_hls_back_to(layer, outside);
}

static void bind_operands(tj_hls_layer *layer, const tj_node *scan, int carried)
{
    for (int i = 0; i < scan->input_count; i++) {
        tj_hls_place *inner = tj_hls_place_of(layer, scan->regions[0]->inputs.at[i + 1]);
        const tj_value *operand = scan->in[i];
        inner->type = tj_hls_type_of(layer, i < carried ? &scan->out[i] : operand);
        inner->constant = i < carried ? NULL : tj_hls_place_of(layer, operand)->constant;
        if (i < carried)
            tj_hls_copy_to(layer, inner->array = tj_hls_place_of(layer, &scan->out[i])->array,
                           operand);
        else if (!inner->constant)
            inner->array = tj_hls_array_of(layer, operand);
    }
}

static void write_scan(tj_hls_layer *layer, const tj_node *scan)
{
    const tj_graph *region = scan->regions[0];
    tj_value *const *results = region->output->in;
    int carried = (int)tj_attr_int(scan, "carried");
    for (int i = 0; i < scan->output_count; i++)
        tj_hls_declare(layer, &scan->out[i]);
    bind_operands(layer, scan, carried);
    tj_hls_depth outside = tj_hls_here(layer);
    tj_expr step = tj_hls_loop(layer, tj_attr_dims(scan, "steps")->at[0]->number, TJ_HLS_ROLLED);
    const char *number = tj_hls_place_of(layer, region->inputs.at[0])->array =
        tj_hls_variable(layer, "step");
    tj_hls_line(layer, "const int %s[1] = {%s};", number, tj_hls_expr(layer, step));
    tj_hls_plan_storage(layer, region);
    tj_hls_write_nodes(layer, region, TJ_HLS_WHOLE);
    for (int i = carried; i < scan->output_count; i++)
        stack_row(layer, &scan->out[i], step, results[i]);
    /* Every new state is complete before any old one is overwritten. */
    const char **next = TJ_NEW(layer->arena, const char *, carried);
    for (int i = 0; i < carried; i++) {
        next[i] = tj_hls_registers(layer, tj_hls_type_of(layer, results[i]), "next",
                                   tj_hls_count(results[i]));
        tj_hls_copy_to(layer, next[i], results[i]);
    }
    for (int i = 0; i < carried; i++) {
        tj_hls_place *state = tj_hls_place_of(layer, region->inputs.at[i + 1]);
        const char *array = state->array;
        state->array = next[i];
        tj_hls_copy_to(layer, array, region->inputs.at[i + 1]);
    }
    tj_hls_back_to(layer, outside);
}

static void write_node(tj_hls_layer *layer, const tj_node *node)
{
    if (can_be_pulled(node))
        tj_hls_place_of(layer, node->out)->array = tj_hls_array_of(layer, node->out);
    else if (tj_hls_is_product(node) || node->op == &tj_op_fixed_pool)
        tj_hls_write_patches(layer, node);
    else if (node->op == &tj_op_reduce || node->op == &tj_op_fixed_sum)
        write_reduction(layer, node);
    else if (node->op == &tj_op_concat)
        write_concat(layer, node);
    else if (node->op == &tj_op_scan)
        write_scan(layer, node);
    else
        tj_hls_refuse(layer->design, "%s is no part of a fixed-point graph", node->op->name);
}

void tj_hls_write_nodes(tj_hls_layer *layer, const tj_graph *graph, tj_hls_phase phase)
{
    TJ_EACH_NODE(node, graph) {
        const tj_hls_place *place = node->output_count ? tj_hls_place_of(layer, node->out) : NULL;
        if (place && place->is_stored && place->phase == phase && node != layer->pivot)
            write_node(layer, node);
    }
}
