/* libcuda.so.1 and libcublasLt.so.13 in one, on the simulated card, so that a model built for a
 * real one can run. It checks each cubin, and runs the kernels of the same names from the model's
 * cuda-sim library. Build it with -DRT_SIM_MAJOR and -DRT_SIM_MINOR. The environment gives:
 *
 *   MOCK_KERNELS   that library
 *   MOCK_FAILURE   "FUNCTION CODE", to make a function fail; or "FUNCTION CODE N", its Nth call */
#include <elf.h>

#include "cuda/rt-sim-blas.h"

#define COUNTER(name, symbol, parameters) CALLS_##name,
enum { RT_DRIVER_FUNCTIONS(COUNTER) RT_BLAS_FUNCTIONS(COUNTER) FUNCTION_COUNT };
#define SYMBOL(name, symbol, parameters) #symbol,
static const char *const symbols[] = {RT_DRIVER_FUNCTIONS(SYMBOL) RT_BLAS_FUNCTIONS(SYMBOL)};

static _Atomic int calls[FUNCTION_COUNT], dependent_launches;
static pid_t started_in;

/* For the tests. */
int mock_calls(const char *symbol)
{
    for (int i = 0; i < FUNCTION_COUNT; i++)
        if (!strcmp(symbols[i], symbol))
            return calls[i];
    return strcmp(symbol, "dependent launches") ? sim_card.allocation_count : dependent_launches;
}

static unsigned failure_of(int function)
{
    const char *wish = getenv("MOCK_FAILURE");
    size_t length = strlen(symbols[function]);
    int call = ++calls[function];
    if (wish && !strncmp(wish, symbols[function], length) && wish[length] == ' ') {
        char *rest;
        unsigned code = (unsigned)strtoul(wish + length, &rest, 10);
        if (!*rest || strtol(rest, NULL, 10) == call)
            return code;
    }
    if (function == CALLS_init && !started_in)
        started_in = getpid();
    return started_in == getpid() || function == CALLS_error_text ? 0 : RT_CU_NOT_INITIALIZED;
}

/* A module is a cubin, beside the simulator's module of all the model's kernels. */
typedef struct {
    const char *image;
    size_t size;
    rt_module simulated;
} cubin;

static unsigned load_cubin(rt_module *module, const void *image)
{
    Elf64_Ehdr header;
    memcpy(&header, image, sizeof header);
    /* The architecture moved within the flags in CUDA 13. */
    unsigned built_for =
        (header.e_ident[EI_ABIVERSION] >= 8 ? header.e_flags >> 8 : header.e_flags) & 0xff;
    if (memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_machine != EM_CUDA)
        return RT_CU_INVALID_IMAGE;
    if (built_for / 10 != RT_SIM_MAJOR || built_for % 10 > RT_SIM_MINOR)
        return RT_CU_NO_BINARY;
    void *library = dlopen(getenv("MOCK_KERNELS"), RTLD_NOW);
    const void *kernels = library ? dlsym(library, "model_simulated") : NULL;
    cubin *made = kernels ? malloc(sizeof *made) : NULL;
    if (!made)
        return RT_CU_NOT_FOUND;
    *made = (cubin){image, header.e_shoff, NULL};
    *module = (rt_module)made;
    return sim_module_load(&made->simulated, kernels);
}

static unsigned find_in_cubin(rt_function *function, rt_module module, const char *name)
{
    const cubin *c = (cubin *)module;
    return memmem(c->image, c->size, name, strlen(name) + 1)
               ? sim_module_function(function, c->simulated, name)
               : RT_CU_NOT_FOUND;
}

static unsigned unload_cubin(rt_module module)
{
    unsigned result = sim_module_unload(((cubin *)module)->simulated);
    free(module);
    return result;
}

static unsigned count_launch(const struct CUlaunchConfig_st *config, rt_function function,
                             void **parameters, void **extra)
{
    dependent_launches += (int)((const rt_launch_config *)config)->attribute_count;
    return sim_launch(config, function, parameters, extra);
}

#define sim_module_load load_cubin
#define sim_module_function find_in_cubin
#define sim_module_unload unload_cubin
#define sim_launch count_launch

/* Every parameter is an integer or a pointer, so one signature passes them all on. */
#define WORDS                                                                                      \
    uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e, uintptr_t f, uintptr_t g,     \
        uintptr_t h, uintptr_t i, uintptr_t j, uintptr_t k, uintptr_t l, uintptr_t m, uintptr_t n, \
        uintptr_t o, uintptr_t p
#define EXPORT(name, symbol, parameters)                                                         \
    unsigned symbol(WORDS)                                                                       \
    {                                                                                            \
        unsigned (*const volatile own)(WORDS) = (unsigned (*)(WORDS))(void (*)(void))sim_##name; \
        unsigned failure = failure_of(CALLS_##name);                                             \
        return failure ? failure : own(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p);          \
    }
RT_DRIVER_FUNCTIONS(EXPORT)
RT_BLAS_FUNCTIONS(EXPORT)
