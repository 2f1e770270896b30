/* The built-in jets. A general one comes before those that narrow it. */
#include "jets/jets.h"

static bool all_are(const tj_dims *list, int64_t number)
{
    for (int i = 0; i < list->count; i++)
        if (!tj_equals(list->at[i], number))
            return false;
    return true;
}

static bool is_plain_conv(const tj_node *conv, int axes, int64_t side, int64_t stride)
{
    const tj_value *w = conv->in[TJ_DENSE_W];
    const tj_dims *strides = tj_attr_dims(conv, "strides");
    tj_dims window = tj_dims_range(tj_shape(w), 0, tj_rank(w) - 2);
    return window.count == axes && all_are(&window, side) && all_are(strides, stride)
           && (strides->count || stride == 1) && all_are(tj_attr_dims(conv, "dilations"), 1)
           && tj_attr_int(conv, "groups") == 1;
}

static bool is_conv1d_3(const tj_node *conv)
{
    return is_plain_conv(conv, 1, 3, 1);
}

static bool is_conv2d_3x3(const tj_node *conv)
{
    return is_plain_conv(conv, 2, 3, 1);
}

static bool is_conv3d_3x3x3(const tj_node *conv)
{
    return is_plain_conv(conv, 3, 3, 1);
}

static bool is_patch_embed_16(const tj_node *conv)
{
    return is_plain_conv(conv, 2, 16, 16);
}

static void imply_patch_strides(tj_builder *b, const tj_node *node, tj_attrs *attrs)
{
    if (!tj_attr_dims(node, "strides")->count)
        tj_put_attr(b->arena, attrs, TJ_LIST("strides", tj_repeated(b, 16, 2)));
}

static bool is_depthwise(const tj_node *conv)
{
    return tj_equals(tj_dim(conv->in[TJ_DENSE_W], -2), 1) && tj_attr_int(conv, "groups") > 1;
}

static void imply_one_group_per_channel(tj_builder *b, const tj_node *node, tj_attrs *attrs)
{
    tj_expr channels = tj_dim(node->in[TJ_DENSE_X], -1);
    if (tj_attr_int(node, "groups") == 1 && tj_is_number(channels))
        tj_put_attr(b->arena, attrs, TJ_INT("groups", channels->number));
}

static bool is_token_embed(const tj_node *gather)
{
    return tj_attr_axis(gather, "axis") == 0 && tj_rank(gather->in[0]) == 2;
}

/* A gate for each channel, or a bias before a norm, is another thing. */
static bool has_equal_shapes(const tj_node *node)
{
    return tj_dims_equal(tj_shape(node->in[0]), tj_shape(node->in[1]));
}

static bool masks_fit_scores(const tj_node *sdpa)
{
    const tj_value *q = sdpa->in[TJ_SDPA_Q], *k = sdpa->in[TJ_SDPA_K];
    for (int i = TJ_SDPA_MASK; i < sdpa->input_count; i++) {
        for (int back = 1; back <= tj_rank(sdpa->in[i]); back++) {
            tj_expr size = tj_dim(sdpa->in[i], -back);
            if (!tj_equals(size, 1) && size != (back == 1 ? tj_dim(k, -2) : tj_dim(q, -back)))
                return false;
        }
    }
    return true;
}

#define JET(spelled, ...) .name = #spelled, .op = &tj_op_##spelled, .forms = TJ_FORMS(__VA_ARGS__)
#define MAP_JET(spelled, fn) \
    .name = #spelled, .op = &tj_op_map[fn], .forms = TJ_FORMS({"f32[A,B,C] f32[B,1]"})
#define CONV_JET(spelled, text, ...)                                                        \
    .name = #spelled, .summary = (text), .op = &tj_op_conv, .forms = TJ_FORMS(__VA_ARGS__), \
    .applies = is_##spelled

#define X "f32[A,B,C] "
#define VECTOR "f32[C] "
#define EPS "{eps = 0.015625}"
#define IMAGE "f32[2,A+2,B+2,C] "
#define HEADS "f32[2,A,C] f32[2,B,C] f32[2,B,C+1] "
#define FILL(more) "{scale = 0.375, fill = -3.5" more "}"
#define PAIRS(width) "f32[A,B,2*C] f32[B," width "] f32[B," width "] "
#define GROUPS(over) "{axis = 1, groups = 7, eps = 0.015625, over = " over "}"
#define STEPS(gates) X "f32[C," gates "*A] f32[A," gates "*A] f32[" gates "*A] f32[B,A] "

// clang-format off
const tj_jet tj_builtin_jets[] = {
    {MAP_JET(add, TJ_ADD)},
    {MAP_JET(sub, TJ_SUB)},
    {MAP_JET(mul, TJ_MUL)},
    {MAP_JET(div, TJ_DIV)},
    {JET(nan_to_num, {X}, {X "{nan = 1, posinf = 2, neginf = 3}"})},
    {JET(noise_schedule, {X "{a = 0.75, b = 0.25}", true})},
    {JET(flow_step, {X X X, true})},
    {JET(quantize, {X "f32[] i8[]"}, {X "f32[B,1] u8[B,1]"})},
    {JET(dequantize, {"i8[A,B,C] f32[] i8[]"}, {"u8[A,B,C] f32[B,1]"})},

    {JET(relu, {X, true})},
    {JET(clamp, {X "{low = -0.75, high = 1.25}", true})},
    {JET(leaky_relu, {X "{alpha = 0.125}", true})},
    {JET(sigmoid, {X, true})},
    {JET(silu, {X, true})},
    {JET(gelu, {X, true}, {X "{tanh = 1}", true}, {X "{tanh = 1}", true, tj_spell_factored_gelu})},
    {JET(glu, {X X, true}), .applies = has_equal_shapes, .is_composite = true},
    {JET(swiglu, {X X, true}), .applies = has_equal_shapes, .is_composite = true},

    {JET(transpose, {X "{order = [2, 0, 1]}"}, {X "{order = [0, 2, 1]}"})},
    {JET(concat, {X "f32[A,B,3] {axis = 2}"}, {X X X "{axis = 1}"})},
    {"token_embed", "Rows of a table by index; an index out of range is an error.", &tj_op_gather,
     TJ_FORMS({"f32[A+2,C] i64[2,B]"}), .applies = is_token_embed},
    {JET(kv_cache, {X "f32[A,2,C]"}, {"f32[A,B+2,C] " X "i64[]"})},
    {JET(unpatchify, {"f32[1,A,B,4*C] {block = 2}"},
                     {"f32[1,A,B,4*C] {block = 2, channel_major = 1}"})},
    {JET(interpolate, {X "{axis = 1, size = [2*B], source = [2, -1, 4], mode = \"linear\"}"},
                      {X "{axis = 2, size = [3*C], source = [1, 0, 3]}"},
                      {X "{axis = 1, size = [2*B], source = [2, -1, 4], mode = \"cubic\"}"})},

    {JET(mean, {X "{axes = [2]}", true}, {X "{axes = [0, 1]}"})},
    {JET(softmax, {X, true}, {X "{axis = 1}"})},
    {JET(log_softmax, {X, true, tj_spell_plain_log_softmax},
                      {X "{axis = 1}", true, tj_spell_plain_log_softmax},
                      {X "{axis = 0}", true, tj_spell_plain_log_softmax},
                      {"f32[A,C]", true, tj_spell_plain_log_softmax})},
    {JET(argmax, {X}, {X "{axis = 1, last = 1}"})},
    {JET(sample, {X "f32[A,B] {temperature = 0.75, top_k = 4, top_p = 0.875}"}, {X "f32[A,B]"})},

    {JET(batchnorm, {X VECTOR VECTOR VECTOR VECTOR "{eps = 3}"})},
    {JET(layernorm, {X VECTOR VECTOR EPS, true, tj_spell_moments_norm}, {X EPS, true},
                    {X VECTOR EPS, true}, {X "{axis = 1}"},
                    {"f32[A,C] " EPS, true, tj_spell_row_batchnorm},
                    {X EPS, true, tj_spell_row_batchnorm},
                    {"f32[2,A,B,C] " EPS, true, tj_spell_row_batchnorm})},
    {JET(rmsnorm, {X VECTOR EPS, true}, {X EPS, true})},
    {JET(instancenorm, {X "{axis = 2, over = [1], eps = 0.015625}", true},
                       {X "f32[B] f32[B] {axis = 1, over = [2]}"})},
    {JET(groupnorm, {"f32[A,14,B,C] " GROUPS("[2, 3]"), true, tj_spell_grouped_instancenorm},
                    {"f32[A,14,C] " GROUPS("[2]"), true, tj_spell_grouped_instancenorm},
                    {"f32[1,14,A,B,C] " GROUPS("[2, 3, 4]"), true, tj_spell_grouped_instancenorm},
                    {"f32[A,B,2*C] f32[2*C] f32[2*C] {groups = 2, over = [1]}"})},
    {JET(adaln, {X "f32[A,1,C] f32[A,1,C] " EPS, true},
                {X X X EPS, true, tj_spell_adaln_with_ones},
                {X X X EPS, true, tj_spell_adaln_with_zeros}), .is_composite = true},
    {JET(fused_skip_norm, {X X VECTOR EPS, true}), .extra_results = 1, .applies = has_equal_shapes,
     .is_composite = true},
    {JET(fused_skip_layernorm, {X X VECTOR VECTOR EPS, true}), .extra_results = 1,
     .applies = has_equal_shapes, .is_composite = true},

    {JET(matmul, {X "f32[A,C,B+1]"}, {"f32[A,C] f32[C,B]"}, {"f32[B] f32[A,B,C]"})},
    {JET(kron, {"f32[A,2] f32[B,C]"})},
    {JET(matrix_inverse, {"f32[A,C,C]"})},
    {JET(lora_apply, {X "f32[C,B] f32[C,2] f32[2,B] {alpha = 0.25}", true},
                     {X "f32[C,B] f32[C,2] f32[2,B] f32[B] {alpha = 0.25}", true}),
     .is_exclusive = true, .is_composite = true},
    {JET(fused_norm_matmul, {X VECTOR "f32[C,B] " EPS, true},
                            {X VECTOR "f32[C,B] f32[B] " EPS, true}),
     .is_exclusive = true, .is_composite = true},
    {JET(fused_layernorm_matmul, {X VECTOR VECTOR "f32[C,B] " EPS, true},
                                 {X VECTOR VECTOR "f32[C,B] f32[B] " EPS, true}),
     .is_exclusive = true, .is_composite = true},

    {JET(sdpa, {HEADS "f32[A,B] {scale = 0.375}", true},
               {HEADS "f32[1,B] {scale = 0.375, guard = 1}", true},
               {HEADS "{scale = 0.375}", true},
               {HEADS "{scale = 0.375, guard = 1}", true},
               {HEADS "{scale = 0.375, causal = 1}", true, tj_spell_causal_where},
               {HEADS "{scale = 0.375, causal = 1}", true, tj_spell_causal_fill},
               {HEADS "bool[A,B] " FILL(""), true},
               {HEADS "bool[2,1,B] " FILL(", hides = 1"), true},
               {HEADS "bool[A,1] " FILL(", guard = 1"), true},
               {HEADS "bool[A,B] " FILL(", hides = 1, guard = 1"), true},
               {HEADS "bool[A,B] f32[1,B] " FILL(""), true},
               {HEADS "bool[A,B] f32[1,B] " FILL(", hides = 1"), true},
               {HEADS "f32[A,B] bool[B] " FILL(""), true},
               {HEADS "f32[A,B] bool[B] " FILL(", hides = 1"), true},
               {HEADS "{scale = -0.375}"},
               {"f32[1,4,A,C] f32[1,2,B,C] f32[1,2,B,C] {scale = 0.375, causal = 1}"}),
     .applies = masks_fit_scores},
    {JET(rope, {PAIRS("2*C"), true}, {PAIRS("2*C") "{interleaved = 1}", true},
               {PAIRS("C"), true}, {PAIRS("C") "{interleaved = 1}", true})},
    {JET(sinusoidal_embed, {"f32[A,B] {width = 10}"}, {"i64[C] {width = 34, interleaved = 1}"})},
    {JET(lstm, {STEPS("4") "f32[B,A]"}), .extra_results = 2},
    {JET(gru, {STEPS("3") "f32[A]"}, {STEPS("3") "f32[A] {reset_after = 1}"}), .extra_results = 1},

    {JET(conv, {IMAGE "f32[2,2,C,B] f32[B] {strides = [2, 1], dilations = [1, 2], after = [1, 0]}"},
               {"f32[1,A,2*C] f32[1,C,2*B] {groups = 2}"})},
    {CONV_JET(conv1d_3, "A 1-D convolution by 3, at stride 1.", {"f32[2,A+2,C] f32[3,C,B] f32[B]"})},
    {CONV_JET(conv2d_3x3, "A 2-D convolution by 3 x 3, at stride 1.",
              {IMAGE "f32[3,3,C,A] f32[A] {before = [1, 1], after = [1, 1]}"})},
    {CONV_JET(conv3d_3x3x3, "A 3-D convolution by 3 x 3 x 3, at stride 1.",
              {"f32[1,3,A+1,4,B] f32[3,3,3,B,C] {before = [0, 1, 0]}"})},
    {CONV_JET(patch_embed_16, "A convolution by 16 x 16, at stride 16.",
              {"f32[1,16*A,32,3] f32[16,16,3,C] f32[C] {strides = [16, 16]}"}),
     .imply = imply_patch_strides},
    {CONV_JET(depthwise, "A convolution of each channel by itself.",
              {"f32[1,A,B+2,17] f32[3,3,1,17] {groups = 17, before = [1, 0], after = [1, 0]}"},
              {"f32[1,A+4,3] f32[5,1,3*C] {groups = 3, strides = [2]}"}),
     .imply = imply_one_group_per_channel},
    {JET(conv_transpose, {"f32[1,A,B,C] f32[3,2,C,B] f32[B] {strides = [2, 2], before = [1, 0]}"})},
    {JET(max_pool, {IMAGE "{window = [3, 2], strides = [2, 2], before = [1, 0], ceil = 1}"})},
    {JET(avg_pool, {IMAGE "{window = [3, 2], strides = [2, 1], before = [1, 1]}"})},
    {NULL},
};
// clang-format on
