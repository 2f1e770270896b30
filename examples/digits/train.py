"""Trains digits.onnx, and writes samples.txt from images that it was not trained on.

Needs scikit-learn and onnx. The data is scikit-learn's copy of "Optical Recognition of Handwritten
Digits", by E. Alpaydin and C. Kaynak (UCI Machine Learning Repository, CC BY 4.0).
"""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

HERE = Path(__file__).parent
DARKEST = 16
SAMPLE_COUNT = 8


def to_onnx(network: MLPClassifier) -> onnx.ModelProto:
    weights = {
        "w1": network.coefs_[0] / DARKEST,
        "b1": network.intercepts_[0],
        "w2": network.coefs_[1],
        "b2": network.intercepts_[1],
    }
    graph = helper.make_graph(
        [
            helper.make_node("Gemm", ["pixels", "w1", "b1"], ["hidden"], "hidden"),
            helper.make_node("Relu", ["hidden"], ["active"], "relu"),
            helper.make_node("Gemm", ["active", "w2", "b2"], ["scores"], "scores"),
            helper.make_node("Softmax", ["scores"], ["probabilities"], "softmax"),
        ],
        "digits",
        [helper.make_tensor_value_info("pixels", onnx.TensorProto.FLOAT, ["batch", 64])],
        [helper.make_tensor_value_info("probabilities", onnx.TensorProto.FLOAT, ["batch", 10])],
        [numpy_helper.from_array(w.astype(np.float32), name) for name, w in weights.items()],
    )
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def main() -> None:
    images, labels = load_digits(return_X_y=True)
    train, test, train_labels, test_labels = train_test_split(images, labels, random_state=0)
    network = MLPClassifier([64], max_iter=1000, random_state=0).fit(train / DARKEST, train_labels)
    print(f"accuracy on {len(test)} other images: {network.score(test / DARKEST, test_labels):.1%}")
    onnx.save(to_onnx(network), HERE / "digits.onnx")
    samples = np.column_stack([test_labels, test])[:SAMPLE_COUNT]
    np.savetxt(HERE / "samples.txt", samples, fmt="%d")
    np.save(HERE / "pixels.npy", test[:SAMPLE_COUNT].astype(np.float32))


if __name__ == "__main__":
    main()
