// Combines N terms into one of the same type.
#ifndef NNET_REDUCE_H_
#define NNET_REDUCE_H_

#include "nnet_types.h"

namespace nnet
{

struct add {
    template <class T> static T of(const T &a, const T &b)
    {
#pragma HLS INLINE
        return T(a + b);
    }
};

struct min {
    template <class T> static T of(const T &a, const T &b)
    {
#pragma HLS INLINE
        return a < b ? a : b;
    }
};

struct max {
    template <class T> static T of(const T &a, const T &b)
    {
#pragma HLS INLINE
        return a < b ? b : a;
    }
};

template <class op_T, int N> struct chain {
    template <class T> static T of(const T terms[N])
    {
#pragma HLS INLINE
        T total = terms[0];
#pragma hls_unroll yes
        for (int i = 1; i < N; i++) {
#pragma HLS UNROLL
            total = op_T::of(total, terms[i]);
        }
        return total;
    }
};

constexpr int power_of_two_below(int n)
{
    return n <= 2 ? 1 : 2 * power_of_two_below((n + 1) / 2);
}

template <class op_T, int N> struct tree {
    template <class T> static T of(const T *terms)
    {
#pragma HLS INLINE
        const int left = power_of_two_below(N);
        return op_T::of(tree<op_T, left>::of(terms), tree<op_T, N - left>::of(terms + left));
    }
};

template <class op_T> struct tree<op_T, 1> {
    template <class T> static T of(const T *terms)
    {
#pragma HLS INLINE
        return terms[0];
    }
};

} // namespace nnet

#endif
