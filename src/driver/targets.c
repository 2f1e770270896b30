/* The table of targets. */
#include <string.h>

#include "driver/emulation.h"
#include "driver/target.h"
#include "targets/cpu/cpu.h"
#include "targets/cuda/cuda.h"
#include "targets/fpga/verilog/verilog.h"

static tj_status simulate_hls(tj_arena *arena, void **kept, const char *folder, int64_t samples,
                              const double *const *inputs, double *const *outputs)
{
    if (!*kept) {
        tj_hls_library library;
        TJ_TRY(tj_hls_load(arena, folder, &library));
        *kept = tj_copy(arena, &library, sizeof library);
    }
    tj_hls_simulate(arena, *kept, samples, inputs, outputs);
    return TJ_OK;
}

static const tj_hardware hls = {tj_hls_write, simulate_hls, tj_hls_build, tj_hls_report};
static const tj_hardware verilog = {tj_verilog_write, tj_verilog_simulate, tj_verilog_build,
                                    tj_verilog_report, tj_verilog_check};

const tj_target tj_targets[] = {
    {"cpu", "cpu:compile", tj_cpu_register, tj_cpu_write, .has_bf16 = true},
    {"cuda", "cuda:compile", tj_cuda_register, tj_cuda_write, .settle = tj_cuda_settle,
     .has_fp16 = true, .has_bf16 = true},
    {"cuda-sim", "cuda:compile", NULL, tj_cuda_write, .settle = tj_cuda_settle_simulated,
     .has_fp16 = true, .has_bf16 = true},
    {"hls", .write = tj_write_emulator, .hardware = &hls},
    {"verilog", .write = tj_write_emulator, .hardware = &verilog},
    {NULL},
};

tj_status tj_find_target(tj_arena *arena, const char *name, const tj_target **target)
{
    tj_strings names = {0};
    for (const tj_target *t = tj_targets; t->name; t++) {
        if (!strcmp(t->name, name)) {
            *target = t;
            return TJ_OK;
        }
        TJ_PUSH(arena, names, t->name);
    }
    return tj_fail(arena, "the target \"%s\" is not available; this version has: %s", name,
                   tj_join(arena, &names, ", "));
}

const tj_target *tj_default_hardware_target(void)
{
    const tj_target *target = tj_targets;
    while (!target->hardware)
        target++;
    return target;
}
