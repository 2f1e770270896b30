/* ONNX's element types and stored tensors. */
#include "import/onnx/model.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "raw data is used as it is stored");

enum { UNSUPPORTED = -1, EXTERNAL = 1 };

/* In the order of ONNX's codes. */
static const struct {
    const char *name;
    int kind;
} data_types[] = {
    {"undefined", UNSUPPORTED},
    {"float", TJ_F32},
    {"uint8", TJ_U8},
    {"int8", TJ_I8},
    {"uint16", TJ_U16},
    {"int16", TJ_I16},
    {"int32", TJ_I32},
    {"int64", TJ_I64},
    {"string", UNSUPPORTED},
    {"bool", TJ_BOOL},
    {"float16", TJ_F16},
    {"double", TJ_F64},
    {"uint32", TJ_U32},
    {"uint64", TJ_U64},
    {"complex64", UNSUPPORTED},
    {"complex128", UNSUPPORTED},
    {"bfloat16", TJ_BF16},
    {"float8e4m3fn", TJ_F8E4M3FN},
    {"float8e4m3fnuz", TJ_F8E4M3FNUZ},
    {"float8e5m2", TJ_F8E5M2},
    {"float8e5m2fnuz", TJ_F8E5M2FNUZ},
    {"uint4", TJ_U4},
    {"int4", TJ_I4},
    {"float4e2m1", TJ_F4E2M1},
    {"float8e8m0", TJ_F8E8M0},
    {"uint2", TJ_U2},
    {"int2", TJ_I2},
    {"float6e2m3", TJ_F6E2M3},
    {"float6e3m2", TJ_F6E3M2},
};

tj_elem tj_onnx_elem(tj_builder *b, int64_t data_type)
{
    if (data_type < 0 || data_type >= TJ_COUNT(data_types))
        tj_reject(b, "the element type %lld is unknown", (long long)data_type);
    else if (data_types[data_type].kind == UNSUPPORTED)
        tj_reject(b, "the element type %s is not supported", data_types[data_type].name);
    else
        return TJ_ELEM((uint8_t)data_types[data_type].kind);
    return TJ_ELEM(TJ_F32);
}

const char *tj_onnx_type_name(int64_t data_type)
{
    return data_types[data_type > 0 && data_type < TJ_COUNT(data_types) ? data_type : 0].name;
}

int64_t tj_onnx_type_named(const char *name)
{
    int64_t code = TJ_COUNT(data_types) - 1;
    while (code && strcasecmp(data_types[code].name, name) != 0)
        code--;
    return code;
}

const TjOnnx__TensorType *tj_onnx_tensor_type(const TjOnnx__Port *port)
{
    const TjOnnx__Type *type =
        port->type && port->type->maybe ? port->type->maybe->element : port->type;
    return type ? type->tensor : NULL;
}

void tj_onnx_check_size(tj_builder *b, const tj_value *value)
{
    double bytes = tj_elem_size(value->type.elem);
    for (int i = 0; i < tj_rank(value); i++)
        bytes *= tj_dim(value, i)->low > 0 ? tj_dim(value, i)->low : 0;
    if (bytes > (double)TJ_MAX_TENSOR_BYTES)
        tj_reject(b, "a tensor of %.3g bytes exceeds the limit of 1 TiB", bytes);
}

static tj_status read_dims(tj_arena *arena, const TjOnnx__Tensor *proto, tj_tensor *tensor)
{
    if (proto->n_dims > TJ_MAX_RANK)
        return tj_fail(arena, "its rank exceeds the limit of %d", TJ_MAX_RANK);
    double bytes = tj_elem_size(tensor->elem);
    for (; tensor->rank < (int)proto->n_dims; tensor->rank++) {
        int64_t size = tensor->dims[tensor->rank] = proto->dims[tensor->rank];
        if (size < 0)
            return tj_fail(arena, "it has the negative dimension %lld", (long long)size);
        bytes *= (double)tj_max(size, 1);
    }
    if (bytes > (double)TJ_MAX_TENSOR_BYTES)
        return tj_fail(arena, "its dimensions exceed the limit of 1 TiB");
    return TJ_OK;
}

typedef struct {
    const void *data;
    size_t count, width;
} array;

/* Outside raw data, a narrow type lies in the low bytes of a wider one. */
static array typed_data(const TjOnnx__Tensor *proto, tj_elem elem)
{
    switch (elem.kind) {
    case TJ_F32: return (array){proto->float_data, proto->n_float_data, sizeof(float)};
    case TJ_F64: return (array){proto->double_data, proto->n_double_data, sizeof(double)};
    case TJ_I64: return (array){proto->int64_data, proto->n_int64_data, sizeof(int64_t)};
    case TJ_U32:
    case TJ_U64: return (array){proto->uint64_data, proto->n_uint64_data, sizeof(uint64_t)};
    default: return (array){proto->int32_data, proto->n_int32_data, sizeof(int32_t)};
    }
}

static tj_status read_elements(tj_onnx_model *model, const TjOnnx__Tensor *proto, tj_tensor *tensor)
{
    size_t count = (size_t)tj_tensor_count(tensor), width = (size_t)tj_elem_size(tensor->elem);
    if (proto->data_location == EXTERNAL)
        return tj_onnx_read_external(model, proto, count * width, tensor);
    size_t raw_size = proto->raw_data.len;
    if (raw_size && raw_size != count * width)
        return tj_fail(model->arena, "its raw data has %zu bytes, but its shape needs %zu",
                       raw_size, count * width);
    array stored =
        raw_size ? (array){proto->raw_data.data, count, width} : typed_data(proto, tensor->elem);
    if (stored.count != count)
        return tj_fail(model->arena, "its data has %zu elements, but its shape needs %zu",
                       stored.count, count);
    tj_blob *decoded = tj_table_get(&model->blobs, &stored.data, sizeof stored.data);
    if (decoded && decoded->size == count * width) {
        tensor->blob = tj_blob_hold(decoded);
        return TJ_OK;
    }
    TJ_TRY(tj_tensor_allocate(model->arena, tensor));
    for (size_t i = 0; i < count; i++)
        memcpy((char *)tensor->blob->data + i * width, (const char *)stored.data + i * stored.width,
               width);
    return TJ_OK;
}

/* Codes of fewer than 8 bits are stored end to end, except those of 6 outside raw data. */
static tj_status read_contents(tj_onnx_model *model, const TjOnnx__Tensor *proto, tj_tensor *tensor)
{
    TJ_TRY(read_dims(model->arena, proto, tensor));
    int bits = tj_stored_bits(tensor->elem), pitch = bits == 6 && proto->n_int32_data ? 8 : bits;
    if (bits >= 8)
        return read_elements(model, proto, tensor);
    int64_t count = tj_tensor_count(tensor);
    tj_tensor packed = {TJ_ELEM(TJ_U8), 1, {tj_ceil_div(count * pitch, 8)}};
    tj_status status = read_elements(model, proto, &packed);
    status = status ? status : tj_tensor_allocate(model->arena, tensor);
    for (int64_t i = 0; !status && i < count; i++) {
        const uint8_t *at = (const uint8_t *)packed.blob->data + i * pitch / 8;
        int shift = (int)(i * pitch % 8), word = at[0] | (shift + bits > 8 ? at[1] << 8 : 0);
        ((uint8_t *)tensor->blob->data)[i] = (uint8_t)(word >> shift & ((1 << bits) - 1));
    }
    tj_blob_drop(packed.blob);
    return status;
}

tj_value *tj_onnx_constant(tj_builder *b, tj_onnx_model *model, const TjOnnx__Tensor *proto)
{
    bool was_sound = !b->status;
    tj_tensor tensor = {.elem = tj_onnx_elem(b, proto->data_type)};
    if (!b->status)
        b->status = read_contents(model, proto, &tensor);
    if (was_sound && *proto->name)
        b->status = tj_wrap(b->status, "tensor \"%s\"", proto->name);
    tj_value *constant = tj_constant(b, &tensor);
    tj_blob_drop(tensor.blob);
    return constant;
}

/* The indices are positions, or rows of coordinates. */
tj_value *tj_onnx_sparse_constant(tj_builder *b, tj_onnx_model *model,
                                  const TjOnnx__SparseTensor *proto)
{
    if (!proto->values || !proto->indices || proto->n_dims > TJ_MAX_RANK)
        return tj_reject(b, "a sparse tensor is malformed");
    tj_value *values = tj_onnx_constant(b, model, proto->values);
    tj_value *places = tj_onnx_constant(b, model, proto->indices);
    tj_dims shape = tj_numbers(b->exprs, proto->dims, (int)proto->n_dims), strides = {0};
    for (int i = 0; i < shape.count; i++) {
        tj_dims inner = tj_dims_range(&shape, i + 1, shape.count);
        tj_dims_push(&strides, tj_product(b->exprs, &inner));
    }
    if (tj_rank(places) == 2)
        places = tj_matmul(b, places, tj_sizes(b, TJ_NUMBERS(b->exprs, shape.count), strides));
    tj_value *zeros = tj_filled(b, values->type.elem, TJ_DIMS(tj_product(b->exprs, &shape)), 0);
    return tj_reshape(b, tj_put_along(b, zeros, values, places, 0), shape);
}
