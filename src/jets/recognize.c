/* The passes that put jets in place of their formulas, and that name them for the target. */
#include <string.h>

#include "jets/jets.h"
#include "jets/match.h"
#include "passes/passes.h"

/* More would make the check that they all come later quadratic. */
enum { MOST_USES_OF_EXTRA_RESULT = 16 };

typedef TJ_VEC(tj_formula) formulas;

static tj_status add_formula(const tj_registry *registry, tj_module *module, const tj_jet *jet,
                             const tj_form *form, formulas *list)
{
    tj_node *example;
    TJ_TRY(tj_jet_example(registry, module, jet, form, NULL, &example));
    if (form->spelling) {
        tj_builder b = tj_builder_at(example);
        tj_op *respelled = tj_copy(b.arena, jet->op, sizeof *jet->op);
        respelled->body = form->spelling;
        example = tj_make(&b, respelled, tj_args_of(example));
        TJ_TRY_IN(b.status, "a spelling of the jet %s", jet->name);
    }
    if (!example->body || example->input_count > TJ_MOST_OPERANDS
        || example->output_count > TJ_MOST_RESULTS)
        return tj_fail(module->arena,
                       "to be recognized, %s needs a body, at most %d operands and %d results",
                       jet->name, TJ_MOST_OPERANDS, TJ_MOST_RESULTS);
    tj_formula formula = {jet, example};
    TJ_EACH_NODE(node, example->body)
        formula.size += node->input_count && node->output_count;
    /* Larger formulas go first, since a layer norm ends in an RMS norm; else the order stays. */
    TJ_PUSH(module->arena, *list, formula);
    for (int i = list->count - 1; i > 0 && list->at[i - 1].size < formula.size; i--) {
        list->at[i] = list->at[i - 1];
        list->at[i - 1] = formula;
    }
    return TJ_OK;
}

static tj_status list_formulas(const tj_registry *registry, tj_module *module, formulas *list)
{
    for (int i = 0; i < registry->jets.count; i++)
        for (const tj_form *form = registry->jets.at[i]->forms; form->example; form++)
            if (form->is_recognized || form->spelling)
                TJ_TRY(add_formula(registry, module, registry->jets.at[i], form, list));
    return TJ_OK;
}

/* The jet stands where its root did, so only that node and later ones can use its other results. */
static bool gives_results_in_time(const tj_formula *formula, const tj_node *root,
                                  const tj_match *match)
{
    for (int i = 1; i <= formula->jet->extra_results; i++) {
        if (!match->results[i] || match->results[i]->use_count > MOST_USES_OF_EXTRA_RESULT)
            return false;
        TJ_EACH_USE(use, match->results[i])
            if (use->node->mark < root->mark)
                return false;
        for (int k = 0; k < formula->example->input_count; k++)
            if (match->operands[k] == match->results[i])
                return false;
    }
    return true;
}

static tj_status put_jet(const tj_formula *formula, tj_node *root, tj_match *match)
{
    tj_builder b = tj_builder_at(root);
    const tj_op *op = formula->jet->op;
    for (int i = 0; i < formula->example->input_count; i++)
        if (match->is_swapped[i])
            match->operands[i] = tj_move_axis(&b, match->operands[i], -1, -2);
    tj_node *jet = tj_make(
        &b, op,
        (tj_args){match->operands, formula->example->input_count, match->attrs, op->attr_count});
    TJ_TRY(b.status);
    jet->mark = root->mark;
    for (int i = 1; i < jet->output_count; i++)
        TJ_TRY(tj_replace_value(&b, match->results[i], &jet->out[i]));
    return tj_replace(&b, root, jet->out);
}

static tj_status recognize(tj_builder *b, tj_graph *graph)
{
    formulas list = {0};
    TJ_TRY(list_formulas(graph->module->pass->data, graph->module, &list));
    tj_nodes nodes = tj_all_nodes(graph);
    for (int i = 0; i < nodes.count; i++)
        nodes.at[i]->mark = i;
    for (int i = 0; i < nodes.count; i++) {
        tj_match match;
        for (const tj_formula *f = list.at; f < list.at + list.count && nodes.at[i]->graph; f++)
            if (tj_match_formula(f, nodes.at[i], &match)
                && gives_results_in_time(f, nodes.at[i], &match))
                TJ_TRY(put_jet(f, nodes.at[i], &match));
    }
    return b->status;
}

static void set_note(tj_node *node, const char *name, const char *text)
{
    const tj_attr *old = tj_note(node, name);
    if (text)
        tj_annotate(node, TJ_TEXT(name, text));
    else if (old)
        node->notes.at[old - node->notes.at] = node->notes.at[--node->notes.count];
}

static const char *near_miss_of(tj_arena *arena, const formulas *list, tj_node *node)
{
    for (const tj_formula *f = list->at; f < list->at + list->count; f++) {
        const char *reason = tj_near_miss(f, node);
        if (!reason)
            continue;
        /* A part of a product misses too, by the factors that come after it. */
        const char *opening = tj_format(arena, "%s almost matched", f->jet->name);
        for (int i = 0; i < node->input_count; i++) {
            const tj_attr *inner = tj_note(node->in[i]->node, "near_miss");
            if (inner && node->in[i]->use_count == 1
                && !strncmp(inner->text, opening, strlen(opening)))
                set_note(node->in[i]->node, "near_miss", NULL);
        }
        return tj_format(arena, "%s, but %s.", opening, reason);
    }
    return NULL;
}

/* What a body expands into keeps these notes. */
static void name_parts(const tj_registry *registry, const tj_graph *body)
{
    TJ_EACH_NODE(part, body) {
        const tj_jet *jet = tj_jet_of(registry, part);
        set_note(part, "inner_jet", jet ? jet->name : NULL);
    }
}

static tj_status name_jets(tj_builder *b, tj_graph *graph)
{
    const tj_registry *registry = graph->module->pass->data;
    formulas list = {0};
    TJ_TRY(list_formulas(registry, graph->module, &list));
    tj_nodes nodes = tj_all_nodes(graph);
    for (int i = 0; i < nodes.count; i++) {
        tj_node *node = nodes.at[i];
        const tj_jet *jet = tj_jet_of(registry, node);
        set_note(node, "jet", jet ? jet->name : NULL);
        if (jet && jet->is_composite && node->body)
            name_parts(registry, node->body);
        set_note(node, "cpu_kernel",
                 jet && jet->cpu_kernel ? jet->cpu_kernel(b->arena, node) : NULL);
        set_note(node, "near_miss", near_miss_of(b->arena, &list, node));
    }
    return TJ_OK;
}

/* A jet that was found may let the neutral passes go on, and the other way round. */
static void list_recognizing_passes(const tj_registry *registry, tj_arena *arena,
                                    tj_strings *passes)
{
    tj_strings neutral = tj_flow_passes(registry, tj_find_flow(registry, "optimize"), arena);
    for (int i = 0; i < neutral.count; i++)
        TJ_PUSH(arena, *passes, neutral.at[i]);
    TJ_PUSH(arena, *passes, "recognize-formulas");
}

tj_status tj_register_jets(tj_registry *registry)
{
    for (const tj_jet *jet = tj_builtin_jets; jet->name; jet++)
        TJ_TRY(tj_add_jet(registry, jet));
    const tj_pass passes[] = {
        tj_pass_inline_jet_names,
        tj_pass_absorb_affine,
        tj_pass_merge_masks,
        tj_pass_simplify_attention,
        tj_pass_fold_lora,
        {"recognize-formulas", "Puts a jet in place of its formula, where that is spelled out.",
         .transform_graph = recognize, .repeats = true, .data = registry},
        {"name-jets", "Notes on each node its jet, that jet's own kernel, and any near miss.",
         .transform_graph = name_jets, .data = registry},
    };
    for (int i = 0; i < TJ_COUNT(passes); i++)
        TJ_TRY(tj_register_pass(registry, &passes[i], NULL));
    const tj_flow flows[] = {
        {"recognize", "Finds the jets in a graph.",
         TJ_NAMES("inline-jet-names", "absorb-affine", "merge-masks", "simplify-attention",
                  "fold-lora"),
         list_recognizing_passes, TJ_NAMES("optimize")},
        {"jets", "Finds the jets in a graph, and names them for the target.", TJ_NAMES("name-jets"),
         .required = TJ_NAMES("recognize")},
    };
    for (int i = 0; i < TJ_COUNT(flows); i++)
        TJ_TRY(tj_register_flow(registry, &flows[i], NULL));
    return TJ_OK;
}
