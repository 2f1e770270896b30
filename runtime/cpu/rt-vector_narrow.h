/* Vectors of 8-bit integers and of bf16. In registers each takes a whole lane, as an i32 or as a
 * float; they are narrow only in memory. */
#ifndef TRIJET_RT_VECTOR_NARROW_H
#define TRIJET_RT_VECTOR_NARROW_H

#include "rt-convert.h"
#include "rt-vector_math.h"

typedef uint32_t vu __attribute__((vector_size(4 * RT_LANES)));

RT_INLINE vi vi_splat(int32_t x)
{
    return x - (vi){0};
}

RT_INLINE vi vi_min(vi a, vi b)
{
    return (vi)v_select(a < b, (vf)a, (vf)b);
}

RT_INLINE vi vi_max(vi a, vi b)
{
    return (vi)v_select(a > b, (vf)a, (vf)b);
}

/* For numbers that an i32 holds, and NaN, which gives 0. */
RT_INLINE vi v_truncate(vf x)
{
#if RT_LANES == 16
    uint16_t is_number;
    __asm__("vcmpordps %0, %0, %1\n\tvcvttps2dq %0, %0%{%1%}%{z%}" : "+v"(x), "=Yk"(is_number));
    return (vi)x;
#elif defined(RT_NEON)
    RT_NEON_1(x, "fcvtzs %0.4s, %1.4s", x);
    return (vi)x;
#else
    return __builtin_convertvector((vf)((vi)x & ~v_is_nan(x)), vi);
#endif
}

RT_INLINE vi v_to_i32(vf x)
{
    vi result = {0};
    if (__builtin_expect(!v_any(v_abs(x) >= 0x1p31F), 1))
        return v_truncate(x);
    for (int i = 0; i < RT_LANES; i++)
        result[i] = (int32_t)rt_to_i64(x[i]);
    return result;
}

/* Floats next to this one are 1 apart, so adding it rounds, and the low bits are the integer. */
#define RT_ROUNDER 0x1.8p23F

/* round(x) within the limits, plus `zero`. x is not NaN. */
RT_INLINE vf v_levels(vf x, float low, float high, float zero)
{
    return (v_clamp(x, low, high) + RT_ROUNDER) - (RT_ROUNDER - zero);
}

RT_INLINE vi vi_levels(vf x, float low, float high, int32_t zero)
{
    return (vi)(v_clamp(x, low, high) + RT_ROUNDER) - ((int32_t)rt_bits_of_f32(RT_ROUNDER) - zero);
}

/* Loads and stores of the first `count` lanes, given the instructions that widen and narrow. */
#if RT_LANES == 16
#define V_NARROW_MEMORY(name, type, widen, narrow)                                             \
    typedef type name##_memory __attribute__((vector_size(16 * sizeof(type)), aligned(1)));    \
    RT_INLINE vi v_load_##name(const type *from, int64_t count)                                \
    {                                                                                          \
        vi x;                                                                                  \
        if (RT_IS_WHOLE(count))                                                                \
            __asm__(widen " %1, %0" : "=v"(x) : "m"(*(const name##_memory *)from));            \
        else                                                                                   \
            __asm__(widen " %1, %0%{%2%}%{z%}"                                                 \
                    : "=v"(x)                                                                  \
                    : "m"(*(const name##_memory *)from), "Yk"((uint16_t)((1U << count) - 1))); \
        return x;                                                                              \
    }                                                                                          \
    RT_INLINE void v_store_##name(type *to, vi x, int64_t count)                               \
    {                                                                                          \
        if (RT_IS_WHOLE(count))                                                                \
            __asm__(narrow " %1, %0" : "=m"(*(name##_memory *)to) : "v"(x));                   \
        else                                                                                   \
            __asm__(narrow " %1, %0%{%2%}"                                                     \
                    : "+m"(*(name##_memory *)to)                                               \
                    : "v"(x), "Yk"((uint16_t)((1U << count) - 1)));                            \
    }
#else
#ifdef RT_NEON
RT_INLINE vi v_widen(const void *from, int size, int is_signed)
{
    union {
        uint64_t bits;
        double low_half;
    } given = {0};
    vi x;
    __builtin_memcpy(&given.bits, from, RT_LANES * (unsigned)size);
    if (size == 2)
        RT_NEON_1(x, "uxtl %0.4s, %1.4h", given.low_half);
    else if (is_signed)
        RT_NEON_1(x, "sxtl %0.8h, %1.8b\n\tsxtl %0.4s, %0.4h", given.low_half);
    else
        RT_NEON_1(x, "uxtl %0.8h, %1.8b\n\tuxtl %0.4s, %0.4h", given.low_half);
    return x;
}

RT_INLINE void v_narrow(void *to, int size, vi x)
{
    RT_NEON_1(x, "xtn %0.4h, %1.4s", x);
    if (size == 1)
        RT_NEON_1(x, "xtn %0.8b, %1.8h", x);
    __builtin_memcpy(to, &x, RT_LANES * (unsigned)size);
}
#define V_WIDEN(widen, x, memory, type) ((x) = v_widen(&(memory), sizeof(type), (type)-1 < 1))
#define V_NARROW(memory, x, vector) v_narrow(&(memory), sizeof(vector) / RT_LANES, x)
#else
#if RT_LANES == 8
#define V_WIDEN(widen, x, memory, type) __asm__(widen " %1, %0" : "=x"(x) : "m"(memory))
#else
#define V_WIDEN(widen, x, memory, type) ((x) = __builtin_convertvector(memory, vi))
#endif
#define V_NARROW(memory, x, vector) ((memory) = __builtin_convertvector(x, vector))
#endif
#define V_NARROW_MEMORY(name, type, widen, narrow)                                                \
    typedef type name##_memory __attribute__((vector_size(RT_LANES * sizeof(type)), aligned(1))); \
    RT_INLINE vi v_load_##name(const type *from, int64_t count)                                   \
    {                                                                                             \
        vi x = {0};                                                                               \
        if (RT_IS_WHOLE(count))                                                                   \
            V_WIDEN(widen, x, *(const name##_memory *)from, type);                                \
        else                                                                                      \
            for (int i = 0; i < count; i++)                                                       \
                x[i] = (int32_t)from[i];                                                          \
        return x;                                                                                 \
    }                                                                                             \
    RT_INLINE void v_store_##name(type *to, vi x, int64_t count)                                  \
    {                                                                                             \
        if (RT_IS_WHOLE(count))                                                                   \
            V_NARROW(*(name##_memory *)to, x, name##_memory);                                     \
        else                                                                                      \
            for (int i = 0; i < count; i++)                                                       \
                to[i] = (type)x[i];                                                               \
    }
#endif
// NOLINTBEGIN(readability-non-const-parameter): the stores are in assembly
V_NARROW_MEMORY(u8, uint8_t, "vpmovzxbd", "vpmovdb")
V_NARROW_MEMORY(i8, int8_t, "vpmovsxbd", "vpmovdb")
V_NARROW_MEMORY(u16, uint16_t, "vpmovzxwd", "vpmovdw")
// NOLINTEND(readability-non-const-parameter)

RT_INLINE vi v_load_i32(const int32_t *from, int64_t count)
{
    return (vi)v_load((const float *)from, count);
}

RT_INLINE void v_store_i32(int32_t *to, vi x, int64_t count)
{
    v_store((float *)to, (vf)x, count);
}

/* To the nearest, and ties to even. */
RT_INLINE vf v_to_bf16(vf x)
{
    vu rounded = ((vu)x + 0x7fff + ((vu)x >> 16 & 1)) & 0xffff0000;
    return v_select(v_is_nan(x), v_splat(NAN), (vf)rounded);
}

RT_INLINE vf v_load_bf16(const uint16_t *from, int64_t count)
{
    return (vf)((vu)v_load_u16(from, count) << 16);
}

/* x must be rounded already. */
RT_INLINE void v_store_bf16(uint16_t *to, vf x, int64_t count)
{
    v_store_u16(to, (vi)((vu)x >> 16), count);
}

#endif
