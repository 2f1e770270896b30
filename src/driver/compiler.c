#include "driver/compiler.h"

#include <stdlib.h>
#include <string.h>

#include "driver/design.h"
#include "driver/error.h"
#include "jets/jets.h"
#include "ops/families.h"
#include "passes/passes.h"
#include "targets/fpga/fpga.h"

void tj_warn(const trijet_compiler *compiler, const char *message)
{
    if (compiler->warn)
        compiler->warn(compiler->warn_context, message);
}

static tj_status start(tj_arena *scratch, void *compiler)
{
    trijet_compiler *c = compiler;
    c->registry = tj_registry_new(&c->arena);
    TJ_TRY(tj_register_ops(c->registry));
    TJ_TRY(tj_register_passes(c->registry));
    TJ_TRY(tj_register_jets(c->registry));
    TJ_TRY(tj_fpga_register(c->registry));
    TJ_TRY(tj_register_design_flows(c->registry));
    for (const tj_target *target = tj_targets; target->name; target++)
        TJ_TRY(target->add_to ? target->add_to(c->registry) : TJ_OK);
    c->known_changes = c->registry->changes;
    return tj_set_default_options(c, scratch);
}

trijet_error *trijet_compiler_new(trijet_compiler **compiler)
{
    trijet_compiler *c = calloc(1, sizeof *c);
    trijet_error *error = c ? tj_enter(&c->arena, start, c) : tj_error("out of memory");
    if (error)
        trijet_compiler_free(c);
    *compiler = error ? NULL : c;
    return error;
}

void trijet_compiler_free(trijet_compiler *compiler)
{
    if (compiler)
        tj_arena_release(&compiler->arena);
    free(compiler);
}

typedef struct {
    trijet_compiler *compiler;
    const char *name, *value;
    int rank;
    const int64_t *dims;
    const trijet_array *array;
} request;

static tj_status set_option(tj_arena *scratch, void *argument)
{
    const request *r = argument;
    return tj_set_option(r->compiler, scratch, r->name, r->value);
}

trijet_error *trijet_set_option(trijet_compiler *compiler, const char *name, const char *value)
{
    return tj_enter(&compiler->arena, set_option, &(request){compiler, name, value});
}

static tj_status set_shape(tj_arena *scratch, void *argument)
{
    const request *r = argument;
    trijet_compiler *c = r->compiler;
    if (r->rank < 0 || r->rank > TJ_MAX_RANK)
        return tj_fail(scratch, "the shape of \"%s\" has %d axes; the limit is %d", r->name,
                       r->rank, TJ_MAX_RANK);
    tj_pinned_shape shape = {tj_format(&c->arena, "%s", r->name), r->rank};
    for (int axis = 0; axis < r->rank; axis++) {
        shape.dims[axis] = r->dims[axis];
        if (r->dims[axis] < 0 || r->dims[axis] > TJ_MAX_SYMBOL)
            return tj_fail(scratch, "the shape of \"%s\" has the size %lld; sizes are from 0 to %d",
                           r->name, (long long)r->dims[axis], TJ_MAX_SYMBOL);
    }
    for (int i = 0; i < c->shapes.count; i++) {
        if (!strcmp(c->shapes.at[i].input, r->name)) {
            c->shapes.at[i] = shape;
            return TJ_OK;
        }
    }
    TJ_PUSH(&c->arena, c->shapes, shape);
    return TJ_OK;
}

trijet_error *trijet_set_shape(trijet_compiler *compiler, const char *input, int rank,
                               const int64_t *dims)
{
    return tj_enter(&compiler->arena, set_shape,
                    &(request){compiler, input, .rank = rank, .dims = dims});
}

static tj_status copy_array(const request *r, tj_tensor *tensor)
{
    tj_arena *arena = &r->compiler->arena;
    size_t size = trijet_array_bytes(r->array);
    if (size == SIZE_MAX || (size && !r->array->data))
        return tj_fail(arena, "the array is not valid");
    *tensor = (tj_tensor){TJ_ELEM(r->array->dtype), r->array->rank};
    memcpy(tensor->dims, r->array->dims, sizeof r->array->dims);
    TJ_TRY(tj_tensor_allocate(arena, tensor));
    tj_keep_blob(arena, tensor->blob);
    if (size)
        memcpy(tensor->blob->data, r->array->data, size);
    return TJ_OK;
}

static tj_status set_constant(tj_arena *scratch, void *argument)
{
    const request *r = argument;
    trijet_compiler *c = r->compiler;
    tj_pinned_value constant = {tj_format(&c->arena, "%s", r->name)};
    TJ_TRY_IN(copy_array(r, &constant.value), "the constant \"%s\"", r->name);
    for (int i = 0; i < c->constants.count; i++)
        if (!strcmp(c->constants.at[i].input, r->name))
            return tj_fail(scratch, "the constant \"%s\" is given twice", r->name);
    TJ_PUSH(&c->arena, c->constants, constant);
    return TJ_OK;
}

trijet_error *trijet_set_constant(trijet_compiler *compiler, const char *input,
                                  const trijet_array *value)
{
    return tj_enter(&compiler->arena, set_constant, &(request){compiler, input, .array = value});
}

static tj_status add_samples(tj_arena *scratch, void *argument)
{
    (void)scratch;
    const request *r = argument;
    trijet_compiler *c = r->compiler;
    tj_named_tensor samples = {r->name ? tj_format(&c->arena, "%s", r->name) : NULL};
    TJ_TRY_IN(copy_array(r, &samples.tensor), "samples");
    TJ_PUSH(&c->arena, c->samples, samples);
    return TJ_OK;
}

trijet_error *trijet_add_samples(trijet_compiler *compiler, const char *input,
                                 const trijet_array *samples)
{
    return tj_enter(&compiler->arena, add_samples, &(request){compiler, input, .array = samples});
}

static tj_status add_plugin(tj_arena *scratch, void *argument)
{
    const request *r = argument;
    return tj_load_plugins(r->compiler, scratch, r->name);
}

trijet_error *trijet_add_plugin(trijet_compiler *compiler, const char *path)
{
    return tj_enter(&compiler->arena, add_plugin, &(request){compiler, path});
}

tj_registry *trijet_registry(trijet_compiler *compiler)
{
    return compiler->registry;
}

void trijet_on_progress(trijet_compiler *compiler,
                        void (*report)(void *context, const char *stage, int done, int total),
                        void *context)
{
    compiler->progress = (tj_progress){report, context};
}

void trijet_stop_when(trijet_compiler *compiler, int (*should_stop)(void *context), void *context)
{
    compiler->should_stop = should_stop;
    compiler->stop_context = context;
}

void trijet_on_warning(trijet_compiler *compiler, void (*warn)(void *context, const char *message),
                       void *context)
{
    compiler->warn = warn;
    compiler->warn_context = context;
}
