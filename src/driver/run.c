/* Running a model. A call that succeeds takes no lock and, once warm, allocates nothing. */
#include <stdlib.h>
#include <string.h>

#include "driver/emulation.h"
#include "driver/error.h"

enum { CACHE_LINE = 64 };

/* All that one call needs to itself. The arrays follow it in memory. */
typedef struct tj_seat {
    atomic_bool taken;
    struct tj_seat *next;
    rt_workspace *workspace;
    int64_t *sizes;
    int64_t **shapes; /* of the outputs */
    const void **inputs;
    void **outputs;
    int64_t *overflows; /* these two are an emulator's */
    int *float_bytes;
} seat;

static seat *new_seat(const tj_signature *s, int watch_count)
{
    size_t numbers = (size_t)s->symbol_count + (size_t)s->output_count * TRIJET_MAX_RANK;
    size_t pointers = (size_t)s->input_count + 2 * (size_t)s->output_count;
    size_t size = sizeof(seat) + numbers * sizeof(int64_t) + pointers * sizeof(void *);
    size += (size_t)watch_count * sizeof(int64_t)
            + (size_t)(s->input_count + s->output_count) * sizeof(int);
    size = (size / CACHE_LINE + 1) * CACHE_LINE;
    seat *new = aligned_alloc(CACHE_LINE, size);
    if (!new)
        return NULL;
    memset(new, 0, size);
    new->taken = true;
    new->overflows = (int64_t *)(new + 1);
    new->sizes = new->overflows + watch_count;
    new->shapes = (int64_t **)(new->sizes + numbers);
    new->outputs = (void **)(new->shapes + s->output_count);
    new->inputs = (const void **)(new->outputs + s->output_count);
    new->float_bytes = (int *)(new->inputs + s->input_count);
    for (int i = 0; i < s->output_count; i++) {
        new->shapes[i] = new->sizes + s->symbol_count + (size_t)i *TRIJET_MAX_RANK;
        memcpy(new->shapes[i], s->outputs[i].dims, sizeof s->outputs[i].dims);
    }
    return new;
}

static seat *take_seat(trijet_model *model)
{
    for (seat *s = atomic_load_explicit(&model->seats, memory_order_acquire); s; s = s->next)
        if (!atomic_load_explicit(&s->taken, memory_order_relaxed)
            && !atomic_exchange_explicit(&s->taken, true, memory_order_acquire))
            return s;
    seat *new = new_seat(&model->signature, model->emulator.watch_count);
    while (new && !atomic_compare_exchange_weak(&model->seats, &new->next, new))
        continue;
    return new;
}

static void leave(seat *s)
{
    atomic_store_explicit(&s->taken, false, memory_order_release);
}

void tj_free_seats(trijet_model *model)
{
    for (seat *s = model->seats, *next; s; s = next) {
        next = s->next;
        if (s->workspace)
            model->entry->workspace_free(s->workspace);
        free(s);
    }
}

typedef struct {
    const char *role;
    const trijet_port *port;
    const trijet_array *array;
    const char *symbol; /* that has another size, `size`, in the input `other` */
    const char *other;
    int64_t size;
} mismatch;

static tj_status describe(tj_arena *scratch, void *argument)
{
    const mismatch *m = argument;
    const char *detail = "";
    if (m->other)
        detail = tj_format(scratch, ", where %s is %lld as in input \"%s\"", m->symbol,
                           (long long)m->size, m->other);
    else if (m->symbol)
        detail = tj_format(scratch, ", where %s is from 0 to %d", m->symbol, INT32_MAX);
    return tj_fail(scratch, "%s \"%s\" must be %s%s, but is %s", m->role, m->port->name,
                   tj_port_text(scratch, m->port), detail, tj_array_text(scratch, m->array));
}

__attribute__((cold)) static trijet_error *refuse(mismatch m)
{
    return tj_enter(NULL, describe, &m);
}

static bool suits(const trijet_model *model, trijet_dtype given, const trijet_port *port)
{
    return given == port->dtype || (model->emulator.entry && tj_emulator_reads(given, port));
}

static trijet_error *bind_inputs(const trijet_model *model, const trijet_array *inputs,
                                 int64_t *sizes)
{
    const tj_signature *s = &model->signature;
    for (int i = 0; i < s->input_count; i++) {
        const trijet_port *port = &s->inputs[i];
        const trijet_array *array = &inputs[i];
        bool converts = model->emulator.entry && (unsigned)array->dtype <= TRIJET_BOOL
                        && port->dtype <= TRIJET_BOOL;
        if ((array->dtype != port->dtype && !converts) || array->rank != port->rank)
            return refuse((mismatch){"input", port, array});
        for (int axis = 0; axis < port->rank; axis++) {
            int64_t size = array->dims[axis];
            const char *name = port->dim_names[axis];
            if (name ? size < 0 || size > INT32_MAX : size != port->dims[axis])
                return refuse((mismatch){"input", port, array, name});
            if (!name)
                continue;
            int symbol = s->symbol_at[i][axis];
            tj_input_axis first = s->first_uses[symbol];
            sizes[symbol] = inputs[first.input].dims[first.axis];
            if (size != sizes[symbol])
                return refuse((mismatch){"input", port, array, name, s->inputs[first.input].name,
                                         sizes[symbol]});
        }
    }
    return NULL;
}

static trijet_error *error_of(const trijet_model *model, int code)
{
    return code ? tj_error("%s", model->entry->message(code)) : NULL;
}

static trijet_error *find_shapes(const trijet_model *model, const trijet_array *inputs, seat *s)
{
    trijet_error *error = bind_inputs(model, inputs, s->sizes);
    if (error || !model->signature.outputs_vary)
        return error;
    return error_of(model, model->entry->output_shapes(s->sizes, s->shapes));
}

int trijet_has_late_outputs(const trijet_model *model)
{
    return model->signature.has_late_outputs;
}

static void describe_output(const trijet_model *model, const seat *s, int i, trijet_array *output)
{
    output->dtype = model->signature.outputs[i].dtype;
    output->rank = model->signature.outputs[i].rank;
    memcpy(output->dims, s->shapes[i], sizeof output->dims);
}

static void free_outputs(const trijet_model *model, trijet_array *outputs)
{
    for (int i = 0; i < model->signature.output_count; i++) {
        free(outputs[i].data);
        outputs[i].data = NULL;
    }
}

trijet_error *trijet_output_shapes(trijet_model *model, const trijet_array *inputs,
                                   trijet_array *outputs)
{
    if (model->signature.has_late_outputs) {
        trijet_error *error = trijet_run_allocating(model, inputs, outputs);
        free_outputs(model, outputs);
        return error;
    }
    seat *s = take_seat(model);
    if (!s)
        return tj_error("out of memory");
    trijet_error *error = find_shapes(model, inputs, s);
    for (int i = 0; i < model->signature.output_count && !error; i++)
        describe_output(model, s, i, &outputs[i]);
    leave(s);
    return error;
}

static bool has_shape(const trijet_array *array, const trijet_port *port, const int64_t *dims)
{
    bool same = array->rank == port->rank;
    for (int axis = 0; axis < port->rank && same; axis++)
        same = array->dims[axis] == dims[axis];
    return same;
}

static trijet_error *collect_output(const trijet_model *model, const trijet_array *outputs, int i,
                                    seat *s)
{
    const trijet_port *port = &model->signature.outputs[i];
    if (!suits(model, outputs[i].dtype, port) || !has_shape(&outputs[i], port, s->shapes[i])) {
        trijet_port sized = {port->name, port->dtype, port->rank};
        memcpy(sized.dims, s->shapes[i], sizeof sized.dims);
        return refuse((mismatch){"output", &sized, &outputs[i]});
    }
    if (!(s->outputs[i] = outputs[i].data) && trijet_array_bytes(&outputs[i]))
        return tj_error("output \"%s\" has no data", port->name);
    return NULL;
}

static trijet_error *collect_data(const trijet_model *model, const trijet_array *inputs,
                                  const trijet_array *outputs, seat *s)
{
    const tj_signature *signature = &model->signature;
    for (int i = 0; i < signature->input_count; i++)
        if (!(s->inputs[i] = inputs[i].data) && trijet_array_bytes(&inputs[i]))
            return tj_error("input \"%s\" has no data", signature->inputs[i].name);
    trijet_error *error = NULL;
    for (int i = 0; i < signature->output_count && !error; i++)
        error = signature->is_late[i] ? NULL : collect_output(model, outputs, i, s);
    return error;
}

static trijet_error *allocate_output(const trijet_model *model, const seat *s, int i,
                                     trijet_array *output)
{
    describe_output(model, s, i, output);
    size_t bytes = trijet_array_bytes(output);
    output->data = bytes < PTRDIFF_MAX ? malloc(bytes + 1) : NULL;
    return output->data ? NULL : tj_error("out of memory");
}

/* Copies the late outputs from the workspace. `to_fill` is null, or the outputs, to be allocated.
 */
static trijet_error *copy_late_outputs(const trijet_model *model, seat *s,
                                       const trijet_array *outputs, trijet_array *to_fill)
{
    trijet_error *error = NULL;
    for (int i = 0; i < model->signature.output_count && !error; i++) {
        if (!model->signature.is_late[i])
            continue;
        const void *result = model->entry->result(s->workspace, i, s->shapes[i]);
        error = to_fill ? allocate_output(model, s, i, &to_fill[i])
                        : collect_output(model, outputs, i, s);
        if (!error && outputs[i].data)
            memcpy(outputs[i].data, result, trijet_array_bytes(&outputs[i]));
    }
    return error;
}

/* What a caller asks for besides the outputs. */
typedef struct {
    rt_observer observer;
    void *context;
    bool is_emulation; /* the caller sees to the overflows */
    int64_t *overflows;
    double *const *traces;
    trijet_array *to_fill; /* null, or the outputs, which the run allocates */
    tj_launcher *launcher; /* null, or what takes `context` in place of an observer */
} extras;

typedef struct {
    const trijet_model *model;
    const trijet_array *inputs, *outputs;
    seat *seat;
    const extras *extras;
} feed;

static tj_status check_limits(tj_arena *scratch, void *argument)
{
    const feed *f = argument;
    return tj_check_limits(scratch, f->model, f->inputs);
}

static trijet_error *emulate(const trijet_model *model, const trijet_array *inputs,
                             const trijet_array *outputs, seat *s, const extras *x)
{
    int input_count = model->signature.input_count;
    for (int i = 0; i < input_count + model->signature.output_count; i++)
        s->float_bytes[i] = tj_elem_size(
            TJ_ELEM(i < input_count ? inputs[i].dtype : outputs[i - input_count].dtype));
    const rt_request request = {s->float_bytes, x->overflows ? x->overflows : s->overflows,
                                x->traces};
    int code = model->emulator.entry->run(s->workspace, s->sizes, s->inputs, s->outputs, &request);
    if (!code && !x->is_emulation)
        tj_warn_of_overflows(model, request.overflows);
    trijet_error *error = code ? tj_enter(NULL, check_limits, &(feed){model, inputs}) : NULL;
    return error ? error : error_of(model, code);
}

static tj_status emulate_copies(tj_arena *scratch, void *argument)
{
    const feed *f = argument;
    trijet_array *inputs;
    TJ_TRY(tj_emulator_inputs(scratch, f->model, f->inputs, &inputs));
    for (int i = 0; i < f->model->signature.input_count; i++)
        f->seat->inputs[i] = inputs[i].data;
    return tj_status_of(scratch, emulate(f->model, inputs, f->outputs, f->seat, f->extras));
}

static trijet_error *emulate_any(feed f)
{
    for (int i = 0; i < f.model->signature.input_count; i++)
        if (!tj_emulator_reads(f.inputs[i].dtype, &f.model->signature.inputs[i]))
            return tj_enter(NULL, emulate_copies, &f);
    return emulate(f.model, f.inputs, f.outputs, f.seat, f.extras);
}

static trijet_error *launch(const trijet_model *model, const trijet_array *inputs,
                            const trijet_array *outputs, seat *s, const extras *x)
{
    const rt_entry *entry = model->entry;
    int code = s->workspace ? 0 : entry->workspace_new(model->weights, &s->workspace);
    if (code) {
        s->workspace = NULL;
        return error_of(model, code);
    }
    if (x->launcher)
        return error_of(model,
                        x->launcher(model,
                                    &(tj_bound_call){s->workspace, s->sizes, s->inputs, s->outputs},
                                    x->context));
    if (x->observer)
        entry->observe(s->workspace, x->observer, x->context);
    trijet_error *error =
        model->emulator.entry
            ? emulate_any((feed){model, inputs, outputs, s, x})
            : error_of(model, entry->run(s->workspace, s->sizes, s->inputs, s->outputs));
    if (x->observer)
        entry->observe(s->workspace, NULL, NULL);
    return error;
}

static trijet_error *run(trijet_model *model, const trijet_array *inputs,
                         const trijet_array *outputs, const extras *x)
{
    seat *s = take_seat(model);
    if (!s)
        return tj_error("out of memory");
    trijet_error *error = find_shapes(model, inputs, s);
    for (int i = 0; x->to_fill && i < model->signature.output_count && !error; i++)
        error = model->signature.is_late[i] ? NULL : allocate_output(model, s, i, &x->to_fill[i]);
    if (!error)
        error = collect_data(model, inputs, outputs, s);
    if (!error)
        error = launch(model, inputs, outputs, s, x);
    if (!error && model->signature.has_late_outputs)
        error = copy_late_outputs(model, s, outputs, x->to_fill);
    leave(s);
    return error;
}

trijet_error *tj_run_observed(trijet_model *model, const trijet_array *inputs,
                              const trijet_array *outputs, rt_observer observer, void *context)
{
    return run(model, inputs, outputs, &(extras){observer, context});
}

trijet_error *tj_run_by(trijet_model *model, const trijet_array *inputs,
                        const trijet_array *outputs, tj_launcher *launcher, void *context)
{
    return run(model, inputs, outputs, &(extras){.context = context, .launcher = launcher});
}

trijet_error *trijet_emulate(trijet_model *model, const trijet_array *inputs,
                             const trijet_array *outputs, int64_t *overflows, double *const *traces)
{
    return run(model, inputs, outputs,
               &(extras){.is_emulation = true, .overflows = overflows, .traces = traces});
}

trijet_error *trijet_run_allocating(trijet_model *model, const trijet_array *inputs,
                                    trijet_array *outputs)
{
    for (int i = 0; i < model->signature.output_count; i++)
        outputs[i].data = NULL;
    trijet_error *error = run(model, inputs, outputs, &(extras){.to_fill = outputs});
    if (error)
        free_outputs(model, outputs);
    return error;
}

trijet_error *trijet_run(trijet_model *model, const trijet_array *inputs,
                         const trijet_array *outputs)
{
    return tj_run_observed(model, inputs, outputs, NULL, NULL);
}
