"""Trains tagger.h5 on toy jets, and writes samples.npy and labels.npy from other such jets.

Needs tensorflow 2.14 and qkeras.
"""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from qkeras import QActivation, QDense
from tensorflow import keras

HERE = Path(__file__).parent
TRAINING_JETS, SAMPLE_JETS, PARTICLES, FEATURES = 30000, 256, 40, 16
# Of each class: its prongs, their distance from the axis, and their width.
CLASSES = np.array([[1, 0, 0.04], [1, 0, 0.07], [2, 0.08, 0.04], [2, 0.11, 0.04], [3, 0.16, 0.05]])


def toy_jets(labels: NDArray[np.int64], random: np.random.Generator) -> NDArray[np.float64]:
    """Each jet's energy in 8 rings around its axis, and the sizes of 8 angular harmonics."""
    prongs, distance, width = CLASSES[labels].T[..., None]
    shape, each_jet = (len(labels), PARTICLES), (len(labels), 1)
    centre = distance * np.exp(2j * np.pi * random.integers(6, size=shape) / prongs)
    scatter = width * (random.normal(size=shape) + 1j * random.normal(size=shape))
    place = (centre + scatter) * random.lognormal(0, 0.15, each_jet)
    energy = random.dirichlet(np.ones(PARTICLES), len(labels))
    ring = np.minimum(abs(place) // 0.035, 7)
    rings = [(energy * (ring == r)).sum(1) for r in range(8)]
    harmonics = [abs((energy * np.exp(1j * n * np.angle(place))).sum(1)) for n in range(1, 9)]
    return np.column_stack(rings + harmonics)


def network() -> keras.Model:
    six_bits = dict.fromkeys(("kernel_quantizer", "bias_quantizer"), "quantized_bits(6,0,alpha=1)")
    features = keras.Input((FEATURES,), name="features")
    x = QActivation("quantized_bits(10,3,alpha=1)", name="digitized")(features)
    for number, units in enumerate((32, 16), 1):
        x = QDense(units, name=f"fc{number}", **six_bits)(x)
        x = QActivation("quantized_relu(6,2)", name=f"relu{number}")(x)
    x = QDense(len(CLASSES), name="fc3", **six_bits)(x)
    return keras.Model(features, keras.layers.Softmax(name="scores")(x), name="tagger")


def main() -> None:
    random = np.random.default_rng(0)
    keras.utils.set_random_seed(0)
    labels = random.integers(len(CLASSES), size=TRAINING_JETS + SAMPLE_JETS)
    jets = toy_jets(labels, random)
    jets = ((jets - jets.mean(0)) / jets.std(0)).astype(np.float32)
    model = network()
    model.compile(keras.optimizers.Adam(0.005), "sparse_categorical_crossentropy")
    model.fit(jets[SAMPLE_JETS:], labels[SAMPLE_JETS:], batch_size=256, epochs=15, verbose=0)
    samples, labels = jets[:SAMPLE_JETS], labels[:SAMPLE_JETS]
    accuracy = np.mean(model(samples).numpy().argmax(1) == labels)
    print(f"accuracy on {SAMPLE_JETS} other jets: {accuracy:.1%}")
    model.save(HERE / "tagger.h5", include_optimizer=False)
    np.save(HERE / "samples.npy", samples)
    np.save(HERE / "labels.npy", labels.astype(np.uint8))


if __name__ == "__main__":
    main()
