"""Writes the first cases of each reader, from the tests' own models.

python seeds.py FOLDER
"""

import io
import itertools
import re
import sys
import zipfile
from copy import deepcopy
from pathlib import Path

import numpy as np
from onnx import AttributeProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases

TESTS = Path(__file__).parents[1]
sys.path += [str(TESTS / "cases"), str(TESTS / "python")]

import classical_nodes  # noqa: E402
import keras_fixtures  # noqa: E402
import random_control  # noqa: E402
import random_graphs  # noqa: E402

LARGEST = {"onnx": 6000, "keras": 100_000}

CONFIGURATION = """
Backend: Vitis
IOType: {io}
ClockPeriod: 5
Part: xcu250-figd2104-2L-e
ProjectName: myproject
Tolerance: 0.1
HLSConfig:
  Model: {{Precision: {precision}, ReuseFactor: 1, Strategy: Latency, Arithmetic: hls4ml}}
  LayerType:
    Dense: &dense
      ReuseFactor: 2
      Strategy: Resource
  LayerName:
    fc1:
      <<: *dense
      Trace: true
      Precision:
        weight: {precision}
        accum: auto
        result: "ap_fixed < 16 , 6 , AP_RND , AP_SAT >"
    softmax: {{TableSize: 64, Implementation: stable}}
  SkipOptimizers: [dead-code]
"""


def spoiled(model):
    """With one attribute or one rank wrong, so that each importer goes on after an early error."""
    for place in range(len(model.graph.node[0].attribute)):
        copy = deepcopy(model)
        copy.graph.node[0].attribute[place].type = AttributeProto.TYPE_PROTO
        yield copy
    for place, rank in itertools.product(range(len(model.graph.input)), (0, 1, 7)):
        copy = deepcopy(model)
        shape = copy.graph.input[place].type.tensor_type.shape
        sizes = [size.dim_value for size in shape.dim]
        del shape.dim[:]
        for size in ([1] * rank + sizes)[len(sizes) :]:
            shape.dim.add(dim_value=size)
        yield copy


def onnx_cases():
    seen = set()
    for seed in range(100):
        graph = random_graphs.make_graph(seed, random_control.RULES)
        yield random_graphs.model_of([graph]).SerializeToString()
    for node in classical_nodes.NODES:
        model = classical_nodes.model_of([node])
        yield from (form.SerializeToString() for form in [model, *spoiled(model)])
    for case in collect_testcases(None):
        if "expanded" in case.name:
            continue
        for port, array in zip(case.model.graph.input, case.data_sets[0][0], strict=False):
            if isinstance(array, np.ndarray | np.generic) and array.ndim < 2 and array.size < 9:
                case.model.graph.initializer.append(numpy_helper.from_array(array, port.name))
        yield case.model.SerializeToString()
        node = case.model.graph.node[0]
        if (form := (node.op_type, len(node.input), len(node.attribute))) not in seen:
            seen.add(form)
            yield from (model.SerializeToString() for model in spoiled(case.model))


def keras_cases():
    for path in sorted(keras_fixtures.root().rglob("*")):
        if path.name == "model.json":
            yield path.read_bytes() + b"\0" + next(path.parent.glob("*weights.h5")).read_bytes()
        elif path.name == "model.keras":
            with zipfile.ZipFile(path) as archive:
                yield archive.read("config.json") + b"\0" + archive.read("model.weights.h5")
        if path.suffix in (".h5", ".keras") and path.stat().st_size < 16000:
            yield path.read_bytes()


def text_cases():
    for path in sorted((TESTS / "ir").rglob("*.txt")):
        yield from re.findall(rb"^case .*\n((?:  .*\n)+)", path.read_bytes(), re.MULTILINE)


def config_cases():
    for kind in ("io_parallel", "io_stream"):
        for precision in ("auto", '"fixed< 8 , 3 >"', '"ac_fixed< 8 , 3 , false >"', '"int< 4 >"'):
            yield CONFIGURATION.format(io=kind, precision=precision).encode()
    yield b'{"HLSConfig": {"Model": {"Precision": {"default": "fixed<16,6>"}, "ReuseFactor": 4}}}'
    yield b"KerasModel: !keras_model 'model.h5'\nInputShapes: !!python/tuple [1, 2]\n"


def npy_cases():
    for dtype in ("<f4", ">f8", "f2", "i1", ">u2", "i8", "?", "U2"):
        for shape, version in (((), (1, 0)), ((0, 2), (2, 0)), ((2, 3, 2), (3, 0))):
            file = io.BytesIO()
            np.lib.format.write_array(file, np.ones(shape, dtype, "F"), version)
            yield file.getvalue()
        for save in (np.savez, np.savez_compressed):
            file = io.BytesIO()
            save(file, np.ones((2, 3), dtype), empty=np.ones(0, dtype))
            yield file.getvalue()


if __name__ == "__main__":
    for cases in (onnx_cases, keras_cases, text_cases, config_cases, npy_cases):
        reader = cases.__name__.removesuffix("_cases")
        folder = Path(sys.argv[1], reader)
        folder.mkdir(parents=True, exist_ok=True)
        for number, case in enumerate(cases()):
            if len(case) <= LARGEST.get(reader, len(case)):
                (folder / f"seed-{number}").write_bytes(case)
