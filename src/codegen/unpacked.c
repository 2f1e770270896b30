#include "codegen/unpacked.h"

#include "trijet/builder.h"

/* A value that keeps a blob, if an empty one, is still a constant to whoever describes it. */
static void forget_contents(tj_value *value)
{
    enum { WORTH_FREEING = 1 << 16 };
    tj_blob *empty = value->blob && value->blob->size >= WORTH_FREEING ? tj_blob_new(0) : NULL;
    if (empty) {
        tj_blob_drop(value->blob);
        value->blob = empty;
    }
}

void tj_free_unpacked(const tj_node *call, int first_made)
{
    const tj_module *module = call->graph->module;
    if (!tj_setting(module, "last_write"))
        return;
    TJ_EACH_NODE(node, call->regions[0])
        if (node->op == &tj_op_const)
            forget_contents(node->out);
    for (int i = first_made; i < module->constants.count; i++)
        forget_contents(module->constants.at[i]);
}

void tj_hold_packed(tj_arena *arena, const tj_blob *blob)
{
    if (blob)
        tj_keep_blob(arena, tj_blob_hold((tj_blob *)blob));
}
