#include "codegen/model_files.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "base/template.h"
#include "codegen/c_text.h"
#include "codegen/late.h"

void tj_add_text_file(tj_arena *arena, tj_product_files *product, const char *name,
                      const char *text, const char *const *flags)
{
    tj_file file = {.name = name, .flags = flags};
    TJ_PUSH(arena, file.pieces, (tj_piece){text, strlen(text)});
    TJ_PUSH(arena, product->files, file);
}

const char *tj_words(tj_arena *arena, const char *const *list)
{
    tj_strings strings = {(const char **)list};
    while (list[strings.count])
        strings.count++;
    return tj_join(arena, &strings, " ");
}

/* The memory plan as the tables of plan.c.in, which cost a C compiler far less than statements. */
typedef struct {
    tj_text bytes, size_of, stacking;
} plan_tables;

static void add_entry(tj_text *table, int position, int value)
{
    enum { PER_LINE = 16 };
    tj_print(table, "%s%d,", position % PER_LINE ? " " : "\n    ", value);
}

static plan_tables plan_tables_of(const tj_program *p)
{
    plan_tables t = {{.arena = p->arena}, {.arena = p->arena}, {.arena = p->arena}};
    tj_table known = {0};
    for (int i = 0, distinct = 0, entries = 0; i < p->memory.buffers.count; i++) {
        tj_expr bytes = p->memory.buffers.at[i].bytes;
        int **entry = (int **)tj_table_slot(p->arena, &known, &bytes, sizeof(tj_expr));
        if (!*entry) {
            *entry = tj_copy(p->arena, &(int){distinct++}, sizeof(int));
            tj_print(&t.bytes, "\n    %s,", tj_c_expr(bytes, NULL));
        }
        add_entry(&t.size_of, i, **entry);
        const tj_buffer *upper = &p->memory.buffers.at[p->memory.bottom_up[i]];
        for (int k = 0; k < upper->beneath.count; k++) {
            add_entry(&t.stacking, entries++, p->memory.bottom_up[i]);
            add_entry(&t.stacking, entries++, upper->beneath.at[k]);
        }
    }
    return t;
}

/* The function that gives outputs of late sizes; nothing if there are none. */
static const char *result_function(const tj_program *p)
{
    tj_text cases = {.arena = p->arena};
    for (int i = 0; i < p->graph->output->input_count; i++) {
        const tj_value *output = p->graph->output->in[i];
        if (!p->outputs[i].late)
            continue;
        tj_print(&cases, "case %d:\n", i);
        for (int axis = 0; axis < tj_rank(output); axis++)
            tj_print(&cases, "    shape[%d] = %s;\n", axis, tj_c_expr(tj_dim(output, axis), NULL));
        tj_print(&cases, "    return workspace->late[slot_of[%d]].bytes;\n",
                 p->outputs[i].late - 1);
    }
    const tj_hole holes[] = {{"name", p->name},
                             {"sizes", tj_declare_all_sizes(p, "workspace->sizes")},
                             {"cases", cases.chars}};
    return cases.length ? tj_render(p->arena, "templates/result.c.in", holes, TJ_COUNT(holes)) : "";
}

tj_model_text tj_model_text_of(const tj_program *p, const char *pool, const char *other_message)
{
    tj_text messages = {.arena = p->arena}, shapes = messages;
    for (int i = 0; i < p->messages.count; i++)
        tj_print(&messages, "%s,\n", tj_quoted(p->arena, p->messages.at[i]));
    for (int i = 0; i < p->graph->output->input_count; i++)
        for (int axis = 0; axis < tj_rank(p->graph->output->in[i]); axis++)
            tj_print(&shapes, "shapes[%d][%d] = %s;\n", i, axis,
                     tj_is_late(p, tj_dim(p->graph->output->in[i], axis))
                         ? "-1"
                         : tj_c_expr(tj_dim(p->graph->output->in[i], axis), NULL));
    tj_text steps = {.arena = p->arena}, step_calls = steps;
    for (int i = 0; i < p->steps.count; i++) {
        const tj_hole stretch[] = {{"number", .number = i},
                                   {"sizes", tj_declare_all_sizes(p, "sizes")},
                                   {"steps", p->steps.at[i]}};
        tj_print(&steps, "%s%s", i ? "\n" : "",
                 tj_render(p->arena, "templates/steps.c.in", stretch, TJ_COUNT(stretch)));
        tj_print(&step_calls, "code = %ssteps_%d(&state, in, out);\n", i ? "code ? code : " : "",
                 i);
    }
    plan_tables plan = plan_tables_of(p);
    const tj_hole sizes = {"sizes", tj_declare_sizes(p, "sizes")};
    const tj_hole planning[] = {sizes,
                                {"checks", p->checks},
                                {"bytes", tj_string(&plan.bytes)},
                                {"size_of", tj_string(&plan.size_of)},
                                {"stacking", tj_string(&plan.stacking)},
                                {"steps", steps.chars}};
    const char *result = result_function(p);
    const tj_hole interface[] = {sizes,
                                 {"name", p->name},
                                 {"pool", pool},
                                 {"other_message", other_message},
                                 {"output_shapes", tj_string(&shapes)},
                                 {"result_function", result},
                                 {"result", *result ? "result" : "NULL"}};
    return (tj_model_text){
        tj_string(&messages),
        tj_render(p->arena, "templates/plan.c.in", planning, TJ_COUNT(planning)), step_calls.chars,
        tj_render(p->arena, "templates/interface.c.in", interface, TJ_COUNT(interface))};
}

/* A tensor's type, with each symbol as its entry of `sizes`. */
static const char *type_text(const tj_program *p, const tj_value *value)
{
    tj_text text = {.arena = p->arena};
    tj_print(&text, "%s ", tj_c_storage_type(value->type.elem));
    for (int axis = 0; axis < tj_rank(value); axis++)
        tj_print(&text, "[%s]", tj_c_expr(tj_dim(value, axis), NULL));
    return text.chars;
}

const char *tj_upper_name(const tj_program *p)
{
    char *upper = tj_format(p->arena, "%s", p->name);
    for (char *c = upper; *c; c++)
        *c = (char)toupper((unsigned char)*c);
    return upper;
}

void tj_add_header(const tj_program *p, tj_product_files *product, const char *more)
{
    const tj_graph *graph = p->graph;
    tj_text signature = {.arena = p->arena};
    int64_t max_rank = 1;
    for (int i = 0; i < p->symbols.count; i++)
        tj_print(&signature, "* sizes[%d]    %s  %s\n", i, tj_c_expr(p->symbols.at[i], NULL),
                 tj_quoted(p->arena, p->symbols.at[i]->name));
    for (int i = 0; i < graph->inputs.count; i++)
        tj_print(&signature, "* inputs[%d]   %s  %s\n", i, type_text(p, graph->inputs.at[i]),
                 tj_quoted(p->arena, tj_input_name(graph, i)));
    for (int i = 0; i < graph->output->input_count; i++) {
        tj_print(&signature, "* outputs[%d]  %s  %s\n", i, type_text(p, graph->output->in[i]),
                 tj_quoted(p->arena, tj_output_name(graph, i)));
        max_rank = tj_max(max_rank, tj_rank(graph->output->in[i]));
    }
    const tj_hole holes[] = {
        {"name", p->name},
        {"NAME", tj_upper_name(p)},
        {"signature", tj_string(&signature)},
        {"input_count", .number = graph->inputs.count},
        {"output_count", .number = graph->output->input_count},
        {"size_count", .number = p->symbols.count},
        {"max_rank", .number = max_rank},
        {"more", tj_format(p->arena, "%s%s", more,
                           *result_function(p) ? tj_render(p->arena, "templates/result.h.in",
                                                           &(tj_hole){"name", p->name}, 1)
                                               : "")},
    };
    tj_add_text_file(p->arena, product, tj_format(p->arena, "%s.h", p->name),
                     tj_render(p->arena, "templates/model.h.in", holes, TJ_COUNT(holes)), NULL);
}

void tj_add_example(const tj_program *p, tj_product_files *product, const int64_t *sizes,
                    bool is_bare)
{
    int inputs = p->graph->inputs.count, outputs = p->graph->output->input_count;
    tj_text tensors = {.arena = p->arena}, results = tensors, lists[2] = {tensors, tensors};
    for (int i = 0; i < p->symbols.count; i++) {
        tj_print(&tensors, "%s%" PRId64 "%s", i ? ", " : "const int64_t sizes[] = {",
                 tj_evaluate(p->symbols.at[i], sizes), i + 1 < p->symbols.count ? "" : "};\n");
    }
    for (int i = 0; i < inputs + outputs; i++) {
        bool is_output = i >= inputs;
        const tj_value *value =
            is_output ? p->graph->output->in[i - inputs] : p->graph->inputs.at[i];
        const char *name =
            tj_format(p->arena, "%s%d", is_output ? "out" : "in", is_output ? i - inputs : i);
        int64_t count = tj_evaluate(tj_count(value), sizes);
        const char *type = tj_c_storage_type(value->type.elem);
        if (is_bare)
            tj_print(&tensors, "static %s %s[%" PRId64 "];\n", type, name, tj_max(count, 1));
        else
            tj_print(&tensors, "%s *%s = calloc(%" PRId64 ", sizeof *%s);\n", type, name,
                     tj_max(count, 1), name);
        tj_print(&lists[is_output], "%s%s", lists[is_output].length ? ", " : "", name);
        if (is_output && p->outputs[i - inputs].late)
            tj_print(&results,
                     "int64_t shape%d[%d];\nif (%s_result(workspace, %d, shape%d))\n"
                     "    printf(\"output %d has %%lld entries on axis 0\\n\", (long "
                     "long)shape%d[0]);\n",
                     i, tj_rank(value), p->name, i - inputs, i, i - inputs, i);
        else if (is_output && count > 0)
            tj_print(&results, "printf(\"output %d starts with %%g\\n\", (double)%s[0]);\n",
                     i - inputs, name);
        if (!is_bare)
            tj_print(&results, "free(%s);\n", name);
    }
    tj_print(&tensors, "const void *inputs[] = {%s};\nvoid *outputs[] = {%s};\n",
             inputs ? lists[0].chars : "NULL", outputs ? lists[1].chars : "NULL");
    const tj_hole holes[] = {{"name", p->name},
                             {"tensors", tensors.chars},
                             {"sizes", p->symbols.count ? "sizes" : "NULL"},
                             {"results", tj_string(&results)},
                             {"NAME", tj_upper_name(p)}};
    const char *template = is_bare ? "templates/bare_example.c.in" : "templates/example.c.in";
    tj_add_text_file(p->arena, product, "example.c",
                     tj_render(p->arena, template, holes, TJ_COUNT(holes) - !is_bare), NULL);
}
