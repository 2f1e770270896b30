/* What lets a model run with no heap and no files: a workspace's size, and weights as an array. */
#include <string.h>

#include "codegen/model_files.h"
#include "targets/cpu/program.h"

/* As text, weights take three times the room, and a C compiler a second for each few MiB. */
enum { MOST_ARRAY_BYTES = 16 << 20 };

int64_t tj_cpu_head_bytes(const tj_cpu_program *program, int slot_count)
{
    enum { STRUCTS = 192, SLOT = 24, PROGRESS = 128 };
    const tj_program *p = &program->program;
    int threads = tj_cpu_program_threads(program);
    int64_t numbers = 2 * p->symbols.count + p->late_symbols.count + p->memory.buffers.count;
    int64_t bytes =
        STRUCTS + 8 * numbers + SLOT * slot_count + (threads > 1 ? PROGRESS * (threads + 1) : 0);
    return tj_ceil_div(bytes, TJ_BUFFER_ALIGNMENT) * TJ_BUFFER_ALIGNMENT;
}

bool tj_cpu_has_weights_array(const tj_program *p)
{
    return tj_cpu_is_microcontroller(p->graph->module) && p->weights_size <= MOST_ARRAY_BYTES;
}

const char *tj_cpu_in_place_declarations(const tj_program *p, int64_t head_bytes, bool has_array)
{
    const int64_t *typical = tj_typical_sizes(p->graph);
    tj_strings sizes = {0};
    for (int i = 0; i < p->symbols.count; i++)
        TJ_PUSH(p->arena, sizes,
                tj_format(p->arena, "%lld", (long long)tj_evaluate(p->symbols.at[i], typical)));
    const tj_hole holes[] = {
        {"name", p->name},
        {"NAME", tj_upper_name(p)},
        {"array", has_array ? tj_format(
                      p->arena, "extern const uint32_t %s_weights[]; /* in %s-weights.c */\n",
                      p->name, p->name)
                            : ""},
        {"late_note", p->late_buffers.count ? ", but for buffers whose sizes a run finds" : ""},
        /* A line to align the memory, and one that rt_reserve adds. */
        {"bytes", .number = head_bytes + p->memory.size + 2 * TJ_BUFFER_ALIGNMENT},
        {"sizes_note", sizes.count ? tj_format(p->arena, " /* for the sizes {%s} */",
                                               tj_join(p->arena, &sizes, ", "))
                                   : ""}};
    return tj_render(p->arena, "cpu/templates/in_place.h.in", holes, TJ_COUNT(holes));
}

const char *tj_cpu_weights_array(const tj_program *p)
{
    enum { PER_LINE = 8 };
    tj_text bytes = {.arena = p->arena}, words = bytes;
    for (int i = 0; i < p->weights.pieces.count; i++)
        tj_append(&bytes, p->weights.pieces.at[i].bytes, p->weights.pieces.at[i].size);
    for (size_t i = 0; i < bytes.length / sizeof(uint32_t); i++) {
        uint32_t word;
        memcpy(&word, bytes.chars + i * sizeof word, sizeof word);
        tj_print(&words, i % PER_LINE ? " 0x%08x," : "\n    0x%08x,", word);
    }
    const tj_hole holes[] = {{"name", p->name}, {"words", words.chars}};
    return tj_render(p->arena, "cpu/templates/weights.c.in", holes, TJ_COUNT(holes));
}
