/* Elementary functions on vectors, within a few units in the last place. NaN and infinity keep
 * their meaning. The coefficients are minimax fits of the relative error. */
#ifndef TRIJET_RT_VECTOR_MATH_H
#define TRIJET_RT_VECTOR_MATH_H

#include "rt-vector.h"

RT_INLINE vf v_abs(vf x)
{
    return (vf)((vi)x & INT32_MAX);
}

RT_INLINE vf v_clamp(vf x, float low, float high)
{
    return v_at_most(v_splat(high), v_at_least(v_splat(low), x));
}

#if RT_LANES == 16
#define V_UNARY(name, avx512, avx2, neon, scalar)      \
    RT_INLINE vf name(vf x)                            \
    {                                                  \
        return RT_INSTRUCTION(avx512 " %1, %0", x, x); \
    }
#elif RT_LANES == 8
#define V_UNARY(name, avx512, avx2, neon, scalar)    \
    RT_INLINE vf name(vf x)                          \
    {                                                \
        return RT_INSTRUCTION(avx2 " %1, %0", x, x); \
    }
#elif defined(RT_NEON)
#define V_UNARY(name, avx512, avx2, neon, scalar) \
    RT_INLINE vf name(vf x)                       \
    {                                             \
        RT_NEON_1(x, neon " %0.4s, %1.4s", x);    \
        return x;                                 \
    }
#else
#define V_UNARY(name, avx512, avx2, neon, scalar)                            \
    RT_INLINE vf name(vf x)                                                  \
    {                                                                        \
        return (vf){scalar(x[0]), scalar(x[1]), scalar(x[2]), scalar(x[3])}; \
    }
#endif
V_UNARY(v_sqrt, "vsqrtps", "vsqrtps", "fsqrt", sqrtf)
V_UNARY(v_round, "vrndscaleps $8,", "vroundps $8,", "frintn", nearbyintf)
V_UNARY(v_floor, "vrndscaleps $9,", "vroundps $9,", "frintm", floorf)
V_UNARY(v_ceil, "vrndscaleps $10,", "vroundps $10,", "frintp", ceilf)

/* Coefficients from the highest power down. */
RT_INLINE vf v_horner(vf x, const float *coefficients, int count)
{
    vf sum = v_splat(coefficients[0]);
    RT_UNROLL
    for (int i = 1; i < count; i++)
        sum = sum * x + coefficients[i];
    return sum;
}
#define V_POLYNOMIAL(x, ...) \
    v_horner(x, (const float[]){__VA_ARGS__}, sizeof((const float[]){__VA_ARGS__}) / sizeof(float))

/* ln 2 in two parts, the first short enough for its multiples to be exact. */
#define RT_LN2_HIGH 0.693359375F
#define RT_LN2_LOW (-2.12194440e-4F)

/* exp(x) = 2^n exp(r), with |r| <= ln 2 / 2. */
RT_INLINE vf v_exp(vf x)
{
    const float shift = 0x1.8p23F; /* adding it rounds to an integer, left in the low bits */
    x = v_clamp(x, -110, 90);
    vf shifted = x * 1.44269504F + shift, n = shifted - shift;
    vf r = x - n * RT_LN2_HIGH - n * RT_LN2_LOW;
    vf fraction = V_POLYNOMIAL(r, 0.00829028357F, 0.0418980983F, 0.166676376F, 0.499991483F,
                               0.999999707F, 1.0F);
#if RT_LANES == 16
    return RT_INSTRUCTION("vscalefps %2, %1, %0", fraction, n);
#else
    /* In two factors, since 2^n alone may be out of range. */
    vi whole = (vi)shifted - (vi)v_splat(shift), half = whole >> 1;
    return fraction * (vf)((half + 127) << 23) * (vf)((whole - half + 127) << 23);
#endif
}

/* log(x) = n ln 2 + log(1 + r), with 1 + r between sqrt(1/2) and sqrt(2). */
RT_INLINE vf v_log(vf x)
{
    vi is_subnormal = x < 0x1p-126F;
    vi bits = (vi)v_select(is_subnormal, x * 0x1p24F, x);
    vi exponent = (bits - (vi)v_splat(0.707106781F)) >> 23;
    vf r = (vf)(bits - (exponent << 23)) - 1,
       n = __builtin_convertvector(exponent - (is_subnormal & 24), vf);
    vf tail = V_POLYNOMIAL(r, 0.0873258532F, -0.143069198F, 0.149184264F, -0.165706021F,
                           0.199620435F, -0.250017514F, 0.333339508F, -0.499999916F);
    vf result = n * RT_LN2_HIGH + (r + (r * r * tail + n * RT_LN2_LOW));
    result = v_select(x < INFINITY, result, x);
    return v_select(x <= 0, v_select(x == 0, v_splat(-INFINITY), v_splat(NAN)), result);
}

/* Both rational functions pass 1 just before their argument is clamped, so far values are exact. */
RT_INLINE vf v_tanh(vf x)
{
    x = v_clamp(x, -10, 10);
    vf square = x * x;
    vf top =
        V_POLYNOMIAL(square, 1.33543887e-08F, 2.06088807e-05F, 0.00349557586F, 0.133810148F, 1.0F);
    vf bottom =
        V_POLYNOMIAL(square, 7.77644459e-07F, 0.000328561466F, 0.0258769356F, 0.467143297F, 1.0F);
    return v_clamp(x * top / bottom, -1, 1);
}

/* The sums that end a GELU. Far below zero they keep the digits that adding 1 would cancel. */
RT_INLINE vf v_one_plus_tanh(vf x)
{
    return 2 / (1 + v_exp(-2 * x));
}

RT_INLINE vf v_exp2_below_one(vf x)
{
    const float shift = 0x1.8p23F;
    x = RT_LANES == 16 ? x : v_at_least(v_splat(-127), x);
    vf shifted = x + shift, n = shifted - shift;
    vf fraction = V_POLYNOMIAL(x - n, 0.0013264711F, 0.00967151206F, 0.0555073395F, 0.240222424F,
                               0.693147004F, 1.0F);
#if RT_LANES == 16
    return RT_INSTRUCTION("vscalefps %2, %1, %0", fraction, n);
#else
    return fraction * (vf)(((vi)shifted - (vi)v_splat(shift) + 127) << 23);
#endif
}

/* erfc(t) = 2^(t p(t)) for t >= 0. */
RT_INLINE vf v_one_plus_erf(vf x)
{
    vf t = v_at_most(v_splat(10.25F), v_abs(x));
    vf p = V_POLYNOMIAL(t, 2.23826691e-09F, -1.09918574e-07F, 2.2601198e-06F, -2.46053387e-05F,
                        0.000139080395F, -0.0001630068F, -0.00355125614F, 0.031292852F,
                        -0.150165379F, -0.918000937F, -1.62794101F);
    vf tail = v_exp2_below_one(t * p);
    return v_select(x < 0, tail, 2 - tail);
}

RT_INLINE vf v_erf(vf x)
{
    x = v_clamp(x, -4.2F, 4.2F);
    vf square = x * x;
    vf top = V_POLYNOMIAL(square, 2.06647474e-06F, 0.00028506128F, 0.00373831531F, 0.0526679829F,
                          0.189666137F, 1.12837911F);
    vf bottom = V_POLYNOMIAL(square, 3.82699909e-05F, 0.0011573683F, 0.0149142146F, 0.113818668F,
                             0.501420021F, 1.0F);
    return v_clamp(x * top / bottom, -1, 1);
}

#endif
