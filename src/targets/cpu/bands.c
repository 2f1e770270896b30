/* Chains of kernels that run band by band: expand, depthwise and project by rows of an image, or a
 * whole small model by tiles of a large batch. The kernels stay as they are; only a window of each
 * tensor between them exists, in a thread's scratch. */
#include <math.h>
#include <stdlib.h>

#include "codegen/c_text.h"
#include "ir/view.h"
#include "targets/cpu/program.h"

enum { HEADER_FLOATS = 128, MAX_LENGTH = 16, LEAST_STEP_FLOATS = 2048, LEAST_UNITS_PER_THREAD = 4 };

/* As shares: of the cache for a chain, and for a tensor worth one; and of lines computed twice. */
static const double CACHE_SHARE = 0.8, LEAST_TENSOR = 0.125, MOST_OVERLAP = 0.08;

void tj_kernel_offer_units(tj_kernel *kernel, tj_units units)
{
    const tj_value *source = units.slide ? units.slide->in[0] : units.source;
    bool is_sole_use = !units.slide || units.slide->out->use_count == 1;
    for (; source && kernel->anchor && tj_is_relabel(source->node); source = source->node->in[0])
        is_sole_use &= source->use_count == 1;
    for (const tj_value *value = kernel->anchor ? kernel->anchor->out : NULL;
         value && value != kernel->result; value = value->uses->node->out)
        if (value->uses->node->op == &tj_op_transpose)
            return;
    if (units.slide) {
        tj_dims image = tj_dims_range(tj_shape(units.slide->out), 1, TJ_MAX_RANK),
                input = tj_dims_range(tj_shape(units.slide->in[0]), 1, TJ_MAX_RANK);
        is_sole_use &= tj_dims_static(&image) && tj_dims_static(&input)
                       && tj_dims_static(tj_attr_dims(units.slide, "before"));
    }
    bool is_input = source && tj_is(source, &tj_op_input) && source->type.elem.kind == TJ_F32;
    units.source =
        is_input && is_sole_use && (!kernel->anchor || source->use_count == 1) ? source : NULL;
    kernel->units = units;
}

/* A slide along its first axis of position. A line is all that shares one index of that axis. */
typedef struct {
    int64_t lines, in_lines; /* of one image */
    int64_t rows, in_floats; /* in one line */
    int64_t stride, top, span;
} course;

static course course_of(const tj_node *slide)
{
    const tj_value *x = slide->in[0];
    tj_dims across = tj_dims_range(tj_shape(slide->out), 2, tj_rank(x) - 1),
            in_line = tj_dims_range(tj_shape(x), 2, TJ_MAX_RANK);
    return (course){tj_dim(slide->out, 1)->number,
                    tj_dim(x, 1)->number,
                    tj_product(x->exprs, &across)->number,
                    tj_product(x->exprs, &in_line)->number,
                    tj_window_entry(slide, "strides", 0, 1),
                    tj_window_entry(slide, "before", 0, 0),
                    (tj_window_entry(slide, "window", 0, 1) - 1)
                            * tj_window_entry(slide, "dilations", 0, 1)
                        + 1};
}

/* Where in its source the data for one row of a kernel's result starts, or ends. */
static tj_expr source_edge(const tj_units *units, tj_expr row, bool is_end)
{
    if (!units->slide)
        return tj_scaled(tj_offset(row, is_end), units->source_floats);
    course c = course_of(units->slide);
    tj_expr line = tj_over_int(row, c.rows), y = tj_modulo(line, tj_number(row->pool, c.lines));
    tj_expr in_y = tj_offset(tj_scaled(y, c.stride), (is_end ? c.span : 0) - c.top);
    in_y = tj_least(tj_greatest(in_y, tj_number(row->pool, 0)), tj_number(row->pool, c.in_lines));
    return tj_scaled(tj_plus(tj_scaled(tj_over_int(line, c.lines), c.in_lines), in_y), c.in_floats);
}

/* A bound on the floats of its source that so many units need, wherever they start. */
static int64_t reach(const tj_units *units, int64_t count)
{
    if (!units->slide)
        return count * units->rows * units->source_floats;
    course c = course_of(units->slide);
    int64_t lines = tj_ceil_div(count * units->rows, c.rows) + (units->rows % c.rows != 0);
    return (tj_ceil_div((lines - 1) * c.in_lines, c.lines) + llabs(c.lines * c.stride - c.in_lines)
            + c.span + llabs(c.top))
           * c.in_floats;
}

static int64_t unit_floats(const tj_kernel *kernel)
{
    return kernel->units.rows * kernel->units.row_floats;
}

static tj_expr row_count(const tj_kernel *kernel)
{
    return tj_over_int(tj_count(kernel->result), kernel->units.row_floats);
}

/* Sets the capacity of each band but the last, and returns the last kernel's units in a step. */
static int64_t size_bands(const tj_function *chain, int length, int64_t *capacities)
{
    int64_t step = tj_ceil_div(LEAST_STEP_FLOATS,
                               tj_max(reach(&chain[length - 1].kernel.units, 1), 1)),
            units = step;
    for (int i = length - 2; i >= 0; i--) {
        int64_t unit = unit_floats(&chain[i].kernel);
        units = tj_ceil_div(reach(&chain[i + 1].kernel.units, units), unit) + 1;
        capacities[i] = (units * unit / 32 + 2) * 32;
    }
    return step;
}

/* All that a chain touches again and again must fit the cache, and the lines that two threads both
 * compute must be few. */
static bool is_worth_chaining(const tj_function *chain, int length)
{
    const tj_module *module = chain->kernel.call->graph->module;
    const tj_kernel *last = &chain[length - 1].kernel;
    int threads = tj_cpu_threads(module);
    if (length > MAX_LENGTH
        || row_count(last)->high < (double)(last->units.rows * threads * LEAST_UNITS_PER_THREAD))
        return false;
    int64_t capacities[MAX_LENGTH] = {0};
    size_bands(chain, length, capacities);
    double bytes = 0, overlap = 0;
    for (int i = 0; i < length; i++) {
        const tj_kernel *k = &chain[i].kernel;
        if (!tj_is_number(k->scratch_floats))
            return false;
        bytes += 4.0 * (double)(capacities[i] + k->scratch_floats->number);
        for (int n = 0; n < k->operands.count; n++)
            bytes += k->operands.at[n].blob ? (double)k->operands.at[n].blob->size : 0;
        if (i && k->units.slide) {
            course c = course_of(k->units.slide);
            overlap += (double)(tj_max(c.span - c.stride, 0) * (threads - 1)) / (double)c.in_lines;
        }
    }
    return bytes <= CACHE_SHARE * tj_cpu_isa(module)->cache_bytes && overlap <= MOST_OVERLAP;
}

/* The bytes that pass from one kernel to the next, if it could take them in bands; else 0. */
static double link_bytes(const tj_function *before)
{
    const tj_kernel *k = &before->kernel, *next = &before[1].kernel;
    if (!k->units.rows || !next->units.source || k->can_fault || next->can_fault
        || k->result->type.elem.kind != TJ_F32)
        return 0;
    const tj_value *passed = tj_call_argument(next->call, next->units.source);
    for (; passed != k->call->out && tj_is_view(passed->node) && passed->use_count == 1;)
        passed = passed->node->in[0];
    if (passed != k->call->out || passed->use_count != 1)
        return 0;
    /* A batch of tiny samples may be huge in any call. */
    const tj_module *module = k->call->graph->module;
    bool is_open = !k->units.slide && !next->units.slide && row_count(k)->kind == TJ_EXPR_SYMBOL
                   && !tj_cpu_is_microcontroller(module);
    double bytes = 4 * (is_open ? tj_count(passed)->high : tj_typical(tj_count(passed)));
    return bytes / tj_cpu_threads(module) >= tj_cpu_isa(module)->cache_bytes * LEAST_TENSOR ? bytes
                                                                                            : 0;
}

bool *tj_find_chains(tj_arena *arena, const tj_function *kernels, int count)
{
    bool *continues = TJ_NEW(arena, bool, count);
    double *bytes = TJ_NEW(arena, double, count);
    for (int i = 0; i + 1 < count; i++)
        bytes[i] = link_bytes(&kernels[i]);
    /* Within each run of possible links, the largest tensors first. */
    for (int begin = 0, end = 0; begin < count; begin = ++end) {
        while (bytes[end] > 0 && end - begin < 4 * MAX_LENGTH)
            end++;
        for (int round = begin; round < end; round++) {
            int link = begin;
            for (int i = begin; i < end; i++)
                link = bytes[i] > bytes[link] ? i : link;
            int first = link, last = link + 1;
            while (first > 0 && continues[first - 1])
                first--;
            while (continues[last])
                last++;
            continues[link] = is_worth_chaining(&kernels[first], last - first + 1);
            bytes[link] = 0;
        }
    }
    return continues;
}

static void write_need(tj_text *text, const tj_function *chain, int i, int64_t offset,
                       int64_t capacity)
{
    const tj_kernel *k = &chain[i].kernel;
    const char *const names[] = {tj_format(k->arena, "bands[%d].from", i),
                                 tj_format(k->arena, "bands[%d].to", i)};
    tj_expr first_row = tj_scaled(tj_axis(k->exprs, 0, NULL), k->units.rows);
    tj_expr last_row =
        tj_offset(tj_least(tj_scaled(tj_axis(k->exprs, 1, NULL), k->units.rows), row_count(k)), -1);
    tj_print(text,
             "if (%s < %s)\n    rt_band_need(&bands[%d], scratch + %lld, %lld, %lld,\n        "
             "%s,\n        %s);\n",
             names[0], names[1], i - 1, (long long)offset, (long long)capacity,
             (long long)unit_floats(&chain[i - 1].kernel),
             tj_c_expr(source_edge(&k->units, first_row, false), names),
             tj_c_expr(source_edge(&k->units, last_row, true), names));
}

static const char *band_origin(tj_arena *arena, int i, const int64_t *offsets)
{
    return tj_format(arena, "rt_band_origin(&bands[%d], scratch + %lld)", i, (long long)offsets[i]);
}

tj_function tj_chain_function(const tj_program *program, const tj_function *chain, int length)
{
    tj_arena *arena = program->arena;
    tj_function whole = {.kernel = chain[length - 1].kernel, .parts = chain, .part_count = length};
    tj_kernel *all = &whole.kernel;
    int64_t capacities[MAX_LENGTH], offsets[MAX_LENGTH] = {HEADER_FLOATS},
                                    step = size_bands(chain, length, capacities), scratch = 0;
    for (int i = 1; i < length; i++)
        offsets[i] = offsets[i - 1] + capacities[i - 1];
    tj_text prototypes = {.arena = arena}, needs = prototypes, runs = prototypes;
    all->operands = (tj_kernel_operands){0};
    all->work = all->flops = tj_number(all->exprs, 0);
    for (int i = 0; i < length; i++) {
        const tj_kernel *k = &chain[i].kernel;
        tj_strings operands = {0};
        TJ_PUSH(arena, operands,
                i + 1 < length ? band_origin(arena, i, offsets) : "call->operands[0]");
        for (const tj_kernel_operand *operand = k->operands.at;
             operand < k->operands.at + k->operands.count; operand++) {
            bool is_band = i && operand->value == k->units.source;
            if (!is_band)
                TJ_PUSH(arena, all->operands, *operand);
            TJ_PUSH(arena, operands,
                    is_band ? band_origin(arena, i - 1, offsets)
                            : tj_format(arena, "call->operands[%d]", all->operands.count));
        }
        tj_print(&prototypes, "%s", tj_function_prototype(program, chain[i].number));
        tj_print(
            &runs,
            "if (bands[%d].from < bands[%d].to)\n    %s_kernel_%d(&(rt_call){(void *const[]){%s}, "
            "call->sizes, call->fault, 0},\n"
            "        bands[%d].from * %lld, rt_min(bands[%d].to * %lld, %s), scratch + %lld);\n",
            i, i, program->name, chain[i].number, tj_join(arena, &operands, ", "), i,
            (long long)k->units.tasks, i, (long long)k->units.tasks, tj_c_expr(k->tasks, NULL),
            (long long)offsets[length - 1]);
        if (i + 1 < length)
            write_need(&needs, chain, length - 1 - i, offsets[length - 2 - i],
                       capacities[length - 2 - i]);
        all->work = tj_plus(all->work, k->work);
        all->flops = tj_plus(all->flops, k->flops);
        scratch = tj_max(scratch, k->scratch_floats->number);
    }
    all->tasks = tj_ceil_over(row_count(all), all->units.rows);
    all->scratch_floats = tj_number(all->exprs, offsets[length - 1] + scratch);
    const tj_hole holes[] = {{"name", TJ_KERNEL_NAME}, {"prototypes", prototypes.chars},
                             {"sizes", all->sizes},    {"length", .number = length},
                             {"step", .number = step}, {"needs", needs.chars},
                             {"runs", runs.chars}};
    all->source = tj_render(arena, "cpu/templates/bands.c.in", holes, TJ_COUNT(holes));
    return whole;
}
