/* Conversions and integer arithmetic that C leaves undefined or lacks. trijet's interpreter uses
 * this file too, so both give the same answers. */
#ifndef TRIJET_RT_CONVERT_H
#define TRIJET_RT_CONVERT_H

/* A GPU has instructions for 16-bit floats, and its prelude has the integer types. */
#ifdef __CUDACC__
#define RT_CONVERSION static __device__ inline
#else
#define RT_CONVERSION static inline

#include <stdint.h>

typedef union {
    float value;
    uint32_t bits;
} rt_float_bits;

typedef union {
    double value;
    uint64_t bits;
} rt_double_bits;

static inline uint32_t rt_bits_of_f32(float value)
{
    return (rt_float_bits){value}.bits;
}

static inline float rt_f32_of_bits(uint32_t bits)
{
    return (rt_float_bits){.bits = bits}.value;
}

static inline uint64_t rt_bits_of_f64(double value)
{
    return (rt_double_bits){value}.bits;
}

static inline double rt_f64_of_bits(uint64_t bits)
{
    return (rt_double_bits){.bits = bits}.value;
}

static inline float rt_from_bf16(uint16_t half)
{
    return (rt_float_bits){.bits = (uint32_t)half << 16}.value;
}

static inline uint16_t rt_to_bf16(double value)
{
    uint32_t bits = (rt_float_bits){(float)value}.bits;
    return (uint16_t)(value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static inline float rt_from_f16(uint16_t half)
{
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, rest = (uint32_t)(half & 0x7fff) << 13;
    rt_float_bits x = {.bits = rest};
    x.value *= 0x1p112F; /* moves the exponent's bias, and normalises */
    x.bits |= sign | (rest >= 0x0f800000 ? 0x7f800000 : 0);
    return x.value;
}

static inline uint16_t rt_to_f16(double value)
{
    rt_float_bits x = {(float)value};
    uint32_t sign = x.bits >> 16 & 0x8000;
    x.bits &= 0x7fffffff;
    if (x.bits >= 0x47800000)
        return (uint16_t)(sign | (x.bits > 0x7f800000 ? 0x7e00 : 0x7c00));
    if (x.bits < 0x38800000) /* subnormal: the addition rounds at the right bit */
        return (uint16_t)(sign | ((rt_float_bits){x.value + 0.5F}.bits - 0x3f000000));
    return (uint16_t)(sign | (x.bits - 0x38000000 + 0xfff + (x.bits >> 13 & 1)) >> 13);
}

#endif

RT_CONVERSION int64_t rt_to_i64(double x)
{
    return x != x ? 0 : x >= 0x1p63 ? INT64_MAX : x <= -0x1p63 ? INT64_MIN : (int64_t)x;
}

RT_CONVERSION uint64_t rt_to_u64(double x)
{
    return x >= 0x1p64 ? UINT64_MAX : x >= 0x1p63 ? (uint64_t)x : (uint64_t)rt_to_i64(x);
}

RT_CONVERSION int64_t rt_power(int64_t base, int64_t exponent)
{
    if (exponent < 0 && base != 1 && base != -1)
        return 0;
    uint64_t result = 1, square = (uint64_t)base;
    for (uint64_t rest = (uint64_t)exponent; rest; rest >>= 1, square *= square)
        result *= rest & 1 ? square : 1;
    return (int64_t)result;
}

#endif
