/* The prelude of a kernel on a GPU. It is CUDA, needs no header under NVRTC, and holds all the PTX
 * but wgmma's own. rt-kernel-sim.h has the same names for the simulator. */
#ifndef TRIJET_RT_KERNEL_GPU_H
#define TRIJET_RT_KERNEL_GPU_H

#ifdef __CUDACC_RTC__
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned uint32_t;
typedef unsigned long uint64_t;
#define INT64_MAX 0x7fffffffffffffff
#define INT64_MIN (-INT64_MAX - 1)
#define UINT64_MAX 0xffffffffffffffff
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fc00000)
#else
#include <math.h>
#include <stdint.h>
#endif

/* Generated code has unused variables, and formulas that serve signed and unsigned types alike. */
#pragma nv_diag_suppress 68, 177, 186, 550

#define RT_DEVICE static __device__ __forceinline__
#define RT_CONSTANT static __device__ __align__(16) const
#define RT_PRAGMA(text) _Pragma(#text)
#define RT_UNROLL(factor) RT_PRAGMA(unroll factor)
#define RT_EACH(i, count) RT_PRAGMA(unroll) for (int i = 0; i < (count); i++)
#define RT_SELF
#define RT_SELF_PARAMETER

#define RT_KERNEL(name, ...)                                  \
    extern "C" __global__ void __launch_bounds__(__VA_ARGS__) \
        name(const __grid_constant__ name##_parameters argument)
#define RT_ENTER(name)                                     \
    const name##_parameters *const parameters = &argument; \
    const int thread = threadIdx.x, block = blockIdx.x
/* The shuffle tells the compiler that a warp agrees, so descriptors can use uniform registers. */
#define RT_WARPGROUP() __shfl_sync(~0U, thread / 128, 0)
#define RT_BUFFER(name, number, bytes)
#define RT_TABLE(name, number, bytes)

extern __shared__ __align__(1024) char rt_shared[];
#define RT_SHARED_ADDRESS(offset) ((uint32_t)__cvta_generic_to_shared(rt_shared) + (offset))

/* Numbers. */

#define rt_bits_of_f32 __float_as_uint
#define rt_f32_of_bits __uint_as_float
#define rt_bits_of_f64(value) ((uint64_t)__double_as_longlong(value))
#define rt_f64_of_bits __longlong_as_double

RT_DEVICE float rt_from_bf16(uint16_t half)
{
    return __uint_as_float((uint32_t)half << 16);
}

RT_DEVICE float rt_from_f16(uint16_t half)
{
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
    return value;
}

#define RT_NARROWING(type)                                                            \
    RT_DEVICE uint16_t rt_to_##type(float value)                                      \
    {                                                                                 \
        uint16_t half;                                                                \
        asm("cvt.rn." #type ".f32 %0, %1;" : "=h"(half) : "f"(value));                \
        return half;                                                                  \
    }                                                                                 \
    RT_DEVICE void rt_pack_##type(uint16_t *to, float low, float high)                \
    {                                                                                 \
        uint32_t pair;                                                                \
        asm("cvt.rn." #type "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low)); \
        memcpy(to, &pair, sizeof pair);                                               \
    }
RT_NARROWING(f16)
RT_NARROWING(bf16)

#define RT_BINARY(name, instruction)                                     \
    RT_DEVICE float name(float a, float b)                               \
    {                                                                    \
        float result;                                                    \
        asm(instruction " %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b)); \
        return result;                                                   \
    }
RT_BINARY(rt_float_min, "min.NaN.f32")
RT_BINARY(rt_float_max, "max.NaN.f32")
#define rt_rounded_mul_float __fmul_rn
#define rt_rounded_mul_double __dmul_rn

#define RT_UNARY(name, instruction)                          \
    RT_DEVICE float name(float a)                            \
    {                                                        \
        float result;                                        \
        asm(instruction " %0, %1;" : "=f"(result) : "f"(a)); \
        return result;                                       \
    }
RT_UNARY(rt_rough_sqrt, "sqrt.approx.f32")
RT_UNARY(rt_rough_exp2, "ex2.approx.ftz.f32")
RT_UNARY(rt_rough_inverse, "rcp.approx.ftz.f32")
#define rt_rough_exp(a) rt_rough_exp2((a)*1.44269504F)
#define rt_rough_div(a, b) rt_rounded_mul_float(a, rt_rough_inverse(b))

/* Loads and stores. No pointer is __restrict__: a load could then move above a grid wait. */

template <int bytes> struct rt_words;
#define RT_WORDS(bytes, word_type, ...)                   \
    template <> struct rt_words<bytes> {                  \
        typedef word_type type;                           \
        RT_DEVICE type filled(uint64_t bits)              \
        {                                                 \
            const uint32_t low = bits, high = bits >> 32; \
            return __VA_ARGS__;                           \
        }                                                 \
    };
RT_WORDS(1, uint8_t, low)
RT_WORDS(2, uint16_t, low)
RT_WORDS(4, uint32_t, low)
RT_WORDS(8, uint2, {low, high})
RT_WORDS(16, uint4, {low, high, low, high})

/* The words are taken apart after the branch, so that no load waits for the one before. */
template <int bytes> RT_DEVICE void rt_load(void *to, const void *from, bool on, uint64_t fill)
{
    typename rt_words<bytes>::type words = rt_words<bytes>::filled(fill);
    if (on)
        words = *(const typename rt_words<bytes>::type *)from;
    memcpy(to, &words, bytes);
}

/* The compiler would split some vector stores into words. */
#define RT_STORES(space, address_type, constraint)                                              \
    RT_DEVICE void rt_put(address_type to, uint4 x)                                             \
    {                                                                                           \
        asm volatile("st." space ".v4.b32 [%0], {%1, %2, %3, %4};" ::constraint(to), "r"(x.x),  \
                     "r"(x.y), "r"(x.z), "r"(x.w)                                               \
                     : "memory");                                                               \
    }                                                                                           \
    RT_DEVICE void rt_put(address_type to, uint2 x)                                             \
    {                                                                                           \
        asm volatile("st." space ".v2.b32 [%0], {%1, %2};" ::constraint(to), "r"(x.x), "r"(x.y) \
                     : "memory");                                                               \
    }
RT_STORES("global", uint64_t, "l")
RT_STORES("shared", uint32_t, "r")

template <int bytes, bool is_shared> RT_DEVICE void rt_store(const void *from, void *to, bool on)
{
    typename rt_words<bytes>::type words;
    memcpy(&words, from, bytes);
    if (!on)
        return;
    if constexpr (bytes <= 4)
        *(typename rt_words<bytes>::type *)to = words;
    else if constexpr (is_shared)
        rt_put((uint32_t)__cvta_generic_to_shared(to), words);
    else
        rt_put((uint64_t)__cvta_generic_to_global(to), words);
}

#define RT_LOAD_GLOBAL(to, buffer, at, bytes, on, fill) rt_load<bytes>(to, buffer + (at), on, fill)
#define RT_LOAD_SHARED(to, offset, bytes, on, fill) \
    rt_load<bytes>(to, rt_shared + (offset), on, fill)
#define RT_STORE_GLOBAL(from, buffer, at, bytes, on) rt_store<bytes, false>(from, buffer + (at), on)
#define RT_STORE_SHARED(from, offset, bytes, on) \
    rt_store<bytes, true>(from, rt_shared + (offset), on)

/* A copy that is off reads nothing, whatever its address, and writes zeros. */
RT_DEVICE void rt_async_copy(uint32_t to, const void *from, bool on)
{
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to),
                 "l"(__cvta_generic_to_global(from)), "r"(on ? 16 : 0)
                 : "memory");
}
#define RT_ASYNC_COPY(offset, buffer, at, on) \
    rt_async_copy(RT_SHARED_ADDRESS(offset), buffer + (at), on)

/* Order. */

#define RT_ORDERED(instruction) asm volatile(instruction ";" ::: "memory")
#define RT_SYNC_ALL() __syncthreads()
#define RT_SYNC(threads) RT_ORDERED("bar.sync 1, " #threads)
#define RT_COPY_COMMIT() RT_ORDERED("cp.async.commit_group")
#define RT_COPY_WAIT(pending) RT_ORDERED("cp.async.wait_group " #pending)
#if __CUDA_ARCH__ >= 900
#define RT_GRID_WAIT() RT_ORDERED("griddepcontrol.wait")
#define RT_LAUNCH_DEPENDENTS() RT_ORDERED("griddepcontrol.launch_dependents")
#else
#define RT_GRID_WAIT()
#define RT_LAUNCH_DEPENDENTS()
#endif

#define RT_SHUFFLE(to, from, count, bit) \
    RT_EACH(i, count) to[i] = __shfl_xor_sync(~0U, from[i], bit)

/* After the block's barrier, the release covers what all of its threads stored. */
RT_DEVICE bool rt_arrives_last(uint32_t *counter, uint32_t arrivals)
{
    uint32_t earlier;
    asm volatile("atom.acq_rel.gpu.inc.u32 %0, [%1], %2;"
                 : "=r"(earlier)
                 : "l"(counter), "r"(arrivals - 1)
                 : "memory");
    return earlier == arrivals - 1;
}
#define RT_ARRIVES_LAST(buffer, at, arrivals) rt_arrives_last(buffer + (at), arrivals)

/* The compiler must take a pinned register as read and written here. */
RT_DEVICE void rt_pin(float &x)
{
    asm volatile("" : "+f"(x)::"memory");
}

RT_DEVICE void rt_pin(uint32_t &x)
{
    asm volatile("" : "+r"(x)::"memory");
}

template <class number> RT_DEVICE void rt_pin(number &x)
{
    uint64_t bits = 0;
    memcpy(&bits, &x, sizeof x);
    asm volatile("" : "+l"(bits)::"memory");
    memcpy(&x, &bits, sizeof x);
}
#define RT_PIN(registers, count) RT_EACH(i, count) rt_pin(registers[i])

/* Hopper. */

struct __align__(64) rt_tensor_map
{
    uint64_t opaque[16];
};

#define RT_PROXY_FENCE() RT_ORDERED("fence.proxy.async.shared::cta")
#define RT_BARRIERS_READY RT_PROXY_FENCE
#define RT_RELEASE_REGISTERS(count) RT_ORDERED("setmaxnreg.dec.sync.aligned.u32 " #count)
#define RT_CLAIM_REGISTERS(count) RT_ORDERED("setmaxnreg.inc.sync.aligned.u32 " #count)
#define RT_PREFETCH_MAP(map) asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory")

#define RT_ON_BARRIER(instruction, offset, number)                                          \
    asm volatile(instruction ::"r"((uint32_t)RT_SHARED_ADDRESS(offset)), "r"((int)(number)) \
                 : "memory")
#define RT_BARRIER_INIT(offset, arrivals) \
    RT_ON_BARRIER("mbarrier.init.shared::cta.b64 [%0], %1;", offset, arrivals)
#define RT_BARRIER_EXPECT(offset, bytes) \
    RT_ON_BARRIER("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;", offset, bytes)
/* One lane arrives for its warp. */
#define RT_BARRIER_ARRIVE(offset)                                   \
    __syncwarp();                                                   \
    RT_ON_BARRIER("{ .reg .pred p; setp.eq.u32 p, %1, 0;"           \
                  " @p mbarrier.arrive.shared::cta.b64 _, [%0]; }", \
                  offset, thread % 32)
/* A new barrier is in round 0, and takes the other parity for a round that has ended. */
#define RT_BARRIER_WAIT(offset, round)                                                           \
    RT_ON_BARRIER("{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;" \
                  " @!p bra again; }",                                                           \
                  offset, (round)&1)

RT_DEVICE void rt_tensor_copy(uint32_t to, const rt_tensor_map *map, uint32_t barrier, int rank,
                              int x0, int x1, int x2, int x3, int x4)
{
#define RT_COPY_OF_RANK(n, coordinates)                                              \
    if (rank == n)                                                                   \
    asm volatile("cp.async.bulk.tensor." #n                                          \
                 "d.shared::cluster.global.mbarrier::complete_tx::bytes"             \
                 " [%0], [%1, {" coordinates "}], [%2];" ::"r"(to),                  \
                 "l"(map), "r"(barrier), "r"(x0), "r"(x1), "r"(x2), "r"(x3), "r"(x4) \
                 : "memory")
    RT_COPY_OF_RANK(1, "%3");
    RT_COPY_OF_RANK(2, "%3, %4");
    RT_COPY_OF_RANK(3, "%3, %4, %5");
    RT_COPY_OF_RANK(4, "%3, %4, %5, %6");
    RT_COPY_OF_RANK(5, "%3, %4, %5, %6, %7");
}
#define RT_TENSOR_COPY(offset, map, barrier, ...) \
    rt_tensor_copy(RT_SHARED_ADDRESS(offset), map, RT_SHARED_ADDRESS(barrier), __VA_ARGS__)

#define RT_DESCRIPTOR(offset, ...) rt_descriptor(RT_SHARED_ADDRESS(offset), __VA_ARGS__)
#define RT_FRAGMENT(pairs, halves, count)                   \
    RT_EACH(i, count) memcpy(&pairs[i], &halves[2 * i], 4); \
    RT_PIN(pairs, count)
#define RT_WGMMA_FENCE() RT_ORDERED("wgmma.fence.sync.aligned")
#define RT_WGMMA_COMMIT() RT_ORDERED("wgmma.commit_group.sync.aligned")
#define RT_WGMMA_WAIT(pending) RT_ORDERED("wgmma.wait_group.sync.aligned " #pending)
#define RT_SETTLE RT_PIN
#define RT_EXPECT_READY(registers)

#define RT_A_IN_REGISTERS const uint32_t *
#define RT_A_IN_SHARED uint64_t
#define RT_A_FROM_REGISTERS(a) "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3])
#define RT_A_FROM_SHARED(a) "l"(a)
#define RT_FOUR_SUMS(d) "+f"((d)[0]), "+f"((d)[1]), "+f"((d)[2]), "+f"((d)[3])

#endif
