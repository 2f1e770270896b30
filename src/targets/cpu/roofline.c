/* Measures this machine's roofline with loops that are built as kernels are, and run on the threads
 * that run kernels. Each figure is the best of many short tries, which other programs spoil least.
 */
#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/template.h"
#include "codegen/cc.h"
#include "codegen/library.h"
#include "codegen/model_files.h"
#include "cpu/rt-entry.h"
#include "targets/cpu/cpu.h"
#include "targets/cpu/machine.h"

enum {
    CHAINS = 12,
    STEPS = 1 << 15,             /* of a try at multiplying */
    FEWEST_BYTES_READ = 1 << 23, /* by a thread in a try at reading */
    MOST_FOOTPRINT = 1 << 28,    /* beyond any cache */
    FEWEST_TRIES = 4,
    LINE = 64,
};
static const double SECONDS = 0.03; /* for each figure */

typedef float probe(const float *data, int64_t steps);

typedef struct {
    probe *loop;
    const float *data;
    int64_t floats; /* from one thread's data to the next */
    int64_t steps, rounds;
} attempt;

static tj_status build_probes(tj_arena *arena, const tj_isa *isa, void **first)
{
    static const char *const headers[] = {"call", "convert",       "vector",     "vector_math",
                                          "tile", "vector_narrow", "tile_narrow"};
    tj_product_files product = {.library = "libroofline.so"};
    const char **flags = TJ_NEW(arena, const char *, 2 + TJ_COUNT(isa->flags) + 1);
    flags[0] = "-O2";
    flags[1] = "-ffp-contract=fast";
    memcpy((void *)(flags + 2), (const void *)isa->flags, sizeof isa->flags);
    for (int i = 0; i < TJ_COUNT(headers); i++) {
        const char *name = tj_format(arena, "rt-%s.h", headers[i]);
        tj_add_text_file(arena, &product, name, tj_embedded(tj_path(arena, "cpu", name)), NULL);
    }
    const tj_hole holes[] = {{"chains", .number = CHAINS},
                             {"lanes", .number = isa->lanes},
                             {"bytes", isa->has_byte_dots ? "RT_BYTE_DOTS" : "RT_BYTES"},
                             {"halves", isa->has_bf16 ? "RT_BF16" : "-1"}};
    tj_add_text_file(arena, &product, "roofline.c",
                     tj_render(arena, "report/roofline.c.in", holes, TJ_COUNT(holes)), flags);
    const char *folder;
    TJ_TRY(tj_temporary_folder(arena, NULL, &folder));
    TJ_TRY(tj_cc_build(arena, &product, folder, NULL));
    tj_library library = {tj_path(arena, folder, product.library), .copied = true};
    TJ_TRY(tj_read_file(arena, library.path, &library.contents));
    return tj_library_load(arena, &library, "probe_fp32", first);
}

static void run_parts(void *context, int64_t begin, int64_t end, int thread)
{
    (void)thread;
    const attempt *a = context;
    for (int64_t part = begin; part < end; part++)
        for (int64_t round = 0; round < a->rounds; round++)
            a->loop(a->data + part * a->floats, a->steps);
}

static double steps_per_second(attempt a, int threads)
{
    bool has_workers = threads > 1 && trijet_pool_1.acquire(threads, (int64_t)(SECONDS * 1e9));
    double least = INFINITY, began = tj_now();
    for (int tries = 0; tries < FEWEST_TRIES || tj_now() - began < SECONDS; tries++) {
        double start = tj_now();
        if (has_workers)
            trijet_pool_1.run(run_parts, &a, threads);
        else
            run_parts(&a, 0, threads, 0);
        least = fmin(least, tj_now() - start);
    }
    if (has_workers)
        trijet_pool_1.release();
    return (double)(a.steps * a.rounds * threads) / least;
}

/* Written, since untouched pages would all be one. Zeros never make a sum slow, as subnormals do.
 */
static const float *zeros(tj_arena *arena, int64_t bytes)
{
    char *memory = tj_alloc(arena, (size_t)bytes + LINE);
    return memset(memory + -(uintptr_t)memory % LINE, 0, (size_t)bytes);
}

static json_t *measure_bandwidth(tj_arena *arena, probe *read, const tj_isa *isa, int threads,
                                 int64_t bytes)
{
    int64_t step = (int64_t)sizeof(float) * CHAINS * isa->lanes, steps = bytes / threads / step;
    attempt a = {read, zeros(arena, bytes), steps * step / (int64_t)sizeof(float), steps,
                 tj_ceil_div(FEWEST_BYTES_READ, steps * step)};
    return json_pack("{sI sf}", "bytes", (json_int_t)bytes, "rate",
                     steps_per_second(a, threads) * (double)step);
}

tj_status tj_cpu_measure_roofline(tj_arena *arena, const char *cpu, int threads, double footprint,
                                  json_t **roofline)
{
    tj_module *module = tj_module_new(arena);
    TJ_TRY(tj_cpu_resolve(arena, cpu, &cpu));
    tj_put_attr(arena, &module->settings, TJ_TEXT("cpu", cpu));
    const tj_isa *isa = tj_cpu_isa(module);
    const struct {
        const char *name;
        int products; /* in a lane */
    } peaks[] = {
        {"fp32", 1}, {"int8", isa->has_byte_dots ? 4 : 2}, {"bf16", isa->has_bf16 ? 2 : 0}};
    threads = (int)tj_min(tj_max(threads, 1), RT_MAX_THREADS);
    void *known, *loop;
    TJ_TRY(build_probes(arena, isa, &known));
    json_t *flops = json_object(), *bandwidths = json_array();
    *roofline = tj_json_keep(arena, json_pack("{so so}", "peaks", flops, "bandwidths", bandwidths));
    for (int i = 0; i < TJ_COUNT(peaks) && peaks[i].products; i++) {
        TJ_TRY(tj_library_symbol(arena, known, tj_format(arena, "probe_%s", peaks[i].name), &loop));
        attempt a = {(probe *)loop, zeros(arena, LINE), 0, STEPS, 1};
        double each = 2.0 * CHAINS * isa->lanes * peaks[i].products;
        json_object_set_new(flops, peaks[i].name, json_real(steps_per_second(a, threads) * each));
    }
    TJ_TRY(tj_library_symbol(arena, known, "probe_read", &loop));
    int64_t near = (int64_t)threads * isa->cache_bytes / 4,
            far = (int64_t)fmin(footprint, MOST_FOOTPRINT);
    json_array_append_new(bandwidths, measure_bandwidth(arena, (probe *)loop, isa, threads, near));
    if (far > 4 * near)
        json_array_append_new(bandwidths,
                              measure_bandwidth(arena, (probe *)loop, isa, threads, far));
    return TJ_OK;
}
