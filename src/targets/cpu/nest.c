/* The generators for groups with no product in them: loop nests, scatters, and plugins' kernels. */
#include <math.h>

#include "codegen/c_text.h"
#include "ir/maps.h"
#include "targets/cpu/element.h"

enum {
    ENOUGH_TASKS = 256,
    SHORT_ROW = 4, /* of bytes, such as a pixel's colours, which move faster one by one */

    ROW_BLOCK = 1024, /* a long row is split into tasks of this many elements */
};

/* Axes before `tasks_end` number the tasks. Those from `row_start` on form the row that the
 * innermost loop runs along. Those between get a loop each. */
typedef struct {
    int tasks_end, row_start;
    bool splits_row;
} nesting;

static tj_emitter *write_loops(tj_kernel *kernel, nesting n)
{
    const tj_dims *shape = tj_shape(kernel->result);
    tj_dims leading = tj_dims_range(shape, 0, n.tasks_end),
            trailing = tj_dims_range(shape, n.row_start, shape->count);
    tj_expr row = tj_product(kernel->exprs, &trailing);
    tj_expr blocks =
        n.splits_row ? tj_ceil_over(row, ROW_BLOCK) : tj_least(row, tj_number(kernel->exprs, 1));
    kernel->tasks = tj_times(tj_product(kernel->exprs, &leading), blocks);

    tj_emitter *e = tj_emitter_new(kernel);
    tj_expr task = tj_variable(e, "task", kernel->tasks);
    tj_dims index = tj_unflatten(&leading, n.splits_row ? tj_over(task, blocks) : task);
    for (int axis = n.tasks_end; axis < n.row_start; axis++)
        tj_dims_push(&index, tj_open_loop(e, shape->at[axis], NULL, NULL, false));
    tj_expr first = tj_scaled(tj_modulo(task, blocks), ROW_BLOCK);
    const char *from = n.splits_row ? tj_code_for(e, first) : NULL;
    const char *to =
        n.splits_row ? tj_code_for(e, tj_least(tj_offset(first, ROW_BLOCK), row)) : NULL;
    tj_kind kind = kernel->result->type.elem.kind;
    bool by_lanes = kind == TJ_F32 || kind == TJ_BOOL
                    || (tj_has_narrow_lanes(kernel, kernel->result) && row->high > SHORT_ROW);
    tj_dims in_row = tj_unflatten(&trailing, tj_open_loop(e, row, from, to, by_lanes));
    for (int i = 0; i < in_row.count; i++)
        tj_dims_push(&index, in_row.at[i]);
    tj_emit_store(e, &index);
    while (e->scope->parent)
        tj_close_scope(e);
    return e;
}

/* Trial runs show where reductions land, and whether a longer row stays in whole vectors. */
static nesting choose_nesting(const tj_kernel *kernel)
{
    const tj_dims *shape = tj_shape(kernel->result);
    int last = tj_last_long_axis(shape);
    tj_kernel trial = *kernel;
    const tj_emitter *plain = write_loops(&trial, (nesting){0, last});
    int free_axes = (int)tj_min(plain->shallowest_reduce, last + 1);
    nesting n = {0, last};
    bool is_ragged =
        shape->count
        && !tj_equals(tj_modulo(shape->at[last], tj_number(kernel->exprs, 4 * kernel->isa->lanes)),
                      0);
    while (is_ragged && free_axes > last && n.row_start > 0) {
        trial = *kernel;
        if (write_loops(&trial, (nesting){0, n.row_start - 1})->lane_loops)
            break;
        n.row_start--;
    }
    double tasks = 1;
    for (; n.tasks_end < tj_min(n.row_start, free_axes) && tasks < ENOUGH_TASKS; n.tasks_end++)
        tasks *= tj_is_number(shape->at[n.tasks_end]) ? (double)shape->at[n.tasks_end]->number : 1;
    tj_dims row = tj_dims_range(shape, n.row_start, shape->count);
    n.splits_row = free_axes > last && n.tasks_end == n.row_start && tasks < ENOUGH_TASKS
                   && tj_product(kernel->exprs, &row)->high > ROW_BLOCK;
    return n;
}

/* About a cycle for each vector that is loaded, stored or computed; more for the hard functions. */
static void estimate_work(tj_kernel *kernel, bool is_by_lane)
{
    tj_expr steps = tj_scaled(tj_count(kernel->result), 4);
    TJ_EACH_NODE(node, kernel->call->regions[0]) {
        if (node->op != &tj_op_reduce && node->op->atom != TJ_ATOM_MAP)
            continue;
        tj_expr count = tj_count(node->op == &tj_op_reduce ? node->in[0] : node->out);
        bool is_hard = tj_fn_of(node) >= TJ_SQRT && tj_fn_of(node) <= TJ_ATANH;
        steps = tj_plus(steps, tj_scaled(count, is_hard ? 10 : node->op == &tj_op_reduce ? 3 : 1));
        kernel->flops = tj_plus(kernel->flops, count);
    }
    kernel->work = tj_over_int(steps, is_by_lane ? 2 : kernel->isa->lanes);
}

/* Maps, and reductions within a task, of an input that has the result's shape. */
static void offer_units(tj_kernel *kernel, nesting n)
{
    tj_dims row = tj_dims_range(tj_shape(kernel->result), n.tasks_end, TJ_MAX_RANK);
    const tj_graph *region = kernel->call->regions[0];
    if (n.splits_row || !tj_dims_static(&row) || tj_product(kernel->exprs, &row)->number == 0)
        return;
    bool is_local = region->inputs.count
                    && tj_dims_equal(tj_shape(region->inputs.at[0]), tj_shape(kernel->result));
    TJ_EACH_NODE(node, region)
        is_local &=
            node->op == &tj_op_reduce
                ? !(tj_attr_axes(node, "axes") & ((1U << n.tasks_end) - 1))
                : node->op->atom == TJ_ATOM_MAP || !node->input_count || !node->output_count;
    int64_t floats = tj_product(kernel->exprs, &row)->number;
    tj_kernel_offer_units(kernel,
                          (tj_units){1, 1, floats, is_local ? region->inputs.at[0] : NULL, floats});
}

static tj_status write_nest(tj_kernel *kernel, const char *config)
{
    (void)config;
    nesting n = choose_nesting(kernel);
    tj_emitter *e = write_loops(kernel, n);
    offer_units(kernel, n);
    estimate_work(kernel, e->lane_loops
                              || (kernel->result->type.elem.kind != TJ_F32
                                  && !tj_has_narrow_lanes(kernel, kernel->result)));
    tj_kernel_render(kernel, "nest", &(tj_hole){"body", tj_take_code(e)}, 1);
    return TJ_OK;
}

static tj_dims open_loops(tj_emitter *e, const tj_value *value)
{
    tj_dims index = {0};
    for (int axis = 0; axis < tj_rank(value); axis++)
        tj_dims_push(&index, tj_open_loop(e, tj_dim(value, axis), NULL, NULL, false));
    return index;
}

/* One task, since later updates must win. */
static tj_status write_scatter(tj_kernel *kernel, const char *config)
{
    (void)config;
    const tj_node *node = kernel->anchor;
    tj_elem elem = node->out->type.elem;
    tj_emitter *e = tj_emitter_new(kernel);
    tj_statement(e, "__builtin_memcpy(p0, %s, sizeof *p0 * (uint64_t)%s);",
                 tj_kernel_operand_name(kernel, node->in[0]), tj_code_for(e, tj_count(node->out)));
    tj_open_scope(e, true);
    e->scope->header = tj_format(e->arena, "if (%s > 0) ", tj_code_for(e, tj_count(node->in[1])));
    tj_dims index = open_loops(e, node->in[1]), target = tj_emit_positions(e, node, 2, &index);
    const char *update = tj_emit_element(e, node->in[1], &index).code;
    const char *place =
        tj_format(e->arena, "p0[%s]",
                  tj_code_for(e, tj_flatten(kernel->exprs, tj_shape(node->out), &target)));
    if (tj_fn_of(node) != TJ_FN_COUNT) {
        tj_statement(e, "const %s old = %s;", tj_c_type(elem),
                     tj_c_from_storage(e->arena, elem, place));
        update =
            tj_c_function(e->arena, tj_fn_of(node), elem, elem, (const char *[]){"old", update});
    }
    tj_statement(e, "%s = %s;", place, tj_c_to_storage(e->arena, elem, update));
    while (e->scope->parent)
        tj_close_scope(e);
    kernel->tasks = tj_number(kernel->exprs, 1);
    kernel->work = tj_count(node->out);
    tj_kernel_render(kernel, "nest", &(tj_hole){"body", tj_take_code(e)}, 1);
    return TJ_OK;
}

static tj_status write_custom(tj_kernel *kernel, const char *config)
{
    (void)config;
    const tj_node *node = kernel->anchor;
    tj_text parameters = {.arena = kernel->arena}, arguments = {.arena = kernel->arena};
    for (int i = 0; i < node->input_count; i++) {
        tj_print(&parameters, "const %s *in%d, ", tj_c_storage_type(node->in[i]->type.elem), i);
        tj_print(&arguments, "%s, ", tj_kernel_operand_name(kernel, node->in[i]));
    }
    tj_print(&parameters, "%s *out", tj_c_storage_type(node->out->type.elem));
    tj_print(&arguments, "p0");
    kernel->tasks = tj_number(kernel->exprs, 1);
    kernel->work = kernel->flops = tj_count(node->out);
    const tj_hole holes[] = {{"parameters", parameters.chars},
                             {"arguments", arguments.chars},
                             {"body", tj_note(node, "cpu_kernel")->text}};
    tj_kernel_render(kernel, "custom", holes, TJ_COUNT(holes));
    return TJ_OK;
}

static bool supports(const tj_generator *self, const tj_node *call)
{
    const tj_node *anchor = tj_cpu_anchor(call);
    if (self == &tj_cpu_nest.generator || !anchor)
        return self == &tj_cpu_nest.generator && !anchor;
    return self == &tj_cpu_scatter.generator ? anchor->op == &tj_op_write
                                             : tj_note(anchor, "cpu_kernel") != NULL;
}

static void one_config(const tj_generator *self, const tj_node *call, tj_configs *configs)
{
    (void)self;
    tj_kernel kernel = tj_kernel_for(call);
    estimate_work(&kernel, false);
    TJ_PUSH(kernel.arena, *configs, (tj_config){"", tj_estimate(kernel.work)});
}

const tj_cpu_generator tj_cpu_nest = {{"nest", supports, one_config, tj_note_config}, write_nest};
const tj_cpu_generator tj_cpu_scatter = {{"scatter", supports, one_config, tj_note_config},
                                         write_scatter};
const tj_cpu_generator tj_cpu_custom = {{"custom", supports, one_config, tj_note_config},
                                        write_custom};
