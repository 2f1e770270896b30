#include "targets/cuda/nvrtc.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/process.h"
#include "targets/cuda/cuda.h"
#include "targets/cuda/machine.h"

typedef struct {
#define MEMBER(name, symbol, result, parameters) result(*name) parameters;
    TJ_NVRTC_FUNCTIONS(MEMBER)
    int release; /* 1209 for 12.9 */
} nvrtc;

/* It stays loaded, since loading takes longer than building a small model. */
static void *open_library(tj_arena *arena)
{
    static const char *const names[] = {"libnvrtc.so.13", "libnvrtc.so.12"};
    const char *home = getenv("CUDA_HOME");
    const char *const folders[] = {"", home ? tj_format(arena, "%s/lib64/", home) : "",
                                   "/usr/local/cuda/lib64/"};
    void *library = NULL;
    for (int i = 0; i < TJ_COUNT(folders) * TJ_COUNT(names) && !library; i++)
        library = dlopen(
            tj_format(arena, "%s%s", folders[i / TJ_COUNT(names)], names[i % TJ_COUNT(names)]),
            RTLD_NOW | RTLD_LOCAL);
    return library;
}

static tj_status open_nvrtc(tj_arena *arena, nvrtc *table)
{
    void *library = open_library(arena);
    bool is_whole = library;
    int major = 0, minor = 0;
#define RESOLVE(name, symbol, ...) \
    is_whole = is_whole && (*(void **)&table->name = dlsym(library, #symbol));
    TJ_NVRTC_FUNCTIONS(RESOLVE)
    if (!is_whole || table->version(&major, &minor))
        return tj_fail(arena,
                       "NVRTC 12 or 13 (libnvrtc.so) was not found: install the CUDA toolkit and "
                       "name it in CUDA_HOME, or for Python: pip install nvidia-cuda-nvrtc");
    table->release = 100 * major + minor;
    return TJ_OK;
}

int tj_nvrtc_release(tj_arena *arena)
{
    nvrtc table;
    return open_nvrtc(arena, &table) ? 0 : table.release;
}

/* The threads touch no arena. */
typedef struct {
    nvrtc nvrtc;
    const char *prelude;
    tj_strings options;
    const tj_cuda_unit *units;
    tj_nvrtc_program *programs;
    unsigned *results;
    int count;
    atomic_int next, done;
} job;

static bool build_next(job *j)
{
    int i = j->next++;
    if (i >= j->count)
        return false;
    j->results[i] = j->nvrtc.program_new(&j->programs[i], j->units[i].source, j->units[i].name, 1,
                                         &j->prelude, (const char *const[]){TJ_PRELUDE_NAME});
    if (!j->results[i])
        j->results[i] = j->nvrtc.compile(j->programs[i], j->options.count, j->options.at);
    j->done++;
    return true;
}

static void *help(void *j)
{
    while (build_next(j))
        continue;
    return NULL;
}

static void free_programs(void *argument)
{
    job *j = argument;
    for (int i = 0; i < j->count; i++)
        if (j->programs[i])
            j->nvrtc.program_free(&j->programs[i]);
}

static tj_status collect(tj_arena *arena, const job *j, int i, tj_cuda_unit *unit)
{
    size_t size = 0;
    if (j->programs[i])
        j->nvrtc.log_size(j->programs[i], &size);
    char *log = tj_alloc(arena, size + 1);
    if (size)
        j->nvrtc.log(j->programs[i], log);
    unit->log = log;
    unsigned result = j->results[i] ? j->results[i] : j->nvrtc.cubin_size(j->programs[i], &size);
    char *cubin = tj_alloc(arena, size + 1);
    if (result || (result = j->nvrtc.cubin(j->programs[i], cubin)))
        return tj_fail(arena, "NVRTC failed on %s (%s):\n%.4000s", unit->name,
                       j->nvrtc.error_text(result), log);
    unit->cubin = (tj_bytes){cubin, size};
    return TJ_OK;
}

tj_status tj_nvrtc_build(const tj_module *module, const char *prelude, tj_cuda_unit *units,
                         int count)
{
    enum { FIRST_WITH_CACHE = 1209 };
    tj_arena *arena = module->arena;
    job *j = TJ_NEW(arena, job, 1);
    *j = (job){.prelude = prelude,
               .units = units,
               .programs = TJ_NEW(arena, tj_nvrtc_program, count),
               .results = TJ_NEW(arena, unsigned, count),
               .count = count};
    TJ_TRY(open_nvrtc(arena, &j->nvrtc));
    tj_defer(arena, free_programs, j);
    TJ_PUSH(arena, j->options, tj_format(arena, "--gpu-architecture=%s", tj_gpu_of(module).name));
    TJ_PUSH(arena, j->options, "--ptxas-options=-v");
    if (j->nvrtc.release >= FIRST_WITH_CACHE) /* which starts the driver, and hides the log */
        TJ_PUSH(arena, j->options, "--no-cache");
    int helpers = (int)tj_min(tj_cpu_count(), count) - 1, started = 0;
    pthread_t *threads = TJ_NEW(arena, pthread_t, helpers + 1);
    while (started < helpers && pthread_create(&threads[started], NULL, help, j) == 0)
        started++;
    while (build_next(j))
        tj_module_report(module, "building kernels", j->done, count);
    while (started)
        pthread_join(threads[--started], NULL);
    for (int i = 0; i < count; i++)
        TJ_TRY(collect(arena, j, i, &units[i]));
    return TJ_OK;
}

static int number_after(const char *text, const char *words)
{
    const char *found = text ? strstr(text, words) : NULL;
    return found ? (int)strtol(found + strlen(words), NULL, 10) : -1;
}

void tj_read_usage(const tj_cuda_unit *unit, const char *kernel, int *registers, int *spilled_bytes)
{
    const char *own = unit->log;
    for (size_t length = strlen(kernel); (own = strstr(own, kernel)) && own[length] != '\'';)
        own += length;
    *registers = number_after(own, "Used ");
    *spilled_bytes = number_after(own, "stack frame, ");
}
