/* Random numbers: a hash of the seed, the model's count of ticks, and each element's position. */
#include <math.h>

#include "import/onnx/node.h"

static tj_value *times(tj_builder *b, tj_value *x, uint64_t factor)
{
    return tj_mul(b, x, tj_size_scalar(b, tj_number(b->exprs, (int64_t)factor), x->type.elem));
}

static tj_value *folded(tj_builder *b, tj_value *x, int shift)
{
    return tj_map2(b, TJ_XOR, x, tj_with_number(b, TJ_SHIFT_RIGHT, x, shift));
}

/* The output function of SplitMix64, at a number of steps from a start. */
static tj_value *mixed(tj_builder *b, tj_value *start, tj_value *steps)
{
    tj_value *x =
        tj_add(b, start, times(b, tj_cast(b, steps, start->type.elem), 0x9e3779b97f4a7c15));
    x = times(b, folded(b, x, 30), 0xbf58476d1ce4e5b9);
    return folded(b, times(b, folded(b, x, 27), 0x94d049bb133111eb), 31);
}

/* In [0, 1), with as many bits as the type has. */
static tj_value *uniform(tj_builder *b, tj_onnx_node *n, tj_dims shape, tj_elem elem)
{
    double seed = tj_onnx_float(n, "seed", 0);
    tj_value *start = tj_scalar(b, TJ_ELEM(TJ_U64), (double)(tj_hash(&seed, sizeof seed, 0) >> 11));
    start = mixed(b, start, TJ_APPLY(b, &tj_op_tick, NULL));
    tj_dims index = tj_own_index(b, shape.count);
    tj_value *bits = mixed(b, start, tj_index(b, shape, tj_flatten(b->exprs, &shape, &index)));
    int digits = elem.kind == TJ_F64 ? 53 : 24;
    bits = tj_cast(b, tj_with_number(b, TJ_SHIFT_RIGHT, bits, 64 - digits), TJ_ELEM(TJ_I64));
    bits = tj_cast(b, bits, TJ_ELEM(elem.kind == TJ_F64 ? TJ_F64 : TJ_F32));
    return tj_with_number(b, TJ_MUL, bits, ldexp(1, -digits));
}

static tj_type type_to_make(tj_builder *b, tj_onnx_node *n)
{
    tj_type type =
        n->in[0] ? n->in[0]->type : (tj_type){.shape = tj_onnx_list(n, TJ_ONNX_NO_INPUT, "shape")};
    int64_t code = tj_onnx_int(n, "dtype", 0);
    type.elem = code ? tj_onnx_elem(b, code) : type.elem;
    return type;
}

static tj_value *stretched(tj_builder *b, tj_value *x, double scale, double shift, tj_elem elem)
{
    return tj_cast(b, tj_with_number(b, TJ_ADD, tj_with_number(b, TJ_MUL, x, scale), shift), elem);
}

static tj_value *import_uniform(tj_builder *b, tj_onnx_node *n)
{
    tj_type type = type_to_make(b, n);
    double low = tj_onnx_float(n, "low", 0), high = tj_onnx_float(n, "high", 1);
    return stretched(b, uniform(b, n, type.shape, type.elem), high - low, low, type.elem);
}

/* By the Box-Muller transform. */
static tj_value *import_normal(tj_builder *b, tj_onnx_node *n)
{
    tj_type type = type_to_make(b, n);
    tj_value *u = uniform(b, n, type.shape, type.elem);
    tj_value *radius = tj_map(b, TJ_LOG, tj_sub(b, tj_like(b, u, 1), u));
    radius = tj_map(b, TJ_SQRT, tj_with_number(b, TJ_MUL, radius, -2));
    tj_value *angle = tj_with_number(b, TJ_MUL, uniform(b, n, type.shape, type.elem), 2 * M_PI);
    return stretched(b, tj_mul(b, radius, tj_map(b, TJ_COS, angle)), tj_onnx_float(n, "scale", 1),
                     tj_onnx_float(n, "mean", 0), type.elem);
}

static tj_value *import_bernoulli(tj_builder *b, tj_onnx_node *n)
{
    tj_type type = type_to_make(b, n);
    tj_value *chance = tj_widen(b, n->in[0]);
    return tj_cast(b, tj_map2(b, TJ_LESS, uniform(b, n, type.shape, chance->type.elem), chance),
                   type.elem);
}

/* A sample is the number of running sums that a random share of the whole has reached. */
static tj_value *import_multinomial(tj_builder *b, tj_onnx_node *n)
{
    tj_value *x = tj_cast(b, n->in[0], TJ_ELEM(TJ_F64));
    if (tj_rank(x) != 2)
        return tj_reject(b, "its input must have two axes");
    tj_value *sums = TJ_APPLY(b, &tj_op_cumsum, TJ_IN(TJ_APPLY(b, &tj_op_softmax, TJ_IN(x))));
    tj_dims shape = TJ_DIMS(tj_dim(x, 0), tj_number(b->exprs, tj_onnx_int(n, "sample_size", 1)));
    tj_value *goals = uniform(b, n, shape, x->type.elem);
    goals = tj_unsqueeze(b, tj_mul(b, goals, tj_reduce(b, TJ_MAX, sums, 2)), 2);
    tj_value *is_reached = tj_map2(b, TJ_LESS_EQUAL, tj_unsqueeze(b, sums, 1), goals);
    tj_elem elem = tj_onnx_elem(b, tj_onnx_int(n, "dtype", 6));
    return tj_squeeze(b, tj_reduce(b, TJ_ADD, tj_cast(b, is_reached, elem), 4), 4);
}

const tj_onnx_rule tj_onnx_random_rules[] = {
    {"Bernoulli", import_bernoulli, 1, 1},
    {"Multinomial", import_multinomial, 1, 1},
    {"RandomNormal", import_normal, 0, 0},
    {"RandomNormalLike", import_normal, 1, 1},
    {"RandomUniform", import_uniform, 0, 0},
    {"RandomUniformLike", import_uniform, 1, 1},
    {0},
};
