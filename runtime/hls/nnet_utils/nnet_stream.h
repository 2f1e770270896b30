// Moves the N elements of a tensor between streams and arrays.
#ifndef NNET_STREAM_H_
#define NNET_STREAM_H_

#include "nnet_types.h"

namespace nnet
{

template <unsigned N, class packet_T>
void unpack(NNET_STREAM<packet_T> &in, typename packet_T::value_type buffer[N])
{
#pragma HLS INLINE
#pragma hls_pipeline_init_interval 1
    for (unsigned i = 0; i < N / packet_T::size; i++) {
#pragma HLS PIPELINE II=1
        const packet_T packet = in.read();
#pragma hls_unroll yes
        for (unsigned lane = 0; lane < packet_T::size; lane++)
            buffer[i * packet_T::size + lane] = packet[lane];
    }
}

constexpr unsigned common_divisor(unsigned a, unsigned b)
{
    return b ? common_divisor(b, a % b) : a;
}

// The same elements in packets of another size. A cycle moves as many as divide both sizes.
#pragma hls_design block
template <unsigned N, class in_T, class out_T>
void repack(NNET_STREAM<in_T> &in, NNET_STREAM<out_T> &out)
{
    const unsigned step = common_divisor(in_T::size, out_T::size);
    in_T source;
    out_T packet;
#pragma HLS DATA_PACK variable=packet
    unsigned taken = 0, filled = 0;
#pragma hls_pipeline_init_interval 1
    for (unsigned i = 0; i < N / step; i++) {
#pragma HLS PIPELINE II=1
        if (taken == 0)
            source = in.read();
#pragma hls_unroll yes
        for (unsigned lane = 0; lane < step; lane++)
            packet[filled + lane] = source[taken + lane];
        taken = taken + step == in_T::size ? 0 : taken + step;
        filled = filled + step == out_T::size ? 0 : filled + step;
        if (filled == 0)
            out.write(packet);
    }
}

} // namespace nnet

#endif
