"""Trees, linear models and encoders."""

import numpy as np
import pytest
from classical_nodes import FEATURES, NODES, model_of
from onnx_text import assert_agrees_with_onnxruntime, normal

import trijet


def test_the_nodes_agree_with_onnxruntime():
    halves = np.round(2 * normal(200, FEATURES)) / 2  # many lie on a threshold
    assert_agrees_with_onnxruntime(model_of(NODES), {"x": halves}, {"x": normal(1, FEATURES)})


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"nodes_truenodeids": [0] * 11}, "a tree has a cycle"),
        ({"nodes_truenodeids": [5] * 11}, "tree 0 has no node 5"),
        ({"nodes_treeids": [0]}, "nodes_treeids must have 11 entries"),
        ({"classlabels_strings": ["a", "b"]}, "labels that are strings"),
    ],
)
def test_a_bad_forest_is_refused(changes, cause):
    op, attributes = NODES[0]
    with pytest.raises(trijet.Error, match=cause):
        trijet.compile(model_of([(op, attributes | changes)]))
