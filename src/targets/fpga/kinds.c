#include "targets/fpga/kinds.h"

#include <ctype.h>
#include <string.h>

#include "ir/attributes.h"
#include "trijet/ops.h"
#include "trijet/quantizers.h"

#define PRODUCT_ROLES "result weight bias accum"
#define PRODUCT_KEYS "ReuseFactor Strategy Compression TargetCycles ParallelizationFactor"
#define CONV_KEYS PRODUCT_KEYS " ConvImplementation"
#define SEPARABLE                                                                                 \
    "result depthwise pointwise bias depthwise_accum pointwise_accum depthwise_result dw_output " \
    "accum",                                                                                      \
        CONV_KEYS " DepthwiseReuseFactor PointwiseReuseFactor"
#define POOLING "result accum", "ReuseFactor ConvImplementation"
#define RECURRENT_ROLES PRODUCT_ROLES " recurrent_weight recurrent_bias state table"
#define RECURRENT_KEYS \
    PRODUCT_KEYS " RecurrentReuseFactor Static TableSize Direction ApplyResetGate"
#define ACTIVATION_KEYS "ReuseFactor TableSize"
#define SOFTMAX_ROLES "table exp_table inv_table inv_inp inp_norm"
#define GARNET "result edge_weight edge_weight_aggr aggr norm", "ReuseFactor"

const tj_layer_kind tj_layer_kinds[] = {
    {"Input", "InputLayer", "result", ""},
    {"Dense", "BinaryDense TernaryDense MatMul Gemm Linear", PRODUCT_ROLES, PRODUCT_KEYS},
    {"Conv1D", "Conv Conv1DTranspose", PRODUCT_ROLES, CONV_KEYS},
    {"Conv2D", "Conv BinaryConv2D Conv2DBatchnorm Conv2DTranspose", PRODUCT_ROLES, CONV_KEYS},
    {"DepthwiseConv1D", "", PRODUCT_ROLES, CONV_KEYS},
    {"DepthwiseConv2D", "DepthwiseConv2DBatchnorm", PRODUCT_ROLES, CONV_KEYS},
    {"SeparableConv1D", "", SEPARABLE},
    {"SeparableConv2D", "", SEPARABLE},
    {"BatchNormalization", "ApplyAlpha BatchNormOnnx", "result scale bias", "ReuseFactor"},
    {"LayerNormalization", "", "result scale bias accum table",
     ACTIVATION_KEYS " TableRangePower2"},
    {"Pooling1D", "MaxPooling1D AveragePooling1D MaxPool AveragePool", POOLING},
    {"Pooling2D", "MaxPooling2D AveragePooling2D MaxPool AveragePool", POOLING},
    {"GlobalPooling1D", "GlobalMaxPooling1D GlobalAveragePooling1D", POOLING},
    {"GlobalPooling2D", "GlobalMaxPooling2D GlobalAveragePooling2D", POOLING},
    {"Activation", "TernaryTanh Quant BipolarQuant FixedPointQuantizer UnaryLUT Relu Sigmoid Tanh",
     "result table param slope shift", ACTIVATION_KEYS},
    {"HardActivation", "", "result table slope shift", ACTIVATION_KEYS},
    {"ParametrizedActivation", "LeakyReLU ThresholdedReLU ELU ReLU", "result table param",
     ACTIVATION_KEYS},
    {"PReLU", "", "result table param", ACTIVATION_KEYS},
    {"Softmax", "", "result accum " SOFTMAX_ROLES, ACTIVATION_KEYS " Implementation Skip"},
    {"Merge", "Add Subtract Multiply Average Maximum Minimum Sub Mul Div", "result scale bias",
     "ReuseFactor"},
    {"Concatenate", "Concat", "result", "ReuseFactor"},
    {"Dot", "", "result accum", "ReuseFactor"},
    {"Embedding", "", "result embeddings", "ReuseFactor"},
    {"Reshape",
     "Flatten Permute Transpose ZeroPadding1D ZeroPadding2D Cropping1D Cropping2D UpSampling1D "
     "UpSampling2D Resize Pad RepeatVector",
     "result", ""},
    {"SimpleRNN", "", RECURRENT_ROLES, RECURRENT_KEYS},
    {"LSTM", "", RECURRENT_ROLES, RECURRENT_KEYS},
    {"GRU", "", RECURRENT_ROLES, RECURRENT_KEYS},
    {"Bidirectional", "",
     RECURRENT_ROLES " forward_weight forward_bias forward_recurrent_weight forward_recurrent_bias "
                     "backward_weight backward_bias backward_recurrent_weight "
                     "backward_recurrent_bias",
     RECURRENT_KEYS " ForwardReuseFactor BackwardReuseFactor ForwardRecurrentReuseFactor "
                    "BackwardRecurrentReuseFactor"},
    {"EinsumDense", "Einsum", PRODUCT_ROLES, PRODUCT_KEYS},
    {"MultiHeadAttention", "", PRODUCT_ROLES " " SOFTMAX_ROLES, PRODUCT_KEYS " TableSize"},
    {"GarNet", "", GARNET},
    {"GarNetStack", "", GARNET},
    {"Other", "", PRODUCT_ROLES " scale param table", PRODUCT_KEYS " TableSize"},
    {0},
};

const tj_layer_key tj_layer_keys[] = {
    {"Trace", "false"},
    {"ReuseFactor", "1"},
    {"Strategy", "\"Latency\"", "latency resource resource_unrolled distributed_arithmetic"},
    {"Compression", "false"},
    {"TargetCycles", "null"},
    {"ParallelizationFactor", "1"},
    {"ConvImplementation", "\"LineBuffer\"", "line_buffer encoded"},
    {"TableSize", "null"},
    {"Implementation", "\"stable\"", "stable latency legacy argmax"},
    {"Skip", "false"},
    {"RecurrentReuseFactor", "null"},
    {"DepthwiseReuseFactor", "null"},
    {"PointwiseReuseFactor", "null"},
    {"ForwardReuseFactor", "null"},
    {"BackwardReuseFactor", "null"},
    {"ForwardRecurrentReuseFactor", "null"},
    {"BackwardRecurrentReuseFactor", "null"},
    {"Static", "true"},
    {"TableRangePower2", .is_ignored = true},
    {"Direction", .is_ignored = true},
    {"Algorithm", .is_ignored = true},
    {"PoolOp", .is_ignored = true},
    {"ApplyResetGate", .is_ignored = true},
    {"TimeStepLoopParallelism", .is_ignored = true},
    {0},
};

static bool same_letters(const char *a, const char *b, const char *b_end)
{
    for (;; a++, b++) {
        a += strspn(a, "_");
        b += b < b_end ? strspn(b, "_") : 0;
        if (!*a || b >= b_end)
            return !*a && b >= b_end;
        if (tolower((unsigned char)*a) != tolower((unsigned char)*b))
            return false;
    }
}

bool tj_same_key(const char *a, const char *b)
{
    return same_letters(a, b, b + strlen(b));
}

bool tj_has_word(const char *words, const char *word)
{
    for (const char *end; *words; words = end + !!*end) {
        end = strchrnul(words, ' ');
        if (same_letters(word, words, end))
            return true;
    }
    return false;
}

void tj_add_words(tj_arena *arena, tj_strings *list, const char *words)
{
    for (char *rest = *words ? tj_format(arena, "%s", words) : NULL; rest;)
        tj_add_unique(arena, list, strsep(&rest, " "));
}

const tj_layer_kind *tj_find_kind(const char *name)
{
    for (const tj_layer_kind *kind = tj_layer_kinds; kind->name; kind++)
        if (tj_same_key(kind->name, name) || tj_has_word(kind->classes, name))
            return kind;
    return *name == 'Q' || *name == 'H' ? tj_find_kind(name + 1) : NULL; /* QKeras's and HGQ's */
}

bool tj_is_kind(const tj_layer *layer, const char *names)
{
    return tj_has_word(names, layer->kind->name);
}

static const char *kind_by_rank(const tj_node *node, const char *on_lines, const char *on_images)
{
    return tj_rank(node->in[0]) == 3 ? on_lines : on_images;
}

/* Null for a node that only moves data or marks weights. */
static const char *kind_of_operator(const tj_node *node)
{
    static const struct {
        const tj_op *op;
        const char *kind;
    } plain[] = {
        {&tj_op_input, "Input"},
        {&tj_op_dense, "Dense"},
        {&tj_op_matmul, "Dense"},
        {&tj_op_batchnorm, "BatchNormalization"},
        {&tj_op_layernorm, "LayerNormalization"},
        {&tj_op_softmax, "Softmax"},
        {&tj_op_prelu, "PReLU"},
        {&tj_op_leaky_relu, "ParametrizedActivation"},
        {&tj_op_concat, "Concatenate"},
        {&tj_op_rnn, "SimpleRNN"},
        {&tj_op_lstm, "LSTM"},
        {&tj_op_gru, "GRU"},
        {&tj_op_sdpa, "MultiHeadAttention"},
    };
    const tj_op *op = node->op;
    for (int i = 0; i < TJ_COUNT(plain); i++)
        if (op == plain[i].op)
            return plain[i].kind;
    if (op == &tj_op_conv || op == &tj_op_conv_transpose)
        return kind_by_rank(node, "Conv1D", "Conv2D");
    if (op == &tj_op_max_pool || op == &tj_op_avg_pool)
        return kind_by_rank(node, "Pooling1D", "Pooling2D");
    if (op == &tj_op_mean || op == &tj_op_reduce)
        return kind_by_rank(node, "GlobalPooling1D", "GlobalPooling2D");
    if (op == &tj_op_gather && node->in[0]->blob)
        return "Embedding";
    if (!node->input_count || tj_read_of(node) || op == &tj_op_map[TJ_CAST])
        return NULL;
    if ((op->traits & TJ_ELEMENTWISE) != TJ_ELEMENTWISE)
        return "Other";
    return op->atom && node->input_count > 1 ? "Merge" : "Activation";
}

tj_layer tj_layer_of(const tj_node *node)
{
    const tj_attr *index = tj_note(node, "index");
    const char *kind = tj_text_note(node, "kind", NULL);
    tj_layer layer = {node->layer ? node->layer : node->op->name, tj_text_note(node, "class", NULL),
                      tj_text_note(node, "part_of", NULL),        tj_text_note(node, "part", NULL),
                      kind ? tj_find_kind(kind) : NULL,           index ? (int)index->i : 0};
    if (!layer.kind && layer.class_name)
        layer.kind = tj_find_kind(layer.class_name);
    if (node->op == &tj_op_softmax && layer.kind && tj_is_kind(&layer, "Activation"))
        layer.kind = NULL;
    if (!layer.kind)
        layer.kind = tj_find_kind(kind_of_operator(node) ? kind_of_operator(node) : "Reshape");
    layer.class_name = layer.class_name ? layer.class_name : layer.kind->name;
    return layer;
}

/* Without a class, a layer is of the kind of its weightiest node. */
static int weight_of(const tj_layer *layer)
{
    return tj_is_kind(layer, "Reshape")      ? 0
           : tj_is_kind(layer, "Activation") ? 2
           : tj_is_kind(layer, "Merge")      ? 1
                                             : 3;
}

static const char *part_of_layer(const tj_node *node, const tj_layer *layer)
{
    if (layer->part_of && !strncmp(layer->name, layer->part_of, strlen(layer->part_of))
        && layer->name[strlen(layer->part_of)] == '_')
        return layer->name + strlen(layer->part_of) + 1;
    const tj_attr *reverse = tj_find_attr(node->attrs, node->op->attr_count, "reverse");
    if (reverse && tj_is_kind(layer, "Bidirectional"))
        return reverse->i ? "backward" : "forward";
    return NULL;
}

tj_layers tj_name_layers(const tj_graph *graph)
{
    tj_arena *arena = graph->module->arena;
    tj_layers layers = {0};
    tj_table places = {0}; /* by name: the index */
    for (int i = 0; i < graph->inputs.count; i++)
        graph->inputs.at[i]->node->layer = tj_input_name(graph, i);
    for (int round = 0; round < 2; round++) {
        TJ_EACH_NODE(node, graph) {
            if (node == graph->output || node->op == &tj_op_const)
                continue;
            if (!node->layer)
                node->layer = tj_format(arena, "%s_%d", node->op->name, layers.count + 1);
            tj_layer own = tj_layer_of(node);
            int **index = (int **)tj_table_slot(arena, &places, own.name, strlen(own.name));
            if (!*index) {
                TJ_PUSH(arena, layers, own);
                *index = tj_copy(arena, &layers.count, sizeof(int));
            }
            tj_layer *layer = &layers.at[**index - 1];
            *layer = weight_of(&own) > weight_of(layer) && !round ? own : *layer;
            layer->index = **index;
            const char *part = part_of_layer(node, layer);
            layer->part = layer->part_of ? part : NULL;
            if (round && part)
                tj_annotate(node, TJ_TEXT("part", part));
            if (round) {
                tj_annotate(node, TJ_TEXT("kind", layer->kind->name));
                tj_annotate(node, TJ_INT("index", layer->index));
            }
        }
    }
    return layers;
}

bool tj_is_computed(const tj_node *node)
{
    return node->op != &tj_op_input && node->op != &tj_op_const && node->op != &tj_op_output;
}

bool tj_same_layer(const tj_node *a, const tj_node *b)
{
    return tj_is_computed(a) && tj_is_computed(b) && a->layer && b->layer
           && !strcmp(a->layer, b->layer);
}
