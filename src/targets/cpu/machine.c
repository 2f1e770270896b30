#include "targets/cpu/machine.h"

#include <math.h>
#include <string.h>

#include "cpu/rt-entry.h"
#include "cpu/rt-features.h"
#include "targets/cpu/cpu.h"
#include "targets/cpu/narrow.h"

#define AVX512_SET(name, more)                                                      \
    name, 16, 32, 1 << 20,                                                          \
        {"-mavx512f", "-mavx512dq", "-mavx512vl", "-mavx512bw", "-mfma", "-mbmi2"}, \
        "RT_HAS(AVX512F) | RT_HAS(AVX512DQ) | RT_HAS(AVX512VL) | RT_HAS(AVX512BW)" more
#define AVX2_SET(name, more) \
    name, 8, 16, 1 << 19, {"-mavx2", "-mfma"}, "RT_HAS(AVX2) | RT_HAS(FMA)" more
enum {
    AVX512,
    AVX512_VNNI,
    AVX512_BF16,
    AVX2,
    AVX2_VNNI,
    NEON,
    NEON_DOTPROD,
    GENERIC,
    MICROCONTROLLER
};

/* The extensions of x86 need no flags, since only assembly uses them. */
static const tj_isa isas[] = {
    [AVX512] = {AVX512_SET("avx512", "")},
    [AVX512_VNNI] = {AVX512_SET("avx512-vnni", " | RT_HAS(AVX512VNNI)"), true, false,
                     &isas[AVX512]},
    [AVX512_BF16] = {AVX512_SET("avx512-bf16", " | RT_HAS(AVX512VNNI) | RT_HAS(AVX512BF16)"), true,
                     true, &isas[AVX512_VNNI]},
    [AVX2] = {AVX2_SET("avx2", "")},
    [AVX2_VNNI] = {AVX2_SET("avx2-vnni", " | RT_HAS(AVXVNNI)"), true, false, &isas[AVX2]},
    [NEON] = {"neon", 4, 32, 1 << 19, {"-march=armv8-a+simd"}, "0"},
    [NEON_DOTPROD] = {"neon-dotprod",
                      4,
                      32,
                      1 << 19,
                      {"-march=armv8.2-a+dotprod"},
                      "RT_HAS(DOTPROD)",
                      true,
                      false,
                      &isas[NEON]},
    [GENERIC] = {"generic", 4, 14, 1 << 18, {NULL}, "0"},
    /* Its 32 floats are registers for 8 vectors, and smaller tiles are less code. */
    [MICROCONTROLLER] = {"generic", 4, 8, 1 << 18, {NULL}, "0"},
};

static const tj_isa *native_isa(void)
{
    const uint64_t lacking RT_UNUSED = ~rt_cpu_features();
#if defined(__x86_64__)
    if (!(lacking & (RT_HAS(AVX512F) | RT_HAS(AVX512DQ) | RT_HAS(AVX512VL) | RT_HAS(AVX512BW))))
        return &isas[lacking & RT_HAS(AVX512VNNI)   ? AVX512
                     : lacking & RT_HAS(AVX512BF16) ? AVX512_VNNI
                                                    : AVX512_BF16];
    if (!(lacking & (RT_HAS(AVX2) | RT_HAS(FMA))))
        return &isas[lacking & RT_HAS(AVXVNNI) ? AVX2 : AVX2_VNNI];
    return &isas[GENERIC];
#elif defined(__aarch64__)
    return &isas[lacking & RT_HAS(DOTPROD) ? NEON : NEON_DOTPROD];
#else
    return &isas[GENERIC];
#endif
}

static bool is_neon(const tj_isa *isa)
{
    return isa == &isas[NEON] || isa == &isas[NEON_DOTPROD];
}

bool tj_cpu_has_signed_dots(const tj_isa *isa)
{
    return isa == &isas[NEON_DOTPROD];
}

static const tj_isa *isa_named(const char *name)
{
    for (int i = 0; name && i < TJ_COUNT(isas); i++)
        if (!strcmp(isas[i].name, name))
            return &isas[i];
    return !name || !strcmp(name, "native") ? native_isa() : NULL;
}

tj_status tj_cpu_resolve(tj_arena *arena, const char *choice, const char **instruction_set)
{
    const tj_isa *isa = isa_named(choice);
    if (!isa)
        return tj_fail(arena,
                       "unknown cpu \"%s\"; the choices are native, avx2, avx2-vnni, avx512, "
                       "avx512-vnni, avx512-bf16, neon, neon-dotprod and generic",
                       choice);
    *instruction_set = isa->name;
    return TJ_OK;
}

const char *tj_cpu_compiler_advice(const tj_isa *isa)
{
    bool is_arm = is_neon(native_isa());
    if (isa == &isas[MICROCONTROLLER])
        return "CC must build a shared library; for a microcontroller, leave it unset, and give "
               "the cross compiler to make afterwards";
    if (isa == &isas[GENERIC] || is_arm == is_neon(isa))
        return NULL;
    return is_arm ? "this cpu needs an x86-64 compiler: set CC=x86_64-linux-gnu-gcc or the like"
                  : "neon needs an AArch64 compiler: set CC=aarch64-linux-gnu-gcc or the like";
}

const tj_isa *tj_cpu_isa(const tj_module *module)
{
    const tj_attr *cpu = tj_setting(module, "cpu");
    const tj_isa *isa = isa_named(cpu ? cpu->text : NULL);
    return isa == &isas[GENERIC] && tj_cpu_threads(module) == 1 ? &isas[MICROCONTROLLER] : isa;
}

static const tj_isa *least_with(const tj_isa *isa, bool vnni, bool bf16)
{
    while (isa->extends && isa->extends->has_byte_dots >= vnni && isa->extends->has_bf16 >= bf16)
        isa = isa->extends;
    return isa;
}

const tj_isa *tj_cpu_plain_isa(const tj_module *module)
{
    return least_with(tj_cpu_isa(module), false, false);
}

const tj_isa *tj_cpu_needed_isa(const tj_graph *graph)
{
    tj_nodes nodes = tj_all_nodes(graph);
    bool vnni = false, bf16 = false;
    for (int i = 0; i < nodes.count; i++)
        if (nodes.at[i]->op == &tj_op_narrow_contract)
            *(tj_is_float(nodes.at[i]->out->type.elem) ? &bf16 : &vnni) = true;
    return least_with(tj_cpu_isa(graph->module), vnni, bf16);
}

bool tj_cpu_wants_bf16(const tj_module *module)
{
    const tj_attr *precision = tj_setting(module, "precision");
    return precision && precision->elem.kind == TJ_BF16 && tj_cpu_isa(module)->has_bf16;
}

int tj_cpu_threads(const tj_module *module)
{
    return tj_setting(module, "threads")
               ? (int)tj_min(tj_max(tj_setting(module, "threads")->i, 1), RT_MAX_THREADS)
               : 1;
}

bool tj_cpu_is_microcontroller(const tj_module *module)
{
    return tj_cpu_isa(module) == &isas[MICROCONTROLLER];
}

tj_tiles tj_cpu_tiles(tj_arena *arena, const tj_isa *isa, tj_expr rows, tj_expr columns,
                      int max_rows)
{
    enum { MAX_VECTORS = 8 };
    tj_tiles tiles = {0};
    for (int vectors = 1;
         vectors <= MAX_VECTORS && (vectors == 1 || (vectors - 1) * isa->lanes < columns->high);
         vectors++) {
        for (int r = 1; r <= max_rows && (r == 1 || r <= rows->high); r++) {
            int held = r > 1 ? vectors : 1; /* a single row uses each weight once */
            if (r * vectors + held + 1 <= isa->registers)
                TJ_PUSH(arena, tiles, (tj_tile){r, vectors});
        }
    }
    return tiles;
}

int tj_cpu_fewer_rows(tj_expr rows, int tile_rows)
{
    return tj_is_number(rows) ? (int)(rows->number % tile_rows)
           : tile_rows > 3    ? 2 + tile_rows / 9
                              : 0;
}

bool tj_cpu_has_single_rows(tj_expr rows, int tile_rows)
{
    return tj_is_number(rows) ? rows->number % tile_rows == 1 : tile_rows > 1;
}

/* One step of the depth: two multiply-adds or two loads a cycle, a latency of four, and weights
 * from the second-level cache. */
static double step_cycles(double rows, double vectors)
{
    double bound = fmax(fmax(rows * vectors / 2, 4), fmax((rows + vectors) / 2, 1.5 * vectors));
    return rows && vectors ? bound + 0.04 * (rows + 2 * vectors) : 0;
}

static double panel_cycles(tj_tile tile, tj_expr rows, double vectors, double depth)
{
    enum { TILE_OVERHEAD = 20 };
    double count = tj_typical(rows),
           whole = tj_is_number(rows) ? floor(count / tile.rows) : count / tile.rows;
    double rest = tj_is_number(rows) ? count - whole * tile.rows : tile.rows / 4.0;
    /* Each further tile shape costs compile time, and instruction cache. */
    double steps = whole * step_cycles(tile.rows, vectors) + 1.02 * step_cycles(rest, vectors);
    return vectors ? depth * steps + (whole + (rest > 0)) * TILE_OVERHEAD + count * vectors : 0;
}

double tj_cpu_product_cycles(const tj_isa *isa, tj_tile tile, tj_expr rows, tj_expr columns,
                             double depth)
{
    double vectors = ceil(tj_typical(columns) / isa->lanes), panels = floor(vectors / tile.vectors);
    return panels * panel_cycles(tile, rows, tile.vectors, depth)
           + 1.02 * panel_cycles(tile, rows, vectors - panels * tile.vectors, depth);
}

static double weight_bytes(const tj_module *module)
{
    return tj_setting(module, "weight_bytes") ? tj_setting(module, "weight_bytes")->f : 0;
}

double tj_cpu_stream_cycles(const tj_module *module, double bytes)
{
    enum { SHARED_CACHE = 8 << 20, FROM_CACHE = 28, FROM_MEMORY = 8, CORES_TO_SATURATE = 4 };
    if (weight_bytes(module) < SHARED_CACHE)
        return bytes / FROM_CACHE;
    return bytes / FROM_MEMORY * fmax(1, (double)tj_cpu_threads(module) / CORES_TO_SATURATE);
}

double tj_cpu_overlapped(double computing, double streaming)
{
    return fmax(computing, streaming) + 0.2 * fmin(computing, streaming);
}

bool tj_cpu_streams_weights(const tj_module *module)
{
    return weight_bytes(module) > tj_cpu_isa(module)->cache_bytes
           && !tj_cpu_is_microcontroller(module);
}

double tj_cpu_imbalance(const tj_module *module, double tasks)
{
    int threads = tj_cpu_threads(module);
    return tasks > 0 ? ceil(tasks / threads) * threads / tasks : 1;
}
