/* The types and the table of hls4ml's GarNet. */
#include <math.h>

#include "targets/fpga/hls4ml/arithmetic.h"

enum {
    FRACTION = 10,
    DISTANCE_INTEGER = 4,
    DISTANCE_FRACTION = 8,
    EXP_FRACTION = 16,
    SAFETY_BITS = 3
};

/* A blanket type counts here only if it is the layer's own. */
static tj_hw_type type_or(const tj_lowering *l, const char *role, int integer, bool is_unsigned)
{
    tj_hw_type type = tj_config_type(&l->config, &l->layer, role, TJ_BY_NAME);
    const json_t *by_class =
        tj_member(tj_member(l->config.by_class, l->layer.kind->name), "Precision");
    if (!type.encoding && tj_member(by_class, role))
        type = tj_config_type(&l->config, &l->layer, role, TJ_BY_CLASS);
    return tj_is_stated(type)
               ? type
               : (tj_hw_type){TJ_PLAIN, tj_fixed_type(integer, FRACTION, is_unsigned)};
}

static tj_hw_type weight_type(const tj_numbers_in *numbers, bool are_whole)
{
    double size = 0;
    bool is_signed = false;
    for (int64_t i = 0; i < numbers->count; i++) {
        size = fmax(size, fabs(numbers->at[i]));
        is_signed |= numbers->at[i] < 0;
    }
    int integer = (int)tj_max(tj_magnitude(size), are_whole) + is_signed;
    tj_elem type = tj_fixed_type(integer, are_whole ? 0 : FRACTION, !is_signed);
    type.rounding = TJ_ROUND_HALF_UP;
    type.overflow = TJ_SATURATE;
    return (tj_hw_type){TJ_PLAIN, type};
}

static tj_signal edge_weights(tj_lowering *l, tj_signal distance, tj_elem type)
{
    int64_t size = 1 << (DISTANCE_INTEGER + DISTANCE_FRACTION), middle = size / 2;
    tj_numbers_in entries = {TJ_NEW(l->b->arena, double, size), size,
                             TJ_NUMBERS(l->b->exprs, size)};
    for (int64_t i = 0; i < size; i++) {
        double d = ldexp((double)(i - middle), -DISTANCE_FRACTION);
        entries.at[i] = ldexp(floor(ldexp(exp(-d * d), EXP_FRACTION)), -EXP_FRACTION);
    }
    entries.at[middle] = 1 - ldexp(1, -type.width);
    return tj_hls4ml_look_up(l, tj_constant_in(l, &entries, type, "edge_weight"), distance,
                             1 << DISTANCE_FRACTION, middle);
}

tj_signal tj_hls4ml_garnet(tj_lowering *l, const tj_node *node, tj_signal **in)
{
    int64_t vertices = tj_dim(node->in[0], 1)->number;
    int64_t blocks = tj_config_number(&l->config, &l->layer, "ReuseFactor", 1);
    if (vertices % blocks || vertices & (vertices - 1)) {
        tj_reject(l->b,
                  "in hls4ml's arithmetic, its %lld vertices must be a power of two that the "
                  "ReuseFactor %lld divides",
                  (long long)vertices, (long long)blocks);
        blocks = 1;
    }
    int integer = tj_ceil_log2(tj_max(blocks, vertices / blocks));
    tj_elem distance = tj_fixed_type(DISTANCE_INTEGER, DISTANCE_FRACTION, false);
    distance.overflow = TJ_SATURATE;
    tj_garnet_types types = {type_or(l, "edge_weight", 0, true),
                             type_or(l, "edge_weight_aggr", integer, true),
                             type_or(l, "aggr", integer + SAFETY_BITS, false),
                             type_or(l, "norm", 4, true),
                             {TJ_PLAIN, distance},
                             tj_hls4ml_type(l, "result"),
                             blocks,
                             .narrows = true,
                             weight_type,
                             edge_weights};
    return tj_lower_garnet(l, node, in, types);
}
