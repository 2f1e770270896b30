"""Small Keras models that between them use every layer and option that trijet reads.

    python keras_layers.py OUT_DIR [NAME ...]

Runs under Keras 2 (with TensorFlow) and Keras 3. Each case is a folder OUT_DIR/NAME with the model
in each form that the version can save, and data.npz with inputs x0, x1, ... and Keras's outputs
y0, y1, ... A case has many outputs, one for each thing it tries.
"""

import sys
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers as L

IS_KERAS_3 = not keras.__version__.startswith("2")
FIRST = {"data_format": "channels_first"}

Build = Callable[[], Any]


def branches(shape: tuple[int | None, ...], *steps: Any) -> Any:
    """One input, and an output for each result of each step that is not None."""
    x = keras.Input(shape)
    results = [step(x) for step in steps if step is not None]
    return keras.Model(x, [y for r in results for y in (r if isinstance(r, list | tuple) else [r])])


def only_3(make: Build) -> Any:
    return make() if IS_KERAS_3 else None


def only_2(make: Build) -> Any:
    return None if IS_KERAS_3 else make()


def activations() -> Any:
    names = "linear relu sigmoid tanh softmax softplus softsign elu selu gelu swish mish"
    names += " hard_sigmoid exponential"
    if IS_KERAS_3:
        names += " relu6 leaky_relu hard_silu hard_tanh log_softmax log_sigmoid celu"
        names += " tanh_shrink soft_shrink"
    return branches(
        (3, 4),
        *map(L.Activation, names.split()),
        L.ReLU(),
        L.ReLU(max_value=1.5, negative_slope=0.25),
        L.ReLU(threshold=0.5),
        L.ReLU(max_value=2, negative_slope=0.1, threshold=0.5),
        L.LeakyReLU(0.15),
        L.ELU(0.7),
        only_2(lambda: L.ThresholdedReLU(0.6)),
        L.PReLU(),
        L.PReLU(shared_axes=[1]),
        L.Softmax(axis=1),
        L.Softmax(axis=[1, 2]),
        L.Dense(2, activation=L.LeakyReLU(0.1)),
    )


def products() -> Any:
    return branches(
        (3, 4),
        L.Dense(2, use_bias=False),
        L.Dense(3, activation="softmax"),
        L.EinsumDense("abc,cd->abd", (None, 5), bias_axes="d", activation="relu"),
        L.EinsumDense("abc,cde->abde", (None, 2, 3), bias_axes="d"),
        L.EinsumDense("abc,bcd->ad", (2,)),
        L.EinsumDense("...x,xy->...y", (2,), bias_axes="y"),
        L.EinsumDense("abc,cd->abd", (3, 2), bias_axes="bd"),
        L.EinsumDense("abc,bcd->abd", (3, 2), bias_axes="bd"),
        L.EinsumDense("abc,bd->adc", (2, 4), bias_axes="d"),
        only_3(lambda: L.TernaryDense(3)),
        only_3(lambda: L.TernaryDense(3, threshold=0.3)),
    )


def windows_1d() -> Any:
    return branches(
        (9, 4),
        L.Conv1D(2, 4, padding="same", strides=2),
        L.Conv1D(2, 3, padding="causal", dilation_rate=2, use_bias=False),
        L.Conv1D(4, 2, groups=2),
        L.DepthwiseConv1D(3, depth_multiplier=2, strides=2),
        L.SeparableConv1D(3, 2, depth_multiplier=2, padding="same", activation="tanh"),
        L.Conv1DTranspose(2, 4, strides=3, padding="same"),
        L.Conv1DTranspose(2, 2, strides=3),
        L.Conv1DTranspose(2, 2, strides=3, padding="same"),
        L.Conv1DTranspose(2, 3, strides=2, output_padding=1),
        L.Conv1DTranspose(2, 3, strides=2, padding="same", output_padding=0),
        L.Conv1DTranspose(2, 4, strides=2, padding="same", output_padding=1),
        L.Conv1DTranspose(2, 5, strides=3, padding="same", output_padding=2),
        L.MaxPooling1D(2, padding="same"),
        L.AveragePooling1D(3, strides=1, padding="same"),
        only_2(lambda: L.AveragePooling1D(4, strides=2, padding="same")),
        L.GlobalMaxPooling1D(),
        L.GlobalAveragePooling1D(keepdims=True),
        L.GlobalAveragePooling1D(**FIRST),
        L.ZeroPadding1D((1, 2)),
        L.Cropping1D((2, 1)),
        L.UpSampling1D(3),
    )


def windows_2d() -> Any:
    return branches(
        (5, 6, 2),
        L.Conv2D(2, (2, 3), strides=(2, 1), padding="same"),
        L.Conv2D(2, 2, dilation_rate=(2, 3), padding="same"),
        L.DepthwiseConv2D((3, 2), padding="same", dilation_rate=2, use_bias=False),
        L.SeparableConv2D(3, 3, strides=2),
        L.Conv2DTranspose(3, (3, 2), strides=(2, 1), padding="same"),
        only_3(lambda: L.Conv2DTranspose(3, 2, dilation_rate=2)),
        only_3(lambda: L.Conv2D(3, 2, activation="softmax", **FIRST)),
        only_3(lambda: L.SeparableConv2D(3, (3, 1), **FIRST)),
        only_3(lambda: L.Conv2DTranspose(2, 2, strides=2, **FIRST)),
        only_3(lambda: L.MaxPooling2D((2, 1), **FIRST)),
        L.MaxPooling2D(3, strides=(1, 2), padding="same"),
        L.AveragePooling2D((2, 3)),
        L.GlobalMaxPooling2D(keepdims=True, **FIRST),
        L.GlobalAveragePooling2D(),
        L.ZeroPadding2D(((1, 0), (2, 3))),
        L.ZeroPadding2D((1, 2), **FIRST),
        L.Cropping2D(((1, 0), (2, 3))),
        L.UpSampling2D((2, 3)),
        L.UpSampling2D((2, 3), interpolation="bilinear"),
        L.UpSampling2D((1, 2), **FIRST),
        L.Flatten(**FIRST),
        L.Permute((3, 1, 2)),
        L.Reshape((-1, 4)),
        L.SpatialDropout2D(0.5),
    )


def windows_3d() -> Any:
    return branches(
        (3, 4, 3, 2),
        L.Conv3D(2, 2, padding="same"),
        L.Conv3DTranspose(1, 2, strides=(1, 2, 1)),
        L.MaxPooling3D(2),
        L.GlobalAveragePooling3D(),
        L.Cropping3D((1, 0, 1)),
    )


def norms() -> Any:
    adapted = L.Normalization(axis=(1, 2))
    adapted.adapt(np.random.default_rng(0).normal(1, 2, (9, 3, 4)).astype("float32"))
    return branches(
        (3, 4),
        L.BatchNormalization(axis=1, epsilon=0.01),
        L.BatchNormalization(center=False, scale=False),
        L.LayerNormalization(),
        L.LayerNormalization(axis=1, scale=False),
        L.LayerNormalization(axis=[1, 2], center=False),
        L.GroupNormalization(2),
        L.UnitNormalization(),
        only_3(lambda: L.RMSNormalization()),
        L.Rescaling(0.5, offset=-1),
        L.Normalization(mean=[1.0, 2, 3, 4], variance=[4.0, 3, 2, 1]),
        L.Normalization(axis=None, mean=1.0, variance=2.0, invert=True),
        adapted,
        L.GaussianNoise(1),
    )


def merges() -> Any:
    a, b, row = keras.Input((3, 4)), keras.Input((3, 4)), keras.Input((4,))
    kinds = (L.Add, L.Multiply, L.Average, L.Maximum, L.Minimum)
    results = [kind()([a, b, row]) for kind in kinds]
    results += [L.Subtract()([b, a]), L.Concatenate(axis=1)([b, L.RepeatVector(2)(row)])]
    results += [L.Dot(1)([a, b]), L.Dot(2, normalize=True)([a, b]), L.Dot((2, 1))([a, row])]
    return keras.Model([a, b, row], [*results, L.Dot(1)([row, L.Dense(4)(row)])])


def recurrent() -> Any:
    return branches(
        (4, 3),
        L.SimpleRNN(2, activation="relu", return_sequences=True, go_backwards=True),
        L.SimpleRNN(2, activation=None, use_bias=False),
        L.LSTM(2, return_sequences=True, return_state=True, recurrent_activation="hard_sigmoid"),
        L.GRU(2, reset_after=False, activation="softsign"),
        L.GRU(2, use_bias=False, return_state=True),
        L.RNN(L.GRUCell(2), return_sequences=True),
        lambda x: L.LSTM(2)(x, initial_state=L.LSTM(2, return_state=True)(x)[1:]),
    )


def bidirectional() -> Any:
    backward = L.GRU(3, go_backwards=True, return_sequences=True)
    return branches(
        (4, 3),
        L.Bidirectional(L.LSTM(2, return_sequences=True, return_state=True), merge_mode=None),
        *(L.Bidirectional(L.SimpleRNN(2), merge_mode=mode) for mode in ("sum", "mul", "ave")),
        L.Bidirectional(L.SimpleRNN(2, return_sequences=True), backward_layer=backward),
        lambda x: L.Bidirectional(L.GRU(3))(x, initial_state=[x[:, 0], x[:, 1]]),
    )


def masks() -> Any:
    ids, x = keras.Input((5,), dtype="int32", name="ids"), keras.Input((5, 3), name="gaps")
    words, steps = L.Embedding(3, 3, mask_zero=True)(ids), L.Masking()(x)
    layers = [
        L.LSTM(2, return_sequences=True),
        L.GRU(2, go_backwards=True),
        L.SimpleRNN(2, return_sequences=True, zero_output_for_mask=True),
        L.Bidirectional(L.SimpleRNN(2, return_sequences=True)),
        L.GlobalAveragePooling1D(),
    ]
    results = [layer(L.Dropout(0.5)(L.Dense(3)(words))) for layer in layers]
    passed = [
        results[0],
        results[3],
        L.Add()([words, steps]),
        L.Concatenate()([words, steps]),
        L.Concatenate(axis=1)([words, steps]),
        L.TimeDistributed(L.Dense(2))(steps),
        L.Conv1D(2, 1)(steps),
        L.Rescaling(2)(steps),
        L.EinsumDense("abc,cd->abd", (None, 2))(steps),
        L.LayerNormalization()(steps),
        keras.Sequential([L.Dense(2)])(steps),
        steps * 2,
        # Keras 3 takes the masks off the tensors that it gets, so these are its own.
        L.MultiHeadAttention(2, 2)(L.Masking()(x), L.Embedding(3, 2, mask_zero=True)(ids)),
    ]
    return keras.Model([ids, x], results + [L.GlobalAveragePooling1D()(y) for y in passed])


def attention() -> Any:
    q, v, image = keras.Input((3, 4)), keras.Input((5, 2)), keras.Input((2, 3, 2))
    visible = keras.Input((3, 5), dtype="bool")
    results = [
        L.MultiHeadAttention(2, 3)(q, q, use_causal_mask=True),
        L.MultiHeadAttention(2, 3, value_dim=2, use_bias=False)(q, v, key=L.Dense(3)(v)),
        L.MultiHeadAttention(1, 2, output_shape=(2, 2))(q, v, attention_mask=visible),
        *L.MultiHeadAttention(2, 2)(query=q, value=v, return_attention_scores=True),
        L.MultiHeadAttention(2, 2)(image, image),
    ]
    return keras.Model([q, v, image, visible], results)


def padded_queries() -> Any:
    x, results = keras.Input((5, 3), name="gaps"), []
    for rate in 0, 0.1:
        steps = L.Masking()(x)
        results.append(L.MultiHeadAttention(2, 2, dropout=rate)(steps, steps))
    return keras.Model(x, results)


def nested() -> Any:
    inner = keras.Input((3,))
    frozen = L.Dense(3, trainable=False, name="twin")(inner)
    pair = keras.Model(inner, [L.Dense(3)(L.BatchNormalization()(frozen)), frozen])
    chain = keras.Sequential([L.Dense(3, activation="tanh"), L.BatchNormalization(), L.Dense(3)])
    built = keras.Sequential([keras.Input((3,)), L.Dense(3), keras.Sequential([L.PReLU()])])
    shared = L.Dense(3, name="twin")
    x, frames = keras.Input((3,)), keras.Input((2, 4, 3))
    first, second = pair(shared(chain(x)))
    again = pair(built(shared(second)))[0]
    per_frame = keras.Sequential([keras.Input((4, 3)), L.Conv1D(2, 2), L.Flatten()])
    over_time = [L.TimeDistributed(step)(frames) for step in (L.Conv1D(2, 3), per_frame)]
    return keras.Model([x, frames], [first, again, built(x), chain(again), *over_time])


def sequential() -> Any:
    """Its shape comes from its first layer, and one size is left open."""
    first = L.Conv1D(3, 3, padding="same", strides=2, input_shape=(None, 2))
    return keras.Sequential([first, L.GRU(2), L.Dense(2, dtype="float64")])


def operators() -> Any:
    row = np.arange(4, dtype="float32")
    return branches(
        (3, 4),
        lambda x: [x + x[:, :1], 2 - x, x * row, x / 4, 1 / (x * x + 1), -x, abs(x) ** 1.5],
        only_2(lambda: lambda x: x[:, ::-2]),
        lambda x: [x[:, -1], x[..., 1::2], x[:, None, 1:, -3:9], x[:, 1, 2], x > 0.5],
    )


def keras_functions() -> Any:
    ops = keras.ops
    return branches(
        (3, 4),
        lambda x: [ops.sum(x, axis=(1, 2)), ops.mean(x, -1, keepdims=True), ops.max(x, axis=1)],
        lambda x: [ops.reshape(x, (-1, 2, 6)), ops.transpose(x, (0, 2, 1)), ops.square(x)],
        lambda x: [ops.squeeze(ops.expand_dims(x, 1), 1), ops.stack([x, x], axis=-1)],
        lambda x: [ops.concatenate([x, ops.exp(x)], 1), ops.clip(x, -1, 2), ops.maximum(x, 0.5)],
        lambda x: [ops.where(x < 0, x, 1.0), ops.cast(x, "int32"), ops.any(x > 2, axis=1)],
        lambda x: [ops.matmul(x, np.ones((4, 2), "float32")), ops.einsum("abc,adc->abd", x, x)],
        lambda x: [ops.relu(x), ops.hard_sigmoid(x), ops.gelu(x), ops.leaky_relu(x, 0.1)],
        lambda x: [ops.softmax(x, axis=1), keras.activations.relu(x, max_value=1.0)],
    )


def tensorflow_functions() -> Any:
    import tensorflow as tf

    return branches(
        (3, 4),
        lambda x: [tf.reduce_sum(x, axis=(1, 2)), tf.reduce_mean(x, -1, keepdims=True)],
        lambda x: [tf.reshape(x, (-1, 2, 6)), tf.transpose(x, (0, 2, 1)), tf.square(x)],
        lambda x: [tf.squeeze(tf.expand_dims(x, 1), 1), tf.stack([x, x], axis=-1)],
        lambda x: [tf.concat([x, tf.exp(x)], 1), tf.clip_by_value(x, -1, 2), tf.maximum(x, 0.5)],
        lambda x: [tf.where(x < 0, x, 1.0), tf.cast(x, "int32"), tf.matmul(x, x, transpose_b=True)],
        lambda x: [tf.nn.relu(x), tf.nn.gelu(x), tf.nn.leaky_relu(x, 0.1), tf.nn.softmax(x, 1)],
    )


CASES: list[Build] = [
    *(activations, products, windows_1d, windows_2d, windows_3d, norms, merges, recurrent),
    *(bidirectional, masks, attention, padded_queries, nested, sequential, operators),
    keras_functions if IS_KERAS_3 else tensorflow_functions,
]


def randomize(model: Any, rng: np.random.Generator) -> None:
    """Far from the initial zeros and ones, so that no weight can be ignored unnoticed."""
    learned = ("kernel", "bias", "gamma", "beta", "scale", "_mean", "alpha", "embed")
    for weight in model.weights:
        name = weight.name.rpartition("/")[2].partition(":")[0]
        if name == "moving_variance":
            weight.assign(rng.uniform(0.3, 2, weight.shape).astype("float32"))
        elif weight.shape and any(part in name for part in learned):
            weight.assign(rng.uniform(-1, 1, weight.shape).astype("float32"))


def random_input(port: Any, rng: np.random.Generator, samples: int) -> Any:
    """Multiples of 1/32, so that quantized models compute exactly and meet their ties."""
    shape = (samples, *(size or 7 for size in port.shape[1:]))
    dtype = getattr(port.dtype, "name", port.dtype)
    values = rng.integers(-96, 96, shape) / 32 if dtype == "float32" else rng.integers(0, 3, shape)
    if port.name == "gaps":
        values *= rng.integers(0, 2, (*shape[:-1], 1))
    if port.name in ("gaps", "ids") or dtype == "bool":  # nothing is masked altogether
        values[(..., 2) if dtype == "bool" else (slice(None), 2)] = 1
    return values.astype(dtype)


def save_forms(model: Any, folder: Path, forms: Sequence[str]) -> None:
    for form in forms:
        if form == "json":
            (folder / "model.json").write_text(model.to_json())
            model.save_weights(folder / ("model.weights.h5" if IS_KERAS_3 else "model_weights.h5"))
        else:
            model.save(folder / f"whole.{form}")


def write_answers(model: Any, folder: Path, rng: np.random.Generator, samples: int) -> None:
    inputs = [random_input(port, rng, samples) for port in model.inputs]
    outputs = model.predict_on_batch(inputs if len(inputs) > 1 else inputs[0])
    outputs = outputs if isinstance(outputs, list | tuple) else [outputs]
    arrays = {f"x{i}": x for i, x in enumerate(inputs)}
    np.savez(folder / "data.npz", **arrays, **{f"y{i}": y for i, y in enumerate(outputs)})


def write_cases(cases: list[Build], forms: Callable[[Build], list[str]], samples: int) -> None:
    for build in cases:
        if build.__name__ in sys.argv[2:] or not sys.argv[2:]:
            keras.backend.clear_session()
            rng = np.random.default_rng(zlib.crc32(build.__name__.encode()))
            model, folder = build(), Path(sys.argv[1]) / build.__name__
            randomize(model, rng)
            folder.mkdir(parents=True, exist_ok=True)
            write_answers(model, folder, rng, samples)
            save_forms(model, folder, forms(build))


def forms_of(build: Build) -> list[str]:
    if IS_KERAS_3 and build is masks:  # they depend on the version, which the JSON does not state
        return ["keras", "h5"]
    if not IS_KERAS_3 and build is operators:  # its archives cannot hold an ellipsis
        return ["h5", "json"]
    return ["keras", "h5", "json"]


def main() -> None:
    write_cases(CASES, forms_of, samples=6)


if __name__ == "__main__":
    main()
