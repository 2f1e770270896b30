/* Lines, blocks and loops of a layer's function. */
#include <string.h>

#include "codegen/c_text.h"
#include "targets/fpga/hls/layer.h"

void tj_hls_line(tj_hls_layer *layer, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    tj_print(&layer->code, "%*s%s\n", 4 * layer->indent, "",
             tj_vformat(layer->arena, format, arguments));
    va_end(arguments);
}

void tj_hls_open(tj_hls_layer *layer, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    tj_hls_line(layer, "%s {", tj_vformat(layer->arena, format, arguments));
    va_end(arguments);
    layer->indent++;
}

const char *tj_hls_variable(tj_hls_layer *layer, const char *stem)
{
    return tj_format(layer->arena, "%s%d", stem, ++layer->variable_count);
}

tj_hls_depth tj_hls_here(const tj_hls_layer *layer)
{
    return (tj_hls_depth){layer->indent, layer->axis_count, layer->elements.count};
}

void tj_hls_back_to(tj_hls_layer *layer, tj_hls_depth depth)
{
    while (layer->indent > depth.indent) {
        layer->indent--;
        tj_hls_line(layer, "}");
    }
    layer->axis_count = depth.axis_count;
    layer->elements.count = depth.element_count;
}

tj_expr tj_hls_axis(tj_hls_layer *layer, const char *code, int64_t extent)
{
    tj_exprs *pool = layer->design->exprs;
    if (layer->axis_count == TJ_MAX_AXES) {
        tj_hls_refuse(layer->design, "its loops nest more than %d deep", TJ_MAX_AXES);
        return tj_number(pool, 0);
    }
    layer->axis_names[layer->axis_count] = code;
    return tj_axis(pool, layer->axis_count++, tj_number(pool, extent));
}

tj_expr tj_hls_loop(tj_hls_layer *layer, int64_t extent, int64_t interval)
{
    if (extent == 1)
        return tj_number(layer->design->exprs, 0);
    const char *i = tj_format(layer->arena, "i%d", layer->axis_count);
    if (interval == TJ_HLS_UNROLLED)
        tj_hls_line(layer, "#pragma hls_unroll yes");
    else if (interval != TJ_HLS_ROLLED)
        tj_hls_line(layer, "#pragma hls_pipeline_init_interval %" PRId64, interval);
    tj_hls_open(layer, "for (int %s = 0; %s < %" PRId64 "; %s++)", i, i, extent, i);
    if (interval == TJ_HLS_UNROLLED)
        tj_hls_line(layer, "#pragma HLS UNROLL");
    else if (interval != TJ_HLS_ROLLED)
        tj_hls_line(layer, "#pragma HLS PIPELINE II=%" PRId64, interval);
    return tj_hls_axis(layer, i, extent);
}

int64_t tj_hls_pace(const tj_hls_layer *layer)
{
    return layer->takes_turns ? TJ_HLS_ROLLED : layer->interval;
}

/* A layer that buffers takes a cycle for each pixel; any other does all at once. */
void tj_hls_extend(tj_hls_layer *layer, tj_dims *index, const tj_dims *shape, int spared)
{
    tj_dims pixels = tj_dims_range(shape, 0, (int)tj_max(0, shape->count - 1));
    int innermost = layer->buffers && pixels.count ? tj_last_long_axis(&pixels) : -1;
    for (int axis = index->count; axis < shape->count - spared; axis++) {
        int64_t interval = axis > innermost ? TJ_HLS_UNROLLED : axis == innermost;
        tj_dims_push(index, tj_hls_loop(layer, shape->at[axis]->number, interval));
    }
}

const char *tj_hls_expr(const tj_hls_layer *layer, tj_expr e)
{
    char *code = tj_format(layer->arena, "%s", tj_c_expr(e, layer->axis_names));
    for (char *at; (at = strstr(code, "+ -"));) { /* as people write it */
        *at = '-';
        memmove(at + 2, at + 3, strlen(at + 3) + 1);
    }
    bool is_bracketed = e->kind == TJ_EXPR_SUM && !tj_is_number(e);
    return is_bracketed ? tj_format(layer->arena, "%.*s", (int)strlen(code) - 2, code + 1) : code;
}

const char *tj_hls_inside(const tj_hls_layer *layer, const tj_dims *index, const tj_dims *shape)
{
    tj_strings tests = {0};
    for (int i = 0; i < index->count; i++) {
        const char *at = tj_hls_expr(layer, index->at[i]);
        int64_t size = shape->at[i]->number;
        if (index->at[i]->low < 0)
            TJ_PUSH(layer->arena, tests, tj_format(layer->arena, "%s >= 0", at));
        if (index->at[i]->high >= (double)size)
            TJ_PUSH(layer->arena, tests, tj_format(layer->arena, "%s < %" PRId64, at, size));
    }
    return tests.count ? tj_join(layer->arena, &tests, " && ") : NULL;
}

const char *tj_hls_registers(tj_hls_layer *layer, const char *type, const char *stem, int64_t count)
{
    const char *name = tj_hls_variable(layer, stem);
    tj_hls_line(layer, "%s %s[%" PRId64 "];", type, name, tj_max(count, 1));
    tj_hls_line(layer, "#pragma HLS ARRAY_PARTITION variable=%s complete", name);
    return name;
}
