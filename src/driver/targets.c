/* The table of targets. */
#include <string.h>

#include "driver/emulation.h"
#include "driver/target.h"
#include "targets/cpu/cpu.h"
#include "targets/cuda/cuda.h"
#include "targets/cuda/tiles/tiles.h"
#include "targets/fpga/hls/hls.h"
#include "targets/fpga/verilog/verilog.h"

const tj_target tj_targets[] = {
    {"cpu", "cpu:compile", tj_cpu_register, tj_cpu_write, .widening = "cpu:widen", .has_bf16 = true,
     .measure_roofline = tj_cpu_measure_roofline},
    {"cuda", "cuda:compile", tj_cuda_register, tj_cuda_write, .settle = tj_cuda_settle,
     .has_fp16 = true, .has_bf16 = true},
    {"cuda-sim", "cuda:compile", NULL, tj_cuda_write, .settle = tj_cuda_settle_simulated,
     .is_simulated = true, .has_fp16 = true, .has_bf16 = true},
    {"hls", .write = tj_write_emulator, .hardware = &tj_hls_hardware},
    {"verilog", .write = tj_write_emulator, .hardware = &tj_verilog_hardware},
    {NULL},
};

const tj_machine_option tj_machine_options[] = {
    {"cpu", tj_cpu_resolve}, {"gpu", tj_cuda_resolve}, {NULL}};

tj_status tj_refuse_inner_ops(const tj_graph *model)
{
    return tj_refuse_tile_ops(model);
}

const char *tj_target_names(tj_arena *arena)
{
    tj_strings names = {0};
    for (const tj_target *t = tj_targets; t->name; t++)
        TJ_PUSH(arena, names, t->name);
    return tj_join(arena, &names, ", ");
}

tj_status tj_find_target(tj_arena *arena, const char *name, const tj_target **target)
{
    for (const tj_target *t = tj_targets; t->name; t++) {
        if (!strcmp(t->name, name)) {
            *target = t;
            return TJ_OK;
        }
    }
    return tj_fail(arena, "the target \"%s\" is not available; this version has: %s", name,
                   tj_target_names(arena));
}

const tj_target *tj_default_hardware_target(void)
{
    const tj_target *target = tj_targets;
    while (!target->hardware)
        target++;
    return target;
}
