// Numbers, packets and streams, over either vendor's library. defines.h chooses which.
#ifndef NNET_TYPES_H_
#define NNET_TYPES_H_

#include <stdint.h>

#ifdef NNET_AC_TYPES
#include <ac_channel.h>
#include <ac_fixed.h>
#define NNET_FIXED(width, integer) ac_fixed<width, integer, true>
#define NNET_INTEGER_BITS(type) type::i_width
#define NNET_STREAM ac_channel
#else
#include "ap_fixed.h"
#include "hls_stream.h"
#define NNET_FIXED(width, integer) ap_fixed<width, integer>
#define NNET_INTEGER_BITS(type) type::iwidth
#define NNET_STREAM hls::stream
#endif

namespace nnet
{

// What a stream carries at once: the last axis of a tensor.
template <class T, unsigned N> struct array {
    typedef T value_type;
    static const unsigned size = N;
    T data[N];

    T &operator[](unsigned i)
    {
        return data[i];
    }
    const T &operator[](unsigned i) const
    {
        return data[i];
    }
};

// ap_fixed rounds by reading the bit below the target's last one, so the source must have it.
template <class to_T, class from_T,
          int missing = NNET_INTEGER_BITS(to_T) - to_T::width - NNET_INTEGER_BITS(from_T),
          bool is_short = (missing >= 0)>
struct castable {
    typedef from_T type;
};
template <class to_T, class from_T, int missing> struct castable<to_T, from_T, missing, true> {
    typedef NNET_FIXED(from_T::width + missing + 2, NNET_INTEGER_BITS(from_T) + missing + 2) type;
};

// One signed bit that saturates symmetrically can only be 0, but both libraries let it be -1.
template <class T> struct is_always_zero {
    static const bool value = false;
};
#ifdef NNET_AC_TYPES
template <int I, ac_q_mode Q> struct is_always_zero<ac_fixed<1, I, true, Q, AC_SAT_SYM>> {
#else
template <int I, ap_q_mode Q, int N> struct is_always_zero<ap_fixed<1, I, Q, AP_SAT_SYM, N>> {
#endif
    static const bool value = true;
};

// The only place where a value rounds or overflows.
template <class to_T, class from_T> to_T cast(const from_T &x)
{
#pragma HLS INLINE
    const typename castable<to_T, from_T>::type source = x;
    return is_always_zero<to_T>::value ? to_T(0) : to_T(source);
}

// A negative position counts from the end. One that is still outside goes to the nearest entry.
inline int position(int at, int size)
{
#pragma HLS INLINE
    at += at < 0 ? size : 0;
    return at < 0 ? 0 : at < size ? at : size - 1;
}

} // namespace nnet

// The arithmetic of indices.
#define rt_div(a, b) ((a) / (b))
#define rt_mod(a, b) ((a) % (b))
#define rt_floor_div(a, b) ((a) / (b) - ((a) % (b) < 0))
#define rt_floor_mod(a, b) (((a) % (b) + (b)) % (b))
#define rt_min(a, b) ((a) < (b) ? (a) : (b))
#define rt_max(a, b) ((a) > (b) ? (a) : (b))

// A weight with more bits than a double is a sum of two. For simulation, weights are plain numbers
// that are converted at the start: a C++ compiler would take minutes over one constructor each.
#if defined(__SYNTHESIS__) || defined(NNET_WEIGHTS_AS_IN_SYNTHESIS)
#define NNET_WIDE(type, high, low) type(type(high) + type(low))
#define NNET_WEIGHTS(type, name, count) static type name[count]
#else
#include "nnet_simulation.h"
#define NNET_WIDE(type, high, low) ((long double)(high) + (low))
#define NNET_WEIGHTS(type, name, count)                                      \
    extern const long double name##_values[count];                           \
    static type name[count];                                                 \
    static const bool name##_ready = nnet::load(name##_values, name, count); \
    const long double name##_values[count]
#endif

#endif
