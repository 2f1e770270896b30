/* Vectors of floats, as wide as the compiler's flags allow. Compilers do not find masked tails or
 * some single instructions by themselves; those are wrapped here, and the rest is plain C. */
#ifndef TRIJET_RT_VECTOR_H
#define TRIJET_RT_VECTOR_H

#include <math.h>

#include "rt-call.h"

#ifndef RT_LANES
#define RT_LANES 4
#endif

#if RT_LANES == 16 && !defined(__AVX512BW__) || RT_LANES == 8 && !defined(__AVX2__)
#error "this file needs the KERNEL_FLAGS of the Makefile"
#elif defined(__FAST_MATH__) || __FLT_EVAL_METHOD__ == 2
#error "the kernels need IEEE arithmetic: build without -ffast-math and -Ofast, and not for the x87"
#elif __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "the weights are little-endian"
#endif

#if defined(__aarch64__) && defined(__ARM_NEON)
#define RT_NEON
/* `result` = an instruction of one or two operands. */
#define RT_NEON_1(result, text, a) __asm__(text : "=w"(result) : "w"(a))
#define RT_NEON_2(result, text, a, b) __asm__(text : "=w"(result) : "w"(a), "w"(b))
#endif

/* With no vector unit, compilers keep vectors in memory, so the inner loops use plain numbers. */
#if !defined(__SSE2__) && !defined(__ARM_NEON) && !defined(__ALTIVEC__)
#define RT_SCALAR
#endif

/* Lane numbers: all of them, and the first and second halves of two vectors interleaved. */
#if RT_LANES == 16
#define RT_ORDER 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
#define RT_LOW 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define RT_HIGH 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
#define RT_REGISTER "v"
#elif RT_LANES == 8
#define RT_ORDER 0, 1, 2, 3, 4, 5, 6, 7
#define RT_LOW 0, 8, 1, 9, 2, 10, 3, 11
#define RT_HIGH 4, 12, 5, 13, 6, 14, 7, 15
#define RT_REGISTER "x"
#else
#define RT_ORDER 0, 1, 2, 3
#define RT_LOW 0, 4, 1, 5
#define RT_HIGH 2, 6, 3, 7
#endif

typedef float vf __attribute__((vector_size(4 * RT_LANES)));
typedef int32_t vi __attribute__((vector_size(4 * RT_LANES))); /* also a mask: -1 or 0 */
typedef float vf_unaligned __attribute__((vector_size(4 * RT_LANES), aligned(4), may_alias));

#define RT_PRAGMA(text) _Pragma(#text)
#ifdef __clang__
#define RT_UNROLL _Pragma("clang loop unroll(full)")
#define RT_UNROLL_BY(n) RT_PRAGMA(clang loop unroll_count(n))
#define RT_SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define RT_UNROLL _Pragma("GCC unroll 64")
#define RT_UNROLL_BY(n) RT_PRAGMA(GCC unroll n)
#define RT_SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (vi){__VA_ARGS__})
#endif

RT_INLINE vf v_splat(float x)
{
    return x - (vf){0};
}

RT_INLINE vf v_select(vi mask, vf yes, vf no)
{
    return (vf)((mask & (vi)yes) | (~mask & (vi)no));
}

RT_INLINE vi v_first(int64_t count)
{
    return (vi){RT_ORDER} < (int32_t)count;
}

/* A masked access costs nothing with AVX-512, so only a count known to be whole skips it. */
#define RT_IS_WHOLE(count) ((RT_LANES != 16 || __builtin_constant_p(count)) && (count) == RT_LANES)

/* The first `count` lanes, from 1 to RT_LANES. The others are zero, and their memory untouched. */
RT_INLINE vf v_load(const float *from, int64_t count)
{
    if (RT_IS_WHOLE(count))
        return *(const vf_unaligned *)from;
#if RT_LANES == 16
    return __builtin_ia32_loadups512_mask(from, (vf){0}, (uint16_t)((1U << count) - 1));
#elif RT_LANES == 8
    return __builtin_ia32_maskloadps256((const void *)from, v_first(count));
#else
    return (vf){from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
#endif
}

RT_INLINE void v_store(float *to, vf x, int64_t count)
{
    if (RT_IS_WHOLE(count)) {
        *(vf_unaligned *)to = x;
        return;
    }
#if RT_LANES == 16
    __builtin_ia32_storeups512_mask(to, x, (uint16_t)((1U << count) - 1));
#elif RT_LANES == 8
    __builtin_ia32_maskstoreps256((void *)to, v_first(count), x);
#else
    for (int i = 0; i < count; i++)
        to[i] = x[i];
#endif
}

RT_INLINE vf v_pad(vf x, int64_t count, float fill)
{
    return RT_IS_WHOLE(count) ? x : v_select(v_first(count), x, v_splat(fill));
}

/* Keeps a product from being fused into one of its users, where others see it rounded. */
RT_INLINE vf v_rounded(vf x)
{
#ifdef RT_REGISTER
    __asm__("" : "+" RT_REGISTER(x));
#elif defined(RT_NEON)
    __asm__("" : "+w"(x));
#else
    __asm__("" : "+m"(x));
#endif
    return x;
}

RT_INLINE float rt_rounded(float x)
{
    return v_rounded(v_splat(x))[0];
}

#ifdef RT_REGISTER
#define RT_INSTRUCTION(text, a, b)                                                 \
    __extension__({                                                                \
        vf result_;                                                                \
        __asm__(text : "=" RT_REGISTER(result_) : RT_REGISTER(a), RT_REGISTER(b)); \
        result_;                                                                   \
    })
#endif

/* These two give NaN if x is. A limit that is NaN may or may not show. */
RT_INLINE vf v_at_least(vf limit, vf x)
{
#ifdef RT_REGISTER
    return RT_INSTRUCTION("vmaxps %2, %1, %0", limit, x);
#elif defined(RT_NEON)
    RT_NEON_2(x, "fmax %0.4s, %1.4s, %2.4s", limit, x);
    return x;
#else
    return v_select(limit > x, limit, x);
#endif
}

RT_INLINE vf v_at_most(vf limit, vf x)
{
#ifdef RT_REGISTER
    return RT_INSTRUCTION("vminps %2, %1, %0", limit, x);
#elif defined(RT_NEON)
    RT_NEON_2(x, "fmin %0.4s, %1.4s, %2.4s", limit, x);
    return x;
#else
    return v_select(limit < x, limit, x);
#endif
}

RT_INLINE vi v_is_nan(vf x)
{
    return x != x; // NOLINT(misc-redundant-expression)
}

RT_INLINE int v_any(vi mask)
{
#if RT_LANES == 16
    return __builtin_ia32_cvtd2mask512(mask);
#elif RT_LANES == 8
    return __builtin_ia32_movmskps256((vf)mask);
#elif defined(RT_NEON)
    RT_NEON_1(mask, "umaxv %s0, %1.4s", mask);
    return mask[0];
#else
    return mask[0] | mask[1] | mask[2] | mask[3];
#endif
}

RT_INLINE vf v_max(vf a, vf b)
{
#if RT_LANES == 16
    uint16_t is_number;
    __asm__("vcmpordps %0, %0, %1\n\tvmaxps %2, %0, %0%{%1%}" : "+v"(a), "=Yk"(is_number) : "v"(b));
    return a;
#elif defined(RT_NEON)
    return v_at_least(a, b);
#else
    return (vf)((vi)v_at_least(a, b) | v_is_nan(a));
#endif
}

RT_INLINE vf v_min(vf a, vf b)
{
#ifdef RT_NEON
    return v_at_most(a, b);
#else
    return (vf)((vi)v_at_most(a, b) | v_is_nan(a));
#endif
}

RT_INLINE vf v_add(vf a, vf b)
{
    return a + b;
}

RT_INLINE vf v_mul(vf a, vf b)
{
    return a * b;
}

/* Combines the first `count` lanes with each other; the rest must hold the neutral element. */
#define V_ACROSS(combine, x, count)                                                              \
    __extension__({                                                                              \
        vf all_ = (x);                                                                           \
        RT_UNROLL                                                                                \
        for (int span_ = RT_LANES / 2; span_; span_ /= 2)                                        \
            all_ =                                                                               \
                span_ < (count) ? combine(all_, v_permute(all_, (vi){RT_ORDER} ^ span_)) : all_; \
        all_[0];                                                                                 \
    })

RT_INLINE vf v_permute(vf x, vi lanes)
{
#ifdef __clang__
    vf result;
    RT_UNROLL
    for (int i = 0; i < RT_LANES; i++)
        result[i] = x[lanes[i]];
    return result;
#else
    return __builtin_shuffle(x, lanes);
#endif
}

RT_INLINE void v_transpose(vf *rows)
{
    RT_UNROLL
    for (int round = 1; round < RT_LANES; round *= 2) {
        vf mixed[RT_LANES];
        RT_UNROLL
        for (int64_t i = 0; i < RT_LANES / 2; i++) {
            mixed[2 * i] = RT_SHUFFLE(rows[i], rows[i + RT_LANES / 2], RT_LOW);
            mixed[2 * i + 1] = RT_SHUFFLE(rows[i], rows[i + RT_LANES / 2], RT_HIGH);
        }
        RT_UNROLL
        for (int i = 0; i < RT_LANES; i++)
            rows[i] = mixed[i];
    }
}

#endif
