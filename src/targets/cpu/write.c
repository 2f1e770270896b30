/* The files of a built model. Shared ones start with "rt-", which no --name can. */
#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/json.h"
#include "codegen/c_text.h"
#include "targets/cpu/cpu.h"
#include "targets/cpu/program.h"

/* Kernels compile in parallel by files of about this much source. */
enum { FILE_BYTES = 24000 };

static const char *const base_flags[] = {
    "-std=gnu11",           "-O2", "-fPIC", "-fwrapv", "-ffp-contract=fast", "-fno-math-errno",
    "-fno-strict-aliasing", NULL};
static const char *const link_flags[] = {"-shared", "-pthread", "-lm", NULL};
static const char *const headers[] = {"entry.h",   "runtime.h",  "call.h",
                                      "convert.h", "vector.h",   "vector_math.h",
                                      "tile.h",    "winograd.h", "bands.h"};

typedef struct {
    const tj_program *program;
    tj_arena *arena;
    tj_product_files *product;
    const tj_isa *isa;
} folder;

static void add_file(folder *f, const char *name, const char *text, const char *const *flags)
{
    tj_file file = {.name = name, .flags = flags};
    TJ_PUSH(f->arena, file.pieces, (tj_piece){text, strlen(text)});
    TJ_PUSH(f->arena, f->product->files, file);
}

static const char *words(tj_arena *arena, const char *const *list)
{
    tj_strings strings = {(const char **)list};
    while (list[strings.count])
        strings.count++;
    return tj_join(arena, &strings, " ");
}

static const char *const *kernel_flags(const folder *f)
{
    tj_strings flags = {0};
    for (const char *const *flag = base_flags; *flag; flag++)
        TJ_PUSH(f->arena, flags, *flag);
    for (const char *const *flag = f->isa->flags; *flag; flag++)
        TJ_PUSH(f->arena, flags, *flag);
    TJ_PUSH(f->arena, flags, NULL);
    return flags.at;
}

static void append_function(tj_text *text, const tj_program *p, int number)
{
    tj_print(text, "\n%s\n", tj_function_prototype(p, number));
    const char *source = p->functions.at[number];
    for (const char *mark; (mark = strstr(source, TJ_KERNEL_NAME));
         source = mark + strlen(TJ_KERNEL_NAME))
        tj_print(text, "%.*s%s_kernel_%d", (int)(mark - source), source, p->name, number);
    tj_print(text, "%s", source);
}

/* Returns the names of their object files. */
static const char *add_kernels(folder *f)
{
    const tj_program *p = f->program;
    tj_strings objects = {0};
    for (int i = 0; i < p->functions.count;) {
        tj_text text = {.arena = f->arena};
        tj_print(&text, "%s", tj_embedded("cpu/templates/kernels.c.in"));
        for (; i < p->functions.count && text.length < FILE_BYTES; i++)
            append_function(&text, p, i);
        add_file(f, tj_format(f->arena, "%s-kernels-%d.c", p->name, objects.count), text.chars,
                 kernel_flags(f));
        TJ_PUSH(f->arena, objects, tj_format(f->arena, "%s-kernels-%d.o", p->name, objects.count));
    }
    return tj_join(f->arena, &objects, " ");
}

/* The memory plan as the tables of model.c.in, which cost a C compiler far less than statements. */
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

static void add_model(folder *f, const char *weights_header)
{
    const tj_program *p = f->program;
    int threads = tj_equals(p->shared_work, 0) ? 1 : tj_cpu_threads(p->graph->module);
    tj_text prototypes = {.arena = f->arena}, messages = prototypes, shapes = prototypes;
    for (int i = 0; i < p->functions.count; i++)
        tj_print(&prototypes, "%s", tj_function_prototype(p, i));
    for (int i = 0; i < p->messages.count; i++)
        tj_print(&messages, "%s,\n", tj_quoted(f->arena, p->messages.at[i]));
    for (int i = 0; i < p->graph->output->input_count; i++)
        for (int axis = 0; axis < tj_rank(p->graph->output->in[i]); axis++)
            tj_print(&shapes, "shapes[%d][%d] = %s;\n", i, axis,
                     tj_c_expr(tj_dim(p->graph->output->in[i], axis), NULL));
    tj_text steps = {.arena = f->arena}, step_calls = steps;
    for (int i = 0; i < p->steps.count; i++) {
        const tj_hole stretch[] = {{"number", .number = i},
                                   {"sizes", tj_declare_sizes(p, "sizes")},
                                   {"steps", p->steps.at[i]}};
        tj_print(&steps, "%s%s", i ? "\n" : "",
                 tj_render(f->arena, "cpu/templates/steps.c.in", stretch, TJ_COUNT(stretch)));
        tj_print(&step_calls, "code = %ssteps_%d(&state, in, out);\n", i ? "code ? code : " : "",
                 i);
    }
    plan_tables plan = plan_tables_of(p);
    const tj_hole holes[] = {
        {"name", p->name},
        {"threads", .number = threads},
        {"pool", threads > 1 ? "&trijet_pool_1" : "NULL"},
        {"size_count", .number = p->symbols.count},
        {"launch_count", .number = p->launches.count},
        {"buffer_count", .number = p->memory.buffers.count},
        {"prototypes", tj_string(&prototypes)},
        {"messages", tj_string(&messages)},
        {"cpu", f->isa->name},
        {"cpu_check", f->isa->check},
        {"sizes", tj_declare_sizes(p, "sizes")},
        {"checks", p->checks},
        {"bytes", tj_string(&plan.bytes)},
        {"size_of", tj_string(&plan.size_of)},
        {"stacking", tj_string(&plan.stacking)},
        {"steps", steps.chars},
        {"step_calls", step_calls.chars},
        tj_size_hole("shared_work", p->shared_work),
        {"weights_header", weights_header},
        {"weights_bytes", .number = p->weights_size},
        {"output_shapes", tj_string(&shapes)},
    };
    add_file(f, tj_format(f->arena, "%s-steps.c", p->name),
             tj_render(f->arena, "cpu/templates/model.c.in", holes, TJ_COUNT(holes)), base_flags);
    if (threads > 1)
        add_file(f, "rt-pool.c", tj_embedded("cpu/rt-pool.c"), base_flags);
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

static void add_header(folder *f)
{
    const tj_program *p = f->program;
    const tj_graph *graph = p->graph;
    tj_text signature = {.arena = f->arena};
    int64_t max_rank = 1;
    for (int i = 0; i < p->symbols.count; i++)
        tj_print(&signature, "* sizes[%d]    %s  %s\n", i, tj_c_expr(p->symbols.at[i], NULL),
                 tj_quoted(f->arena, p->symbols.at[i]->name));
    for (int i = 0; i < graph->inputs.count; i++)
        tj_print(&signature, "* inputs[%d]   %s  %s\n", i, type_text(p, graph->inputs.at[i]),
                 tj_quoted(f->arena, tj_input_name(graph, i)));
    for (int i = 0; i < graph->output->input_count; i++) {
        tj_print(&signature, "* outputs[%d]  %s  %s\n", i, type_text(p, graph->output->in[i]),
                 tj_quoted(f->arena, tj_output_name(graph, i)));
        max_rank = tj_max(max_rank, tj_rank(graph->output->in[i]));
    }
    char *upper = tj_format(f->arena, "%s", p->name);
    for (char *c = upper; *c; c++)
        *c = (char)toupper((unsigned char)*c);
    const tj_hole holes[] = {
        {"name", p->name},
        {"NAME", upper},
        {"signature", tj_string(&signature)},
        {"input_count", .number = graph->inputs.count},
        {"output_count", .number = graph->output->input_count},
        {"size_count", .number = p->symbols.count},
        {"max_rank", .number = max_rank},
    };
    add_file(f, tj_format(f->arena, "%s.h", p->name),
             tj_render(f->arena, "cpu/templates/model.h.in", holes, TJ_COUNT(holes)), NULL);
}

static void add_example(folder *f)
{
    const tj_program *p = f->program;
    int inputs = p->graph->inputs.count, outputs = p->graph->output->input_count;
    const int64_t *sizes = tj_typical_sizes(p->graph);
    tj_text tensors = {.arena = f->arena}, results = tensors, lists[2] = {tensors, tensors};
    for (int i = 0; i < p->symbols.count; i++) {
        tj_print(&tensors, "%s%" PRId64 "%s", i ? ", " : "const int64_t sizes[] = {",
                 tj_evaluate(p->symbols.at[i], sizes), i + 1 < p->symbols.count ? "" : "};\n");
    }
    for (int i = 0; i < inputs + outputs; i++) {
        bool is_output = i >= inputs;
        const tj_value *value =
            is_output ? p->graph->output->in[i - inputs] : p->graph->inputs.at[i];
        const char *name =
            tj_format(f->arena, "%s%d", is_output ? "out" : "in", is_output ? i - inputs : i);
        int64_t count = tj_evaluate(tj_count(value), sizes);
        tj_print(&tensors, "%s *%s = calloc(%" PRId64 ", sizeof *%s);\n",
                 tj_c_storage_type(value->type.elem), name, tj_max(count, 1), name);
        tj_print(&lists[is_output], "%s%s", lists[is_output].length ? ", " : "", name);
        if (is_output && count > 0)
            tj_print(&results, "printf(\"output %d starts with %%g\\n\", (double)%s[0]);\n",
                     i - inputs, name);
        tj_print(&results, "free(%s);\n", name);
    }
    tj_print(&tensors, "const void *inputs[] = {%s};\nvoid *outputs[] = {%s};\n",
             inputs ? lists[0].chars : "NULL", outputs ? lists[1].chars : "NULL");
    const tj_hole holes[] = {{"name", p->name},
                             {"tensors", tensors.chars},
                             {"sizes", p->symbols.count ? "sizes" : "NULL"},
                             {"results", tj_string(&results)}};
    add_file(f, "example.c",
             tj_render(f->arena, "cpu/templates/example.c.in", holes, TJ_COUNT(holes)), NULL);
}

static void add_makefile(folder *f, const char *kernel_objects)
{
    const tj_program *p = f->program;
    const tj_hole holes[] = {
        {"name", p->name},
        {"flags", words(f->arena, base_flags)},
        {"kernel_flags", words(f->arena, f->isa->flags)},
        {"link_flags", words(f->arena, link_flags)},
        {"kernels", kernel_objects},
        {"objects", tj_format(f->arena, "%s-steps.o%s", p->name,
                              tj_equals(p->shared_work, 0) ? "" : " rt-pool.o")},
    };
    add_file(f, "Makefile",
             tj_render(f->arena, "cpu/templates/Makefile.in", holes, TJ_COUNT(holes)), NULL);
}

tj_status tj_cpu_write(tj_graph *graph, tj_product_files *product)
{
    tj_program p;
    TJ_TRY(tj_cpu_program(graph, &p));
    *product =
        (tj_product_files){.library = tj_format(p.arena, "lib%s.so", p.name),
                           .link_flags = link_flags,
                           .compiler_advice = tj_cpu_compiler_advice(tj_cpu_isa(graph->module)),
                           .manifest = tj_cpu_manifest(&p)};
    tj_json_keep(p.arena, product->manifest);
    folder f = {&p, p.arena, product, tj_cpu_isa(graph->module)};
    char *weights_header = (char *)p.weights.pieces.at[0].bytes;
    snprintf(weights_header, TJ_WEIGHTS_HEADER, "trijet weights %016" PRIx64, p.weights_hash);
    p.weights.name = tj_format(p.arena, "%s.weights", p.name);
    TJ_PUSH(p.arena, product->files, p.weights);
    add_makefile(&f, add_kernels(&f));
    add_model(&f, weights_header);
    add_header(&f);
    add_example(&f);
    for (int i = 0; i < TJ_COUNT(headers); i++)
        add_file(&f, tj_format(p.arena, "rt-%s", headers[i]),
                 tj_embedded(tj_format(p.arena, "cpu/rt-%s", headers[i])), NULL);
    return TJ_OK;
}
