/* The files of a built model. Shared ones start with "rt-", which no --name can. */
#include <string.h>

#include "codegen/late.h"
#include "codegen/model_files.h"
#include "targets/cpu/cpu.h"
#include "targets/cpu/program.h"

/* Kernels compile in parallel by files of about this much source. */
enum { FILE_BYTES = 24000 };

static const char *const base_flags[] = {"-std=gnu11",
                                         "-O2",
                                         "-fPIC",
                                         "-fwrapv",
                                         "-ffp-contract=fast",
                                         "-fno-math-errno",
                                         "-fno-strict-aliasing",
                                         "-fopenmp-simd",
                                         NULL};
static const char *const link_flags[] = {"-pthread", "-lm", NULL};
static const char *const headers[] = {"entry.h",  "runtime.h",  "call.h",   "convert.h",
                                      "vector.h", "features.h", "memory.h", NULL};

typedef struct {
    const tj_cpu_program *cpu;
    const tj_program *program;
    tj_arena *arena;
    tj_product_files *product;
    const tj_isa *isa;
    const tj_cpu_extras *extras;
    int threads, slot_count;
    const char *slots;
    bool has_array; /* of the weights */
} folder;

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

static void append_function(tj_text *text, const folder *f, int number)
{
    const tj_program *p = f->program;
    tj_print(text, "\n%s\n", tj_function_prototype(p, number));
    const char *source = f->cpu->functions.at[number];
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
    for (int i = 0; i < f->cpu->functions.count;) {
        tj_text text = {.arena = f->arena};
        bool is_whole = f->extras->has_whole_files;
        tj_print(&text, "#define RT_LANES %d\n%s", f->isa->lanes,
                 is_whole ? f->cpu->functions.at[i++] : tj_embedded("cpu/templates/kernels.c.in"));
        for (; !is_whole && i < f->cpu->functions.count && text.length < FILE_BYTES; i++)
            append_function(&text, f, i);
        tj_add_text_file(f->arena, f->product,
                         tj_format(f->arena, "%s-kernels-%d.c", p->name, objects.count), text.chars,
                         kernel_flags(f));
        TJ_PUSH(f->arena, objects, tj_format(f->arena, "%s-kernels-%d.o", p->name, objects.count));
    }
    return tj_join(f->arena, &objects, " ");
}

static void add_model(folder *f)
{
    const tj_program *p = f->program;
    const char *pool = f->threads > 1 ? "&trijet_pool_1" : "NULL";
    tj_text prototypes = {.arena = f->arena};
    for (int i = 0; i < f->cpu->functions.count; i++)
        tj_print(&prototypes, "%s", tj_function_prototype(p, i));
    const tj_model_text text = tj_model_text_of(p, pool, "\"unknown error\"");
    const tj_hole holes[] = {
        {"name", p->name},
        {"late_count", .number = p->late_symbols.count},
        {"slot_count", .number = f->slot_count},
        {"slots", f->slots},
        {"head_bytes", .number = tj_cpu_head_bytes(f->cpu, f->slot_count)},
        {"pool", pool},
        {"threads", .number = f->threads},
        {"size_count", .number = p->symbols.count},
        {"launch_count", .number = f->cpu->launches.count},
        {"buffer_count", .number = p->memory.buffers.count},
        {"prototypes", tj_string(&prototypes)},
        {"messages", text.messages},
        {"cpu", f->isa->name},
        {"cpu_features", f->isa->features},
        {"sizes", tj_declare_sizes(p, "sizes")},
        {"plan", text.plan},
        {"step_calls", text.step_calls},
        tj_size_hole("shared_work", f->cpu->shared_work),
        {"weights_header", p->weights.pieces.at[0].bytes},
        {"weights_bytes", .number = p->weights_size},
        {"interface", tj_format(f->arena, "%s%s", text.interface, f->extras->definitions)},
    };
    tj_add_text_file(f->arena, f->product, tj_format(f->arena, "%s-steps.c", p->name),
                     tj_render(f->arena, "cpu/templates/model.c.in", holes, TJ_COUNT(holes)),
                     base_flags);
    if (f->has_array)
        tj_add_text_file(f->arena, f->product, tj_format(f->arena, "%s-weights.c", p->name),
                         tj_cpu_weights_array(p), NULL);
    if (f->threads > 1)
        tj_add_text_file(f->arena, f->product, "rt-pool.c", tj_embedded("cpu/rt-pool.c"),
                         base_flags);
}

static void add_makefile(folder *f, const char *kernel_objects)
{
    const tj_program *p = f->program;
    const tj_hole holes[] = {
        {"name", p->name},
        {"flags", tj_words(f->arena, base_flags)},
        {"kernel_flags", tj_words(f->arena, f->isa->flags)},
        {"libraries", tj_words(f->arena, f->product->link_flags)},
        {"weights", f->has_array ? tj_format(f->arena, "%s-weights.o", p->name) : ""},
        {"example_library", tj_format(f->arena, "lib%s.%s", p->name, f->has_array ? "a" : "so")},
        {"example_flags", f->has_array ? "-lm" : "-Wl,-rpath,'$$ORIGIN'"},
        {"kernels", kernel_objects},
        {"objects",
         tj_format(f->arena, "%s-steps.o%s", p->name, f->threads > 1 ? " rt-pool.o" : "")},
    };
    tj_add_text_file(f->arena, f->product, "Makefile",
                     tj_render(f->arena, "cpu/templates/Makefile.in", holes, TJ_COUNT(holes)),
                     NULL);
}

static void add_headers(folder *f, const char *const *names)
{
    for (; *names; names++)
        tj_add_text_file(f->arena, f->product, tj_format(f->arena, "rt-%s", *names),
                         tj_embedded(tj_format(f->arena, "cpu/rt-%s", *names)), NULL);
}

void tj_cpu_write_files(const tj_cpu_program *program, const tj_cpu_extras *extras,
                        tj_product_files *product)
{
    const tj_program *p = &program->program;
    folder f = {program,
                p,
                p->arena,
                product,
                tj_cpu_needed_isa(p->graph),
                extras,
                tj_cpu_program_threads(program)};
    f.slots = tj_assign_slots(p, &f.slot_count);
    f.has_array = !extras->has_whole_files && tj_cpu_has_weights_array(p);
    *product = (tj_product_files){.library = tj_format(p->arena, "lib%s.so", p->name),
                                  .link_flags = f.threads > 1 ? link_flags : link_flags + 1,
                                  .compiler_advice = tj_cpu_compiler_advice(f.isa),
                                  .manifest = tj_cpu_manifest(program)};
    TJ_PUSH(p->arena, product->files, p->weights);
    add_makefile(&f, add_kernels(&f));
    add_model(&f);
    const char *in_place =
        tj_cpu_in_place_declarations(p, tj_cpu_head_bytes(program, f.slot_count), f.has_array);
    tj_add_header(p, product, tj_format(p->arena, "%s%s", in_place, extras->declarations));
    tj_add_example(p, product, tj_typical_sizes(p->graph), f.has_array && !f.slot_count);
    add_headers(&f, headers);
    add_headers(&f, extras->headers);
}

tj_status tj_cpu_write(tj_graph *graph, tj_product_files *product)
{
    const tj_cpu_extras extras = {false, "", "",
                                  TJ_NAMES("vector_math.h", "vector_narrow.h", "tile.h",
                                           "tile_narrow.h", "winograd.h", "bands.h", "sort.h")};
    tj_cpu_program program;
    TJ_TRY(tj_cpu_write_program(graph, &program));
    tj_cpu_write_files(&program, &extras, product);
    return TJ_OK;
}
