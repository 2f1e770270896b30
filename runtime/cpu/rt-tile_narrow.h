/* The register tile for narrow factors. A word of 32 bits holds four bytes or two bf16 that follow
 * each other in the depth, and takes the place of a float in rt-tile.h. Sums of bytes are i32. */
#ifndef TRIJET_RT_TILE_NARROW_H
#define TRIJET_RT_TILE_NARROW_H

#include "rt-tile.h"
#include "rt-vector_narrow.h"

/* u8 times i8, as 16-bit integers or by a dot product, neither of which saturates; and bf16 times
 * bf16. */
typedef enum { RT_BYTES, RT_BYTE_DOTS, RT_BF16 } rt_factors;

typedef int16_t vs __attribute__((vector_size(4 * RT_LANES)));
typedef uint16_t vus __attribute__((vector_size(4 * RT_LANES)));

/* Adds the products within each word. With RT_BYTES a word is two 16-bit integers here. */
RT_INLINE vf rt_dot(rt_factors factors, vf sum, vi x, vi w)
{
#ifdef RT_REGISTER
    if (factors == RT_BYTES)
        return (vf)((vu)sum + (vu)RT_INSTRUCTION("vpmaddwd %2, %1, %0", x, w));
#if RT_LANES == 16
    if (factors == RT_BF16)
        __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(x), "v"(w));
    else
        __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(w));
#else
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(x), "x"(w));
#endif
    return sum;
#elif defined(RT_NEON)
    if (factors == RT_BYTES) /* each product fits 16 bits */
        __asm__("sadalp %0.4s, %1.8h" : "+w"(sum) : "w"((vs)x * (vs)w));
    else
        __asm__("sdot %0.4s, %2.16b, %1.4b[0]" : "+w"(sum) : "w"(x), "w"(w));
    return sum;
#else
    (void)factors;
#ifdef __SSE2__
    return (vf)((vu)sum + (vu)__builtin_ia32_pmaddwd128((vs)x, (vs)w));
#else
    vi products = (vi)((vs)x * (vs)w); /* each fits 16 bits */
    return (vf)((vu)sum + (vu)(((vi)((vu)products << 16) >> 16) + (products >> 16)));
#endif
#endif
}

/* NEON's dot product takes signed bytes, and x from the first lane. It gets x - 128, and one more
 * row of sums, of -128 times the weights, is subtracted afterwards. */
#ifdef RT_NEON
#define RT_IS_SIGNED(factors) ((factors) == RT_BYTE_DOTS)
#else
#define RT_IS_SIGNED(factors) 0
#endif
#define RT_SIGN_BITS vi_splat((int32_t)0x80808080)

/* `count` elements of `size` bytes that lie `stride` elements apart, and then zeros. */
RT_INLINE int32_t rt_word(const void *from, int64_t size, int64_t stride, int64_t count)
{
    uint32_t word = 0;
    if (stride == 1 && count * size == 4) {
        __builtin_memcpy(&word, from, 4);
        return (int32_t)word;
    }
    for (int64_t i = 0; i < count; i++)
        word |= size == 1 ? (uint32_t)((const uint8_t *)from)[i * stride] << 8 * i
                          : (uint32_t)((const uint16_t *)from)[i * stride] << 16 * i;
    return (int32_t)word;
}

/* One word of each row of x, from element `at` on. With RT_BYTES: its even bytes, then its odd. */
RT_INLINE void rt_narrow_step(rt_factors factors, rt_tile_row *sum, vf *excess, int rows,
                              int vectors, const void *const *x, int64_t at, int64_t stride,
                              int64_t count, const float *w)
{
    const int64_t size = factors == RT_BF16 ? 2 : 1;
    RT_UNROLL
    for (int odd = 0; odd <= (factors == RT_BYTES); odd++) {
        vi weights[RT_MAX_VECTORS];
        RT_UNROLL
        for (int64_t j = 0; j < vectors; j++) {
            weights[j] = (vi)v_load(w + j * RT_LANES, RT_LANES);
            if (factors == RT_BYTES)
                weights[j] = (vi)((vs)((vus)weights[j] << (odd ? 0 : 8)) >> 8);
            if (RT_IS_SIGNED(factors))
                excess[j] = rt_dot(factors, excess[j], RT_SIGN_BITS, weights[j]);
        }
        RT_UNROLL
        for (int i = 0; i < rows; i++) {
            const int32_t bits = rt_word((const char *)x[i] + at * size, size, stride, count);
            vi word = vi_splat(bits);
#ifdef RT_NEON
            if (RT_IS_SIGNED(factors))
                RT_NEON_2(word, "eor %0.8b, %1.8b, %2.8b", rt_f32_of_bits((uint32_t)bits),
                          RT_SIGN_BITS);
#endif
            if (factors == RT_BYTES)
                word = odd ? (vi)((vus)word >> 8) : word & 0x00ff00ff;
            RT_UNROLL
            for (int j = 0; j < vectors; j++)
                sum[i][j] = rt_dot(factors, sum[i][j], word, weights[j]);
        }
        if (factors == RT_BYTES) /* loading again is cheaper than keeping both halves */
            __asm__ volatile("" : "+r"(w), "+r"(at));
    }
}

#ifdef RT_SCALAR
/* One vector of one row, for which any CPU has the registers. `pitch` is in bytes. */
static __attribute__((noinline, unused)) void rt_scalar_bytes(vf *sum, const uint8_t *x,
                                                              intptr_t stride, const int8_t *w,
                                                              intptr_t pitch, intptr_t length)
{
    int32_t sums[RT_LANES] = {0};
    for (intptr_t k = 0; k < length; x += stride, w += ++k % 4 ? 1 : pitch - 3) {
        RT_UNROLL
        for (int i = 0; i < RT_LANES; i++)
            sums[i] = (int32_t)((uint32_t)sums[i] + (uint32_t)(*x * w[4 * i]));
    }
    *sum = (vf)((vu)*sum + (vu)(vi){sums[0], sums[1], sums[2], sums[3]});
}
#endif

/* As rt_accumulate, over a run of `length` elements in `words` words. */
RT_INLINE void rt_accumulate_narrow(rt_factors factors, int64_t length, rt_tile_row *sum, int rows,
                                    int vectors, const void *const *x, int64_t first,
                                    int64_t stride, const float *w, int64_t pitch, int64_t words,
                                    rt_stream *stream)
{
#ifdef RT_SCALAR
    (void)factors, (void)words, (void)stream;
    for (int i = 0; i < rows; i++)
        for (int j = 0; j < vectors; j++)
            rt_scalar_bytes(&sum[i][j], (const uint8_t *)x[i] + first, (intptr_t)stride,
                            (const int8_t *)(w + j * RT_LANES), (intptr_t)(4 * pitch),
                            (intptr_t)length);
#else
    const int64_t group = factors == RT_BF16 ? 2 : 4, whole = length / group;
    rt_tile_row excess;
    rt_clear(&excess, 1, vectors);
    for (int64_t k = 0; k < whole; k++) {
        rt_prefetch(stream);
        rt_narrow_step(factors, sum, excess, rows, vectors, x, first + k * group * stride, stride,
                       group, w + k * pitch);
    }
    if (whole < words)
        rt_narrow_step(factors, sum, excess, rows, vectors, x, first + whole * group * stride,
                       stride, length % group, w + whole * pitch);
    if (!RT_IS_SIGNED(factors))
        return;
    RT_UNROLL
    for (int i = 0; i < rows; i++) {
        RT_UNROLL
        for (int j = 0; j < vectors; j++)
            sum[i][j] = (vf)((vu)sum[i][j] - (vu)excess[j]);
    }
#endif
}

#endif
