#include "targets/fpga/fpga.h"
#include "targets/fpga/hls4ml/arithmetic.h"
#include "targets/fpga/passes/lower.h"
#include "targets/fpga/passes/passes.h"
#include "targets/fpga/passes/search.h"
#include "targets/fpga/sample_graph.h"
#include "trijet/quantizers.h"

static tj_status check_config(tj_builder *b, tj_graph *graph)
{
    tj_config config;
    tj_layers layers = tj_name_layers(graph);
    TJ_TRY(tj_config_read(graph->module, &config));
    TJ_TRY(tj_config_check(graph->module, &config, &layers));
    bool is_hgq = false;
    for (int i = 0; i < layers.count; i++)
        is_hgq |= tj_same_key(layers.at[i].class_name, "FixedPointQuantizer");
    TJ_EACH_NODE(node, graph)
        is_hgq |= node->op == &tj_op_to_fixed_each;
    if (config.as_hls4ml && is_hgq && !json_is_false(tj_member(config.model, "BitExact")))
        tj_put_attr(b->arena, &graph->module->settings, TJ_INT("bit_exact", 1));
    return b->status;
}

static const tj_pass pass_check_config = {
    .name = "check-config",
    .summary = "Names the layers, and checks the configuration against them.",
    .transform_graph = check_config,
};

static tj_status make_fixed(tj_builder *b, tj_graph *graph)
{
    tj_knobs knobs = {.arena = b->arena};
    tj_lowering l = {.knobs = &knobs, .warn = graph->module, .b = b};
    TJ_EACH_NODE(node, graph) {
        if (node->output_count && node->out->type.elem.kind == TJ_FIXED)
            return TJ_OK; /* it was written so, or has been here before */
    }
    TJ_TRY(tj_config_read(graph->module, &l.config));
    TJ_TRY(tj_search_precision(&l.config, graph, &knobs));
    tj_value **results = TJ_NEW(b->arena, tj_value *, graph->output->input_count);
    tj_lower_graph(&l, graph, results);
    for (int i = 0; i < graph->output->input_count && !b->status; i++)
        tj_set_operand(b, graph->output, i, results[i]);
    return b->status;
}

static const tj_pass pass_make_fixed = {
    .name = "make-fixed",
    .summary = "Chooses every type that is not stated, and writes each layer in fixed point.",
    .transform_graph = make_fixed,
};

tj_status tj_fpga_register(tj_registry *registry)
{
    static const tj_pass *const passes[] = {
        &pass_check_config,    &tj_pass_one_sample,    &tj_pass_quantized_weights,
        &tj_pass_split_layers, &tj_pass_stated_types,  &tj_pass_expand_layers,
        &tj_pass_find_nan,     &tj_pass_absorb_scores, &pass_make_fixed};
    const tj_flow flows[] = {
        {"import", "Applies the configuration and the model's quantizers to its layers.",
         TJ_NAMES("fpga:check-config", "fpga:one-sample", "fpga:quantized-weights",
                  "fpga:split-layers", "fpga:stated-types")},
        {"layers", "Folds what may be folded, and leaves only operators that have a rule.",
         TJ_NAMES("dead-code", "fold-constants", "simplify-regions", "simplify-views", "form-dense",
                  "fold-affine", "fold-transpose", "sink-transposes", "sink-reshapes",
                  "fpga:expand-layers", "fpga:find-nan", "fpga:absorb-scores"),
         .required = TJ_NAMES("fpga:import")},
        {"fixed", "Makes the fixed-point graph.", TJ_NAMES("fpga:make-fixed"),
         .required = TJ_NAMES("fpga:layers")},
    };
    TJ_TRY(tj_register_fixed_ops(registry));
    TJ_TRY(tj_register_op(registry, &tj_op_thresholds));
    TJ_TRY(tj_register_op(registry, &tj_op_gru_with_two_biases));
    for (int i = 0; i < TJ_COUNT(passes); i++)
        TJ_TRY(tj_register_pass(registry, passes[i], "fpga"));
    for (int i = 0; i < TJ_COUNT(flows); i++)
        TJ_TRY(tj_register_flow(registry, &flows[i], "fpga"));
    return TJ_OK;
}
