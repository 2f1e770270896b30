#include <stdlib.h>

#include "ir/fixed.h"

tj_blob *tj_blob_new(size_t size)
{
    enum { HEADER = 32 };
    tj_blob *blob = malloc(HEADER + size);
    if (blob)
        *blob = (tj_blob){.references = 1, .size = size, .data = (char *)blob + HEADER};
    return blob;
}

tj_blob *tj_blob_hold(tj_blob *blob)
{
    blob->references++;
    return blob;
}

void tj_blob_drop(tj_blob *blob)
{
    if (blob && --blob->references == 0)
        free(blob);
}

int64_t tj_tensor_count(const tj_tensor *tensor)
{
    int64_t count = 1;
    for (int i = 0; i < tensor->rank; i++)
        count *= tensor->dims[i];
    return count;
}

tj_status tj_tensor_allocate(tj_arena *arena, tj_tensor *tensor)
{
    double bytes = tj_elem_size(tensor->elem);
    for (int i = 0; i < tensor->rank; i++) {
        if (tensor->dims[i] < 0)
            return tj_fail(arena, "a tensor has the negative size %lld",
                           (long long)tensor->dims[i]);
        bytes *= (double)tensor->dims[i];
    }
    if (bytes > (double)TJ_MAX_TENSOR_BYTES)
        return tj_fail(arena, "a tensor of %.3g bytes exceeds the limit of 1 TiB", bytes);
    tensor->blob = tj_blob_new((size_t)bytes);
    return tensor->blob ? TJ_OK : tj_fail(arena, "out of memory for a tensor of %.3g bytes", bytes);
}

double tj_tensor_at(const tj_tensor *tensor, int64_t position)
{
    if (tensor->elem.kind == TJ_FIXED)
        return tj_from_fixed(tj_raw_at(tensor, position), tensor->elem, TJ_ELEM(TJ_F64)).f;
    tj_cell cell;
    tj_load_cells(tensor->elem, tensor->blob->data, position, 1, 1, &cell);
    return tj_is_float(tensor->elem) ? cell.f : tj_convert(cell, tensor->elem, TJ_ELEM(TJ_F64)).f;
}

static void drop_blob(void *blob)
{
    tj_blob_drop(blob);
}

void tj_keep_blob(tj_arena *arena, tj_blob *blob)
{
    tj_defer(arena, drop_blob, blob);
}
