"""Nodes of the domain ai.onnx.ml, in the forms that scikit-learn's converter writes."""

import numpy as np
from onnx import TensorProto, helper

FEATURES = 3
RNG = np.random.default_rng(0)


def normal(count):
    return RNG.normal(size=count).tolist()


def forest(voted, targets, weights=normal):
    """Two trees of two levels, and one that is only a leaf. Each leaf votes for the targets."""
    leaves = [(tree, node) for tree in (0, 7) for node in (1, 3, 4)] + [(9, 0)]
    votes = [(*leaf, target) for leaf in leaves for target in targets]
    names = [f"{voted}_{name}" for name in ("treeids", "nodeids", "ids")]
    first, second = (
        [f"BRANCH_{top}", "LEAF", f"BRANCH_{low}", "LEAF", "LEAF"]
        for top, low in (("LEQ", "GT"), ("GTE", "LT"))
    )
    return dict(zip(names, zip(*votes, strict=True), strict=True)) | {
        f"{voted}_weights": weights(len(votes)),
        "nodes_treeids": [0] * 5 + [7] * 5 + [9],
        "nodes_nodeids": [0, 1, 2, 3, 4] * 2 + [0],
        "nodes_modes": [*first, *second, "LEAF"],
        "nodes_featureids": [0, 0, 1, 0, 0, 2, 0, 0, 0, 0, 0],
        "nodes_values": [0.0, 0.0, 0.5, 0.0, 0.0, -0.5, 0.0, 1.0, 0.0, 0.0, 0.0],
        "nodes_truenodeids": [1, 0, 3, 0, 0] * 2 + [0],
        "nodes_falsenodeids": [2, 0, 4, 0, 0] * 2 + [0],
    }


def machine(kernel, counts):
    total, classes = sum(counts), len(counts)
    return {
        "kernel_type": kernel,
        "kernel_params": [0.3, 0.5, 2.0],
        "support_vectors": normal(total * FEATURES),
        "coefficients": normal(total * max(classes - 1, 1)),
        "rho": normal(max(classes * (classes - 1) // 2, 1)),
    } | (
        {"vectors_per_class": counts, "classlabels_ints": range(5, 5 + classes)}
        if classes > 1
        else {"n_supports": total}
    )


def shares(count):
    return RNG.uniform(0, 1 / 3, count).tolist()


TWO, THREE = {"classlabels_int64s": [0, 1]}, {"classlabels_int64s": [4, 2, 8]}
LOGISTIC, SOFTMAX = {"post_transform": "LOGISTIC"}, {"post_transform": "SOFTMAX"}
NODES = [
    ("TreeEnsembleClassifier", forest("class", [0], shares) | TWO),
    ("TreeEnsembleClassifier", forest("class", [0]) | TWO | LOGISTIC | {"base_values": [0.2]}),
    ("TreeEnsembleClassifier", forest("class", [0, 1, 2]) | THREE | SOFTMAX),
    ("TreeEnsembleRegressor", forest("target", [0]) | {"n_targets": 1, "base_values": [2.0]}),
    (
        "TreeEnsembleRegressor",
        forest("target", [1, 0]) | {"n_targets": 2, "aggregate_function": "MIN"},
    ),
    (
        "LinearClassifier",
        {"classlabels_ints": [3, 1], "coefficients": normal(6), "intercepts": normal(2)} | LOGISTIC,
    ),
    ("LinearRegressor", {"targets": 2, "coefficients": normal(6), "intercepts": normal(2)}),
    ("SVMClassifier", machine("RBF", [2, 3])),
    ("SVMClassifier", machine("POLY", [2, 1, 3, 2])),
    ("SVMRegressor", machine("SIGMOID", [4])),
    ("SVMRegressor", machine("LINEAR", [4]) | {"one_class": 1}),
    ("OneHotEncoder", {"cats_int64s": [1, 0, -1]}),
    (
        "LabelEncoder",
        {"keys_floats": [0.5, -1.0], "values_floats": [7.0, 9.0], "default_float": 3.0},
    ),
    ("FeatureVectorizer", {"inputdimensions": [FEATURES]}),
]


def model_of(nodes):
    made, outputs = [], []
    for place, (op, attributes) in enumerate(nodes):
        types = [TensorProto.INT64] * op.endswith("Classifier") + [TensorProto.FLOAT]
        ports = [helper.make_tensor_value_info(f"y{place}_{t}", t, None) for t in types]
        names = [port.name for port in ports]
        made.append(helper.make_node(op, ["x"], names, domain="ai.onnx.ml", **attributes))
        outputs += ports
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["rows", FEATURES])
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", 3)]
    graph = helper.make_graph(made, "classical", [x], outputs)
    return helper.make_model(graph, opset_imports=opsets, ir_version=9)
