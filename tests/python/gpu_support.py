"""What the GPU's tests share. They run on the simulator, or with TRIJET_TEST_GPU=1 on a card."""

import functools
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from conftest import COMMAND, ROOT

import trijet

ON_CARD = bool(os.environ.get("TRIJET_TEST_GPU"))
TARGET = "cuda" if ON_CARD else "cuda-sim"
SEEDS = range(int(os.environ.get("TRIJET_TEST_SEEDS", 1)))
# Of the largest value. Each 16-bit limit is a few roundings of its type.
TOLERANCES = {None: 1e-4, "fp16": 6e-3, "bf16": 4e-2}

_scratch = tempfile.TemporaryDirectory()


@functools.cache
def picker(seed, only=""):
    """The plugin that picks configs at random."""
    path = Path(_scratch.name) / f"pick-{seed}-{only}.so"
    flags = [f"-DSEED={seed}", f'-DONLY="{only}"', *(f"-I{ROOT / d}" for d in ("include", "src"))]
    source = ROOT / "tests" / "cuda" / "pick_configs.c"
    libraries = [f"-L{COMMAND.parent}", "-ltrijet"]
    subprocess.run(["cc", "-shared", "-fPIC", *flags, source, "-o", path, *libraries], check=True)
    return path


def reference(graph, feeds=None):
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(graph.model(), settings).run(None, feeds or graph.feeds)


def assert_close(results, wanted, precision=None):
    for number, (got, right) in enumerate(zip(results, wanted, strict=True)):
        limit = TOLERANCES[precision] * np.abs(right[np.isfinite(right)]).max(initial=1)
        np.testing.assert_allclose(got, right, 0, limit, err_msg=f"output {number}", strict=True)


def check(graph, precision=None, **options):
    """Compiles a Graph of test_cpu_kernels, and compares it with onnxruntime."""
    if ON_CARD and options.get("gpu") not in (None, card()):
        pytest.skip("is for another GPU")
    model = trijet.compile(graph.model(), TARGET, precision=precision, **options)
    assert_close(model.run(graph.feeds), reference(graph), precision)
    return model


@functools.cache
def card():
    path = Path(_scratch.name) / "nothing.tj"
    path.write_text('%0 = input "x" : f32[1]\n%1 = neg %0\noutput %1\n')
    return trijet.compile(path, TARGET).explain()["gpu"]


def parts(model):
    """Its kernels, with those that run as one taken apart."""
    return [part for k in model.explain()["kernels"] for part in k.get("parts", [k])]


def generators(model):
    return {kernel["generator"] for kernel in parts(model)}
