"""ONNX's own cases for single operators on the GPU, many to a model, for every type and atom.

Of test_onnx_nodes.QUICK, those of the commonest opsets run by default, and with TRIJET_ALL_NODES=1
all.
"""

import itertools
import os

import onnx
from gpu_support import ON_CARD, TARGET
from node_cases import arrays, cases, check
from test_onnx_nodes import QUICK

import trijet

# The GPU takes no sizes from data, so the inputs that decide one become constants.
SHAPE_INPUTS = {
    "Col2Im": [1, 2],
    "ConstantOfShape": [0],
    "DFT": [1, 2],
    "Dropout": [1, 2],
    "Pad": [1, 3],
    "Range": [0, 1, 2],
    "Resize": [1, 2, 3],
    "STFT": [1, 3],
    "Slice": [1, 2, 3, 4],
} | dict.fromkeys(
    ["AffineGrid", "CumSum", "Expand", "OneHot", "Reshape", "Split", "Tile", "TopK", "Unsqueeze"]
    + ["Upsample"],
    [1],
)
SIZED_BY_DATA = {"compress_negative_axis", "loop11"}


def opsets(name):
    return sorted((entry.domain, entry.version) for entry in cases()[name].model.opset_import)


def shape_inputs(graph):
    for node in graph.node:
        positions = [1] if node.op_type.startswith("Reduce") else SHAPE_INPUTS.get(node.op_type, [])
        yield from (name for i, name in enumerate(node.input) if i in positions)


def side_by_side(names):
    whole, feeds = onnx.ModelProto(), {}
    for number, case in enumerate(map(cases().get, names)):
        graph = onnx.compose.add_prefix_graph(case.model.graph, f"c{number}_")
        whole.ir_version = max(whole.ir_version, case.model.ir_version)
        whole.graph.MergeFrom(graph)
        feeds |= zip([port.name for port in graph.input], arrays(case.data_sets[0][0]), strict=True)
    whole.opset_import.extend(case.model.opset_import)
    return whole, feeds


def test_cases_are_right():
    fewest = 1 if ON_CARD or os.environ.get("TRIJET_ALL_NODES") else 12
    names = sorted((name for name in QUICK.split() if name not in SIZED_BY_DATA), key=opsets)
    groups = [list(group) for _, group in itertools.groupby(names, opsets)]
    assert max(map(len, groups)) >= fewest
    for group in (group for group in groups if len(group) >= fewest):
        model, feeds = side_by_side(group)
        constants = {name: feeds.pop(name) for name in set(shape_inputs(model.graph)) & set(feeds)}
        results = iter(trijet.compile(model, TARGET, constants=constants).run(feeds))
        for case in map(cases().get, group):
            answers = case.data_sets[0][1]
            check(case, list(itertools.islice(results, len(answers))), answers)
