// Sums of products: a dense layer, or one pixel of a convolution. Every kernel adds the terms of an
// output in the same order, so all give the same bits even when the accumulator saturates.
//
// CONFIG_T has n_in terms for each of n_out outputs. With groups, `data` holds group_width channels
// of each of n_groups groups for every place of the window.
#ifndef NNET_DENSE_H_
#define NNET_DENSE_H_

#include "nnet_mult.h"

namespace nnet
{

// The term that an output adds in a turn: 0, R, 2R, ..., 1, R + 1, ... for an interleave of R.
template <class CONFIG_T> unsigned term_of(unsigned turn)
{
#pragma HLS INLINE
    const unsigned per_pass = CONFIG_T::n_in / CONFIG_T::interleave;
    return turn / per_pass + turn % per_pass * CONFIG_T::interleave;
}

template <class CONFIG_T> unsigned datum_of(unsigned term, unsigned output)
{
#pragma HLS INLINE
    const unsigned width = CONFIG_T::group_width, groups = CONFIG_T::n_groups;
    const unsigned group = output / (CONFIG_T::n_out / groups);
    return groups == 1 ? term : (term / width * groups + group) * width + term % width;
}

template <class CONFIG_T, class accum_T, class bias_T>
void start_sums(accum_T sums[], const bias_T biases[])
{
#pragma HLS INLINE
#pragma hls_unroll yes
    for (unsigned output = 0; output < CONFIG_T::n_out; output++) {
#pragma HLS UNROLL
        sums[output] = cast<accum_T>(biases[output]);
    }
}

template <class CONFIG_T, class accum_T, class data_T, class weight_T>
void add_product(accum_T &sum, const data_T &x, const weight_T &w)
{
#pragma HLS INLINE
    sum = sum + cast<accum_T>(CONFIG_T::product::of(x, w));
}

// Everything is unrolled, and the tool shares multiplier_limit multipliers over reuse_factor
// cycles. The weights are [n_in][n_out].
template <class CONFIG_T, class data_T, class accum_T, class weight_T, class bias_T>
void dense_latency(const data_T data[CONFIG_T::n_in * CONFIG_T::n_groups],
                   accum_T sums[CONFIG_T::n_out],
                   const weight_T weights[CONFIG_T::n_in * CONFIG_T::n_out],
                   const bias_T biases[CONFIG_T::n_out])
{
#pragma HLS FUNCTION_INSTANTIATE variable=weights,biases
#pragma HLS ARRAY_PARTITION variable=biases complete
#pragma HLS PIPELINE II=CONFIG_T::reuse_factor
#pragma HLS ALLOCATION operation instances=mul limit=CONFIG_T::multiplier_limit
    start_sums<CONFIG_T>(sums, biases);
#pragma hls_unroll yes
    for (unsigned turn = 0; turn < CONFIG_T::n_in; turn++) {
        const unsigned term = term_of<CONFIG_T>(turn);
#pragma hls_unroll yes
        for (unsigned output = 0; output < CONFIG_T::n_out; output++)
            add_product<CONFIG_T>(sums[output], data[datum_of<CONFIG_T>(term, output)],
                                  weights[term * CONFIG_T::n_out + output]);
    }
}

// A loop of reuse_factor cycles over multiplier_limit multipliers. The weights are
// [multiplier][cycle], so that a cycle reads one wide word of memory.
template <class CONFIG_T, class data_T, class accum_T, class weight_T, class bias_T>
void dense_resource(const data_T data[CONFIG_T::n_in * CONFIG_T::n_groups],
                    accum_T sums[CONFIG_T::n_out],
                    const weight_T weights[CONFIG_T::n_in * CONFIG_T::n_out],
                    const bias_T biases[CONFIG_T::n_out])
{
    const unsigned cycles = CONFIG_T::reuse_factor, multipliers = CONFIG_T::multiplier_limit;
    const unsigned passes = cycles < CONFIG_T::n_in ? cycles : CONFIG_T::n_in;
    const unsigned terms_at_once = CONFIG_T::n_in / passes, outputs_each = cycles / passes;
#pragma HLS FUNCTION_INSTANTIATE variable=weights,biases
#pragma HLS ARRAY_RESHAPE variable=weights block factor=multipliers
#pragma HLS ARRAY_PARTITION variable=biases complete
    start_sums<CONFIG_T>(sums, biases);
#pragma hls_pipeline_init_interval 1
    for (unsigned cycle = 0; cycle < cycles; cycle++) {
#pragma HLS PIPELINE II=1
        const unsigned pass = cycle % passes;
#pragma hls_unroll yes
        for (unsigned multiplier = 0; multiplier < multipliers; multiplier++) {
#pragma HLS UNROLL
            const unsigned output = multiplier / terms_at_once * outputs_each + cycle / passes;
            const unsigned nth = multiplier % terms_at_once;
            const unsigned term = CONFIG_T::interleave == passes
                                      ? pass + nth * passes
                                      : term_of<CONFIG_T>(pass * terms_at_once + nth);
            add_product<CONFIG_T>(sums[output], data[datum_of<CONFIG_T>(term, output)],
                                  weights[multiplier * cycles + cycle]);
        }
    }
}

// The two sparse kernels take only the weights that are not zero, as [cycle][multiplier], each with
// its place in `data` and its output. This one keeps them in memory.
template <class CONFIG_T, class data_T, class accum_T, class weight_T, class bias_T, class source_T,
          class target_T>
void dense_compressed(const data_T data[CONFIG_T::n_in * CONFIG_T::n_groups],
                      accum_T sums[CONFIG_T::n_out], const weight_T weights[],
                      const bias_T biases[CONFIG_T::n_out], const source_T sources[],
                      const target_T targets[])
{
    const unsigned multipliers = CONFIG_T::multiplier_limit;
#pragma HLS ARRAY_RESHAPE variable=weights cyclic factor=multipliers
#pragma HLS ARRAY_RESHAPE variable=sources cyclic factor=multipliers
#pragma HLS ARRAY_RESHAPE variable=targets cyclic factor=multipliers
#pragma HLS ARRAY_PARTITION variable=biases complete
    start_sums<CONFIG_T>(sums, biases);
#pragma hls_pipeline_init_interval 1
    for (unsigned cycle = 0; cycle < CONFIG_T::reuse_factor; cycle++) {
#pragma HLS PIPELINE II=1
#pragma hls_unroll yes
        for (unsigned multiplier = 0; multiplier < multipliers; multiplier++) {
#pragma HLS UNROLL
            const unsigned i = cycle * multipliers + multiplier;
            add_product<CONFIG_T>(sums[targets[i].to_int()], data[sources[i].to_int()], weights[i]);
        }
    }
}

// This one is unrolled, so the places and outputs become wires.
template <class CONFIG_T, class data_T, class accum_T, class weight_T, class bias_T, class source_T,
          class target_T>
void dense_resource_unrolled(const data_T data[CONFIG_T::n_in * CONFIG_T::n_groups],
                             accum_T sums[CONFIG_T::n_out], const weight_T weights[],
                             const bias_T biases[CONFIG_T::n_out], const source_T sources[],
                             const target_T targets[])
{
#pragma HLS FUNCTION_INSTANTIATE variable=weights,biases,sources,targets
#pragma HLS PIPELINE II=CONFIG_T::reuse_factor
#pragma HLS ALLOCATION operation instances=mul limit=CONFIG_T::multiplier_limit
    start_sums<CONFIG_T>(sums, biases);
#pragma hls_unroll yes
    for (unsigned i = 0; i < CONFIG_T::reuse_factor * CONFIG_T::multiplier_limit; i++)
        add_product<CONFIG_T>(sums[targets[i].to_int()], data[sources[i].to_int()], weights[i]);
}

} // namespace nnet

#endif
