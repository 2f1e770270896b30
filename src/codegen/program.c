/* Walks a grouped graph once, giving each value a place in memory and each node its statements. */
#include "codegen/program.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/template.h"
#include "codegen/c_text.h"
#include "codegen/late.h"
#include "codegen/size_limits.h"
#include "ir/binding.h"
#include "ir/view.h"

enum { WEIGHTS_HEADER = 64 };

tj_expr tj_value_bytes(const tj_value *value)
{
    return tj_scaled(tj_count(value), tj_elem_size(value->type.elem));
}

tj_location tj_new_buffer(tj_program *p, tj_expr bytes)
{
    if (tj_is_late(p, bytes))
        return tj_new_late_buffer(p);
    tj_memory_plan *memory = &p->memory;
    TJ_PUSH(p->arena, memory->buffers,
            (tj_buffer){.bytes = bytes, .first_step = p->step, .last_step = p->step});
    return (tj_location){tj_format(p->arena, "work + at[%d]", memory->buffers.count - 1),
                         memory->buffers.count};
}

static const char *use(tj_program *p, tj_location place)
{
    if (place.buffer)
        p->memory.buffers.at[place.buffer - 1].last_step = p->step;
    if (place.late)
        p->late_buffers.at[place.late - 1].last_step = p->step;
    return place.address;
}

tj_location tj_weights_location(tj_program *p, const tj_blob *blob)
{
    enum { GPU_LINE = 128 }; /* a tile's row is this long, and should lie in one cache line */
    static const char padding[GPU_LINE];
    uint64_t key[] = {tj_hash(blob->data, blob->size, 0), blob->size};
    struct stored {
        const tj_blob *blob;
        tj_location place;
    } **known = (struct stored **)tj_table_slot(p->arena, &p->stored_weights, key, sizeof key);
    if (*known && !memcmp((*known)->blob->data, blob->data, blob->size))
        return (*known)->place;
    int64_t lead = p->dialect->is_host ? 0 : -p->weights_size & (GPU_LINE - 1);
    if (lead)
        TJ_PUSH(p->arena, p->weights.pieces, (tj_piece){padding, (size_t)lead});
    p->weights_size += lead;
    *known = TJ_NEW(p->arena, struct stored, 1);
    **known =
        (struct stored){blob, {tj_format(p->arena, "weights + %lld", (long long)p->weights_size)}};
    size_t gap = -blob->size % TJ_BUFFER_ALIGNMENT;
    TJ_PUSH(p->arena, p->weights.pieces, (tj_piece){blob->data, blob->size});
    TJ_PUSH(p->arena, p->weights.pieces, (tj_piece){padding, gap});
    p->weights_size += (int64_t)(blob->size + gap);
    p->weights_hash = tj_hash(key, sizeof key, p->weights_hash);
    return (*known)->place;
}

const tj_value *tj_stored_base(const tj_value *value)
{
    while (tj_is_view(value->node))
        value = value->node->in[0];
    return value;
}

tj_location tj_location_of(tj_program *p, tj_frame *f, const tj_value *value)
{
    value = tj_stored_base(value);
    tj_location *place = &f->places[value->id];
    if (!place->address)
        *place = value->blob ? tj_weights_location(p, value->blob)
                             : tj_new_buffer(p, tj_value_bytes(value));
    use(p, *place);
    return *place;
}

int tj_error_code(tj_program *p, const char *message)
{
    TJ_PUSH(p->arena, p->messages, message);
    return p->dialect->first_own_error + p->messages.count - 1;
}

/* By check, the position of the node after which it can be tested. */
static const int *check_positions(tj_program *p, const tj_graph *graph)
{
    int *positions = TJ_NEW(p->arena, int, graph->checks.count);
    if (!p->late_symbols.count)
        return positions;
    int *binders = TJ_NEW(p->arena, int, graph->module->exprs.symbols.count);
    tj_find_binders(graph, binders);
    for (int i = 0; i < graph->checks.count; i++)
        positions[i] = tj_known_after(graph->checks.at[i].nonnegative, binders);
    return positions;
}

static void write_checks(tj_program *p, const tj_graph *graph, const int *positions, int position,
                         tj_text *code)
{
    for (int i = 0; i < graph->checks.count; i++)
        if (positions[i] == position)
            tj_print(code, "if (%s < 0)\n    return %d;\n",
                     tj_c_expr(graph->checks.at[i].nonnegative, NULL),
                     tj_error_code(p, graph->checks.at[i].message));
}

static void write_copy(tj_program *p, tj_frame *f, tj_location to, tj_location from,
                       const tj_value *value)
{
    tj_make_room_for(f, to, value);
    tj_print(&f->code, "%s%s, %s, (size_t)%s);\n", p->dialect->copy, use(p, to), use(p, from),
             tj_c_expr(tj_value_bytes(value), NULL));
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

/* A C compiler's time grows faster than the length of a function. */
void tj_end_long_stretch(tj_program *p, tj_frame *f)
{
    enum { STRETCH_BYTES = 6000 };
    if (f->graph != p->graph || f->code.length < STRETCH_BYTES)
        return;
    TJ_PUSH(p->arena, p->steps, f->code.chars);
    f->code = (tj_text){.arena = p->arena};
}

static tj_status write_graph(tj_program *p, const tj_graph *graph, const tj_location *in,
                             const tj_location *out, const char **code);

/* Places that a region uses stay alive to its end, since it may run again. */
static tj_status write_region(tj_program *p, tj_frame *f, const tj_graph *region,
                              const tj_location *in, const tj_location *out)
{
    tj_text checks = {.arena = p->arena};
    const char *code;
    write_checks(p, region, check_positions(p, region), 0, &checks);
    TJ_TRY(write_graph(p, region, in, out, &code));
    tj_append_indented(&f->code, tj_string(&checks), 4);
    tj_append_indented(&f->code, code, 4);
    for (int i = 0; i < region->inputs.count; i++)
        use(p, in[i]);
    for (int i = 0; i < region->output->input_count; i++)
        use(p, out[i]);
    return TJ_OK;
}

static tj_status write_if(tj_program *p, tj_frame *f, const tj_node *node, const tj_location *in,
                          const tj_location *out)
{
    tj_print(&f->code, "if (%s%s)) {\n", p->dialect->test, in[0].address);
    TJ_TRY(write_region(p, f, node->regions[0], in + 1, out));
    tj_print(&f->code, "} else {\n");
    TJ_TRY(write_region(p, f, node->regions[1], in + 1, out));
    tj_print(&f->code, "}\n");
    return TJ_OK;
}

/* Where a round's result ends up: a carried one in the loop's result, another in a row of that. */
static tj_location place_after_round(tj_program *p, tj_frame *f, const tj_node *loop, int result,
                                     tj_location whole, const char *step)
{
    if (result < tj_attr_int(loop, "carried"))
        return whole;
    tj_dims none = TJ_NUMBERS(loop->out->exprs, 0);
    tj_make_room(f, whole, tj_elem_size(loop->out[result].type.elem),
                 loop->op == &tj_op_scan ? tj_shape(&loop->out[result]) : &none);
    whole.address =
        tj_format(p->arena, "%s + %s * %s", whole.address, step,
                  tj_c_expr(tj_value_bytes(loop->regions[0]->output->in[result]), NULL));
    whole.is_part = true;
    return whole;
}

/* A while's stacks grow by each row. */
static void end_round(tj_program *p, tj_frame *f, const tj_node *loop, const tj_location *next,
                      const tj_location *made, const char *step)
{
    tj_frame end = {f->graph, f->places, {.arena = p->arena}};
    if (tj_bound_symbol(loop))
        tj_write_bind(p, &end, loop, tj_format(p->arena, "%s + 1", step));
    for (int i = 0; i < loop->output_count; i++) {
        const tj_value *result = loop->regions[0]->output->in[i];
        if (next[i].late && next[i].is_part && loop->op == &tj_op_while)
            tj_print(&end.code, "if (!rt_extend(LATE(%d), %s + 1, %s))\n    return RT_NO_MEMORY;\n",
                     next[i].late - 1, step, tj_c_expr(tj_value_bytes(result), NULL));
        if (made[i].address != next[i].address)
            write_copy(p, &end, next[i], made[i], result);
    }
    tj_append_indented(&f->code, tj_string(&end.code), 4);
    tj_print(&f->code, "}\n");
}

/* Carried values live in the loop's results. Each round computes the next ones beside them. */
static tj_status write_loop(tj_program *p, tj_frame *f, const tj_node *node, const tj_location *in,
                            const tj_location *out)
{
    const tj_graph *region = node->regions[0];
    int carried = (int)tj_attr_int(node, "carried"), first = node->op == &tj_op_scan;
    const char *step = tj_format(p->arena, "step%d", p->loop_depth++);
    tj_location *state = TJ_NEW(p->arena, tj_location, first + node->input_count),
                *next = TJ_NEW(p->arena, tj_location, node->output_count),
                *made = TJ_NEW(p->arena, tj_location, node->output_count);
    const char *count = first ? p->dialect->count : NULL;
    state[0] = count ? tj_new_buffer(p, tj_number(&region->module->exprs, sizeof(int64_t)))
                     : (tj_location){tj_format(p->arena, "&%s", step)};
    for (int i = 0; i < node->input_count; i++)
        state[first + i] = i < carried ? out[i] : in[i];
    for (int i = 0; i < node->output_count; i++) {
        tj_expr bytes = tj_value_bytes(region->output->in[i]);
        next[i] = place_after_round(p, f, node, i, out[i], step);
        bool is_aligned =
            tj_equals(tj_modulo(bytes, tj_number(bytes->pool, p->dialect->alignment)), 0);
        made[i] = i < carried || !is_aligned || !first ? tj_new_buffer(p, bytes) : next[i];
        if (i < carried)
            write_copy(p, f, out[i], in[i], &node->out[i]);
    }
    if (tj_bound_symbol(node))
        tj_write_bind(p, f, node, "0");
    tj_expr repeats = p->repeats, steps = first ? tj_attr_dims(node, "steps")->at[0] : NULL;
    if (steps)
        tj_print(&f->code, "for (int64_t %s = 0; %s < %s; %s++) {\n", step, step,
                 tj_c_expr(steps, NULL), step);
    else
        tj_print(&f->code, "for (int64_t %s = 0; %s%s); %s++) {\n", step, p->dialect->test,
                 out[0].address, step);
    p->repeats = steps ? tj_times(repeats, steps) : repeats;
    if (count)
        tj_print(&f->code, "    %s%s, %s);\n", count, state[0].address, step);
    TJ_TRY(write_region(p, f, region, state, made));
    end_round(p, f, node, next, made, step);
    p->repeats = repeats;
    p->loop_depth--;
    return TJ_OK;
}

static tj_status write_node(tj_program *p, tj_frame *f, const tj_node *node)
{
    tj_end_long_stretch(p, f);
    p->step++;
    tj_location *in = TJ_NEW(p->arena, tj_location, node->input_count),
                *out = TJ_NEW(p->arena, tj_location, node->output_count);
    for (int i = 0; i < node->input_count; i++)
        in[i] = tj_location_of(p, f, node->in[i]);
    for (int i = 0; i < node->output_count; i++) {
        if (node->out[i].type.is_buffer && node->op != &tj_op_buffer)
            return tj_fail(p->arena, "the %s target does not support a buffer as the result of %s",
                           p->dialect->target, node->op->name);
        out[i] = tj_location_of(p, f, &node->out[i]);
    }
    if (node->op->region_count)
        return (node->op == &tj_op_if ? write_if : write_loop)(p, f, node, in, out);
    if (node->op == &tj_op_tick && p->dialect->count)
        tj_print(&f->code, "%s%s, rt_tick(run));\n", p->dialect->count, out[0].address);
    else if (node->op == &tj_op_tick)
        tj_print(&f->code, "*(int64_t *)(%s) = rt_tick(run);\n", out[0].address);
    else if (node->op == &tj_op_bind)
        tj_write_bind(p, f, node, tj_format(p->arena, "*(const int64_t *)(%s)", in[0].address));
    else if (node->op == &tj_op_store)
        write_copy(p, f, in[0], in[1], node->in[1]);
    else
        write_copy(p, f, out[0], in[0], node->in[0]);
    return TJ_OK;
}

static tj_status write_graph(tj_program *p, const tj_graph *graph, const tj_location *in,
                             const tj_location *out, const char **code)
{
    tj_frame f = {graph, TJ_NEW(p->arena, tj_location, graph->value_count), {.arena = p->arena}};
    for (int i = 0; i < graph->inputs.count; i++)
        f.places[graph->inputs.at[i]->id] = in[i];
    for (int i = 0; i < graph->output->input_count; i++)
        f.places[tj_stored_base(graph->output->in[i])->id] = out[i];
    tj_nodes calls = {0};
    const int *checks = check_positions(p, graph);
    int position = 0;
    TJ_EACH_NODE(node, graph) {
        position++;
        if (node->op == &tj_op_call) {
            TJ_PUSH(p->arena, calls, node);
        } else if (node->op->region_count || tj_has_effect(node)) {
            TJ_TRY(p->dialect->write_calls(p, &f, &calls));
            calls.count = 0;
            TJ_TRY(node == graph->output ? TJ_OK : write_node(p, &f, node));
            write_checks(p, graph, checks, position, &f.code);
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

int tj_index_fault_code(tj_program *p, const tj_node *call)
{
    return tj_error_code(
        p, tj_format(p->arena, "node \"%s\": an index is out of range", faulting_layer(call)));
}

const char *tj_declare_sizes(const tj_program *program, const char *array)
{
    tj_text text = {.arena = program->arena};
    for (int i = 0; i < program->symbols.count; i++)
        tj_print(&text, "const int64_t %s RT_UNUSED = %s[%d];\n",
                 tj_c_expr(program->symbols.at[i], NULL), array, i);
    return tj_string(&text);
}

tj_status tj_write_program(const tj_graph *graph, const tj_dialect *dialect, tj_program *p)
{
    tj_module *module = graph->module;
    const tj_attr *name = tj_setting(module, "name");
    *p = (tj_program){.graph = graph,
                      .arena = module->arena,
                      .name = name ? name->text : "model",
                      .weights_size = WEIGHTS_HEADER,
                      .dialect = dialect,
                      .repeats = tj_number(&module->exprs, 1)};
    char *header = tj_alloc(p->arena, WEIGHTS_HEADER);
    p->weights.name = tj_format(p->arena, "%s.weights", p->name);
    TJ_PUSH(p->arena, p->weights.pieces, (tj_piece){header, WEIGHTS_HEADER});
    TJ_TRY(find_symbols(p));
    TJ_TRY(tj_find_late_sizes(p));
    TJ_TRY(check_limits(p));
    tj_location *in = TJ_NEW(p->arena, tj_location, graph->inputs.count),
                *out = TJ_NEW(p->arena, tj_location, graph->output->input_count);
    for (int i = 0; i < graph->inputs.count; i++)
        in[i].address = tj_format(p->arena, "(char *)in[%d]", i);
    for (int i = 0; i < graph->output->input_count; i++)
        out[i] = tj_has_late_shape(p, graph->output->in[i])
                     ? tj_new_late_buffer(p)
                     : (tj_location){tj_format(p->arena, "(char *)out[%d]", i)};
    p->outputs = out;
    tj_text checks = {.arena = p->arena};
    write_checks(p, graph, check_positions(p, graph), 0, &checks);
    const char *last_stretch;
    TJ_TRY(write_graph(p, graph, in, out, &last_stretch));
    TJ_PUSH(p->arena, p->steps, last_stretch);
    for (int i = 0; i < graph->output->input_count; i++)
        use(p, out[i]);
    snprintf(header, WEIGHTS_HEADER, "trijet weights %016" PRIx64, p->weights_hash);
    p->checks = tj_format(p->arena, "%s%s", tj_size_limits(p), tj_string(&checks));
    tj_plan_memory(p->arena, &p->memory);
    return module->exprs.overflowed ? tj_fail(
               p->arena,
               "a size or an index overflows 64 bits, or has too many terms; pin some open sizes")
                                    : TJ_OK;
}
