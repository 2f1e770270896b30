/* Converting a model step by step, as trijet.hls4ml does. */
#include <string.h>

#include "driver/design.h"
#include "import/config/config.h"
#include "requests.h"
#include "targets/fpga/fpga.h"
#include "trijet/text.h"

static tj_status check_edits(tj_graph *graph)
{
    TJ_TRY(tj_sort(graph));
    for (tj_node *node = graph->last, *previous; node; node = previous) {
        previous = node->previous;
        tj_builder b = tj_builder_for(graph);
        if (tj_is_dead(node) && node->op != &tj_op_input) {
            TJ_TRY(tj_remove(&b, node));
            previous = graph->last;
        }
    }
    return tj_verify(graph);
}

static tj_status settle(py_session *s, tj_status status)
{
    s->is_broken = status != TJ_OK;
    return status;
}

tj_status py_make_layers(py_request *r)
{
    py_session *s = r->session;
    TJ_TRY(s->design ? TJ_OK : settle(s, tj_design_layers(s->compiler, s->layers)));
    s->layers_history = s->module->history.count;
    return TJ_OK;
}

tj_status py_make_design(py_request *r)
{
    py_session *s = r->session;
    if (s->design)
        return settle(s, check_edits(s->design));
    TJ_TRY(settle(s, check_edits(s->layers)));
    tj_graph *copy;
    TJ_TRY(tj_copy_layers(s->layers, &copy));
    s->module->history.count = s->layers_history;
    TJ_TRY(tj_design_types(s->compiler, copy));
    s->design = copy;
    return TJ_OK;
}

static json_t *passes_applied(const tj_module *module, int first_record)
{
    json_t *names = json_array();
    for (int i = first_record; i < module->history.count; i++)
        for (int k = 0; k < module->history.at[i].passes.count; k++)
            json_array_append_new(names, json_string(module->history.at[i].passes.at[k].pass));
    return names;
}

/* [flow, reapply]. A flow on the layers is followed by a new choice of types, so that they suit
 * whatever it changed. Answers with the passes that applied, and whether to the design. */
tj_status py_apply(py_request *r)
{
    py_session *s = r->session;
    const tj_registry *registry = s->compiler->registry;
    const char *flow;
    int reapply;
    if (json_unpack((json_t *)r->arguments, "[si]", &flow, &reapply))
        return tj_fail(r->scratch, "a flow is named by a string");
    bool on_design = tj_flow_needs_types(registry, flow);
    if (s->design == s->layers)
        return tj_fail(r->scratch, "a design that was loaded from a file takes no more flows");
    TJ_TRY(on_design ? py_make_design(r) : settle(s, check_edits(s->layers)));
    if (!on_design) {
        s->design = NULL;
        s->module->history.count = s->layers_history;
    }
    int before = s->module->history.count;
    tj_graph *graph = on_design ? s->design : s->layers;
    tj_status status = tj_apply_flow(registry, graph, flow, (tj_reapply)reapply);
    settle(s, status ? check_edits(graph) : TJ_OK);
    s->layers_history = on_design ? s->layers_history : s->module->history.count;
    r->answer = json_pack("[ob]", passes_applied(s->module, before), on_design);
    return status;
}

tj_status py_generate_config(py_request *r)
{
    json_t *layers, *precision, *maximum, *config;
    json_int_t reuse;
    int all_attributes;
    const char *granularity;
    if (json_unpack((json_t *)r->arguments, "[sooIb]", &granularity, &precision, &maximum, &reuse,
                    &all_attributes))
        return tj_fail(r->scratch, "the granularity is a string, and the reuse factor an integer");
    tj_configuration_style style = {granularity, json_string_value(precision),
                                    json_string_value(maximum), reuse, all_attributes};
    TJ_TRY(tj_fpga_describe_layers(r->session->layers, &layers));
    TJ_TRY(tj_configuration_generate(r->scratch, layers, style, &config));
    r->answer = json_incref(config);
    return TJ_OK;
}

tj_status py_explain(py_request *r)
{
    TJ_TRY(py_make_design(r));
    r->answer = json_incref(tj_fpga_explain(r->session->design));
    return TJ_OK;
}

tj_status py_design_text(py_request *r)
{
    TJ_TRY(py_make_design(r));
    if (r->session->layers != r->session->design)
        tj_fpga_survey(r->session->layers, r->session->design);
    r->data = tj_bytes_of(tj_graph_text(r->session->design));
    return TJ_OK;
}
