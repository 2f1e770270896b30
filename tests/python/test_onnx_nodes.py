"""Some of ONNX's own cases for single operators. bench/conformance.py runs them all."""

import pytest
from node_cases import arrays, cases, check

import trijet.backend

QUICK = """
    affine_grid_2d argmax_keepdims_random_select_last_index argmin_no_keepdims_random
    attention_3d_gqa_causal attention_4d_attn_mask_bool attention_4d_with_past_and_present
    attention_4d_causal_fp16_expanded
    averagepool_2d_pads_count_include_pad averagepool_2d_same_lower batchnorm_epsilon
    batchnorm_epsilon_training_mode bitshift_right_uint8 bitwise_not_2d cast_FLOAT_to_FLOAT16
    cast_FLOAT_to_FLOAT8E4M3FN cast_FLOAT_to_INT4 celu clip col2im_pads compress_negative_axis
    constant_pad_axes constantofshape_int_zeros conv_with_autopad_same convinteger_with_padding
    convtranspose_dilations convtranspose_output_shape convtranspose_pads
    cumsum_1d_reverse_exclusive deform_conv_with_mask_bias depthtospace_crd_mode_example
    dequantizelinear_blocked det_nd dft_axis dropout_default_mask dynamicquantizelinear edge_pad
    einsum_batch_diagonal einsum_batch_matmul elu expand_dim_changed
    eyelike_populate_off_main_diagonal flatten_negative_axis2 gather_elements_negative_indices
    gather_negative_indices gathernd_example_int32_batch_dim1 geglu gelu_tanh_2 gemm_all_attributes
    gridsample_reflection_padding gridsample_volumetric_nearest_align_corners_1
    group_normalization_epsilon gru_batchwise gru_seq_length hardmax_axis_0 hardswish if
    instancenorm_epsilon isinf_negative layer_normalization_3d_axis1_epsilon logsoftmax_large_number
    logsoftmax_small_log_probability_float32_axis_0
    logsoftmax_small_log_probability_float32_axis_0_expanded loop11 lppool_2d_pads lrn
    lstm_with_peepholes maxpool_2d_dilations maxpool_with_argmax_2d_precomputed_pads mean_example
    mish mod_mixed_sign_int32 mvn nllloss_NCd1_weight_ii onehot_negative_indices
    pow_types_int32_float32 prelu_broadcast qlinearconv quantizelinear_axis
    quantizelinear_float4e2m1 range_float_type_positive_delta reduce_l2_keep_dims_random
    reduce_log_sum_exp_do_not_keepdims_random reduce_prod_negative_axes_keepdims_random reflect_pad
    reshape_zero_and_negative_dim resize_downsample_scales_cubic_antialias
    resize_downsample_sizes_nearest_not_smaller resize_tf_crop_and_resize
    resize_upsample_scales_cubic_A_n0p5_exclude_outside
    resize_upsample_scales_linear_half_pixel_symmetric reversesequence_time
    rms_normalization_3d_axis1_epsilon rnn_seq_length roialign_aligned_true
    rotary_embedding_interleaved rotary_embedding_with_rotary_dim scan9_sum
    scatter_elements_with_duplicate_indices scatternd_max selu shrink_soft sign slice_neg_steps
    softsign spacetodepth split_2d_uneven_split_opset18 stft_with_window
    tfidfvectorizer_tf_batch_uniandbigrams_skip5 tile top_k_same_values_2d top_k_smallest tril_neg
    unsqueeze_unsorted_axes upsample_nearest wrap_pad
"""


@pytest.mark.parametrize("name", QUICK.split())
def test_case_is_right(name):
    case = cases()[name]
    prepared = trijet.backend.prepare(case.model)
    for inputs, answers in case.data_sets:
        check(case, prepared.run(arrays(inputs)), answers)
