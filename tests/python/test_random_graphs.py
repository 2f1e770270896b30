"""Compiled code against onnxruntime and the interpreter, on random graphs.

TRIJET_GRAPHS gives their seeds: a count, or FIRST:END. A message names a tensor g<seed>_<number>.
"""

import ctypes
import json
import mmap
import os

import numpy as np
import onnxruntime
import pytest
from random_graphs import RUNS, make_graph, model_of
from random_rules import RULES

SEEDS = range(*map(int, os.environ.get("TRIJET_GRAPHS", "100").split(":")))
PER_MODEL = 50
LIBC = ctypes.CDLL(None)


def fenced(array, at_end):
    """A copy that starts or ends at a page which may not be touched."""
    page = mmap.PAGESIZE
    size = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    for fence in (0, page + size):
        assert LIBC.mprotect(ctypes.c_void_p(memory.ctypes.data + fence), page, 0) == 0
    start = page + (size - array.nbytes) * at_end
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def addresses(arrays):
    return (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))


def run_fenced(folder, feeds, dtypes, at_end):
    """Goes through the model's C interface, where the caller places the outputs too."""
    manifest = json.loads((folder / "manifest.json").read_text())
    library = ctypes.CDLL(folder / "libmodel.so")
    library.model_message.restype = ctypes.c_char_p

    def call(function, *arguments):
        code = getattr(library, f"model_{function}")(*arguments)
        assert code == 0, library.model_message(code)

    inputs = [fenced(feeds[port["name"]], at_end) for port in manifest["inputs"]]
    known = {
        name: size
        for port, array in zip(manifest["inputs"], inputs, strict=True)
        for name, size in zip(port["shape"], array.shape, strict=True)
    }
    sizes = np.int64([known[name] for name in manifest["symbols"]])
    shapes = [np.zeros(len(port["shape"]), np.int64) for port in manifest["outputs"]]
    call("output_shapes", sizes.ctypes, addresses(shapes))
    outputs = [fenced(np.full(s, 77, t), at_end) for s, t in zip(shapes, dtypes, strict=True)]
    model, workspace = ctypes.c_void_p(), ctypes.c_void_p()
    call("load", bytes(folder / "model.weights"), ctypes.byref(model))
    call("workspace_new", model, ctypes.byref(workspace))
    call("run", workspace, sizes.ctypes, addresses(inputs), addresses(outputs))
    library.model_workspace_free(workspace)
    library.model_free(model)
    return outputs


def agree(result, wanted):
    if result.shape != wanted.shape or wanted.dtype.kind != "f":
        return np.array_equal(result, wanted)
    error = np.abs(np.float64(result) - wanted).max()
    return error <= 1e-4 * max(1, float(np.abs(wanted).max()))


@pytest.mark.parametrize("first", SEEDS[::PER_MODEL])
def test_random_graphs(cli, tmp_path, first):
    graphs = [make_graph(seed, RULES) for seed in range(first, SEEDS.stop)[:PER_MODEL]]
    values = [value for graph in graphs for value in graph.outputs]
    (tmp_path / "m.onnx").write_bytes(model_of(graphs).SerializeToString())
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.intra_op_num_threads, settings.log_severity_level = 1, 3
    peer = onnxruntime.InferenceSession(tmp_path / "m.onnx", settings)
    options = ["--cpu", "generic" if first // PER_MODEL % 4 == 1 else "native"]
    cli("compile", "m.onnx", "-o", "out", *options)
    for run in RUNS:
        feeds = {name: array for graph in graphs for name, array in graph.feeds[run].items()}
        wanted = peer.run(None, feeds)
        results = run_fenced(tmp_path / "out", feeds, [v.dtype for v in values], at_end=run == 0)
        wrong = [
            v.name for v, *pair in zip(values, results, wanted, strict=True) if not agree(*pair)
        ]
        assert not wrong, f"in run {run}"
        np.savez(tmp_path / "in.npz", **feeds)
        cli("check", "m.onnx", "-i", "in.npz", *options)
