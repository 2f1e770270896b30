#include "targets/cuda/machine.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cuda/rt-driver.h"
#include "targets/cuda/cuda.h"

enum { OLDEST = 80, HOPPER = 90, NEWEST = 199 };

tj_gpu tj_gpu_of(const tj_module *module)
{
    const tj_attr *choice = tj_setting(module, "gpu");
    const char *name = choice ? choice->text : "sm_90a";
    int number = (int)strtol(name + strlen("sm_"), NULL, 10);
    bool is_hopper = number == HOPPER;
    return (tj_gpu){name,
                    number / 10,
                    number % 10,
                    is_hopper,
                    is_hopper ? 132 : 108,
                    (is_hopper ? 227 : 99) * 1024,
                    is_hopper ? 1700 : 1100};
}

bool tj_is_simulated(const tj_module *module)
{
    return tj_setting(module, "simulated") && tj_setting(module, "simulated")->i;
}

tj_elem tj_working_type(const tj_module *module)
{
    const tj_attr *precision = tj_setting(module, "precision");
    return precision ? precision->elem : TJ_ELEM(TJ_F32);
}

int64_t tj_resident_blocks(const tj_gpu *gpu, tj_demand demand)
{
    enum { REGISTERS = 65536, MOST_BLOCKS = 16, RESERVED = 1024 };
    double each = fmin((gpu->shared_bytes + RESERVED) / (demand.shared_bytes + 2 * RESERVED),
                       REGISTERS / fmax(demand.registers, 1));
    return gpu->processors * (int64_t)fmax(fmin(each, MOST_BLOCKS), 1);
}

double tj_gpu_cycles(const tj_gpu *gpu, tj_demand d, double samples)
{
    enum { MERGED_BLOCKS = 3, BARRIER = 150 }; /* to a processor; and between parts */
    if (samples > 0)
        return fmax(ceil(samples / (MERGED_BLOCKS * gpu->processors))
                        * (d.blocks * d.latency + BARRIER),
                    ceil(samples / gpu->processors) * d.blocks * d.busy);
    double waves = ceil(d.blocks / (double)tj_resident_blocks(gpu, d)),
           turns = ceil(d.blocks / gpu->processors);
    double working = fmax(waves * d.latency, turns * d.busy + d.latency - d.busy);
    /* The small second term breaks ties, in favour of less work. */
    return TJ_LAUNCH_CYCLES + fmax(working, d.bytes / gpu->memory_bytes_per_cycle) + 0.05 * working;
}

/* Of the current card, or else the first, as 90 for 9.0; 0 if there is none to ask. */
static int capability(const rt_driver *driver)
{
    int device, major, minor;
    if ((driver->current_device(&device) && driver->device_get(&device, 0))
        || driver->device_attribute(&major, RT_CU_MAJOR, device)
        || driver->device_attribute(&minor, RT_CU_MINOR, device))
        return 0;
    return 10 * major + minor;
}

/* A process that has started CUDA cannot tune, since its children cannot use it. So unless it has
 * been started already, a child asks. */
static int native_capability(void)
{
    rt_driver driver;
    if (rt_open_driver(&driver) != RT_LIBRARY_READY)
        return 0;
    int number = capability(&driver), ends[2];
    if (number || pipe(ends) != 0)
        return number;
    pid_t child = fork();
    if (child == 0) {
        number = driver.init(0) ? 0 : capability(&driver);
        _exit(write(ends[1], &number, sizeof number) != sizeof number);
    }
    close(ends[1]);
    if (TEMP_FAILURE_RETRY(read(ends[0], &number, sizeof number)) != sizeof number)
        number = 0;
    close(ends[0]);
    if (child > 0)
        TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
    return number;
}

tj_status tj_cuda_resolve(tj_arena *arena, const char *choice, const char **gpu)
{
    char *end = "";
    bool is_native = !strcmp(choice, "native");
    long number = is_native                   ? native_capability()
                  : strncmp(choice, "sm_", 3) ? -1
                                              : strtol(choice + 3, &end, 10);
    if (is_native && number && number < OLDEST)
        return tj_fail(arena, "this GPU has compute capability %ld.%ld; trijet needs 8.0 or later",
                       number / 10, number % 10);
    number = is_native && !number ? HOPPER : number;
    if (number < OLDEST || number > NEWEST || (*end && (number != HOPPER || strcmp(end, "a") != 0)))
        return tj_fail(arena,
                       "the GPU \"%s\" is not known; choose native, sm_90a, sm_80, or a later one "
                       "such as sm_89",
                       choice);
    *gpu = tj_format(arena, "sm_%ld%s", number, number == HOPPER ? "a" : "");
    return TJ_OK;
}

tj_status tj_cuda_settle(tj_arena *arena, tj_attrs *settings)
{
    const char *gpu = NULL;
    tj_put_attr(arena, settings, TJ_INT("simulated", 0));
    tj_put_attr(arena, settings, TJ_INT("nvrtc", tj_nvrtc_release(arena))); /* for the cache */
    /* A card that is too old is no reason to refuse building for another. */
    if (!tj_find_attr(settings->at, settings->count, "gpu")
        && !tj_cuda_resolve(arena, "native", &gpu))
        tj_put_attr(arena, settings, TJ_TEXT("gpu", gpu));
    return TJ_OK;
}

tj_status tj_cuda_settle_simulated(tj_arena *arena, tj_attrs *settings)
{
    tj_put_attr(arena, settings, TJ_INT("simulated", 1));
    return TJ_OK;
}
