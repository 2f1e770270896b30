"""Small models of QKeras, with its answers.

    python qkeras_models.py OUT_DIR [NAME ...]

Needs qkeras under Keras 2, and qkeras-v3 under Keras 3. The folders are as those of
keras_layers.py. Sums in float32 are exact, except in the cases whose names end in "_inexact".
"""

from typing import Any

import qkeras as Q
from keras import layers as L
from keras_layers import IS_KERAS_3, Build, branches, only_2, only_3, write_cases

BITS = "quantized_bits(5,0,alpha=1)"
PLAIN = {"kernel_quantizer": BITS, "bias_quantizer": BITS}


def qkeras_activations() -> Any:
    texts = [
        *("quantized_bits(4,1)", "quantized_bits(3, 0, 1, alpha=2)", "quantized_bits(3,1,0,False)"),
        *("quantized_bits(1)", "quantized_relu(4,1)", "quantized_relu(bits=3,use_sigmoid=1)"),
        *("quantized_relu(5,1,negative_slope=0.25)", "quantized_tanh(4)", "quantized_sigmoid(4)"),
        *("quantized_tanh(3,symmetric=True)", "quantized_sigmoid(3,1)", "quantized_po2(3)"),
        *("quantized_relu_po2(3,2,0.25)", "binary(alpha=1)", "ternary(alpha=1,threshold=0.5)"),
        *("binary_tanh", "hard_sigmoid", "smooth_tanh", "relu"),
        # Only as a string is the last option saved.
        only_2(lambda: "quantized_relu(4,1,relu_upper_bound=1.25,is_quantized_clip=False)"),
    ]
    objects = [
        Q.quantized_tanh(4, use_real_tanh=True),
        Q.quantized_sigmoid(4, use_real_sigmoid=True),
        Q.quantized_po2(4, max_value=1),
        Q.binary(use_01=True, alpha=1),
        Q.ternary(alpha=0.5),
        Q.stochastic_binary(alpha=1),
        only_3(lambda: Q.quantized_linear(4, 1, alpha=0.5)),
    ]
    return branches(
        (8,),
        *(Q.QActivation(quantizer) for quantizer in texts + objects if quantizer),
        Q.QDense(3, activation=Q.quantized_relu(4, 1), **PLAIN),
    )


def dense_with(*quantizers: str) -> Any:
    layers = [Q.QDense(3, kernel_quantizer=q, bias_quantizer=BITS) for q in quantizers]
    return branches((12,), *layers)


def qkeras_weights() -> Any:
    return dense_with(
        *("quantized_bits(4,0)", "quantized_bits(3,1,alpha='auto_po2')", "binary()", "ternary()"),
        *("quantized_bits(4,0,1,alpha=0.5)", "quantized_bits(3,0,0,False,alpha=1)"),
        *("quantized_bits(1,alpha=1)", "binary(alpha=1)", "ternary(alpha=1)", "quantized_po2(4)"),
        *("binary(1,'auto_po2')", "quantized_relu(3)", "quantized_relu_po2(3,1)"),
        *["quantized_linear(4,0)"] * IS_KERAS_3,
    )


def qkeras_scales_inexact() -> Any:
    quantizers = ["quantized_bits(4,0,alpha='auto')", "binary(alpha='auto')", "ternary('auto')"]
    return dense_with(*quantizers, *["quantized_linear(4,1,alpha='auto')"] * IS_KERAS_3)


def qkeras_windows() -> Any:
    auto = "quantized_bits(4,0)"
    rows = L.Reshape((16, 2))
    return branches(
        (4, 4, 2),
        Q.QConv2D(3, 2, kernel_quantizer=auto, bias_quantizer=auto, activation="relu"),
        lambda x: Q.QConv1D(2, 3, strides=2, padding="same", **PLAIN)(rows(x)),
        Q.QDepthwiseConv2D(2, depth_multiplier=2, depthwise_quantizer=auto, bias_quantizer=BITS),
        Q.QSeparableConv2D(
            3, 2, depthwise_quantizer=auto, pointwise_quantizer="ternary()", bias_quantizer=BITS
        ),
        only_3(
            lambda: Q.QConv2DTranspose(2, 2, strides=(2, 2), kernel_quantizer=auto, use_bias=False)
        ),
        Q.QConv2DBatchnorm(2, 2, **PLAIN),
        Q.QDepthwiseConv2DBatchnorm((2, 2), depthwise_quantizer=BITS, bias_quantizer=BITS),
        Q.QAveragePooling2D(2, average_quantizer=BITS, activation=Q.quantized_bits(5, 1)),
        Q.QGlobalAveragePooling2D(average_quantizer="quantized_bits(4,0)"),
    )


def qkeras_others_inexact() -> Any:
    plain = {"activation": "tanh", "recurrent_quantizer": "quantized_bits(4,0)", **PLAIN}
    return branches(
        (3, 4),
        only_2(Q.QBatchNormalization),
        only_2(lambda: Q.QBatchNormalization(gamma_quantizer="quantized_bits(5,1)", center=False)),
        only_3(lambda: Q.QSimpleRNN(2, **plain)),
        only_3(lambda: Q.QLSTM(2, **plain)),
        lambda x: Q.QAveragePooling2D((3, 1), average_quantizer=BITS)(L.Reshape((3, 4, 1))(x)),
    )


CASES: list[Build] = [
    *(qkeras_activations, qkeras_weights, qkeras_scales_inexact, qkeras_windows),
    qkeras_others_inexact,
]


def main() -> None:
    write_cases(CASES, lambda _: ["keras"] if IS_KERAS_3 else ["h5"], samples=48)


if __name__ == "__main__":
    main()
