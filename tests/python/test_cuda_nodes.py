"""ONNX's own cases for single operators on the GPU, many to a model, for every type and atom.

Of test_onnx_nodes.QUICK, those of the commonest opsets run by default, and with TRIJET_ALL_NODES=1
all.
"""

import itertools
import os

import onnx
import test_onnx_nodes as nodes
from gpu_support import ON_CARD, TARGET

import trijet


def opsets(name):
    return sorted((entry.domain, entry.version) for entry in nodes.cases()[name].model.opset_import)


def side_by_side(names):
    whole, all_feeds = onnx.ModelProto(), {}
    for number, name in enumerate(names):
        model, feeds = nodes.prepare(nodes.cases()[name])
        whole.ir_version = max(whole.ir_version, model.ir_version)
        whole.graph.MergeFrom(onnx.compose.add_prefix_graph(model.graph, f"c{number}_"))
        all_feeds |= {f"c{number}_{key}": value for key, value in feeds.items()}
    whole.opset_import.extend(model.opset_import)
    return whole, all_feeds


def test_cases_are_right():
    fewest = 1 if ON_CARD or os.environ.get("TRIJET_ALL_NODES") else 12
    groups = [
        list(g) for _, g in itertools.groupby(sorted(nodes.QUICK.split(), key=opsets), opsets)
    ]
    assert max(map(len, groups)) >= fewest
    for group in (group for group in groups if len(group) >= fewest):
        model, feeds = side_by_side(group)
        results = iter(trijet.compile(model, TARGET).run(feeds))
        for case in map(nodes.cases().get, group):
            nodes.check(case, list(itertools.islice(results, len(case.model.graph.output))))
