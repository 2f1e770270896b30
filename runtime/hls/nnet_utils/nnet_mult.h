// The six ways to multiply. Each gives the exact product, in T.
#ifndef NNET_MULT_H_
#define NNET_MULT_H_

#include "nnet_types.h"

namespace nnet
{
namespace product
{

template <class T> T with_sign(const T &x, bool is_zero, bool is_negative)
{
#pragma HLS INLINE
    return is_zero ? T(0) : is_negative ? T(-x) : x;
}

template <class T> struct mult {
    template <class x_T, class w_T> static T of(const x_T &x, const w_T &w)
    {
#pragma HLS INLINE
        return x * w;
    }
};

// The weight is -1, 0 or 1.
template <class T> struct weight_ternary {
    template <class x_T, class w_T> static T of(const x_T &x, const w_T &w)
    {
#pragma HLS INLINE
        return with_sign(T(x), w == w_T(0), w < w_T(0));
    }
};

// The weight is one bit, and 0 stands for -1.
template <class T> struct weight_binary {
    template <class x_T, class w_T> static T of(const x_T &x, const w_T &w)
    {
#pragma HLS INLINE
        return with_sign(T(x), false, w == w_T(0));
    }
};

// The datum is -1 or 1, or the 0 of padding.
template <class T> struct data_binary {
    template <class x_T, class w_T> static T of(const x_T &x, const w_T &w)
    {
#pragma HLS INLINE
        return with_sign(T(w), x == x_T(0), x < x_T(0));
    }
};

template <class T> struct both_binary {
    template <class x_T, class w_T> static T of(const x_T &x, const w_T &w)
    {
#pragma HLS INLINE
        return with_sign(T(1), x == x_T(0), (x < x_T(0)) != (w == w_T(0)));
    }
};

// The weight's lowest bit is its sign, 1 for positive. The rest is its exponent, less `least`.
template <class T, int least> struct weight_exponential {
    template <class x_T, class w_T> static T of(const x_T &x, const w_T &w)
    {
#pragma HLS INLINE
        const int code = w.to_int(), exponent = (code >> 1) + least;
        const T wide = x;
        return with_sign(exponent < 0 ? T(wide >> -exponent) : T(wide << exponent), false,
                         !(code & 1));
    }
};

} // namespace product
} // namespace nnet

#endif
