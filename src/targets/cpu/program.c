/* Walks a grouped graph once, giving each value a place in memory and each node its statements. */
#include "targets/cpu/program.h"

#include <string.h>

#include "codegen/c_text.h"
#include "ir/view.h"

enum { FIRST_OWN_ERROR = 7 }; /* after those of runtime.h */

typedef struct {
    const char *address; /* a C expression */
    int buffer;          /* in the memory plan, from 1; 0 if it lies elsewhere */
} place;

typedef struct {
    tj_program *program;
    tj_arena *arena;
    tj_table weights, functions;
    int step, loop_depth;
    tj_expr repeats; /* of the current statement, in loops */
} writer;

/* One graph's values, by id. */
typedef struct {
    const tj_graph *graph;
    place *places;
    tj_text code;
} frame;

static tj_expr bytes_of(const tj_value *value)
{
    return tj_scaled(tj_count(value), tj_elem_size(value->type.elem));
}

static place new_buffer(writer *w, tj_expr bytes)
{
    tj_memory_plan *memory = &w->program->memory;
    TJ_PUSH(w->arena, memory->buffers,
            (tj_buffer){.bytes = bytes, .first_step = w->step, .last_step = w->step});
    return (place){tj_format(w->arena, "work + at[%d]", memory->buffers.count - 1),
                   memory->buffers.count};
}

static const char *use(writer *w, place p)
{
    if (p.buffer)
        w->program->memory.buffers.at[p.buffer - 1].last_step = w->step;
    return p.address;
}

static place weights_place(writer *w, const tj_blob *blob)
{
    static const char padding[TJ_BUFFER_ALIGNMENT];
    tj_program *p = w->program;
    uint64_t key[] = {tj_hash(blob->data, blob->size, 0), blob->size};
    struct stored {
        const tj_blob *blob;
        place place;
    } **known = (struct stored **)tj_table_slot(w->arena, &w->weights, key, sizeof key);
    if (*known && !memcmp((*known)->blob->data, blob->data, blob->size))
        return (*known)->place;
    *known = TJ_NEW(w->arena, struct stored, 1);
    **known =
        (struct stored){blob, {tj_format(w->arena, "weights + %lld", (long long)p->weights_size)}};
    size_t gap = -blob->size % TJ_BUFFER_ALIGNMENT;
    TJ_PUSH(w->arena, p->weights.pieces, (tj_piece){blob->data, blob->size});
    TJ_PUSH(w->arena, p->weights.pieces, (tj_piece){padding, gap});
    p->weights_size += (int64_t)(blob->size + gap);
    p->weights_hash = tj_hash(key, sizeof key, p->weights_hash);
    return (*known)->place;
}

static const tj_value *base_of(const tj_value *value)
{
    while (tj_is_view(value->node))
        value = value->node->in[0];
    return value;
}

/* A value's place, which is new if nothing has asked for it before. */
static place place_of(writer *w, frame *f, const tj_value *value)
{
    value = base_of(value);
    place *p = &f->places[value->id];
    if (!p->address)
        *p = value->blob ? weights_place(w, value->blob) : new_buffer(w, bytes_of(value));
    use(w, *p);
    return *p;
}

static int error_code(writer *w, const char *message)
{
    TJ_PUSH(w->arena, w->program->messages, message);
    return FIRST_OWN_ERROR + w->program->messages.count - 1;
}

static void write_checks(writer *w, const tj_graph *graph, tj_text *code)
{
    for (int i = 0; i < graph->checks.count; i++)
        tj_print(code, "if (%s < 0)\n    return %d;\n",
                 tj_c_expr(graph->checks.at[i].nonnegative, NULL),
                 error_code(w, graph->checks.at[i].message));
}

static void write_copy(writer *w, frame *f, place to, place from, const tj_value *value)
{
    tj_print(&f->code, "memcpy(%s, %s, (size_t)%s);\n", use(w, to), use(w, from),
             tj_c_expr(bytes_of(value), NULL));
}

static void number_function(writer *w, tj_function *function)
{
    const char *source = function->kernel.source;
    int **number = (int **)tj_table_slot(w->arena, &w->functions, source, strlen(source));
    if (!*number) {
        *number = tj_copy(w->arena, &w->program->functions.count, sizeof(int));
        TJ_PUSH(w->arena, w->program->functions, source);
    }
    function->number = **number;
}

static tj_status write_kernel(writer *w, const tj_node *call, tj_function *function)
{
    const tj_generator *const *generator = tj_cpu_generators;
    const tj_attr *name = tj_note(call, "generator");
    while (*generator && (!name || strcmp((*generator)->name, name->text) != 0))
        generator++;
    if (!*generator)
        return tj_fail(w->arena, "a kernel has no generator");
    *function = (tj_function){tj_kernel_for(call)};
    function->kernel.sizes = tj_declare_sizes(w->program, "call->sizes");
    TJ_TRY(((const tj_cpu_generator *)*generator)
               ->write(&function->kernel, tj_note(call, "config")->text));
    number_function(w, function);
    return TJ_OK;
}

const char *tj_function_prototype(const tj_program *program, int number)
{
    return tj_format(program->arena,
                     "__attribute__((visibility(\"hidden\"))) rt_kernel %s_kernel_%d;\n",
                     program->name, number);
}

const tj_value *tj_call_argument(const tj_node *call, const tj_value *input)
{
    int i = 0;
    while (call->regions[0]->inputs.at[i] != input)
        i++;
    return call->in[i];
}

static const char *faulting_layer(const tj_node *call)
{
    TJ_EACH_NODE(node, call->regions[0])
        if (node->layer && (node->op == &tj_op_write || (tj_read_of(node) && !tj_is_view(node))))
            return node->layer;
    return call->layer ? call->layer : "gather";
}

static void write_launch(writer *w, frame *f, tj_function launch)
{
    tj_program *p = w->program;
    const tj_kernel *k = &launch.kernel;
    const tj_node *call = k->call;
    w->step++;
    tj_strings operands = {0};
    TJ_PUSH(w->arena, operands, place_of(w, f, call->out).address);
    for (const tj_kernel_operand *operand = k->operands.at;
         operand < k->operands.at + k->operands.count; operand++)
        TJ_PUSH(w->arena, operands,
                (operand->blob ? weights_place(w, operand->blob)
                               : place_of(w, f,
                                          tj_call_argument(operand->value->node->graph->owner,
                                                           operand->value)))
                    .address);

    int threads = k->tasks->high > 1 && k->work->high * RT_SPREAD_GAIN >= RT_PARALLEL_WORK
                      ? tj_cpu_threads(p->graph->module)
                      : 1;
    tj_expr scratch = tj_scaled(tj_ceil_over(k->scratch_floats, 32), 128);
    if (threads > 1 && k->work->high >= RT_PARALLEL_WORK) {
        tj_expr is_shared =
            tj_least(tj_over_int(k->work, RT_PARALLEL_WORK), tj_number(k->exprs, 1));
        p->shared_work =
            tj_plus(p->shared_work, tj_times(w->repeats, tj_times(is_shared, k->work)));
    }
    tj_print(&f->code,
             "rt_launch(run, %d, %s_kernel_%d, (void *const[]){%s},\n    %s, %s, %s, %s);\n",
             p->launches.count, p->name, launch.number, tj_join(w->arena, &operands, ", "),
             tj_c_expr(k->tasks, NULL), threads > 1 ? tj_c_expr(k->work, NULL) : "0",
             tj_equals(scratch, 0) ? "work" : new_buffer(w, tj_scaled(scratch, threads)).address,
             tj_c_expr(scratch, NULL));
    if (k->can_fault)
        tj_print(&f->code, "if (run->fault)\n    return %d;\n",
                 error_code(w, tj_format(w->arena, "node \"%s\": an index is out of range",
                                         faulting_layer(call))));
    TJ_PUSH(w->arena, p->launches, launch);
}

/* A C compiler's time grows faster than the length of a function. */
static void end_long_stretch(writer *w, frame *f)
{
    enum { STRETCH_BYTES = 6000 };
    if (f->graph != w->program->graph || f->code.length < STRETCH_BYTES)
        return;
    TJ_PUSH(w->arena, w->program->steps, f->code.chars);
    f->code = (tj_text){.arena = w->arena};
}

/* Kernels with no control flow between them. */
static tj_status write_calls(writer *w, frame *f, tj_nodes *calls)
{
    tj_function *functions = TJ_NEW(w->arena, tj_function, calls->count);
    for (int i = 0; i < calls->count; i++)
        TJ_TRY_IN(write_kernel(w, calls->at[i], &functions[i]), "node \"%s\"",
                  calls->at[i]->layer ? calls->at[i]->layer : "");
    const bool *continues = tj_find_chains(w->arena, functions, calls->count);
    for (int i = 0, length; i < calls->count; i += length) {
        for (length = 1; !tj_setting(f->graph->module, "apart") && continues[i + length - 1];)
            length++;
        tj_function launch =
            length > 1 ? tj_chain_function(w->program, &functions[i], length) : functions[i];
        number_function(w, &launch);
        end_long_stretch(w, f);
        write_launch(w, f, launch);
    }
    calls->count = 0;
    return TJ_OK;
}

static tj_status write_graph(writer *w, const tj_graph *graph, const place *in, const place *out,
                             const char **code);

/* Places that a region uses stay alive to its end, since it may run again. */
static tj_status write_region(writer *w, frame *f, const tj_graph *region, const place *in,
                              const place *out)
{
    tj_text checks = {.arena = w->arena};
    const char *code;
    write_checks(w, region, &checks);
    TJ_TRY(write_graph(w, region, in, out, &code));
    tj_append_indented(&f->code, tj_string(&checks), 4);
    tj_append_indented(&f->code, code, 4);
    for (int i = 0; i < region->inputs.count; i++)
        use(w, in[i]);
    for (int i = 0; i < region->output->input_count; i++)
        use(w, out[i]);
    return TJ_OK;
}

static tj_status write_if(writer *w, frame *f, const tj_node *node, const place *in,
                          const place *out)
{
    tj_print(&f->code, "if (*(const uint8_t *)(%s)) {\n", in[0].address);
    TJ_TRY(write_region(w, f, node->regions[0], in + 1, out));
    tj_print(&f->code, "} else {\n");
    TJ_TRY(write_region(w, f, node->regions[1], in + 1, out));
    tj_print(&f->code, "}\n");
    return TJ_OK;
}

/* Carried values live in the loop's results. Each round computes the next ones beside them. */
static tj_status write_loop(writer *w, frame *f, const tj_node *node, const place *in,
                            const place *out)
{
    const tj_graph *region = node->regions[0];
    int carried = (int)tj_attr_int(node, "carried"), first = node->op == &tj_op_scan;
    const char *step = tj_format(w->arena, "step%d", w->loop_depth++);
    place *state = TJ_NEW(w->arena, place, first + node->input_count),
          *next = TJ_NEW(w->arena, place, node->output_count);
    state[0] = (place){tj_format(w->arena, "&%s", step)};
    for (int i = 0; i < node->input_count; i++)
        state[first + i] = i < carried ? out[i] : in[i];
    for (int i = 0; i < node->output_count; i++) {
        tj_expr bytes = bytes_of(region->output->in[i]);
        next[i] = i < carried ? new_buffer(w, bytes)
                              : (place){tj_format(w->arena, "%s + %s * %s", out[i].address, step,
                                                  tj_c_expr(bytes, NULL)),
                                        out[i].buffer};
        if (i < carried)
            write_copy(w, f, out[i], in[i], &node->out[i]);
    }
    tj_expr repeats = w->repeats, steps = first ? tj_attr_dims(node, "steps")->at[0] : NULL;
    if (steps)
        tj_print(&f->code, "for (int64_t %s = 0; %s < %s; %s++) {\n", step, step,
                 tj_c_expr(steps, NULL), step);
    else
        tj_print(&f->code, "while (*(const uint8_t *)(%s)) {\n", out[0].address);
    w->repeats = steps ? tj_times(repeats, steps) : repeats;
    TJ_TRY(write_region(w, f, region, state, next));
    for (int i = 0; i < carried; i++) {
        tj_print(&f->code, "    ");
        write_copy(w, f, out[i], next[i], &node->out[i]);
    }
    tj_print(&f->code, "}\n");
    w->repeats = repeats;
    w->loop_depth--;
    return TJ_OK;
}

static tj_status write_node(writer *w, frame *f, const tj_node *node)
{
    end_long_stretch(w, f);
    w->step++;
    place *in = TJ_NEW(w->arena, place, node->input_count),
          *out = TJ_NEW(w->arena, place, node->output_count);
    for (int i = 0; i < node->input_count; i++)
        in[i] = place_of(w, f, node->in[i]);
    for (int i = 0; i < node->output_count; i++) {
        if (node->out[i].type.is_buffer && node->op != &tj_op_buffer)
            return tj_fail(w->arena, "the cpu target does not support a buffer as the result of %s",
                           node->op->name);
        out[i] = place_of(w, f, &node->out[i]);
    }
    if (node->op->region_count)
        return (node->op == &tj_op_if ? write_if : write_loop)(w, f, node, in, out);
    if (node->op == &tj_op_store)
        write_copy(w, f, in[0], in[1], node->in[1]);
    else
        write_copy(w, f, out[0], in[0], node->in[0]);
    return TJ_OK;
}

static tj_status write_graph(writer *w, const tj_graph *graph, const place *in, const place *out,
                             const char **code)
{
    frame f = {graph, TJ_NEW(w->arena, place, graph->value_count), {.arena = w->arena}};
    for (int i = 0; i < graph->inputs.count; i++)
        f.places[graph->inputs.at[i]->id] = in[i];
    for (int i = 0; i < graph->output->input_count; i++)
        f.places[base_of(graph->output->in[i])->id] = out[i];
    tj_nodes calls = {0};
    TJ_EACH_NODE(node, graph) {
        if (node->op == &tj_op_call) {
            TJ_PUSH(w->arena, calls, node);
        } else if (node->op->region_count || tj_has_effect(node)) {
            TJ_TRY(write_calls(w, &f, &calls));
            TJ_TRY(node == graph->output ? TJ_OK : write_node(w, &f, node));
        }
    }
    *code = tj_string(&f.code);
    return TJ_OK;
}

static tj_status find_symbols(tj_program *p)
{
    bool *is_given = TJ_NEW(p->arena, bool, p->graph->module->exprs.symbols.count);
    for (int i = 0; i < p->graph->inputs.count; i++) {
        const tj_value *input = p->graph->inputs.at[i];
        for (int axis = 0; axis < tj_rank(input); axis++) {
            tj_expr size = tj_dim(input, axis);
            if (input->type.is_buffer || (size->kind != TJ_EXPR_SYMBOL && !tj_is_number(size)))
                return tj_fail(
                    p->arena,
                    "an input must be a tensor whose sizes are numbers or symbols, not %s",
                    tj_type_text(p->arena, &input->type));
            if (size->kind == TJ_EXPR_SYMBOL && !is_given[size->number])
                TJ_PUSH(p->arena, p->symbols, size);
            if (size->kind == TJ_EXPR_SYMBOL)
                is_given[size->number] = true;
        }
    }
    return TJ_OK;
}

/* Every stored value must fit, at the least. */
static tj_status check_limits(const tj_program *p)
{
    tj_nodes nodes = tj_all_nodes(p->graph);
    for (int i = 0; i < nodes.count; i++) {
        const tj_node *node = nodes.at[i];
        for (int k = 0; node->op->region_count && k < node->output_count; k++)
            if (tj_count(&node->out[k])->low * tj_elem_size(node->out[k].type.elem)
                > (double)TJ_MAX_TENSOR_BYTES)
                return tj_fail(
                    p->arena, "node \"%s\": a tensor of the type %s exceeds the limit of 1 TiB",
                    node->layer ? node->layer : "", tj_type_text(p->arena, &node->out[k].type));
    }
    return TJ_OK;
}

const char *tj_declare_sizes(const tj_program *program, const char *array)
{
    tj_text text = {.arena = program->arena};
    for (int i = 0; i < program->symbols.count; i++)
        tj_print(&text, "const int64_t %s RT_UNUSED = %s[%d];\n",
                 tj_c_expr(program->symbols.at[i], NULL), array, i);
    return tj_string(&text);
}

tj_status tj_cpu_program(const tj_graph *graph, tj_program *p)
{
    tj_module *module = graph->module;
    const tj_attr *name = tj_setting(module, "name");
    *p = (tj_program){.graph = graph,
                      .arena = module->arena,
                      .name = name ? name->text : "model",
                      .weights_size = TJ_WEIGHTS_HEADER,
                      .shared_work = tj_number(&module->exprs, 0)};
    TJ_PUSH(p->arena, p->weights.pieces,
            (tj_piece){tj_alloc(p->arena, TJ_WEIGHTS_HEADER), TJ_WEIGHTS_HEADER});
    TJ_TRY(find_symbols(p));
    TJ_TRY(check_limits(p));
    writer w = {.program = p, .arena = p->arena, .repeats = tj_number(&module->exprs, 1)};
    place *in = TJ_NEW(p->arena, place, graph->inputs.count),
          *out = TJ_NEW(p->arena, place, graph->output->input_count);
    for (int i = 0; i < graph->inputs.count; i++)
        in[i].address = tj_format(p->arena, "(char *)in[%d]", i);
    for (int i = 0; i < graph->output->input_count; i++)
        out[i].address = tj_format(p->arena, "(char *)out[%d]", i);
    tj_text checks = {.arena = p->arena};
    write_checks(&w, graph, &checks);
    p->checks = tj_string(&checks);
    const char *last_stretch;
    TJ_TRY(write_graph(&w, graph, in, out, &last_stretch));
    TJ_PUSH(p->arena, p->steps, last_stretch);
    tj_plan_memory(p->arena, &p->memory);
    return TJ_OK;
}
