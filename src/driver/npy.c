/* The .npy format: a magic string, a version, a Python dict that describes the array, its bytes. */
#include <stdlib.h>
#include <string.h>

#include "driver/numpy.h"

#define MAGIC "\x93NUMPY"
#define BIG_ENDIAN_HOST (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__)

enum { VERSION_AT = 6, LENGTH_AT = 8, HEADER_ALIGNMENT = 64 };

/* By kind. NumPy has no bfloat16, and ml_dtypes saves its own as two plain bytes. */
static const char *const codes[] = {"f4", "f8", "f2", "V2", "i1", "i2", "i4",
                                    "i8", "u1", "u2", "u4", "u8", "b1"};

typedef struct {
    bool swapped, column_major;
} layout;

static const char *value_of(const char *header, const char *key)
{
    const char *at = strstr(header, key);
    at = at ? strchr(at, ':') : NULL;
    return at ? at + 1 + strspn(at + 1, " ") : "";
}

static tj_status parse_type(tj_arena *arena, const char *text, tj_elem *elem, layout *how)
{
    if (*text != '\'' && *text != '"')
        return tj_fail(arena, "it does not hold plain numbers");
    char order = *++text;
    text += order && strchr("<>|=", order);
    how->swapped = order == (BIG_ENDIAN_HOST ? '<' : '>');
    const char *code = tj_copy(arena, text, strcspn(text, "'\""));
    for (*elem = TJ_ELEM(0); elem->kind < TJ_COUNT(codes); elem->kind++)
        if (!strcmp(codes[elem->kind], code))
            return TJ_OK;
    return tj_fail(arena, "its type, \"%s\", is not a float, an integer or bool", code);
}

static bool parse_shape(const char *text, tj_tensor *tensor)
{
    if (*text++ != '(')
        return false;
    while (*(text += strspn(text, " ,L")) != ')') { /* Python 2 wrote 3L */
        if (*text < '0' || *text > '9' || tensor->rank == TJ_MAX_RANK)
            return false;
        tensor->dims[tensor->rank++] = strtoll(text, (char **)&text, 10);
    }
    return true;
}

/* Leaves the array's bytes in `file`. */
static tj_status parse_header(tj_arena *arena, tj_bytes *file, tj_tensor *tensor, layout *how)
{
    const unsigned char *bytes = file->data;
    if (file->size < LENGTH_AT + 4 || memcmp(bytes, MAGIC, VERSION_AT) != 0)
        return tj_fail(arena, "it is not a .npy or .npz file");
    if (bytes[VERSION_AT] < 1 || bytes[VERSION_AT] > 3)
        return tj_fail(arena, "version %d of the .npy format is unknown", bytes[VERSION_AT]);
    size_t start = LENGTH_AT + (bytes[VERSION_AT] == 1 ? 2 : 4), length = 0;
    for (size_t at = start; at-- > LENGTH_AT;)
        length = length << 8 | bytes[at];
    if (length > file->size - start)
        return tj_fail(arena, "its header is cut short");
    const char *header = tj_copy(arena, bytes + start, length);
    *file = (tj_bytes){bytes + start + length, file->size - start - length};
    const char *order = value_of(header, "fortran_order");
    how->column_major = !strncmp(order, "True", 4);
    if ((!how->column_major && strncmp(order, "False", 5) != 0)
        || !parse_shape(value_of(header, "shape"), tensor))
        return tj_fail(arena, "its header is not valid, or has more than %d axes", TJ_MAX_RANK);
    return parse_type(arena, value_of(header, "descr"), &tensor->elem, how);
}

/* Walks the file in its own order, in which the first axis may be the fastest. */
static void rearrange(const char *from, const tj_tensor *tensor, layout how)
{
    int size = tj_elem_size(tensor->elem);
    int64_t index[TJ_MAX_RANK] = {0}, count = tj_tensor_count(tensor);
    for (int64_t i = 0; i < count; i++, from += size) {
        int64_t place = how.column_major ? 0 : i;
        for (int axis = 0; how.column_major && axis < tensor->rank; axis++)
            place = place * tensor->dims[axis] + index[axis];
        char *to = (char *)tensor->blob->data + place * size;
        for (int byte = 0; byte < size; byte++)
            to[byte] = from[how.swapped ? size - 1 - byte : byte];
        for (int axis = 0; axis < tensor->rank && ++index[axis] == tensor->dims[axis]; axis++)
            index[axis] = 0;
    }
}

tj_status tj_npy_parse(tj_arena *arena, tj_bytes file, tj_tensor *tensor)
{
    layout how = {0};
    *tensor = (tj_tensor){0};
    TJ_TRY(parse_header(arena, &file, tensor, &how));
    double wanted = tj_elem_size(tensor->elem);
    for (int axis = 0; axis < tensor->rank; axis++)
        wanted *= (double)tensor->dims[axis];
    if (wanted != (double)file.size)
        return tj_fail(arena, "it has %zu bytes of data, and its shape needs %.0f", file.size,
                       wanted);
    TJ_TRY(tj_tensor_allocate(arena, tensor));
    tj_keep_blob(arena, tensor->blob);
    if (how.swapped || how.column_major)
        rearrange(file.data, tensor, how);
    else
        memcpy(tensor->blob->data, file.data, file.size);
    return TJ_OK;
}

tj_bytes tj_npy_header(tj_arena *arena, const tj_tensor *tensor)
{
    tj_text text = {.arena = arena};
    tj_append(&text, MAGIC "\1\0\0\0", LENGTH_AT + 2);
    tj_print(&text, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
             BIG_ENDIAN_HOST ? '>' : '<',
             tj_is_code(tensor->elem) ? "V1" : codes[tensor->elem.kind]);
    for (int axis = 0; axis < tensor->rank; axis++)
        tj_print(&text, "%lld, ", (long long)tensor->dims[axis]);
    tj_print(&text, ")}");
    tj_print(&text, "%*s\n", (int)(HEADER_ALIGNMENT - 1 - text.length % HEADER_ALIGNMENT), "");
    size_t length = text.length - LENGTH_AT - 2;
    text.chars[LENGTH_AT] = (char)(length & 0xff);
    text.chars[LENGTH_AT + 1] = (char)(length >> 8);
    return (tj_bytes){text.chars, text.length};
}
