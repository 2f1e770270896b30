#include "targets/cuda/program.h"

#include <string.h>

#include "base/template.h"
#include "codegen/c_text.h"
#include "codegen/unpacked.h"
#include "targets/cuda/blas.h"
#include "trijet/text.h"

static const char *size_text(tj_expr size)
{
    return tj_c_expr(size, NULL);
}

/* `function` is null if it needs more shared memory than a block has. */
static tj_status function_for(tj_cuda_program *w, tj_graph *tiles, const tj_gpu_function **function)
{
    tj_arena *arena = w->program.arena;
    const char *key = tj_graph_text(tiles);
    if ((*function = tj_table_get(&w->known, key, strlen(key))))
        return TJ_OK;
    tj_gpu_function *made = TJ_NEW(arena, tj_gpu_function, 1);
    made->tiles = tiles;
    made->number = w->functions.count;
    made->name = tj_format(arena, "%s_kernel_%d", w->program.name, made->number);
    TJ_TRY(tj_emit_tile_kernel(tiles, made->name, &made->code));
    if (made->code.shared_bytes > tj_gpu_of(tiles->module).shared_bytes)
        return TJ_OK;
    TJ_PUSH(arena, w->functions, made);
    *function = *tj_table_slot(arena, &w->known, key, strlen(key)) = made;
    return TJ_OK;
}

static const char *address_of(tj_cuda_program *w, tj_frame *f, tj_argument argument)
{
    tj_program *p = &w->program;
    tj_hold_packed(p->arena, argument.blob);
    w->has_counters |= !argument.value && !argument.blob && !argument.scratch_bytes;
    return argument.value           ? tj_location_of(p, f, argument.value).address
           : argument.blob          ? tj_weights_location(p, argument.blob).address
           : argument.scratch_bytes ? tj_new_buffer(p, argument.scratch_bytes).address
                                    : "run->workspace->counters.bytes";
}

static const char *list_text(tj_arena *arena, const tj_dims *list)
{
    tj_strings items = {0};
    for (int i = 0; i < list->count; i++)
        TJ_PUSH(arena, items, size_text(list->at[i]));
    return list->count ? tj_join(arena, &items, ", ") : "0";
}

static const char *tensor_text(tj_arena *arena, const char *address, const tj_tensor_map *map)
{
    tj_dims box = {0};
    for (int i = 0; i < map->sizes.count; i++)
        tj_dims_push(&box, tj_number(map->offset->pool, map->box[i]));
    return tj_format(arena, "&(rt_tensor){%s + %s, %d, %d, %d, {%s}, {%s}, {%s}}", address,
                     size_text(map->offset), map->elem_size, map->swizzle, box.count,
                     list_text(arena, &map->sizes), list_text(arena, &map->strides),
                     list_text(arena, &box));
}

static const char *step_text(tj_cuda_program *w, tj_frame *f, const tj_stretch *stretch)
{
    const tj_value *result = stretch->calls[stretch->count - 1]->out;
    return tj_format(w->program.arena, "(rt_step){%d, %s, %s}", w->launches.count,
                     tj_location_of(&w->program, f, result).address,
                     size_text(tj_value_bytes(result)));
}

static const tj_node *faulting_call(const tj_stretch *stretch)
{
    for (int i = 0; i < stretch->count; i++)
        TJ_EACH_NODE(node, stretch->calls[i]->regions[0])
            if (tj_read_of(node) && node->input_count > 1)
                return stretch->calls[i];
    return stretch->calls[0];
}

static const char *word_text(tj_cuda_program *w, const tj_stretch *stretch,
                             const tj_tile_parameter *parameter, const char *const *addresses)
{
    tj_program *p = &w->program;
    if (parameter->kind == TJ_PARAMETER_SYMBOL)
        return size_text(p->graph->module->exprs.symbols.at[parameter->number]);
    if (parameter->kind == TJ_PARAMETER_BUFFER)
        return addresses[parameter->number];
    w->can_fault = true;
    return tj_format(p->arena, "run->workspace->faults + %d",
                     tj_index_fault_code(p, faulting_call(stretch)));
}

/* A write changes a copy of its operand. */
static void copy_written(tj_cuda_program *w, tj_frame *f, const tj_node *call)
{
    tj_gpu_kernel kernel = tj_gpu_kernel_for(call);
    if (!kernel.anchor || kernel.anchor->op != &tj_op_write)
        return;
    const tj_value *operand = tj_outer_value(&kernel, kernel.anchor->in[0]);
    const char *from =
        address_of(w, f, (tj_argument){operand->blob ? NULL : operand, operand->blob});
    tj_print(&f->code, "rt_copy(run, %s, %s, (size_t)%s);\n",
             tj_location_of(&w->program, f, call->out).address, from,
             size_text(tj_value_bytes(call->out)));
    w->copies = true;
}

static void write_launch(tj_cuda_program *w, tj_frame *f, tj_gpu_step step, const tj_launch *launch)
{
    tj_arena *arena = w->program.arena;
    const tj_tile_kernel *code = &step.function->code;
    const char **addresses = TJ_NEW(arena, const char *, launch->arguments.count);
    for (int i = 0; i < launch->arguments.count; i++)
        addresses[i] = address_of(w, f, launch->arguments.at[i]);
    copy_written(w, f, step.stretch.calls[0]);
    tj_text fill = {.arena = arena};
    for (const tj_tile_parameter *parameter = code->parameters.at;
         parameter < code->parameters.at + code->parameters.count; parameter++) {
        if (parameter->kind == TJ_PARAMETER_TENSOR_MAP)
            tj_print(&fill, "rt_map(run, words + %d, %s);\n", parameter->offset / 8,
                     tensor_text(arena, addresses[parameter->number], &parameter->map));
        else
            tj_print(&fill, "words[%d] = (uint64_t)(%s);\n", parameter->offset / 8,
                     word_text(w, &step.stretch, parameter, addresses));
    }
    const tj_hole holes[] = {{"word_count", .number = code->parameter_bytes / 8 + 1},
                             {"fill", tj_string(&fill)},
                             {"step", step_text(w, f, &step.stretch)},
                             {"kernel", .number = step.function->number},
                             {"blocks", size_text(code->blocks)}};
    tj_print(&f->code, "%s",
             tj_render(arena, "cuda/templates/launch.c.in", holes, TJ_COUNT(holes)));
}

static const char *library_type(tj_elem elem)
{
    return elem.kind == TJ_F16    ? "RT_BLAS_F16"
           : elem.kind == TJ_BF16 ? "RT_BLAS_BF16"
                                  : "RT_BLAS_F32";
}

static const char *matrix_text(tj_cuda_program *w, tj_frame *f, const tj_gpu_kernel *kernel,
                               const tj_strides *s)
{
    const tj_value *stored = tj_outer_value(kernel, s->base);
    return tj_format(kernel->arena, "{%s + %s, %d, %s, %s}",
                     address_of(w, f, (tj_argument){stored->blob ? NULL : stored, stored->blob}),
                     size_text(tj_scaled(s->offset, tj_elem_size(stored->type.elem))),
                     s->is_along_depth,
                     size_text(s->strides[s->is_along_depth ? TJ_AT_OUTER : TJ_AT_DEPTH]),
                     size_text(s->strides[TJ_AT_BATCH]));
}

static tj_status write_library_call(tj_cuda_program *w, tj_frame *f, const tj_stretch *stretch)
{
    tj_gpu_kernel kernel = tj_gpu_kernel_for(stretch->calls[0]);
    tj_library_product product;
    TJ_TRY(tj_library_product_of(&kernel, &product));
    const char *x = matrix_text(w, f, &kernel, &product.x),
               *weights = matrix_text(w, f, &kernel, &product.w), *step = step_text(w, f, stretch);
    tj_print(&f->code,
             "rt_multiply(run, %s,\n    &(rt_product){%s, %s, %s,\n        %s, %s, %s, %d});\n",
             step,
             list_text(kernel.arena,
                       &TJ_DIMS(product.batches, product.rows, product.columns, product.depth)),
             library_type(product.elem), library_type(kernel.result->type.elem), x, weights,
             tj_location_of(&w->program, f, kernel.call->out).address,
             (int)tj_config_value(tj_note(kernel.call, "config")->text, "offer"));
    w->calls_blas = true;
    return TJ_OK;
}

static tj_status write_stretch(tj_cuda_program *w, tj_frame *f, tj_stretch stretch)
{
    tj_program *p = &w->program;
    const int first_made = f->graph->module->constants.count;
    tj_gpu_step step = {stretch};
    tj_launch launch;
    tj_graph *tiles = NULL;
    const char *layer = stretch.calls[0]->layer ? stretch.calls[0]->layer : "";
    bool is_library = !strcmp(tj_note(stretch.calls[0], "generator")->text, tj_cuda_cublaslt.name);
    TJ_TRY_IN(is_library ? TJ_OK : tj_build_launch(&stretch, &launch, &tiles), "node \"%s\"",
              layer);
    TJ_TRY_IN(tiles ? function_for(w, tiles, &step.function) : TJ_OK, "node \"%s\"", layer);
    if (!is_library && !step.function) {
        int half = stretch.count / 2;
        if (!half)
            return tj_fail(p->arena,
                           "node \"%s\": its kernel needs more shared memory than the GPU has",
                           layer);
        TJ_TRY(write_stretch(w, f,
                             (tj_stretch){stretch.calls, half, stretch.samples, stretch.choices}));
        return write_stretch(w, f,
                             (tj_stretch){stretch.calls + half, stretch.count - half,
                                          stretch.samples, stretch.choices + half});
    }
    tj_end_long_stretch(p, f);
    p->step++;
    if (is_library)
        TJ_TRY(write_library_call(w, f, &stretch));
    else
        write_launch(w, f, step, &launch);
    for (int i = 0; i < stretch.count; i++)
        tj_free_unpacked(stretch.calls[i], first_made);
    TJ_PUSH(p->arena, w->launches, step);
    return TJ_OK;
}

static tj_status write_calls(tj_program *p, tj_frame *f, const tj_nodes *calls)
{
    /* The list is used again for the next kernels, and the launches keep theirs. */
    tj_nodes own = {calls->count
                        ? tj_copy(p->arena, calls->at, (size_t)calls->count * sizeof(tj_node *))
                        : NULL,
                    calls->count};
    tj_stretches plan = tj_plan_stretches(&own);
    for (int i = 0; i < plan.count; i++)
        TJ_TRY(write_stretch((tj_cuda_program *)p, f, plan.at[i]));
    return TJ_OK;
}

tj_status tj_cuda_write_program(const tj_graph *graph, tj_cuda_program *program)
{
    static const tj_dialect dialect = {.target = "cuda",
                                       .first_own_error = 14, /* RT_FIRST_OWN_ERROR */
                                       .alignment = 16,
                                       .copy = "rt_copy(run, ",
                                       .test = "rt_is_true(run, ",
                                       .count = "rt_count(run, ",
                                       .write_calls = write_calls};
    *program = (tj_cuda_program){0};
    return tj_write_program(graph, &dialect, &program->program);
}
