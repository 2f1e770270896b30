"""ONNX's own test cases for single operators.

The cases in QUICK run by default, and must be right. With TRIJET_ALL_NODES=1 every case runs, and
must be right or refused.
"""

import functools
import os
import re
import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

import trijet

# The inputs that decide a shape. The cases feed them; models hold them as constants.
SHAPE_INPUTS = {
    "ConstantOfShape": [0],
    "Dropout": [1, 2],
    "Pad": [1, 3],
    "Range": [0, 1, 2],
    "Resize": [1, 2, 3],
    "Slice": [1, 2, 3, 4],
} | dict.fromkeys(
    ["CumProd", "CumSum", "Expand", "OneHot", "Reshape", "Split", "Squeeze", "Tile", "Unsqueeze"]
    + ["TopK", "Upsample"],
    [1],
)

# Cases whose stored answer is not what their graph computes.
DISPUTED = {
    r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": "the answer counts "
    "the overhang of ceil_mode, unlike the other cases and onnxruntime",
    r"logsoftmax_small_log_probability_.*_expanded": "the spelled-out graph takes log(1 + tiny)",
    r"attention_4d_causal_fp16_expanded": "the answer depends on where float16 is rounded",
}

QUICK = """
    argmax_keepdims_random_select_last_index argmin_no_keepdims_random attention_3d_gqa_causal
    attention_4d_attn_mask_bool attention_4d_with_past_and_present
    averagepool_2d_pads_count_include_pad averagepool_2d_same_lower batchnorm_epsilon
    batchnorm_epsilon_training_mode bitshift_right_uint8 bitwise_not_2d cast_FLOAT_to_FLOAT16 celu
    clip constant_pad_axes constantofshape_int_zeros conv_with_autopad_same convinteger_with_padding
    convtranspose_dilations convtranspose_output_shape convtranspose_pads
    cumsum_1d_reverse_exclusive depthtospace_crd_mode_example dequantizelinear_blocked
    dropout_default_mask dynamicquantizelinear edge_pad einsum_batch_diagonal einsum_batch_matmul
    elu expand_dim_changed eyelike_populate_off_main_diagonal flatten_negative_axis2
    gather_elements_negative_indices gather_negative_indices gathernd_example_int32_batch_dim1
    gelu_tanh_2 gemm_all_attributes gridsample_reflection_padding
    gridsample_volumetric_nearest_align_corners_1 group_normalization_epsilon gru_batchwise
    gru_seq_length hardmax_axis_0 hardswish if instancenorm_epsilon isinf_negative
    layer_normalization_3d_axis1_epsilon logsoftmax_large_number
    logsoftmax_small_log_probability_float32_axis_0 lppool_2d_pads lrn lstm_with_peepholes
    maxpool_2d_dilations mean_example mish mod_mixed_sign_int32 mvn onehot_negative_indices
    pow_types_int32_float32 prelu_broadcast qlinearconv quantizelinear_axis
    range_float_type_positive_delta reduce_l2_keep_dims_random
    reduce_log_sum_exp_do_not_keepdims_random reduce_prod_negative_axes_keepdims_random reflect_pad
    reshape_zero_and_negative_dim resize_downsample_scales_cubic_antialias
    resize_downsample_sizes_nearest_not_smaller resize_upsample_scales_cubic_A_n0p5_exclude_outside
    resize_upsample_scales_linear_half_pixel_symmetric reversesequence_time
    rms_normalization_3d_axis1_epsilon rnn_seq_length rotary_embedding_interleaved
    rotary_embedding_with_rotary_dim scatter_elements_with_duplicate_indices scatternd_max selu
    shrink_soft sign slice_neg_steps softsign spacetodepth split_2d_uneven_split_opset18 tile
    top_k_same_values_2d top_k_smallest tril_neg unsqueeze_unsorted_axes upsample_nearest wrap_pad
"""


@functools.cache
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {case.name.removeprefix("test_"): case for case in collect_testcases(None)}


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def shape_inputs(graph):
    for node in graph.node:
        positions = [1] if node.op_type.startswith("Reduce") else SHAPE_INPUTS.get(node.op_type, [])
        yield from (name for i, name in enumerate(node.input) if i in positions)


def prepare(case):
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    names = [port.name for port in model.graph.input]
    feeds = dict(zip(names, map(as_array, case.data_sets[0][0]), strict=True))
    for name in set(shape_inputs(model.graph)) & set(feeds):
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(feeds.pop(name)), name))
    return model, feeds


def check(case, results):
    for result, expected in zip(results, map(as_array, case.data_sets[0][1]), strict=True):
        assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
        rtol = case.rtol
        if expected.dtype.name == "bfloat16":  # as ONNX's own runner compares them
            result, expected, rtol = result.astype("f4"), expected.astype("f4"), max(rtol, 2**-6)
        np.testing.assert_allclose(result, expected, rtol=rtol, atol=case.atol)


@pytest.mark.parametrize("name", QUICK.split())
def test_case_is_right(name):
    model, feeds = prepare(cases()[name])
    check(cases()[name], trijet.compile(model).run(feeds))


if os.environ.get("TRIJET_ALL_NODES"):

    @pytest.mark.parametrize("name", cases())
    def test_case_is_right_or_refused(name):
        for pattern, reason in DISPUTED.items():
            if re.match(pattern, name):
                pytest.skip(f"disputed: {reason}")
        model, feeds = prepare(cases()[name])
        try:
            compiled = trijet.compile(model)
        except trijet.Error as refusal:
            assert re.search("not supported|unsupported|ambiguous", str(refusal))
            pytest.skip("refused")
        check(cases()[name], compiled.run(feeds))
