/* Codes packed into words, and the block formats of GGUF. */
#include "import/onnx/node.h"

/* Groups of `digits` codes below `radix` are numbers of `width` bits, laid end to end. */
typedef struct {
    int64_t radix, digits;
    int width;
} grouping;

static grouping read_grouping(tj_builder *b, tj_onnx_node *n)
{
    int64_t bits = tj_onnx_int(n, "bits", 0), limit = 1;
    grouping g = {tj_onnx_int(n, "radix", 0), tj_onnx_int(n, "group_size", 0)};
    bool is_valid = !bits != !g.radix && !g.radix == !g.digits && bits >= 0 && bits <= 8;
    g = is_valid && bits ? (grouping){INT64_C(1) << bits, 1} : g;
    is_valid &= g.radix >= 2 && g.radix <= 256 && g.digits >= 1;
    for (int64_t i = 0; is_valid && i < g.digits; i++)
        is_valid = !__builtin_mul_overflow(limit, g.radix, &limit);
    if (is_valid)
        return (grouping){g.radix, g.digits, 64 - __builtin_clzll((uint64_t)limit - 1)};
    tj_reject(b, "it needs bits from 1 to 8, or a radix and a group_size that fit 63 bits");
    return (grouping){2, 1, 1};
}

static tj_value *place_values(tj_builder *b, int64_t radix, int64_t digits)
{
    tj_value *places = tj_index(b, TJ_NUMBERS(b->exprs, digits), tj_at(b, 0));
    return tj_map2(b, TJ_POW, tj_like(b, places, (double)radix), places);
}

/* Along the last axis: each number as so many digits, and each so many digits as a number. */
static tj_value *to_digits(tj_builder *b, tj_value *x, int64_t radix, int64_t digits)
{
    x = tj_unsqueeze(b, tj_cast(b, x, TJ_ELEM(TJ_I64)), -1);
    x = tj_with_number(b, TJ_REM, tj_div(b, x, place_values(b, radix, digits)), (double)radix);
    return tj_merge_axes(b, x, tj_rank(x) - 2, tj_rank(x));
}

static tj_value *from_digits(tj_builder *b, tj_value *x, int64_t radix, int64_t digits)
{
    int last = (int)tj_max(tj_rank(x) - 1, 0);
    tj_expr count = tj_ceil_over(tj_dim(x, last), digits);
    x = tj_pad_axis(b, tj_cast(b, x, TJ_ELEM(TJ_I64)), last, tj_number(b->exprs, 0),
                    tj_minus(tj_scaled(count, digits), tj_dim(x, last)), 0);
    x = tj_split_axis(b, x, last, count, tj_number(b->exprs, digits));
    x = tj_mul(b, x, place_values(b, radix, digits));
    return tj_squeeze(b, tj_reduce(b, TJ_ADD, x, 2U << last), 2U << last);
}

static tj_value *import_pack(tj_builder *b, tj_onnx_node *n)
{
    grouping g = read_grouping(b, n);
    int axis = tj_onnx_own_axis(n, -1);
    tj_elem word = tj_onnx_elem(b, tj_onnx_int(n, "output_type", 2));
    if (word.kind != TJ_U8 && word.kind != TJ_U32)
        return tj_reject(b, "output_type must be uint8 or uint32");
    tj_value *x = from_digits(b, tj_move_axis(b, n->in[0], axis, -1), g.radix, g.digits);
    x = from_digits(b, to_digits(b, x, 2, g.width), 2, tj_stored_bits(word));
    return tj_move_axis(b, tj_cast(b, x, word), -1, axis);
}

static tj_value *import_unpack(tj_builder *b, tj_onnx_node *n)
{
    grouping g = read_grouping(b, n);
    int axis = tj_onnx_own_axis(n, -1), bits = tj_stored_bits(n->in[0]->type.elem);
    tj_dims count = tj_onnx_shape(n, 1, "count");
    if (count.count != 1 || bits > 32)
        return tj_reject(b, "it needs words of at most 32 bits, and one count");
    tj_value *x = tj_move_axis(b, n->in[0], axis, -1);
    tj_expr needed = tj_ceil_over(tj_scaled(tj_ceil_over(count.at[0], g.digits), g.width), bits);
    tj_require_equal(b, tj_dim(x, -1), needed, "the numbers of words given and needed");
    if (g.digits == 1 && bits % g.width == 0) {
        x = tj_unpack(b, x, g.width, count.at[0]);
    } else {
        x = to_digits(b, from_digits(b, to_digits(b, x, 2, bits), 2, g.width), g.radix, g.digits);
        x = tj_narrow(b, x, -1, tj_number(b->exprs, 0), count.at[0]);
    }
    return tj_move_axis(b, tj_cast(b, x, TJ_ELEM(TJ_U8)), -1, axis);
}

/* Fields of `bits` bits in `length` bytes of a block. Each run of `run` bytes holds its lowest
 * fields first, then its next ones. A length of 0 stands for none. */
typedef struct {
    int at, length, bits, run;
} field;

typedef enum { NO_SCALES, NIBBLES, SIGNED_BYTES, SIX_BITS, SPLIT_32 } scale_form;

/* An element is d * scale * (low + high * 2^low.bits - zero) + m * offset, where d and m are f16,
 * and a run of elements shares its scale and its offset. */
typedef struct {
    const char *name;
    int elements, bytes, d, m; /* m is 0 if there is none */
    field low, high;
    int zero;
    scale_form scales;
    int scales_at;
    const double *table; /* of the values that the codes stand for */
} block_format;

static const double uneven[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                1,    13,   25,  38,  53,  69,  89,  113};
static const double e2m1[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6};

static const block_format formats[] = {
    {"gguf:q4_0", 32, 18, 0, 0, {2, 16, 4, 16}, .zero = 8},
    {"gguf:q4_1", 32, 20, 0, 2, {4, 16, 4, 16}},
    {"gguf:q5_0", 32, 22, 0, 0, {6, 16, 4, 16}, {2, 4, 1, 1}, 16},
    {"gguf:q5_1", 32, 24, 0, 2, {8, 16, 4, 16}, {4, 4, 1, 1}},
    {"gguf:q8_0", 32, 34, 0, 0, {2, 32, 8, 1}},
    {"gguf:q8_1", 32, 36, 0, 0, {4, 32, 8, 1}},
    {"gguf:q2_0", 64, 18, 0, 0, {2, 16, 2, 1}, .zero = 1},
    {"gguf:tq2_0", 256, 66, 64, 0, {0, 64, 2, 32}, .zero = 1},
    {"gguf:q2_k", 256, 84, 80, 82, {16, 64, 2, 32}, .scales = NIBBLES},
    {"gguf:q3_k", 256, 110, 108, 0, {32, 64, 2, 32}, {0, 32, 1, 32}, 4, SPLIT_32, 96},
    {"gguf:q4_k", 256, 144, 0, 2, {16, 128, 4, 32}, {0}, 0, SIX_BITS, 4},
    {"gguf:q5_k", 256, 176, 0, 2, {48, 128, 4, 32}, {16, 32, 1, 32}, 0, SIX_BITS, 4},
    {"gguf:q6_k", 256, 210, 208, 0, {0, 128, 4, 64}, {128, 64, 2, 32}, 32, SIGNED_BYTES, 192},
    {"gguf:iq4_nl", 32, 18, 0, 0, {2, 16, 4, 16}, .table = uneven},
    {"gguf:mxfp4", 32, 17, 0, 0, {1, 16, 4, 16}, .table = e2m1},
};

static tj_value *bytes_at(tj_builder *b, tj_value *blocks, int at, int length)
{
    return tj_narrow(b, blocks, 1, tj_number(b->exprs, at), tj_number(b->exprs, length));
}

/* As f32[blocks, fields]. Whole bytes are signed. */
static tj_value *fields(tj_builder *b, tj_value *blocks, field f)
{
    tj_value *x = tj_split_axis(b, bytes_at(b, blocks, f.at, f.length), 1,
                                tj_number(b->exprs, f.length / f.run), tj_number(b->exprs, f.run));
    x = tj_merge_axes(b, tj_move_axis(b, tj_bit_fields(b, x, f.bits), 3, 2), 1, 4);
    return tj_cast(b, f.bits == 8 ? tj_bitcast(b, x, TJ_ELEM(TJ_I8)) : x, TJ_ELEM(TJ_F32));
}

static tj_value *joined_fields(tj_builder *b, tj_value *blocks, field low, field high, int zero)
{
    tj_value *x = fields(b, blocks, low);
    if (high.length)
        x = tj_add(b, x, tj_with_number(b, TJ_MUL, fields(b, blocks, high), 1 << low.bits));
    return tj_with_number(b, TJ_SUB, x, zero);
}

static tj_value *half_at(tj_builder *b, tj_value *blocks, int at)
{
    tj_value *bits =
        tj_cast(b, from_digits(b, bytes_at(b, blocks, at, 2), 256, 2), TJ_ELEM(TJ_U16));
    return tj_widen(b, tj_bitcast(b, bits, TJ_ELEM(TJ_F16)));
}

/* Eight numbers of six bits: four in the low bits of four bytes, and four that have the rest of
 * those bytes on top of a nibble. */
static tj_value *six_bit_numbers(tj_builder *b, tj_value *blocks, int at, int which)
{
    tj_value *own = bytes_at(b, blocks, at + 4 * which, 4), *parts[2];
    tj_value *nibbles =
        tj_with_number(b, TJ_SHIFT_RIGHT, bytes_at(b, blocks, at + 8, 4), 4 * which);
    tj_value *top = tj_with_number(b, TJ_MUL, tj_with_number(b, TJ_SHIFT_RIGHT, own, 6), 16);
    parts[0] = tj_with_number(b, TJ_AND, own, 63);
    parts[1] = tj_add(b, tj_with_number(b, TJ_AND, nibbles, 15), top);
    return tj_cast(b, tj_concat(b, parts, 2, 1), TJ_ELEM(TJ_F32));
}

/* The scales, or with `which` the offsets, as [blocks, runs]. */
static tj_value *run_numbers(tj_builder *b, tj_value *blocks, const block_format *f, int which)
{
    int at = f->scales_at;
    switch (f->scales) {
    case NIBBLES: return bytes_at(b, fields(b, blocks, (field){at, 16, 4, 16}), 16 * which, 16);
    case SIGNED_BYTES: return fields(b, blocks, (field){at, 16, 8, 1});
    case SIX_BITS: return six_bit_numbers(b, blocks, at, which);
    case SPLIT_32:
        return joined_fields(b, blocks, (field){at, 8, 4, 8}, (field){at + 8, 4, 2, 4}, 32);
    default: return tj_scalar(b, TJ_ELEM(TJ_F32), which ? -1 : 1);
    }
}

static tj_value *decode_blocks(tj_builder *b, tj_value *blocks, const block_format *f)
{
    tj_value *x = joined_fields(b, blocks, f->low, f->high, f->zero), *d;
    if (f->table) {
        tj_value *table = tj_constant_from(b, x->type.elem, TJ_NUMBERS(b->exprs, 16), f->table);
        x = tj_gather(b, table, tj_cast(b, x, TJ_ELEM(TJ_U8)), 0);
    }
    if (f->table == e2m1)
        d = tj_widen(b, tj_bitcast(b, bytes_at(b, blocks, 0, 1), TJ_ELEM(TJ_F8E8M0)));
    else
        d = half_at(b, blocks, f->d);
    tj_value *scales = tj_mul(b, d, run_numbers(b, blocks, f, 0));
    x = tj_split_axis(b, x, 1, tj_dim(scales, 1), tj_over(tj_dim(x, 1), tj_dim(scales, 1)));
    x = tj_mul(b, x, tj_unsqueeze(b, scales, 2));
    if (!f->m)
        return x;
    tj_value *m = half_at(b, blocks, f->m);
    return tj_sub(b, x, tj_unsqueeze(b, tj_mul(b, m, run_numbers(b, blocks, f, 1)), 2));
}

static tj_value *import_dequantize_packed(tj_builder *b, tj_onnx_node *n)
{
    const char *name = tj_onnx_text(n, "format", "");
    const block_format *f = formats;
    while (strcmp(f->name, name) != 0)
        if (++f == formats + TJ_COUNT(formats))
            return tj_reject(b, "the format \"%s\" is not supported", name);
    tj_dims shape = tj_onnx_list(n, TJ_ONNX_NO_INPUT, "shape");
    if (!shape.count || shape.at[shape.count - 1]->number % f->elements
        || n->in[0]->type.elem.kind != TJ_U8)
        return tj_reject(b, "it needs bytes, and rows of whole blocks of %d", f->elements);
    tj_expr count = tj_over_int(tj_product(b->exprs, &shape), f->elements);
    tj_value *blocks = tj_reshape(b, n->in[0], TJ_DIMS(count, tj_number(b->exprs, f->bytes)));
    tj_value *y = tj_reshape(b, decode_blocks(b, blocks, f), shape);
    return tj_cast(b, y, tj_onnx_elem(b, tj_onnx_int(n, "output_dtype", 1)));
}

const tj_onnx_rule tj_onnx_packing_rules[] = {
    {"DequantizePacked", import_dequantize_packed, 1, 1},
    {"Pack", import_pack, 1, 1},
    {"Unpack", import_unpack, 2, 2},
    {0},
};
