/* Which operators there are, and whether a model keeps to them. */
#include "import/onnx/node.h"

enum { NAMES_SHOWN = 5 };

static bool is_standard(const char *domain)
{
    return !*domain || !strcmp(domain, "ai.onnx");
}

int64_t tj_onnx_opset(TjOnnx__Opset *const *opsets, size_t count, int64_t fallback)
{
    for (size_t i = 0; i < count; i++)
        if (is_standard(opsets[i]->domain))
            return opsets[i]->version;
    return fallback;
}

static const char *qualified_name(tj_onnx_model *model, const char *domain, const char *name,
                                  const char *overload)
{
    if (is_standard(domain) && !*overload)
        return name;
    return tj_format(&model->scratch, "%s.%s%s%s", domain, name, *overload ? ":" : "", overload);
}

tj_onnx_callee tj_onnx_callee_of(tj_onnx_model *model, const TjOnnx__Node *node)
{
    const char *name = qualified_name(model, node->domain, node->op_type, node->overload);
    tj_onnx_callee callee = {.rule = tj_onnx_find(&model->rules, name)};
    if (!callee.rule)
        callee.function = tj_onnx_find(&model->functions, name);
    if (!callee.function && !is_standard(node->domain))
        callee.custom =
            tj_find_op(model->registry, strcmp(node->domain, "trijet") ? name : node->op_type);
    return callee;
}

const char *tj_onnx_node_name(const TjOnnx__Node *node)
{
    for (size_t i = 0; !*node->name && i < node->n_outputs; i++)
        if (*node->outputs[i])
            return node->outputs[i];
    return node->name;
}

typedef struct {
    const char *op;
    tj_strings nodes; /* the first few */
    int count;
} unsupported;

/* What some nodes amount to once functions are inlined. */
typedef struct {
    double nodes;
    int depth;
} extent;

typedef struct {
    tj_onnx_model *model;
    TJ_VEC(unsupported *) missing;
    tj_table missing_by_name, function_extents;
} survey;

static void note_unsupported(survey *s, const TjOnnx__Node *node)
{
    tj_arena *scratch = &s->model->scratch;
    const char *op = qualified_name(s->model, node->domain, node->op_type, node->overload);
    void **slot = tj_onnx_slot(s->model, &s->missing_by_name, op);
    if (!*slot)
        TJ_PUSH(scratch, s->missing, *slot = TJ_NEW(scratch, unsupported, 1));
    unsupported *entry = *slot;
    entry->op = op;
    if (entry->count++ < NAMES_SHOWN)
        TJ_PUSH(scratch, entry->nodes, tj_format(scratch, "\"%s\"", tj_onnx_node_name(node)));
}

static extent visit(survey *s, TjOnnx__Node *const *nodes, size_t count, int depth);

static extent visit_function(survey *s, const TjOnnx__Function *function, int depth)
{
    void **slot =
        tj_table_slot(&s->model->scratch, &s->function_extents, &function, sizeof(void *));
    if (*slot)
        return *(extent *)*slot;
    extent *known = *slot = TJ_NEW(&s->model->scratch, extent, 1);
    known->depth = TJ_MAX_NESTING; /* what a call from inside itself finds */
    return *known = visit(s, function->nodes, function->n_nodes, depth);
}

static void include(extent *outer, extent inner)
{
    outer->nodes += inner.nodes;
    outer->depth = (int)tj_max(outer->depth, inner.depth + 1);
}

static extent visit(survey *s, TjOnnx__Node *const *nodes, size_t count, int depth)
{
    extent total = {.nodes = (double)count};
    for (size_t i = 0; i < count && depth < TJ_MAX_NESTING; i++) {
        tj_onnx_callee callee = tj_onnx_callee_of(s->model, nodes[i]);
        if (callee.function)
            include(&total, visit_function(s, callee.function, depth + 1));
        else if (!callee.rule && !callee.custom)
            note_unsupported(s, nodes[i]);
        for (size_t k = 0; k < nodes[i]->n_attributes; k++) {
            const TjOnnx__Graph *graph = nodes[i]->attributes[k]->g;
            if (graph)
                include(&total, visit(s, graph->nodes, graph->n_nodes, depth + 1));
        }
    }
    return total;
}

static tj_status report_unsupported(const survey *s)
{
    tj_text text = {.arena = &s->model->scratch};
    for (int i = 0; i < s->missing.count; i++) {
        const unsupported *entry = s->missing.at[i];
        tj_print(&text, "%s%s (node%s %s", i ? "; " : "", entry->op, entry->count > 1 ? "s" : "",
                 tj_join(text.arena, &entry->nodes, ", "));
        if (entry->count > NAMES_SHOWN)
            tj_print(&text, " and %d more", entry->count - NAMES_SHOWN);
        tj_print(&text, ")");
    }
    return tj_fail(s->model->arena, "unsupported operator%s: %s", s->missing.count > 1 ? "s" : "",
                   tj_string(&text));
}

static void fill_tables(tj_onnx_model *model)
{
    static const tj_onnx_rule *const families[] = {tj_onnx_attention_rules,
                                                   tj_onnx_classical_rules,
                                                   tj_onnx_control_rules,
                                                   tj_onnx_elementwise_rules,
                                                   tj_onnx_generator_rules,
                                                   tj_onnx_indexing_rules,
                                                   tj_onnx_microsoft_rules,
                                                   tj_onnx_microsoft_attention_rules,
                                                   tj_onnx_microsoft_quantize_rules,
                                                   tj_onnx_norm_rules,
                                                   tj_onnx_packing_rules,
                                                   tj_onnx_product_rules,
                                                   tj_onnx_qonnx_rules,
                                                   tj_onnx_quantize_rules,
                                                   tj_onnx_random_rules,
                                                   tj_onnx_recurrent_rules,
                                                   tj_onnx_reduction_rules,
                                                   tj_onnx_resize_rules,
                                                   tj_onnx_sampling_rules,
                                                   tj_onnx_selection_rules,
                                                   tj_onnx_sequence_rules,
                                                   tj_onnx_shape_rules,
                                                   tj_onnx_signal_rules,
                                                   tj_onnx_state_space_rules,
                                                   tj_onnx_training_rules,
                                                   tj_onnx_retired_rules,
                                                   tj_onnx_tree_rules,
                                                   tj_onnx_linear_model_rules,
                                                   tj_onnx_window_rules};
    for (int i = 0; i < TJ_COUNT(families); i++)
        for (const tj_onnx_rule *rule = families[i]; rule->op_type; rule++)
            *tj_onnx_slot(model, &model->rules, rule->op_type) = (void *)rule;
    for (size_t i = 0; i < model->proto->n_functions; i++) {
        TjOnnx__Function *f = model->proto->functions[i];
        const char *name = qualified_name(model, f->domain, f->name, f->overload);
        *tj_onnx_slot(model, &model->functions, name) = f;
    }
}

tj_status tj_onnx_survey(tj_onnx_model *model)
{
    fill_tables(model);
    survey s = {.model = model};
    extent total = visit(&s, model->proto->graph->nodes, model->proto->graph->n_nodes, 0);
    if (s.missing.count)
        return report_unsupported(&s);
    if (total.depth >= TJ_MAX_NESTING)
        return tj_fail(model->arena, "its graphs or functions are recursive, or nested %d deep",
                       TJ_MAX_NESTING);
    if (total.nodes > TJ_ONNX_MAX_NODES)
        return tj_fail(model->arena, "its %.3g nodes exceed the limit of %d", total.nodes,
                       TJ_ONNX_MAX_NODES);
    return TJ_OK;
}
