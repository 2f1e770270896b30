#include "driver/samples.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CELLS = 256 };

bool tj_is_table_file(const char *path)
{
    return tj_has_suffix(path, ".dat") || tj_has_suffix(path, ".csv") || tj_has_suffix(path, ".tsv")
           || tj_has_suffix(path, ".txt");
}

tj_status tj_samples_read(tj_arena *arena, const char *path, tj_named_tensors *arrays)
{
    if (!tj_is_table_file(path))
        return tj_numpy_read(arena, path, arrays);
    tj_bytes file;
    *arrays = (tj_named_tensors){0};
    TJ_TRY(tj_read_file(arena, path, &file));
    TJ_PUSH(arena, *arrays, (tj_named_tensor){0});
    return tj_wrap(tj_table_parse(arena, file, &arrays->at->tensor), "reading %s", path);
}

tj_status tj_sample_port(tj_arena *arena, const char *name, const tj_value *value,
                         tj_named_tensors *ports)
{
    const tj_dims *shape = tj_shape(value);
    tj_named_tensor port = {name, {value->type.elem, 1, {1}}};
    bool has_batch = shape->count && (!tj_is_number(shape->at[0]) || shape->at[0]->number == 1);
    for (int axis = has_batch; axis < shape->count; axis++) {
        if (!tj_is_number(shape->at[axis]) || port.tensor.rank == TJ_MAX_RANK)
            return tj_fail(arena, "\"%s\" is %s: pin its sizes with --shape", name,
                           tj_type_text(arena, &value->type));
        port.tensor.dims[port.tensor.rank++] = shape->at[axis]->number;
    }
    TJ_PUSH(arena, *ports, port);
    return TJ_OK;
}

/* Fills `to` from `width` elements of each row, where the rows of `from` are `stride` apart. */
static tj_status copy_columns(tj_arena *arena, const tj_tensor *from, int64_t first, int64_t width,
                              int64_t stride, tj_tensor *to)
{
    TJ_TRY(tj_tensor_allocate(arena, to));
    tj_keep_blob(arena, to->blob);
    tj_cell cells[CELLS];
    for (int64_t done = 0, total = tj_tensor_count(to); done < total;) {
        int count = (int)tj_min(CELLS, width - done % width);
        tj_load_cells(from->elem, from->blob->data, done / width * stride + first + done % width, 1,
                      count, cells);
        for (int i = 0; i < count; i++)
            cells[i] = tj_convert(cells[i], from->elem, to->elem);
        tj_store_cells(to->elem, to->blob->data, done, 1, count, cells);
        done += count;
    }
    return TJ_OK;
}

tj_tensor tj_view_of(tj_arena *arena, const trijet_array *array)
{
    tj_tensor tensor = {TJ_ELEM(array->dtype), array->rank, .blob = TJ_NEW(arena, tj_blob, 1)};
    memcpy(tensor.dims, array->dims, sizeof tensor.dims);
    *tensor.blob = (tj_blob){1, trijet_array_bytes(array), array->data};
    return tensor;
}

tj_status tj_tensor_convert(tj_arena *arena, const tj_tensor *from, tj_elem elem, tj_tensor *to)
{
    tj_tensor source = *from;
    *to = source;
    to->elem = elem;
    return copy_columns(arena, &source, 0, tj_tensor_count(&source), 0, to);
}

/* The sizes from an axis on, but for those that are 1. */
static const char *sizes_text(tj_arena *arena, const tj_tensor *tensor, int first_axis)
{
    tj_strings sizes = {0};
    for (int axis = first_axis; axis < tensor->rank; axis++)
        if (tensor->dims[axis] != 1)
            TJ_PUSH(arena, sizes, tj_format(arena, "%lld", (long long)tensor->dims[axis]));
    return sizes.count ? tj_join(arena, &sizes, " x ") : "1";
}

/* Samples have the port's shape, or are flat. Others of its size have their axes mixed up. */
static tj_status fit(tj_arena *arena, const tj_tensor *array, const tj_named_tensor *port,
                     tj_tensor *samples)
{
    int64_t size = tj_tensor_count(&port->tensor);
    const char *wanted = sizes_text(arena, &port->tensor, 1), *given = sizes_text(arena, array, 1);
    if (strcmp(given, wanted) != 0 && strcmp(sizes_text(arena, array, 0), wanted) != 0
        && (array->rank != 2 || array->dims[1] != size))
        return tj_fail(arena, "a sample of \"%s\" has %s numbers, and those given have %s",
                       port->name, wanted, given);
    *samples = port->tensor;
    samples->dims[0] = tj_tensor_count(array) / tj_max(size, 1);
    return copy_columns(arena, array, 0, tj_tensor_count(array), 0, samples);
}

static tj_status split(tj_arena *arena, const tj_tensor *table, const tj_named_tensors *ports,
                       tj_tensor *samples)
{
    int64_t width = 0, first = 0;
    for (int i = 0; i < ports->count; i++)
        width += tj_tensor_count(&ports->at[i].tensor);
    if (table->rank != 2 || table->dims[1] != width)
        return tj_fail(arena,
                       "side by side, the %d tensors of a sample have %lld numbers, and "
                       "those given have %s",
                       ports->count, (long long)width, sizes_text(arena, table, 1));
    for (int i = 0; i < ports->count; i++) {
        int64_t size = tj_tensor_count(&ports->at[i].tensor);
        samples[i] = ports->at[i].tensor;
        samples[i].dims[0] = table->dims[0];
        TJ_TRY(copy_columns(arena, table, first, size, width, &samples[i]));
        first += size;
    }
    return TJ_OK;
}

/* numpy.savez calls its nameless arrays arr_0, arr_1, ... */
static const tj_tensor *array_for(tj_arena *arena, const tj_named_tensors *arrays,
                                  const tj_named_tensors *ports, int port)
{
    for (int i = 0; i < arrays->count; i++)
        if (arrays->at[i].name && !strcmp(arrays->at[i].name, ports->at[port].name))
            return &arrays->at[i].tensor;
    if (arrays->count != ports->count)
        return NULL;
    const char *name = arrays->at[port].name;
    return !name || arrays->count == 1 || !strcmp(name, tj_format(arena, "arr_%d", port))
               ? &arrays->at[port].tensor
               : NULL;
}

tj_status tj_samples_arrange(tj_arena *arena, const tj_named_tensors *arrays,
                             const tj_named_tensors *ports, tj_tensor **samples)
{
    tj_tensor *result = *samples = TJ_NEW(arena, tj_tensor, ports->count);
    if (arrays->count == 1 && !arrays->at->name && ports->count > 1)
        return split(arena, &arrays->at->tensor, ports, result);
    for (int i = 0; i < ports->count; i++) {
        const char *name = ports->at[i].name;
        const tj_tensor *array = array_for(arena, arrays, ports, i);
        if (!array)
            return tj_fail(arena, "there is no array for \"%s\"", name);
        TJ_TRY(fit(arena, array, &ports->at[i], &result[i]));
        if (result[i].dims[0] != result->dims[0])
            return tj_fail(arena, "\"%s\" has %lld samples, and \"%s\" has %lld", ports->at->name,
                           (long long)result->dims[0], name, (long long)result[i].dims[0]);
    }
    return TJ_OK;
}

/* Short where that reads back as the same double. */
static void print_number(tj_text *text, double number)
{
    char digits[32];
    snprintf(digits, sizeof digits, "%.15g", number);
    if (strtod(digits, NULL) != number)
        snprintf(digits, sizeof digits, "%.17g", number);
    tj_append(text, digits, strlen(digits));
}

const char *tj_samples_text(tj_arena *arena, const tj_tensor *samples, int count)
{
    tj_text text = {.arena = arena};
    for (int64_t row = 0; count && row < samples->dims[0]; row++) {
        for (int i = 0; i < count; i++) {
            int64_t size = tj_tensor_count(&samples[i]) / samples->dims[0];
            for (int64_t at = 0; at < size; at++) {
                tj_append(&text, " ", i || at);
                print_number(&text, tj_tensor_at(&samples[i], row * size + at));
            }
        }
        tj_append(&text, "\n", 1);
    }
    return tj_string(&text);
}
