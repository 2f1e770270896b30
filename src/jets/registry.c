/* Registering jets, finding them, and writing them under their own names. */
#include <stdlib.h>
#include <string.h>

#include "ir/attributes.h"
#include "jets/jets.h"

/* The operator that stands for a jet whose name is not its operator's. */
typedef struct {
    tj_op op;
    const tj_jet *jet;
} named_jet;

static tj_value *named_jet_body(tj_builder *b, const tj_node *node)
{
    const tj_jet *jet = ((const named_jet *)node->op)->jet;
    tj_attrs attrs = {0};
    for (int i = 0; i < node->op->attr_count; i++)
        TJ_PUSH(b->arena, attrs, node->attrs[i]);
    if (jet->imply)
        jet->imply(b, node, &attrs);
    tj_node *made =
        tj_make(b, jet->op, (tj_args){node->in, node->input_count, attrs.at, attrs.count});
    if (!made || (jet->applies && !jet->applies(made)))
        return tj_reject(b, "this is not a %s: %s", jet->name, node->op->summary);
    for (int i = 1; i < made->output_count; i++)
        tj_also(b, &made->out[i]);
    return made->out;
}

static bool is_named_jet(const tj_node *node)
{
    return node->op->body == named_jet_body;
}

static tj_status inline_named_jet(tj_builder *b, tj_node *node)
{
    tj_args args = tj_args_of(node->body->output->in[0]->node);
    args.in = node->in;
    tj_value **results = TJ_NEW(b->arena, tj_value *, node->output_count);
    tj_apply_all(b, ((const named_jet *)node->op)->jet->op, args, results, node->output_count);
    tj_copy_notes(results[0]->node, node);
    return tj_replace_all(b, node, results);
}

const tj_pass tj_pass_inline_jet_names = {
    .name = "inline-jet-names",
    .summary = "Writes a jet that was given by its own name, like conv2d_3x3, as its operator.",
    .match = is_named_jet,
    .transform = inline_named_jet,
};

tj_status tj_add_jet(tj_registry *registry, const tj_jet *jet)
{
    const tj_op *op = jet->op;
    if (tj_find_op(registry, op->name) != op)
        TJ_TRY(tj_register_op(registry, op));
    if (strcmp(jet->name, op->name) != 0) {
        named_jet named = {{jet->name, jet->summary ? jet->summary : op->summary, op->input_count,
                            op->optional_inputs, op->attrs, op->attr_count, .body = named_jet_body},
                           jet};
        TJ_TRY(tj_register_op(registry, tj_copy(registry->arena, &named, sizeof named)));
    }
    TJ_PUSH(registry->arena, registry->jets, jet);
    registry->changes++;
    return TJ_OK;
}

tj_status tj_register_jet(tj_registry *registry, const tj_jet *jet)
{
    tj_arena *arena = registry->arena;
    if (!jet->name || !jet->op || !jet->forms || !jet->forms->example)
        return tj_fail(arena, "a jet needs a name, an operator and an example");
    if (tj_find_jet(registry, jet->name))
        return tj_fail(arena, "the jet \"%s\" is already registered", jet->name);
    if (tj_find_op(registry, jet->op->name) != jet->op)
        TJ_TRY(tj_register_op(registry, jet->op));
    uint64_t hash;
    TJ_TRY(tj_jet_hash(registry, jet, arena, &hash));
    const tj_jet *twin = tj_jet_with_hash(registry, hash);
    if (twin)
        return tj_fail(arena, "the jet \"%s\" has the formula of \"%s\"", jet->name, twin->name);
    return tj_add_jet(registry, jet);
}

const tj_jet *tj_find_jet(const tj_registry *registry, const char *name)
{
    for (int i = 0; i < registry->jets.count; i++)
        if (!strcmp(registry->jets.at[i]->name, name))
            return registry->jets.at[i];
    return NULL;
}

const tj_jet *tj_jet_with_hash(const tj_registry *registry, uint64_t hash)
{
    tj_arena scratch = {.on_exhausted = registry->arena->on_exhausted};
    const tj_jet *found = NULL;
    uint64_t own;
    for (int i = 0; i < registry->jets.count && !found; i++)
        if (tj_jet_hash(registry, registry->jets.at[i], &scratch, &own) == TJ_OK && own == hash)
            found = registry->jets.at[i];
    tj_arena_release(&scratch);
    return found;
}

static const tj_op *covering(const tj_op *op)
{
    return op == &tj_op_dense ? &tj_op_matmul : op;
}

const tj_jet *tj_jet_of(const tj_registry *registry, const tj_node *node)
{
    for (int i = registry->jets.count - 1; i >= 0; i--) {
        const tj_jet *jet = registry->jets.at[i];
        if (jet->op == (jet->applies || jet->cpu_kernel ? node->op : covering(node->op))
            && (!jet->applies || jet->applies(node)))
            return jet;
    }
    return NULL;
}

const tj_jet *tj_jet_of_op(const tj_registry *registry, const tj_op *op)
{
    for (int i = 0; i < registry->jets.count; i++)
        if (registry->jets.at[i]->op == covering(op))
            return registry->jets.at[i];
    return NULL;
}

static int by_name(const void *a, const void *b)
{
    return strcmp((*(const tj_jet *const *)a)->name, (*(const tj_jet *const *)b)->name);
}

const tj_jet **tj_sorted_jets(const tj_registry *registry, tj_arena *arena)
{
    size_t count = (size_t)registry->jets.count;
    const tj_jet **jets = tj_copy(arena, registry->jets.at, count * sizeof(tj_jet *));
    qsort(jets, count, sizeof(tj_jet *), by_name);
    return jets;
}
