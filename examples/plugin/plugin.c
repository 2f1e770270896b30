/* A plugin with one of everything: an operator, a jet with its own kernel, a pass with an option,
 * and a flow. README.md shows how to build and use it. */
#include <trijet/plugin.h>

/* The body is the operator's whole definition: its result type, its folding, and its code on any
 * target. An ONNX node of the domain "example" and the type "Snake" finds it by this name. */
static tj_value *snake_body(tj_builder *b, const tj_node *node)
{
    tj_value *x = node->in[0];
    tj_value *wave = tj_map(b, TJ_SIN, tj_with_number(b, TJ_MUL, x, tj_attr_float(node, "alpha")));
    tj_value *squared = tj_mul(b, wave, wave);
    return tj_add(b, x, tj_with_number(b, TJ_DIV, squared, tj_attr_float(node, "alpha")));
}

static const tj_op snake = {
    .name = "example.Snake",
    .summary = "x + sin(alpha x)^2 / alpha.",
    .input_count = 1,
    TJ_SCHEMA({.name = "alpha", .kind = TJ_ATTR_FLOAT, .f = 1}),
    .traits = TJ_ELEMENTWISE,
    .body = snake_body,
};

/* Where it declines, the body is compiled instead. */
static const char *snake_kernel(tj_arena *arena, const tj_node *node)
{
    double alpha = tj_attr_float(node, "alpha");
    if (node->out->type.elem.kind != TJ_F32 || !tj_dims_static(tj_shape(node->out))
        || !(alpha > 1e-30 && alpha < 1e30))
        return NULL;
    return tj_format(arena,
                     "const float alpha = %a;\n"
                     "for (long i = 0; i < %lld; i++) {\n"
                     "    float wave = __builtin_sinf(alpha * in0[i]);\n"
                     "    out[i] = in0[i] + wave * wave / alpha;\n"
                     "}",
                     alpha, (long long)tj_count(node->out)->number);
}

/* The form is tested, and `true` has the formula found where a model spells it out. */
static const tj_jet snake_jet = {
    .name = "snake",
    .op = &snake,
    .forms = TJ_FORMS({"f32[A,B,C] {alpha = 0.75}", true}),
    .cpu_kernel = snake_kernel,
};

static bool is_leak_wanted(const tj_node *relu)
{
    return tj_option(relu->graph, "alpha")->f != 0;
}

static tj_status leak(tj_builder *b, tj_node *relu)
{
    tj_attr alpha = *tj_option(b->graph, "alpha");
    return tj_replace(b, relu, TJ_APPLY(b, &tj_op_leaky_relu, TJ_IN(relu->in[0]), TJ_WITH(alpha)));
}

static const tj_attr leak_options[] = {{.name = "alpha", .kind = TJ_ATTR_FLOAT, .f = 0}};

static const tj_pass leak_pass = {
    .name = "leak",
    .summary = "Makes each ReLU leaky, unless alpha is 0.",
    .root = &tj_op_relu,
    .match = is_leak_wanted,
    .transform = leak,
    .options = leak_options,
    .option_count = TJ_COUNT(leak_options),
};

tj_status trijet_plugin(tj_registry *registry)
{
    const tj_flow flow = {.name = "leaky",
                          .summary = "Finds the ReLUs, and makes them leaky.",
                          .passes = TJ_NAMES("example:leak"),
                          .required = TJ_NAMES("recognize")};
    TJ_TRY(tj_register_op(registry, &snake));
    TJ_TRY(tj_register_jet(registry, &snake_jet));
    TJ_TRY(tj_register_pass(registry, &leak_pass, "example"));
    TJ_TRY(tj_register_flow(registry, &flow, "example"));
    /* Every compilation applies "optimize". */
    return tj_flow_add(registry, "optimize", "example:leak", NULL);
}
