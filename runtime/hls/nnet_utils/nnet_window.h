// Two ways to find the windows of an image that arrives pixel by pixel, padding included. Both give
// a patch of [kernel_height][kernel_width][n_chan].
#ifndef NNET_WINDOW_H_
#define NNET_WINDOW_H_

#include "nnet_types.h"

namespace nnet
{

// A line buffer keeps the rows above in memories, and the last `columns` pixels of each of `rows`
// rows in registers.
template <class CONFIG_T, class T>
void line_buffer_push(const T pixel[CONFIG_T::n_chan], unsigned column,
                      T lines[][CONFIG_T::line_width][CONFIG_T::n_chan],
                      T window[CONFIG_T::rows][CONFIG_T::columns][CONFIG_T::n_chan])
{
#pragma HLS INLINE
#pragma hls_unroll yes
    for (unsigned row = 0; row < CONFIG_T::rows; row++) {
#pragma HLS UNROLL
#pragma hls_unroll yes
        for (unsigned c = 0; c < CONFIG_T::n_chan; c++) {
#pragma HLS UNROLL
            const T newest = row + 1 < CONFIG_T::rows ? lines[row][column][c] : pixel[c];
            if (row > 0)
                lines[row - 1][column][c] = newest;
#pragma hls_unroll yes
            for (unsigned x = 0; x + 1 < CONFIG_T::columns; x++) {
#pragma HLS UNROLL
                window[row][x][c] = window[row][x + 1][c];
            }
            window[row][CONFIG_T::columns - 1][c] = newest;
        }
    }
}

template <class CONFIG_T, class T>
void line_buffer_patch(T window[CONFIG_T::rows][CONFIG_T::columns][CONFIG_T::n_chan],
                       T patch[CONFIG_T::n_taps * CONFIG_T::n_chan])
{
#pragma HLS INLINE
#pragma hls_unroll yes
    for (unsigned i = 0; i < CONFIG_T::n_taps * CONFIG_T::n_chan; i++) {
#pragma HLS UNROLL
        const unsigned tap = i / CONFIG_T::n_chan;
        const unsigned row = tap / CONFIG_T::kernel_width * CONFIG_T::dilation_height;
        const unsigned column = tap % CONFIG_T::kernel_width * CONFIG_T::dilation_width;
        patch[i] = window[row][column][i % CONFIG_T::n_chan];
    }
}

// With encoded windows each tap of the kernel has a queue. The instructions of a pixel's row and
// column have a bit for each row and column of the kernel that it will meet.
template <class CONFIG_T, class T>
void encoded_push(const T pixel[CONFIG_T::n_chan], uint64_t row_instruction,
                  uint64_t column_instruction,
                  T queues[CONFIG_T::n_taps][CONFIG_T::depth][CONFIG_T::n_chan],
                  unsigned ends[CONFIG_T::n_taps])
{
#pragma HLS INLINE
#pragma hls_unroll yes
    for (unsigned tap = 0; tap < CONFIG_T::n_taps; tap++) {
#pragma HLS UNROLL
        if ((row_instruction >> tap / CONFIG_T::kernel_width)
            & (column_instruction >> tap % CONFIG_T::kernel_width) & 1) {
#pragma hls_unroll yes
            for (unsigned c = 0; c < CONFIG_T::n_chan; c++) {
#pragma HLS UNROLL
                queues[tap][ends[tap]][c] = pixel[c];
            }
            ends[tap] = ends[tap] + 1 == CONFIG_T::depth ? 0 : ends[tap] + 1;
        }
    }
}

template <class CONFIG_T, class T>
void encoded_patch(T queues[CONFIG_T::n_taps][CONFIG_T::depth][CONFIG_T::n_chan], unsigned &front,
                   T patch[CONFIG_T::n_taps * CONFIG_T::n_chan])
{
#pragma HLS INLINE
#pragma hls_unroll yes
    for (unsigned i = 0; i < CONFIG_T::n_taps * CONFIG_T::n_chan; i++) {
#pragma HLS UNROLL
        patch[i] = queues[i / CONFIG_T::n_chan][front][i % CONFIG_T::n_chan];
    }
    front = front + 1 == CONFIG_T::depth ? 0 : front + 1;
}

} // namespace nnet

#endif
