/* The generator for attention, which never stores the scores whole. */
#include <math.h>

#include "codegen/c_text.h"
#include "codegen/contraction.h"
#include "targets/cpu/element.h"

enum { MAX_DEPTH = 1024, MAX_ROWS = 8, MAX_VECTORS = 4 };

bool tj_cpu_is_attention(const tj_node *node)
{
    return tj_is_regular_attention(node) && node->out->type.elem.kind == TJ_F32
           && tj_dim(node->in[TJ_SDPA_Q], -1)->number <= MAX_DEPTH;
}

static bool supports(const tj_generator *self, const tj_node *call)
{
    (void)self;
    const tj_node *anchor = tj_cpu_anchor(call);
    return anchor && anchor->op == &tj_op_sdpa && !tj_note(anchor, "cpu_kernel");
}

/* The widest tile that divides the values' vectors. */
static int value_vectors(const tj_kernel *k, int rows)
{
    int64_t all = tj_ceil_div(tj_dim(k->anchor->out, -1)->number, k->isa->lanes);
    int vectors = (int)tj_min((k->isa->registers - 1) / (rows + 1), MAX_VECTORS);
    while (all % vectors)
        vectors--;
    return vectors;
}

static void list_configs(const tj_generator *self, const tj_node *call, tj_configs *configs)
{
    (void)self;
    tj_kernel k = tj_kernel_for(call);
    const tj_value *out = k.anchor->out, *keys = k.anchor->in[TJ_SDPA_K];
    tj_expr queries = tj_dim(out, -2), length = tj_dim(keys, -2);
    tj_tiles tiles =
        tj_cpu_tiles(k.arena, k.isa, queries, length, (int)tj_min(MAX_ROWS, k.isa->registers / 3));
    for (const tj_tile *tile = tiles.at;
         tile < tiles.at + tiles.count && tile->vectors <= MAX_VECTORS; tile++) {
        tj_expr rows = tj_number(k.exprs, tile->rows);
        int64_t pitch = (int64_t)tile->vectors * k.isa->lanes;
        double cycles =
            tj_cpu_product_cycles(k.isa, *tile, rows, tj_scaled(tj_ceil_over(length, pitch), pitch),
                                  tj_typical(tj_dim(keys, -1)))
            + tj_cpu_product_cycles(k.isa, (tj_tile){tile->rows, value_vectors(&k, tile->rows)},
                                    rows, tj_dim(out, -1), tj_typical(length))
            + 10 * tile->rows * tj_typical(length) / k.isa->lanes + 100;
        double count = tj_typical(tj_count(out)) / tj_typical(tj_dim(out, -1))
                       / fmax(tj_typical(queries), 1) * ceil(tj_typical(queries) / tile->rows);
        TJ_PUSH(k.arena, *configs,
                (tj_config){tj_format(k.arena, "rows=%d vectors=%d", tile->rows, tile->vectors),
                            count * cycles});
    }
}

/* Reads element [row, lane axis] of one head of an operand. */
static const char *operand_code(tj_kernel *k, const tj_value *x, const char *row, const char *lane,
                                const char *assignment)
{
    const tj_value *out = k->anchor->out;
    tj_dims heads = tj_dims_range(tj_shape(out), 0, tj_rank(out) - 2);
    tj_emitter *e = tj_emitter_new(k);
    tj_expr head = tj_variable(e, "head", tj_product(k->exprs, &heads));
    tj_expr down = tj_variable(e, row, tj_dim(x, -2));
    tj_dims index =
        tj_attention_index(k->anchor, x, head, down, tj_lane_variable(e, lane, tj_dim(x, -1)));
    return x == out ? tj_epilogue_code(e, index) : tj_vector_code(e, assignment, x, index);
}

static const char *float_code(const tj_kernel *k, const char *attribute)
{
    tj_cell cell = {.f = (float)tj_attr_float(k->anchor, attribute)};
    return tj_c_literal(k->arena, TJ_ELEM(TJ_F32), cell);
}

/* Statements that change `score`. */
static const char *mask_code(tj_kernel *k, int operand)
{
    if (operand >= k->anchor->input_count)
        return "";
    const tj_value *mask = k->anchor->in[operand];
    if (mask->type.elem.kind != TJ_BOOL)
        return operand_code(k, mask, "m", "t", "score +=");
    return tj_format(k->arena, "%s\nscore = v_select(%smarked, score, v_splat(%s));",
                     operand_code(k, mask, "m", "t", "const vi marked ="),
                     tj_attr_int(k->anchor, "hides") ? "~" : "", float_code(k, "fill"));
}

static tj_status write_attention(tj_kernel *k, const char *config)
{
    const tj_node *node = k->anchor;
    const tj_value *out = node->out, *keys = node->in[TJ_SDPA_K];
    int rows = (int)tj_config_value(config, "rows"),
        vectors = (int)tj_config_value(config, "vectors"), lanes = k->isa->lanes;
    tj_expr queries = tj_dim(out, -2), length = tj_dim(keys, -2), depth = tj_dim(keys, -1),
            width = tj_dim(out, -1);
    tj_expr score_pitch =
                tj_scaled(tj_ceil_over(length, (int64_t)vectors * lanes), (int64_t)vectors * lanes),
            value_pitch = tj_scaled(tj_ceil_over(width, lanes), lanes);
    tj_dims heads = tj_dims_range(tj_shape(out), 0, tj_rank(out) - 2);
    tj_expr scores = tj_times(tj_times(tj_product(k->exprs, &heads), queries), length);
    k->tasks = tj_times(tj_product(k->exprs, &heads), tj_ceil_over(queries, rows));
    k->scratch_floats =
        tj_plus(tj_times(score_pitch, tj_offset(depth, rows)), tj_times(length, value_pitch));
    k->flops = tj_scaled(scores, 2 * (depth->number + width->number));
    k->work = tj_over_int(tj_scaled(scores, depth->number + value_pitch->number + 40),
                          2 * (int64_t)lanes);
    const tj_hole holes[] = {
        {"rows", .number = rows},
        {"key_vectors", .number = vectors},
        {"value_vectors", .number = value_vectors(k, rows)},
        tj_size_hole("queries", queries),
        tj_size_hole("length", length),
        tj_lanes_hole(k, "length_lanes", "t", length),
        tj_size_hole("depth", depth),
        tj_lanes_hole(k, "depth_lanes", "d", depth),
        tj_size_hole("width", width),
        tj_lanes_hole(k, "width_lanes", "n", width),
        tj_size_hole("score_pitch", score_pitch),
        tj_size_hole("value_pitch", value_pitch),
        {"scale", float_code(k, "scale")},
        {"causal", .number = tj_attr_int(node, "causal") != 0},
        {"guards_nans", .number = tj_attr_int(node, "guard") == TJ_GUARD_NANS},
        {"guards_masked_rows", .number = tj_attr_int(node, "guard") == TJ_GUARD_MASKED_ROWS},
        {"query", operand_code(k, node->in[TJ_SDPA_Q], "m", "d", "const vf element =")},
        {"key", operand_code(k, keys, "t", "d", "const vf element =")},
        {"value", operand_code(k, node->in[TJ_SDPA_V], "t", "n", "const vf element =")},
        {"mask", mask_code(k, TJ_SDPA_MASK)},
        {"second_mask", mask_code(k, TJ_SDPA_SECOND_MASK)},
        {"epilogue", operand_code(k, out, "m", "n", NULL)},
    };
    tj_kernel_render(k, "attention", holes, TJ_COUNT(holes));
    return TJ_OK;
}

const tj_cpu_generator tj_cpu_attention = {{"attention", supports, list_configs, tj_note_config},
                                           write_attention};
