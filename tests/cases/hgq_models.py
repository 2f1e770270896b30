"""Small models of HGQ (under Keras 2) and HGQ2 (under Keras 3), with their answers.

    python hgq_models.py OUT_DIR

The folders are as those of keras_layers.py.
"""

from typing import Any

import numpy as np
from keras import layers as L
from keras_layers import IS_KERAS_3, Build, branches, write_cases


def hgq_proxy() -> Any:
    from HGQ.proxy import FixedPointQuantizer, UnaryLUT

    rng = np.random.default_rng(0)
    modes = ["TRN", "RND", "RND_CONV", "TRN_ZERO", "RND_ZERO", "RND_MIN_INF", "RND_INF"]
    overflows = ["WRAP", "SAT", "SAT_SYM", "SAT_ZERO"]

    def each(number: int) -> Any:
        signs, bits, integers = (rng.integers(0, n, (1, 8), "int8") for n in (2, 6, 3))
        return FixedPointQuantizer(signs, bits, integers, modes[number], overflows[number % 4])

    table = UnaryLUT((1, 1, 2), (1, 1, 4), table=rng.uniform(-2, 2, 16).astype("float32"))
    return branches((8,), *map(each, range(7)), FixedPointQuantizer(1, 4, 2, "RND"), table)


def hgq2_layers() -> Any:
    from hgq import layers as H
    from hgq.config import QuantizerConfig as Config

    def rows(x: Any) -> Any:
        return L.Reshape((4, 4))(x)

    saturating = Config("kbi", "datalane", overflow_mode="SAT", round_mode="RND_CONV")
    wrapping = Config("kif", "weight", overflow_mode="WRAP", round_mode="TRN")
    model = branches(
        (2, 4, 2),
        H.QDense(3, activation="relu", enable_oq=True),
        H.QDense(2, use_bias=False, iq_conf=saturating, kq_conf=wrapping, enable_ebops=False),
        H.QConv2D(2, 2, padding="same"),
        lambda x: H.QConv1D(2, 2, strides=2)(rows(x)),
        H.QBatchNormDense(2),
        H.QBatchNormalization(),
        H.QEinsumDense("abcd,cde->abe", (2, 3), bias_axes="e"),
        lambda x: H.QEinsumDenseBatchnorm("abc,cd->abd", (4, 2), bias_axes="d")(rows(x)),
        H.QUnaryFunctionLUT("tanh"),
        H.QSoftmax(),
        H.QMaxPooling2D(2),
        H.QGlobalAveragePooling2D(),
        H.QSum(axes=1, scale=0.5),
        H.QMeanPow2(axes=(1, 2)),
        H.Quantizer(Config("kif", "datalane", overflow_mode="SAT_SYM", scaler=2.0)),
        lambda x: [H.QAdd()([x, x]), H.QAveragePow2()([x, x, x]), H.QMultiply()([x, x])],
        lambda x: H.QEinsum("abcd,abed->ace")([x, x]),
    )
    return with_varied_widths(model)


def with_varied_widths(model: Any) -> Any:
    """As training leaves HGQ2's: not whole, and different for each element."""
    rng = np.random.default_rng(0)
    ranges = {"k": (0.7, 2), "i": (-1, 3), "f": (0, 5), "b": (0, 7)}
    for weight in model.weights:
        if weight.name in ranges:
            weight.assign(rng.uniform(*ranges[weight.name], weight.shape).astype(weight.dtype))
    return model


CASES: list[Build] = [hgq2_layers if IS_KERAS_3 else hgq_proxy]


def main() -> None:
    write_cases(CASES, lambda _: ["keras", "h5"] if IS_KERAS_3 else ["h5"], samples=48)


if __name__ == "__main__":
    main()
