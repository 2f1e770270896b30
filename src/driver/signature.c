/* Reading and describing a model's inputs and outputs. */
#include <string.h>

#include "driver/model.h"
#include "trijet/tensor.h"

_Static_assert((int)TRIJET_BOOL == (int)TJ_BOOL && (int)TRIJET_DTYPE_COUNT == (int)TJ_KIND_COUNT
                   && (int)TRIJET_MAX_RANK == (int)TJ_MAX_RANK,
               "a dtype is a kind of element");

const char *trijet_dtype_name(trijet_dtype dtype)
{
    static const char *const names[TRIJET_DTYPE_COUNT] = {"float32",        "float64",
                                                          "float16",        "bfloat16",
                                                          "int8",           "int16",
                                                          "int32",          "int64",
                                                          "uint8",          "uint16",
                                                          "uint32",         "uint64",
                                                          "bool",           "unknown",
                                                          "float8_e4m3fn",  "float8_e4m3fnuz",
                                                          "float8_e5m2",    "float8_e5m2fnuz",
                                                          "float8_e8m0fnu", "float6_e2m3fn",
                                                          "float6_e3m2fn",  "float4_e2m1fn",
                                                          "int4",           "uint4",
                                                          "int2",           "uint2"};
    return (unsigned)dtype < TRIJET_DTYPE_COUNT ? names[dtype] : "unknown";
}

size_t trijet_array_bytes(const trijet_array *array)
{
    if ((unsigned)array->dtype >= TRIJET_DTYPE_COUNT || (unsigned)array->rank > TRIJET_MAX_RANK)
        return SIZE_MAX;
    size_t bytes = (size_t)tj_elem_size(TJ_ELEM(array->dtype));
    for (int axis = 0; axis < array->rank; axis++)
        if (__builtin_mul_overflow(bytes, array->dims[axis], &bytes))
            bytes = SIZE_MAX;
    return bytes;
}

const char *tj_port_text(tj_arena *arena, const trijet_port *port)
{
    tj_strings sizes = {0};
    for (int axis = 0; axis < port->rank; axis++)
        TJ_PUSH(arena, sizes,
                port->dim_names[axis] ? port->dim_names[axis]
                                      : tj_format(arena, "%lld", (long long)port->dims[axis]));
    return tj_format(arena, "%s[%s]", trijet_dtype_name(port->dtype), tj_join(arena, &sizes, ", "));
}

const char *tj_array_text(tj_arena *arena, const trijet_array *array)
{
    if ((unsigned)array->rank > TRIJET_MAX_RANK)
        return tj_format(arena, "an array of rank %d", array->rank);
    trijet_port port = {.dtype = array->dtype, .rank = array->rank};
    memcpy(port.dims, array->dims, (size_t)array->rank * sizeof *port.dims);
    return tj_port_text(arena, &port);
}

static bool read_port(const json_t *object, trijet_port *port)
{
    const json_t *shape = json_object_get(object, "shape");
    const char *dtype = tj_json_text(object, "dtype");
    tj_elem elem;
    if (!(port->name = tj_json_text(object, "name")) || !dtype || !tj_elem_parse(&dtype, &elem)
        || !json_is_array(shape) || json_array_size(shape) > TRIJET_MAX_RANK)
        return false;
    port->dtype = elem.kind == TJ_FIXED ? TRIJET_I64 : (trijet_dtype)elem.kind;
    port->rank = (int)json_array_size(shape);
    for (int axis = 0; axis < port->rank; axis++) {
        const json_t *size = json_array_get(shape, (size_t)axis);
        port->dim_names[axis] = json_string_value(size);
        port->dims[axis] = json_is_integer(size) ? json_integer_value(size) : -1;
        if (port->dims[axis] < 0 && !port->dim_names[axis])
            return false;
    }
    return true;
}

tj_status tj_read_ports(tj_arena *arena, const json_t *manifest, const char *key,
                        trijet_port **ports, int *count)
{
    const json_t *list = json_object_get(manifest, key);
    *count = (int)json_array_size(list);
    *ports = TJ_NEW(arena, trijet_port, *count);
    bool valid = json_is_array(list);
    for (int i = 0; i < *count && valid; i++)
        valid = read_port(json_array_get(list, (size_t)i), &(*ports)[i]);
    return valid ? TJ_OK : tj_fail(arena, "the manifest's \"%s\" are not valid", key);
}

static tj_status place_symbols(tj_arena *arena, const json_t *symbols, tj_signature *s)
{
    tj_table uses = {0};
    s->symbol_count = (int)json_array_size(symbols);
    s->symbol_at = tj_alloc(arena, (size_t)s->input_count * sizeof *s->symbol_at);
    s->first_uses = TJ_NEW(arena, tj_input_axis, s->symbol_count);
    for (int i = 0; i < s->symbol_count; i++) {
        const char *name = json_string_value(json_array_get(symbols, (size_t)i));
        s->first_uses[i].input = -1;
        if (name)
            *tj_table_slot(arena, &uses, name, strlen(name)) = &s->first_uses[i];
    }
    for (int i = 0; i < s->input_count; i++) {
        for (int axis = 0; axis < s->inputs[i].rank; axis++) {
            const char *name = s->inputs[i].dim_names[axis];
            if (!name)
                continue;
            tj_input_axis *use = tj_table_get(&uses, name, strlen(name));
            if (!use)
                return tj_fail(arena, "the manifest's \"symbols\" lack \"%s\"", name);
            s->symbol_at[i][axis] = (int)(use - s->first_uses);
            if (use->input < 0)
                *use = (tj_input_axis){i, axis};
        }
    }
    return TJ_OK;
}

tj_status tj_signature_read(tj_arena *arena, const json_t *manifest, tj_signature *signature)
{
    tj_signature *s = signature;
    *s = (tj_signature){0};
    TJ_TRY(tj_read_ports(arena, manifest, "inputs", &s->inputs, &s->input_count));
    TJ_TRY(tj_read_ports(arena, manifest, "outputs", &s->outputs, &s->output_count));
    for (int i = 0; i < s->output_count; i++)
        for (int axis = 0; axis < s->outputs[i].rank; axis++)
            s->outputs_vary |= s->outputs[i].dims[axis] < 0;
    s->is_late = TJ_NEW(arena, bool, s->output_count);
    for (int i = 0; i < s->output_count; i++) {
        const json_t *port = json_array_get(json_object_get(manifest, "outputs"), (size_t)i);
        s->has_late_outputs |= s->is_late[i] = json_is_true(json_object_get(port, "late"));
    }
    return place_symbols(arena, json_object_get(manifest, "symbols"), s);
}
