/* Dead code, constant folding and common subexpressions. */
#include <string.h>

#include "passes/passes.h"

const tj_pass tj_pass_dead_code = {
    .name = "dead-code",
    .summary = "Removes nodes that have no effect and whose results are not used.",
    .match = tj_is_dead,
    .transform = tj_remove,
};

static tj_status fold(tj_builder *b, tj_node *node)
{
    tj_value **results = TJ_NEW(b->arena, tj_value *, node->output_count);
    return tj_fold(b, node, results) ? tj_replace_all(b, node, results) : b->status;
}

const tj_pass tj_pass_fold_constants = {
    .name = "fold-constants",
    .summary = "Computes what depends only on constants and sizes, unless that would enlarge it.",
    .match = tj_can_fold,
    .transform = fold,
};

/* Larger constants are merged only if they share their bytes, to spare reading all weights. */
enum { COMPARED_BYTES = 4096 };

static void describe(tj_text *key, const tj_node *node)
{
    key->length = 0;
    tj_append(key, &node->op, sizeof(tj_op *));
    tj_append(key, &node->graph, sizeof(tj_graph *));
    tj_append(key, &node->input_count, sizeof node->input_count);
    tj_append(key, node->in, (size_t)node->input_count * sizeof(tj_value *));
    for (int i = 0; i < node->op->attr_count; i++)
        tj_append_attr_key(key, &node->attrs[i]);
    for (int i = 0; i < node->notes.count; i++) {
        tj_append(key, node->notes.at[i].name, strlen(node->notes.at[i].name) + 1);
        tj_append_attr_key(key, &node->notes.at[i]);
    }
    if (node->op == &tj_op_const) {
        const tj_blob *blob = node->out->blob;
        tj_append(key, &node->out->type.elem, sizeof(tj_elem));
        tj_append_attr_key(key, &TJ_LIST("", node->out->type.shape));
        tj_append(key, blob->size > COMPARED_BYTES ? &blob->data : blob->data,
                  blob->size > COMPARED_BYTES ? sizeof(void *) : blob->size);
    }
}

static tj_status merge_equal_nodes(tj_builder *b, tj_graph *graph)
{
    tj_nodes nodes = tj_all_nodes(graph);
    tj_table seen = {0};
    tj_text key = {.arena = b->arena};
    for (int i = 0; i < nodes.count; i++) {
        tj_node *node = nodes.at[i];
        if (!node->graph || node->op == &tj_op_input || node->op->region_count
            || tj_has_effect(node))
            continue;
        describe(&key, node);
        tj_node **twin = (tj_node **)tj_table_slot(b->arena, &seen, key.chars, key.length);
        if (!*twin || !(*twin)->graph) {
            *twin = node;
            continue;
        }
        tj_value **results = TJ_NEW(b->arena, tj_value *, node->output_count);
        for (int k = 0; k < node->output_count; k++)
            results[k] = &(*twin)->out[k];
        TJ_TRY(tj_replace_all(b, node, results));
    }
    return TJ_OK;
}

const tj_pass tj_pass_common_subexpressions = {
    .name = "common-subexpressions",
    .summary = "Merges nodes that compute the same thing.",
    .transform_graph = merge_equal_nodes,
    .repeats = true,
};
