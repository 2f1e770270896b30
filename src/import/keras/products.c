/* Dense layers and embeddings. */
#include <math.h>
#include <string.h>

#include "import/keras/quantized.h"

typedef enum { PLAIN, WITH_BATCHNORM, BINARY, TERNARY } dense_kind;

/* The layers of the binary and ternary networks from before QKeras: weights of size H. */
static tj_keras_weights signs_of(tj_builder *b, tj_keras_layer *l, tj_value *kernel)
{
    const tj_op *op = l->rule->variant == BINARY ? &tj_op_to_binary : &tj_op_to_ternary;
    double size = tj_keras_float(l->o, "H", 1);
    tj_keras_allow(l->o, TJ_KERAS_NAMES("kernel_lr_multiplier", "bias_lr_multiplier"));
    kernel = TJ_APPLY(b, op, TJ_IN(tj_with_number(b, TJ_DIV, kernel, size)));
    return (tj_keras_weights){kernel, op, .scale = size == 1 ? NULL : tj_like(b, kernel, size)};
}

/* Keras's own TernaryDense. */
static tj_keras_weights thresholded(tj_builder *b, tj_keras_layer *l, tj_value *kernel)
{
    tj_value *sizes = tj_map(b, TJ_ABS, kernel), *mean = tj_squeeze(b, tj_mean(b, sizes, 3), 3);
    bool is_scaled = !tj_keras_option(l->o, "threshold");
    tj_value *threshold = is_scaled ? tj_with_number(b, TJ_MUL, mean, 0.5)
                                    : tj_like(b, kernel, tj_keras_float(l->o, "threshold", 0));
    tj_value *is_kept = tj_cast(b, tj_map2(b, TJ_LESS, threshold, sizes), l->elem);
    kernel = tj_mul(b, is_kept, TJ_APPLY(b, &tj_op_to_binary, TJ_IN(kernel)));
    return (tj_keras_weights){kernel, &tj_op_to_ternary, .scale = is_scaled ? mean : NULL};
}

static tj_keras_weights dense_kernel(tj_builder *b, tj_keras_layer *l, tj_value *kernel)
{
    if (l->rule->variant < BINARY)
        return tj_keras_quantize(l, "kernel", kernel);
    bool is_early = l->rule->variant == BINARY || tj_keras_option(l->o, "H");
    return (is_early ? signs_of : thresholded)(b, l, kernel);
}

/* HGQ2 normalizes the input of this one, and not its result. */
static void fold_input_norm(tj_builder *b, tj_keras_layer *l, tj_value **kernel, tj_value **bias)
{
    tj_keras_statistics s = tj_keras_read_statistics(l, &TJ_DIMS(tj_dim(l->x, -1)), false);
    if (!*bias)
        *bias = tj_reject(b, "it needs a bias");
    *bias = tj_sub(b, *bias, tj_matmul(b, s.mean, *kernel));
    *kernel = tj_mul(b, *kernel, tj_unsqueeze(b, tj_keras_norm_scale(b, &s), -1));
}

static tj_value *import_dense(tj_builder *b, tj_keras_layer *l)
{
    tj_expr units = tj_number(b->exprs, tj_keras_int(l->o, "units", 0));
    tj_value *kernel = tj_keras_weight(l, "kernel", &TJ_DIMS(tj_dim(l->x, -1), units));
    tj_value *bias = tj_keras_bias(l, units);
    if (l->rule->variant == WITH_BATCHNORM)
        fold_input_norm(b, l, &kernel, &bias);
    tj_keras_weights quantized = dense_kernel(b, l, kernel);
    return tj_keras_linear(l, &tj_op_dense, (tj_args){0}, l->x, quantized,
                           tj_keras_quantize(l, "bias", bias));
}

/* If the equation reads "PC,CO->PO" for some axes P, C and O: how many C are. Else 0. */
static int contracted_suffix(const char *equation)
{
    const char *comma = strchr(equation, ','), *arrow = strstr(equation, "->");
    if (!comma || !arrow || arrow < comma)
        return 0;
    int in = (int)(comma - equation), kernel = (int)(arrow - comma - 1);
    for (const char *label = comma + 1; label < arrow; label++)
        if (*label == '.' || memchr(label + 1, *label, (size_t)(arrow - label)))
            return 0;
    int count = (in + kernel - (int)strlen(arrow + 2)) / 2;
    bool fits = count > 0 && count < in && count <= kernel
                && !memcmp(comma - count, comma + 1, (size_t)count)
                && (int)strlen(arrow + 2) == in + kernel - 2 * count
                && !memcmp(equation, arrow + 2, (size_t)(in - count))
                && !memcmp(comma + 1 + count, arrow + 2 + in - count, (size_t)(kernel - count));
    return fits ? count : 0;
}

tj_value *tj_keras_project(tj_keras_layer *l, tj_value *x, int contracted, tj_keras_weights kernel,
                           tj_keras_weights bias)
{
    tj_builder *b = l->model->b;
    int rank = tj_rank(kernel.values), kept = tj_rank(x) - contracted;
    if (b->status || kept < 1 || rank < contracted)
        return tj_reject(b, "its kernel does not match its input");
    tj_dims shape = tj_dims_range(tj_shape(x), 0, kept);
    tj_dims outputs = tj_dims_range(tj_shape(kernel.values), contracted, rank);
    for (int i = 0; i < outputs.count; i++)
        tj_dims_push(&shape, outputs.at[i]);
    kernel.values =
        tj_merge_axes(b, tj_merge_axes(b, kernel.values, contracted, rank), 0, contracted);
    if (bias.values)
        bias.values = tj_merge_axes(b, tj_broadcast(b, bias.values, outputs), 0, outputs.count);
    x = tj_merge_axes(b, x, kept, tj_rank(x));
    return tj_reshape(b, tj_keras_linear(l, &tj_op_dense, (tj_args){0}, x, kernel, bias), shape);
}

/* The scale lies along the axes of the kernel that are normalized, and the bias along the same of
 * the result. */
static void fold_einsum_norm(tj_builder *b, tj_keras_layer *l, const char *equation,
                             tj_value **kernel, tj_value **bias)
{
    const char *normalized =
        tj_keras_text(l->o, "normalize_axes", tj_keras_text(l->o, "bias_axes", ""));
    const char *labels = strchr(equation, ',');
    tj_dims along = *tj_shape(*kernel), shape = {0};
    if (!*bias || !labels || strlen(labels) <= (size_t)along.count) {
        tj_reject(b, "it needs a bias, and an equation with two operands");
        return;
    }
    for (int i = 0; i < along.count; i++) {
        if (strchr(normalized, labels[1 + i]))
            tj_dims_push(&shape, along.at[i]);
        else
            along.at[i] = tj_number(b->exprs, 1);
    }
    tj_keras_statistics s = tj_keras_read_statistics(l, &shape, false);
    s.epsilon = 1e-7; /* whatever the option says */
    tj_value *scale = tj_keras_norm_scale(b, &s);
    *kernel = tj_mul(b, *kernel, tj_reshape(b, scale, along));
    *bias = tj_sub(b, *bias, tj_reshape(b, tj_mul(b, s.mean, scale), *tj_shape(*bias)));
}

static tj_value *import_einsum_dense(tj_builder *b, tj_keras_layer *l)
{
    const char *equation = tj_keras_text(l->o, "equation", "");
    tj_keras_allow(l->o, TJ_KERAS_NAMES("output_shape")); /* the kernel has it too */
    tj_value *raw = tj_keras_weight(l, "kernel", NULL);
    tj_value *offsets =
        tj_keras_option(l->o, "bias_axes") ? tj_keras_weight(l, "bias", NULL) : NULL;
    if (l->rule->variant == WITH_BATCHNORM)
        fold_einsum_norm(b, l, equation, &raw, &offsets);
    tj_keras_weights kernel = tj_keras_quantize(l, "kernel", raw);
    tj_keras_weights bias = tj_keras_quantize(l, "bias", offsets);
    int contracted = contracted_suffix(equation);
    if (contracted && (!offsets || tj_rank(offsets) <= tj_rank(raw) - contracted))
        return tj_keras_project(l, l->x, contracted, kernel, bias);
    tj_value *y = tj_einsum(b, equation, (tj_value *[]){l->x, tj_keras_marked(b, kernel)}, 2);
    return offsets ? tj_add(b, y, tj_keras_marked(b, bias)) : y;
}

static tj_value *import_embedding(tj_builder *b, tj_keras_layer *l)
{
    int rows = tj_keras_int(l->o, "input_dim", 0), columns = tj_keras_int(l->o, "output_dim", 0);
    tj_dims shape = TJ_NUMBERS(b->exprs, rows, columns);
    tj_value *table = tj_keras_weight(l, "embeddings", &shape);
    tj_keras_allow(l->o, TJ_KERAS_NAMES("input_length"));
    if (tj_keras_flag(l->o, "mask_zero", false))
        l->mask = tj_map(b, TJ_NOT, tj_with_number(b, TJ_EQUAL, l->x, 0));
    return tj_gather(b, table, tj_cast(b, l->x, TJ_ELEM(TJ_I64)), 0);
}

enum {
    DENSE = TJ_KERAS_KEEPS_MASK | TJ_KERAS_ACTIVATES,
    FOLDED = TJ_KERAS_ACTIVATES | TJ_KERAS_ONLY_QUANTIZED | TJ_KERAS_SPARE_WEIGHTS,
};

const tj_keras_rule tj_keras_product_rules[] = {
    {"BatchNormDense", import_dense, FOLDED | TJ_KERAS_IN_HGQ2, WITH_BATCHNORM},
    {"BinaryDense", import_dense, DENSE | TJ_KERAS_IN_ANY_MODULE, BINARY},
    {"Dense", import_dense, DENSE | TJ_KERAS_IN_QKERAS | TJ_KERAS_IN_HGQ2},

    {"EinsumDense", import_einsum_dense, TJ_KERAS_ACTIVATES | TJ_KERAS_IN_HGQ2},
    {"EinsumDenseBatchnorm", import_einsum_dense, FOLDED | TJ_KERAS_IN_HGQ2, WITH_BATCHNORM},
    {"Embedding", import_embedding, TJ_KERAS_ANY_TYPE},
    {"TernaryDense", import_dense, DENSE | TJ_KERAS_IN_ANY_MODULE, TERNARY},
    {0},
};
