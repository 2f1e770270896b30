/* Maps as C. */
#include <math.h>

#include "codegen/c_text.h"
#include "ir/maps.h"
#include "ir/view.h"
#include "targets/cpu/element_parts.h"

static const char *const vector_forms[TJ_FN_COUNT] = {
    [TJ_ADD] = "%s + %s",
    [TJ_SUB] = "%s - %s",
    [TJ_MUL] = "%s * %s",
    [TJ_DIV] = "%s / %s",
    [TJ_MIN] = "v_min(%s, %s)",
    [TJ_MAX] = "v_max(%s, %s)",
    [TJ_NEG] = "-%s",
    [TJ_ABS] = "v_abs(%s)",
    [TJ_FLOOR] = "v_floor(%s)",
    [TJ_CEIL] = "v_ceil(%s)",
    [TJ_ROUND] = "v_round(%s)",
    [TJ_SQRT] = "v_sqrt(%s)",
    [TJ_EXP] = "v_exp(%s)",
    [TJ_LOG] = "v_log(%s)",
    [TJ_TANH] = "v_tanh(%s)",
    [TJ_ERF] = "v_erf(%s)",
    [TJ_EQUAL] = "%s == %s",
    [TJ_LESS] = "%s < %s",
    [TJ_LESS_EQUAL] = "%s <= %s",
    [TJ_IS_NAN] = "v_is_nan(%s)",
    [TJ_SELECT] = "v_select(%s, %s, %s)",
    [TJ_CAST] = "%s",
};
static const char *const mask_forms[TJ_FN_COUNT] = {
    [TJ_NOT] = "~%s", [TJ_AND] = "%s & %s", [TJ_OR] = "%s | %s", [TJ_XOR] = "%s ^ %s"};

const char *tj_float_form(tj_fn fn)
{
    return vector_forms[fn];
}

static const char *vector_form(const tj_emitter *e, const tj_node *node)
{
    tj_fn fn = tj_fn_of(node);
    const tj_value *x = node->in[node->input_count - 1];
    if (tj_has_narrow_lanes(e->kernel, x) || tj_has_narrow_lanes(e->kernel, node->out))
        return tj_narrow_form(e->kernel, node);
    if (tj_is_mask(x))
        return fn == TJ_CAST && !tj_is_mask(node->out) ? "__builtin_convertvector(-%s, vf)"
                                                       : mask_forms[fn];
    if (x->type.elem.kind != TJ_F32)
        return NULL;
    return fn == TJ_CAST && tj_is_mask(node->out) ? "%s != 0" : vector_forms[fn];
}

static tj_element emit_raised(tj_emitter *e, const tj_node *odd, const tj_dims *index)
{
    tj_element x = tj_emit_element(e, odd->in[0], index);
    const char *sum = tj_format(e->arena, "v_one_plus_%s(%s)%s", odd->op->name,
                                tj_spread(e, odd->in[0], x, true), x.is_vector ? "" : "[0]");
    return tj_new_element(e, odd->out, x.is_vector, sum);
}

tj_element tj_map_element(tj_emitter *e, const tj_node *node, const tj_dims *index)
{
    if (tj_raised_by_one(node))
        return emit_raised(e, tj_raised_by_one(node), index);
    bool is_vector = tj_varies_by_lane(e, index);
    const tj_value *steps;
    const char *levels = is_vector ? tj_quantization_form(e->kernel, node, &steps) : NULL;
    if (levels)
        return tj_new_element(e, node->out, true,
                              tj_format(e->arena, levels, tj_emit_vector(e, steps, index)));
    const char *form = vector_form(e, node), *operands[3] = {0};
    if (is_vector && !form)
        return TJ_NO_VECTOR_FORM;
    for (int i = 0; i < node->input_count && i < TJ_COUNT(operands); i++) {
        tj_dims own = tj_broadcast_index(node->in[i], index);
        operands[i] = tj_spread(e, node->in[i], tj_emit_element(e, node->in[i], &own), is_vector);
    }
    tj_fn fn = tj_fn_of(node);
    tj_elem from = node->in[node->input_count - 1]->type.elem;
    const char *code = is_vector
                           ? tj_format(e->arena, form, operands[0], operands[1], operands[2])
                           : tj_c_function(e->arena, fn, from, node->out->type.elem, operands);
    double limit;
    for (int i = 0; is_vector && (fn == TJ_MIN || fn == TJ_MAX) && i < 2; i++)
        if (tj_is_float(from) && tj_is_scalar(node->in[i], &limit) && !isnan(limit))
            code = tj_format(e->arena, "v_at_%s(%s, %s)", fn == TJ_MIN ? "most" : "least",
                             operands[i], operands[!i]);
    if (fn == TJ_MUL && from.kind == TJ_F32 && node->out->use_count > 1)
        code = tj_format(e->arena, "%s_rounded(%s)", is_vector ? "v" : "rt", code);
    return tj_new_element(e, node->out, is_vector, code);
}
