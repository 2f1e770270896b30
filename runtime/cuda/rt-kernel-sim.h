/* The prelude of a kernel on the simulator: the names of rt-kernel-gpu.h, in C. */
#ifndef TRIJET_RT_KERNEL_SIM_H
#define TRIJET_RT_KERNEL_SIM_H

#include <string.h>
#include <tgmath.h>

#include "rt-convert.h"
#include "rt-sim-block.h"

#define RT_SIMULATED
#define RT_DEVICE static inline
#define RT_CONSTANT static __attribute__((aligned(16))) const
#define RT_UNROLL(factor)
#define RT_EACH(i, count) for (int i = 0; i < (count); i++)

/* The running thread, which remembers where it is for the sake of messages. */
#define RT_HERE (rt_self->line = __LINE__, rt_self)
#define RT_SELF RT_HERE,
#define RT_SELF_PARAMETER rt_sim_thread *rt_self,

#define RT_KERNEL(name, ...) \
    __attribute__((visibility("default"))) void name(rt_sim_thread *rt_self, const void *argument)
#define RT_ENTER(name)                                    \
    const name##_parameters *const parameters = argument; \
    const int thread = rt_self->number, block = (int)rt_self->block->number
#define RT_WARPGROUP() (thread / RT_SIM_WARPGROUP)

#define RT_DECLARE(name, number, bytes, is_table) \
    enum { name##_number = (number) };            \
    if (thread == 0)                              \
    rt_sim_declare(RT_HERE, number, #name, name, bytes, is_table)
#define RT_BUFFER(name, number, bytes) RT_DECLARE(name, number, bytes, false)
#define RT_TABLE(name, number, bytes) RT_DECLARE(name, number, bytes, true)

#define rt_pack_f16(to, low, high) ((to)[0] = rt_to_f16(low), (to)[1] = rt_to_f16(high))
#define rt_pack_bf16(to, low, high) ((to)[0] = rt_to_bf16(low), (to)[1] = rt_to_bf16(high))
#define rt_rough_sqrt sqrtf
#define rt_rough_exp expf
#define rt_rough_exp2 exp2f

static inline float rt_float_min(float a, float b)
{
    return a < b || a != a ? a : b;
}

static inline float rt_float_max(float a, float b)
{
    return a > b || a != a ? a : b;
}

#define rt_rounded_mul_float(a, b) ((volatile float){(a) * (b)})
#define rt_rounded_mul_double(a, b) ((volatile double){(a) * (b)})

/* As on a GPU, the inverse is taken first, and tiny numbers count as zero. */
static inline float rt_rough_div(float a, float b)
{
    float inverse = 1 / (fabsf(b) < 0x1p-126F ? b * 0 : b);
    return a * (fabsf(inverse) < 0x1p-126F ? inverse * 0 : inverse);
}

#include "rt-kernel.h"

#define RT_GLOBAL(buffer, at, bytes, writes) \
    rt_sim_global(RT_HERE, buffer##_number, (int64_t)(at) * (int64_t)sizeof *buffer, bytes, writes)
#define RT_FILLED(fill) \
    (const uint64_t[])  \
    {                   \
        fill, fill      \
    }
#define RT_LOAD_GLOBAL(to, buffer, at, bytes, on, fill) \
    memcpy(to, (on) ? RT_GLOBAL(buffer, at, bytes, false) : (const void *)RT_FILLED(fill), bytes)
#define RT_LOAD_SHARED(to, offset, bytes, on, fill)                                             \
    memcpy(to,                                                                                  \
           (on) ? rt_sim_shared(RT_HERE, offset, bytes, false) : (const void *)RT_FILLED(fill), \
           bytes)
#define RT_STORE_GLOBAL(from, buffer, at, bytes, on) \
    if (on)                                          \
    memcpy(RT_GLOBAL(buffer, at, bytes, true), from, bytes)
#define RT_STORE_SHARED(from, offset, bytes, on) \
    if (on)                                      \
    memcpy(rt_sim_shared(RT_HERE, offset, bytes, true), from, bytes)
#define RT_ASYNC_COPY(offset, buffer, at, on)                                \
    do {                                                                     \
        const void *source = (on) ? RT_GLOBAL(buffer, at, 16, false) : NULL; \
        rt_sim_async_copy(RT_HERE, offset, source);                          \
    } while (0)

#define RT_SYNC_ALL() rt_sim_sync(RT_HERE, 0, rt_self->block->launch->threads)
#define RT_SYNC(threads) rt_sim_sync(RT_HERE, 1, threads)
#define RT_COPY_COMMIT() rt_self->copy_groups++
#define RT_COPY_WAIT(pending) rt_sim_copy_wait(RT_HERE, pending)
#define RT_GRID_WAIT() rt_self->has_waited_for_grid = true
#define RT_LAUNCH_DEPENDENTS()
#define RT_SHUFFLE(to, from, count, bit) rt_sim_shuffle(RT_HERE, to, from, sizeof(to), bit)
#define RT_ARRIVES_LAST(buffer, at, arrivals) \
    rt_sim_arrives_last(RT_GLOBAL(buffer, at, 4, true), arrivals)
#define RT_PIN(registers, count)

typedef struct {
    uint64_t opaque[16];
} rt_tensor_map;

#define RT_PROXY_FENCE() rt_self->own.fenced = rt_self->own.time++
#define RT_BARRIERS_READY()
#define RT_RELEASE_REGISTERS(count)
#define RT_CLAIM_REGISTERS(count)
#define RT_PREFETCH_MAP(map)
#define RT_BARRIER_INIT(offset, arrivals) rt_sim_barrier_init(RT_HERE, offset, arrivals)
#define RT_BARRIER_EXPECT(offset, bytes) rt_sim_barrier_expect(RT_HERE, offset, bytes)
#define RT_BARRIER_ARRIVE(offset) rt_sim_barrier_arrive(RT_HERE, offset)
#define RT_BARRIER_WAIT(offset, round) rt_sim_barrier_wait(RT_HERE, offset, round)
#define RT_TENSOR_COPY(offset, map, barrier, rank, ...) \
    rt_sim_tensor_copy(RT_HERE, offset, map, barrier, rank, (const int32_t[]){__VA_ARGS__})

#define RT_DESCRIPTOR rt_descriptor
#define RT_FRAGMENT(pairs, halves, count) \
    RT_EXPECT_READY(pairs);               \
    memcpy(pairs, halves, sizeof pairs)
#define RT_WGMMA_FENCE() rt_self->may_multiply = true
#define RT_WGMMA_COMMIT() (rt_self->product_groups++, rt_self->may_multiply = false)
#define RT_WGMMA_WAIT(pending) rt_sim_wgmma_wait(rt_self, pending)
#define RT_SETTLE(registers, count) rt_sim_settle(rt_self, registers, sizeof registers)
#define RT_EXPECT_READY(registers) rt_sim_expect_ready(RT_HERE, registers, sizeof registers)

#define RT_A_IN_REGISTERS const uint32_t *
#define RT_A_IN_SHARED uint64_t
#define RT_IS_BRAIN_f16 false
#define RT_IS_BRAIN_bf16 true
#define RT_MULTIPLY_REGISTERS(d, a, b, ...) \
    rt_sim_wgmma(rt_self, &(rt_sim_product){d, a, 0, b, __VA_ARGS__})
#define RT_MULTIPLY_SHARED(d, a, b, ...) \
    rt_sim_wgmma(rt_self, &(rt_sim_product){d, NULL, a, b, __VA_ARGS__})

#endif
