#include "tile_rig.h"

#include <string.h>

#include "base/template.h"
#include "codegen/cc.h"
#include "codegen/library.h"
#include "cuda/rt-sim.h"
#include "targets/cuda/cuda.h"
#include "targets/cuda/nvrtc.h"

/* What the built library offers. */
typedef struct {
    __typeof__(rt_sim_run) *run;
    __typeof__(rt_sim_encode_map) *encode_map;
    rt_sim_kernel *kernels[];
} entries;

tile_trial *add_trial(tile_rig *rig, const char *name, tj_graph *program, int64_t size)
{
    fixture *f = rig->f;
    tile_trial *t = TJ_NEW(&f->arena, tile_trial, 1);
    t->name = name;
    t->original = parse(f, tj_graph_text(program));
    const char *symbol = tj_format(&f->arena, "kernel%d", rig->trials.count);
    assert_ok(tj_wrap(tj_emit_tile_kernel(program, symbol, &t->kernel), "%s", name));
    assert_ok(tj_verify(program));
    t->symbols = TJ_NEW(&f->arena, int64_t, f->exprs->symbols.count);
    for (int i = 0; i < f->exprs->symbols.count; i++)
        t->symbols[i] = size;
    t->inputs = TJ_NEW(&f->arena, tj_tensor, program->inputs.count);
    for (int i = 0; i < program->inputs.count; i++)
        t->inputs[i] = random_tensor(f, &program->inputs.at[i]->type, t->symbols);
    TJ_PUSH(&f->arena, rig->trials, t);
    return t;
}

static void add_file(tj_arena *arena, tj_product_files *files, const char *name, const char *text)
{
    tj_file file = {name, .flags = tj_has_suffix(name, ".c") ? tj_simulator_flags : NULL};
    TJ_PUSH(arena, file.pieces, (tj_piece){text, strlen(text)});
    TJ_PUSH(arena, files->files, file);
}

void build_trials(tile_rig *rig)
{
    tj_arena *arena = &rig->f->arena;
    tj_product_files files = {.library = "kernels.so", .link_flags = TJ_NAMES("-lm", "-pthread")};
    for (const char *const *path = tj_simulator_files; *path; path++)
        add_file(arena, &files, strchr(*path, '/') + 1, tj_embedded(*path));
    tj_text source = {.arena = arena};
    tj_print(&source, "%s", tj_tile_prelude(arena, true));
    for (int i = 0; i < rig->trials.count; i++)
        tj_print(&source, "%s", rig->trials.at[i]->kernel.source);
    tj_print(&source, "void *const entries[] = {rt_sim_run, rt_sim_encode_map");
    for (int i = 0; i < rig->trials.count; i++)
        tj_print(&source, ", kernel%d", i);
    tj_print(&source, "};\n");
    add_file(arena, &files, "kernels.c", source.chars);
    const char *folder;
    assert_ok(tj_temporary_folder(arena, NULL, &folder));
    assert_ok(tj_cc_build(arena, &files, folder, NULL));
    tj_library library = {tj_path(arena, folder, files.library)};
    assert_ok(tj_read_file(arena, library.path, &library.contents));
    assert_ok(tj_library_load(arena, &library, "entries", (void **)&rig->entries));
}

void build_for_gpu(const tile_rig *rig, const char *gpu)
{
    tj_arena *arena = &rig->f->arena;
    if (!tj_nvrtc_release(arena))
        return;
    tj_text source = {.arena = arena};
    tj_print(&source, "#include \"%s\"\n", TJ_PRELUDE_NAME);
    for (int i = 0; i < rig->trials.count; i++)
        tj_print(&source, "%s", rig->trials.at[i]->kernel.source);
    tj_cuda_unit unit = {"kernels.cu", source.chars};
    tj_put_attr(arena, &rig->f->module->settings, TJ_TEXT("gpu", gpu));
    assert_ok(tj_nvrtc_build(rig->f->module, tj_tile_prelude(arena, false), &unit, 1));
    if (strstr(unit.log, "warning") || strstr(unit.log, "Potential Performance Loss"))
        fail_msg("%s", unit.log);
    for (int i = 0, registers, spilled; i < rig->trials.count; i++) {
        tj_read_usage(&unit, tj_format(arena, "kernel%d", i), &registers, &spilled);
        assert_int_equal(spilled, 0);
        /* With fewer, the compute threads would wait for ever to claim theirs. */
        if (strstr(rig->trials.at[i]->kernel.source, "RT_CLAIM_REGISTERS"))
            assert_int_equal(registers, 168);
    }
}

static const char *encode_map(const entries *library, const tile_trial *t, const tj_tensor_map *map,
                              const char *buffer, void *to)
{
    uint64_t sizes[5], strides[5];
    uint32_t box[5], steps[5];
    for (int i = 0; i < map->sizes.count; i++) {
        sizes[i] = (uint64_t)tj_evaluate(map->sizes.at[i], t->symbols);
        strides[i] = i ? (uint64_t)tj_evaluate(map->strides.at[i - 1], t->symbols) : 0;
        box[i] = (uint32_t)map->box[i];
        steps[i] = (uint32_t)map->steps[i];
    }
    return library->encode_map(to, &(rt_sim_tensor){buffer + tj_evaluate(map->offset, t->symbols),
                                                    map->elem_size, map->sizes.count, map->swizzle,
                                                    sizes, strides + 1, box, steps});
}

static void drop_blob(void *blob)
{
    tj_blob_drop(blob);
}

static char *parameters_for(const tile_rig *rig, tile_trial *t, const tj_tensor *buffers)
{
    char *bytes = tj_alloc(&rig->f->arena, (size_t)t->kernel.parameter_bytes);
    for (int i = 0; i < t->kernel.parameters.count; i++) {
        const tj_tile_parameter *p = &t->kernel.parameters.at[i];
        if (p->kind == TJ_PARAMETER_SYMBOL)
            memcpy(bytes + p->offset, &t->symbols[p->number], sizeof(int64_t));
        else if (p->kind == TJ_PARAMETER_FAULT)
            memcpy(bytes + p->offset, &(void *){&t->fault}, sizeof(void *));
        else if (p->kind == TJ_PARAMETER_BUFFER)
            memcpy(bytes + p->offset, &buffers[p->number].blob->data, sizeof(void *));
        else
            assert_null(encode_map(rig->entries, t, &p->map, buffers[p->number].blob->data,
                                   bytes + p->offset));
    }
    return bytes;
}

const char *simulate(const tile_rig *rig, int number, tj_tensor **outputs)
{
    tj_arena *arena = &rig->f->arena;
    const entries *library = rig->entries;
    tile_trial *t = rig->trials.at[number];
    const tj_values *inputs = &t->original->inputs;
    tj_tensor *buffers = tj_copy(arena, t->inputs, (size_t)inputs->count * sizeof *buffers);
    rt_sim_allocation *allocations = TJ_NEW(arena, rt_sim_allocation, inputs->count);
    *outputs = TJ_NEW(arena, tj_tensor, t->original->output->input_count);
    for (int i = 0; i < inputs->count; i++) {
        assert_ok(tj_tensor_allocate(arena, &buffers[i]));
        tj_blob *blob = buffers[i].blob;
        tj_defer(arena, drop_blob, blob);
        memcpy(blob->data, t->inputs[i].blob->data, blob->size);
        allocations[i] = (rt_sim_allocation){blob->data, blob->size};
        TJ_EACH_USE(use, inputs->at[i])
            if (use->node == t->original->output)
                (*outputs)[use->operand] = buffers[i];
    }
    rt_sim_launch launch = {library->kernels[number],
                            parameters_for(rig, t, buffers),
                            tj_evaluate(t->kernel.blocks, t->symbols),
                            t->kernel.threads,
                            t->kernel.shared_bytes,
                            allocations,
                            inputs->count,
                            .workers = 2};
    char *message = tj_alloc(arena, RT_SIM_MESSAGE_BYTES);
    bool succeeded = library->run(&launch, message);
    assert_true(succeeded == !*message);
    return succeeded && t->fault ? "a position is out of range" : message;
}

const char *check_trial(const tile_rig *rig, int number, double tolerance)
{
    const tile_trial *t = rig->trials.at[number];
    tj_tensor *got, *wanted;
    assert_ok(tj_wrap(interpret(rig->f, t->original, t->inputs, &wanted), "%s", t->name));
    const char *fault = simulate(rig, number, &got);
    assert_true(t->original->output->input_count > 0);
    for (int i = 0; i < t->original->output->input_count && !*fault; i++) {
        const char *differs = difference(rig->f, &got[i], &wanted[i], tolerance);
        fault = differs ? tj_format(&rig->f->arena, "result %d: %s", i, differs) : "";
    }
    return *fault ? tj_format(&rig->f->arena, "%s: %s", t->name, fault) : "";
}

tj_expr part(tj_expr number, int64_t size, tj_expr offset)
{
    return tj_plus(tj_scaled(number, size), offset);
}

tj_value *filled(tj_builder *b, tj_dims shape, double value)
{
    return tj_broadcast(b, tj_scalar(b, F32, value), shape);
}

tj_value *load_new(tj_builder *b, tj_elem elem, tj_dims shape)
{
    return tj_tile_load(b, tj_global_buffer(b, elem, shape), shape,
                        (tj_place){tj_own_index(b, shape.count)});
}

void store_new(tj_builder *b, tj_value *tile)
{
    tj_tile_store(b, tj_global_buffer(b, tile->type.elem, *tj_shape(tile)), tile,
                  (tj_place){tj_own_index(b, tj_rank(tile))});
}

tj_graph *finish(tj_builder *b)
{
    tj_graph *program;
    assert_ok(tj_tiles_end(b, &program));
    return program;
}
