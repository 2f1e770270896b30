"""Writes the first cases of each reader, from the tests' own models.

python seeds.py FOLDER
"""

import io
import re
import sys
import zipfile
from pathlib import Path

import numpy as np
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

TESTS = Path(__file__).parents[1]
sys.path += [str(TESTS / "cases"), str(TESTS / "python")]

import keras_fixtures  # noqa: E402
import random_graphs  # noqa: E402
import random_rules  # noqa: E402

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


def onnx_cases():
    for seed in range(100):
        graph = random_graphs.make_graph(seed, random_rules.RULES)
        yield random_graphs.model_of([graph]).SerializeToString()
    for case in collect_testcases(None):
        if "expanded" in case.name:
            continue
        for port, array in zip(case.model.graph.input, case.data_sets[0][0], strict=False):
            if isinstance(array, np.ndarray | np.generic) and array.ndim < 2 and array.size < 9:
                case.model.graph.initializer.append(numpy_helper.from_array(array, port.name))
        yield case.model.SerializeToString()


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


if __name__ == "__main__":
    for cases in (onnx_cases, keras_cases, text_cases, config_cases, npy_cases):
        reader = cases.__name__.removesuffix("_cases")
        folder = Path(sys.argv[1], reader)
        folder.mkdir(parents=True, exist_ok=True)
        for number, case in enumerate(cases()):
            if len(case) <= LARGEST.get(reader, len(case)):
                (folder / f"seed-{number}").write_bytes(case)
