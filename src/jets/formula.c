/* A jet's examples, and the hash of its formula. */
#include <string.h>

#include "trijet/jet.h"
#include "trijet/text.h"

static const char *with_sizes(tj_arena *arena, const char *example, const char *const *sizes)
{
    tj_text text = {.arena = arena};
    bool is_quoted = false;
    for (const char *c = example; *c; c++) {
        is_quoted ^= *c == '"';
        if (*c >= 'A' && *c <= 'C' && !is_quoted)
            tj_print(&text, "%s", sizes[*c - 'A']);
        else
            tj_append(&text, c, 1);
    }
    return tj_string(&text);
}

tj_status tj_jet_example(const tj_registry *registry, tj_module *module, const tj_jet *jet,
                         const tj_form *form, const char *const *sizes, tj_node **node)
{
    tj_arena *arena = module->arena;
    const char *rest = with_sizes(arena, form->example, sizes ? sizes : TJ_NAMES("2", "3", "5"));
    tj_text text = {.arena = arena};
    tj_strings operands = {0}, results = {0};
    while (*rest && *rest != '{') {
        int length = (int)strcspn(rest, " ");
        TJ_PUSH(arena, operands, tj_format(arena, "%%%d", operands.count));
        tj_print(&text, "%s = input : %.*s\n", operands.at[operands.count - 1], length, rest);
        rest += length + strspn(rest + length, " ");
    }
    for (int i = 0; i <= jet->extra_results; i++)
        TJ_PUSH(arena, results, tj_format(arena, "%%y%d", i));
    const char *names = tj_join(arena, &results, ", ");
    tj_print(&text, "%s = %s %s %s output %s", names, tj_quoted(arena, jet->op->name),
             tj_join(arena, &operands, ", "), rest, names);
    tj_graph *graph;
    TJ_TRY_IN(tj_parse_graph(module, &registry->ops, text.chars, &graph),
              "an example of the jet %s", jet->name);
    *node = graph->output->previous;
    return TJ_OK;
}

/* Each value is hashed from its operands, so the order of nodes and the operators between the atoms
 * leave no trace. Only text is hashed, which does not depend on the machine. */

static uint64_t mix(uint64_t hash, const char *text)
{
    return tj_hash(text, strlen(text), hash);
}

static uint64_t mix_number(tj_arena *arena, uint64_t hash, uint64_t number)
{
    return mix(hash, tj_format(arena, "%llx", (unsigned long long)number));
}

static void hash_graph(const tj_graph *graph, const uint64_t *in, uint64_t *out);

static uint64_t hash_closed(const tj_graph *graph)
{
    tj_arena *arena = graph->module->arena;
    uint64_t *in = TJ_NEW(arena, uint64_t, graph->inputs.count), hash = 0;
    uint64_t *out = TJ_NEW(arena, uint64_t, graph->output->input_count);
    for (int i = 0; i < graph->inputs.count; i++)
        in[i] = mix((uint64_t)i, tj_type_text(arena, &graph->inputs.at[i]->type));
    hash_graph(graph, in, out);
    for (int i = 0; i < graph->output->input_count; i++)
        hash = mix_number(arena, hash, out[i]);
    return hash;
}

static uint64_t hash_atom(const tj_node *node, const uint64_t *in)
{
    tj_arena *arena = node->graph->module->arena;
    uint64_t hash = mix(0, node->op->name);
    bool swaps = node->op->traits & TJ_COMMUTATIVE && in[0] > in[1];
    for (int i = 0; i < node->input_count; i++)
        hash = mix_number(arena, hash, in[i ^ swaps]);
    for (int i = 0; i < node->op->attr_count; i++)
        hash = mix(hash, tj_attr_text(arena, &node->attrs[i]));
    for (int i = 0; i < node->op->region_count; i++)
        hash = mix_number(arena, hash, hash_closed(node->regions[i]));
    if (node->op == &tj_op_const) {
        tj_tensor tensor = tj_tensor_of(node->out);
        hash = mix(hash, tj_type_text(arena, &node->out->type));
        for (int64_t i = 0; i < tj_tensor_count(&tensor); i++)
            hash = mix(hash, tj_attr_text(arena, &TJ_FLOAT("", tj_tensor_at(&tensor, i))));
    }
    return hash;
}

static void hash_graph(const tj_graph *graph, const uint64_t *in, uint64_t *out)
{
    tj_arena *arena = graph->module->arena;
    uint64_t *hashes = TJ_NEW(arena, uint64_t, graph->value_count);
    for (int i = 0; i < graph->inputs.count; i++)
        hashes[graph->inputs.at[i]->id] = in[i];
    TJ_EACH_NODE(node, graph) {
        uint64_t *operands =
            node == graph->output ? out : TJ_NEW(arena, uint64_t, node->input_count);
        for (int i = 0; i < node->input_count; i++)
            operands[i] = hashes[node->in[i]->id];
        if (node->body)
            hash_graph(node->body, operands, &hashes[node->out->id]);
        else if (node->op != &tj_op_input)
            for (int i = 0; i < node->output_count; i++)
                hashes[node->out[i].id] = hash_atom(node, operands) + (uint64_t)i;
    }
}

tj_status tj_jet_hash(const tj_registry *registry, const tj_jet *jet, tj_arena *arena,
                      uint64_t *hash)
{
    tj_node *node;
    TJ_TRY(tj_jet_example(registry, tj_module_new(arena), jet, jet->forms, NULL, &node));
    *hash = hash_closed(node->graph);
    return TJ_OK;
}
