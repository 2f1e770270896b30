"""Compiled code against onnxruntime and the interpreter, on random graphs.

TRIJET_GRAPHS gives their seeds: a count, or FIRST:END. A message names a tensor g<seed>_<number>.
"""

import ctypes
import faulthandler
import json
import mmap
import os
from contextlib import closing

import numpy as np
import onnxruntime
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException
from random_control import RULES
from random_graphs import RUNS, make_graph, model_of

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


class Refusal(Exception):
    pass


class FencedModel:
    """Goes through the model's C interface, where the caller places the outputs too."""

    def __init__(self, folder, dtypes):
        self.manifest = json.loads((folder / "manifest.json").read_text())
        self.dtypes, self.library = dtypes, ctypes.CDLL(folder / "libmodel.so")
        self.library.model_message.restype = ctypes.c_char_p
        self.model, self.workspace = ctypes.c_void_p(), ctypes.c_void_p()
        self.call("load", bytes(folder / "model.weights"), ctypes.byref(self.model))
        self.call("workspace_new", self.model, ctypes.byref(self.workspace))

    def close(self):
        self.library.model_workspace_free(self.workspace)
        self.library.model_free(self.model)

    def call(self, function, *arguments):
        if code := getattr(self.library, f"model_{function}")(*arguments):
            raise Refusal(self.library.model_message(code))

    def run(self, feeds, at_end, prefix=""):
        """Fences the tensors whose names have the prefix."""

        def place(port, array):
            return fenced(array, at_end) if port["name"].startswith(prefix) else array

        ins, outs = self.manifest["inputs"], self.manifest["outputs"]
        inputs = [place(port, feeds[port["name"]]) for port in ins]
        known = {
            name: size
            for port in ins
            for name, size in zip(port["shape"], feeds[port["name"]].shape, strict=True)
        }
        sizes = np.int64([known[name] for name in self.manifest["symbols"]])
        shapes = [np.zeros(len(port["shape"]), np.int64) for port in outs]
        self.call("output_shapes", sizes.ctypes, addresses(shapes))
        outputs = [
            place(port, np.full(shape.clip(0), 77, dtype))
            for port, shape, dtype in zip(outs, shapes, self.dtypes, strict=True)
        ]
        self.call("run", self.workspace, sizes.ctypes, addresses(inputs), addresses(outputs))
        return {
            port["name"]: self.late_result(i, shapes[i]) if port.get("late") else outputs[i]
            for i, port in enumerate(outs)
        }

    def late_result(self, output, shape):
        self.library.model_result.restype = ctypes.c_void_p
        address = self.library.model_result(self.workspace, output, shape.ctypes)
        result = np.empty(shape, self.dtypes[output])
        ctypes.memmove(result.ctypes.data, address, result.nbytes)
        return result


def agree(result, wanted):
    if result.shape != wanted.shape or wanted.dtype.kind != "f":
        return np.array_equal(result, wanted)
    largest = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=1))
    return np.allclose(np.float64(result), wanted, rtol=0, atol=1e-4 * largest, equal_nan=True)


def peer_of(graph):
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.intra_op_num_threads, settings.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model_of([graph]).SerializeToString(), settings)


def differences(graph, results, wanted):
    pairs = zip(graph.outputs, wanted, strict=True)
    return [value.name for value, array in pairs if not agree(results[value.name], array)]


def survives(peer, feeds):
    """At some sizes onnxruntime divides by zero, so a child tries first."""
    if not (child := os.fork()):
        try:
            faulthandler.disable()
            peer.run(None, feeds)
        finally:
            os._exit(0)
    return os.waitpid(child, 0)[1] == 0


def at_other_sizes(model, graph, peer, all_feeds):
    """They may be refused, and must touch no fence. What both runtimes accept must agree."""
    feeds = graph.other_feeds()
    try:
        results = model.run(all_feeds | feeds, graph.chance(0.7), graph.prefix)
        if not all(array.size for array in feeds.values()) or not survives(peer, feeds):
            return []
        wanted = peer.run(None, feeds)
    except (Refusal, Fail, InvalidArgument, RuntimeException):
        return []
    shapes = [array.shape for array in feeds.values()]
    return [f"{name} for {shapes}" for name in differences(graph, results, wanted)]


def test_a_concat_of_short_inputs_reads_only_them(cli, tmp_path):
    """Their guarded loads tempt a compiler to read whole vectors."""
    (tmp_path / "m.tj").write_text(
        '%a = input "a" : f32[2]  %b = input "b" : f32[3]'
        '  %y = concat %a, %b, %b {axis = 0}  output %y "y"'
    )
    cli("compile", "m.tj", "-o", "out")
    a, b = np.float32([1, 2]), np.float32([3, 4, 5])
    with closing(FencedModel(tmp_path / "out", [np.float32])) as model:
        for at_end in (False, True):
            assert model.run({"a": a, "b": b}, at_end)["y"].tolist() == [1, 2, 3, 4, 5, 3, 4, 5]


@pytest.mark.parametrize("first", SEEDS[::PER_MODEL])
def test_random_graphs(cli, tmp_path, first):
    graphs = [make_graph(seed, RULES) for seed in range(first, SEEDS.stop)[:PER_MODEL]]
    (tmp_path / "m.onnx").write_bytes(model_of(graphs).SerializeToString())
    options = ["--cpu", "generic" if first // PER_MODEL % 4 == 1 else "native"]
    cli("compile", "m.onnx", "-o", "out", *options)
    dtypes = [value.dtype for graph in graphs for value in graph.outputs]
    feeds = [{name: x for g in graphs for name, x in g.feeds[run].items()} for run in RUNS]
    wrong = []
    with closing(FencedModel(tmp_path / "out", dtypes)) as model:
        results = [model.run(feeds[run], at_end=run == 0) for run in RUNS]
        for graph in graphs:
            peer = peer_of(graph)
            for run in RUNS:
                wrong += differences(graph, results[run], peer.run(None, graph.feeds[run]))
            for _ in range(3):
                wrong += at_other_sizes(model, graph, peer, feeds[0])
    assert not wrong, wrong
    for run in RUNS:
        np.savez(tmp_path / "in.npz", **feeds[run])
        cli("check", "m.onnx", "-i", "in.npz", *options)
