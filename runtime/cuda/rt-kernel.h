/* The part of a kernel's prelude that is the same on a GPU and on the simulator. */
#ifndef TRIJET_RT_KERNEL_H
#define TRIJET_RT_KERNEL_H

/* Index arithmetic. Dividing by less than 1 gives some number, and never traps. */
#define RT_INDEX_FUNCTIONS(bits)                                                 \
    RT_DEVICE int##bits##_t rt_min##bits(int##bits##_t a, int##bits##_t b)       \
    {                                                                            \
        return a < b ? a : b;                                                    \
    }                                                                            \
    RT_DEVICE int##bits##_t rt_max##bits(int##bits##_t a, int##bits##_t b)       \
    {                                                                            \
        return a > b ? a : b;                                                    \
    }                                                                            \
    RT_DEVICE int##bits##_t rt_div##bits(int##bits##_t a, int##bits##_t b)       \
    {                                                                            \
        return (uint##bits##_t)a / (uint##bits##_t)rt_max##bits(b, 1);           \
    }                                                                            \
    RT_DEVICE int##bits##_t rt_mod##bits(int##bits##_t a, int##bits##_t b)       \
    {                                                                            \
        return (uint##bits##_t)a % (uint##bits##_t)rt_max##bits(b, 1);           \
    }                                                                            \
    RT_DEVICE int##bits##_t rt_floor_div##bits(int##bits##_t a, int##bits##_t b) \
    {                                                                            \
        int##bits##_t sign = a >> ((bits)-1);                                    \
        return rt_div##bits(a ^ sign, b) ^ sign;                                 \
    }                                                                            \
    RT_DEVICE int##bits##_t rt_floor_mod##bits(int##bits##_t a, int##bits##_t b) \
    {                                                                            \
        return b & (b - 1) ? a - rt_floor_div##bits(a, b) * b : a & (b - 1);     \
    }
RT_INDEX_FUNCTIONS(32)
RT_INDEX_FUNCTIONS(64)

RT_DEVICE int64_t rt_from_end(int64_t position, int64_t size)
{
    return position < 0 ? position + size : position;
}

/* Moves the 16-byte chunks of a slab `span` bytes wide, so that 8 rows fall on different banks. */
RT_DEVICE int rt_swizzle(int offset, int span)
{
    return offset ^ (offset >> 3 & (span - 16));
}

/* What wgmma knows of a factor in shared memory. Its fields count 16 bytes. */
RT_DEVICE uint64_t rt_descriptor(uint32_t address, int leading, int stride, int span)
{
    uint64_t mode = span == 128 ? 1 : span == 64 ? 2 : span == 32 ? 3 : 0;
    return mode << 62 | (uint64_t)(stride / 16) << 32 | (uint64_t)(leading / 16) << 16
           | (address / 16 & 0x3fff);
}

/* No address carries into the upper half, so that stays a constant. */
RT_DEVICE uint64_t rt_advance(uint64_t descriptor, int chunks)
{
    return descriptor >> 32 << 32 | (uint32_t)((uint32_t)descriptor + chunks);
}

/* CUDA's pow may be a few last places off, which a cast to an integer would make a whole one. */
#define RT_POWER(type)                                                              \
    RT_DEVICE type rt_pow_##type(type a, type b)                                    \
    {                                                                               \
        type power = pow(a, b);                                                     \
        return a == floor(a) && b == floor(b) && b >= 0 ? nearbyint(power) : power; \
    }
RT_POWER(float)
RT_POWER(double)

/* Its error is about 1e-7 in absolute terms, where the instruction's is 5e-4 of the result. */
RT_DEVICE float rt_rough_tanh(float x)
{
    return 1 - rt_rough_div(2, rt_rough_exp(2 * x) + 1);
}

/* 1 - erf(t) = 2^p(t), with p a minimax fit on [0, 4]. The absolute error is below 1e-6. */
RT_DEVICE float rt_rough_erf(float x)
{
    float t = rt_float_min(fabsf(x), 4), p = -0.00294415717F;
    p = p * t + 0.0295900401F;
    p = p * t - 0.148665627F;
    p = p * t - 0.918509365F;
    p = p * t - 1.62788901F;
    return copysignf(1 - rt_rough_exp2(p * t), x);
}

#endif
