"""A QKeras model on its way to an FPGA, as a new user takes it."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx_text import normal, parse
from seeded import RNG

import trijet

TAGGER = Path(__file__).parents[2] / "examples" / "tagger"


@pytest.mark.skipif(shutil.which("vivado_hls"), reason="the vendor's tool would run")
def test_the_test_bench_runs_without_the_vendors_tool(cli, tmp_path):
    samples = np.load(TAGGER / "samples.npy")
    config = {"InputData": os.fspath(TAGGER / "samples.npy")}
    model = trijet.compile(TAGGER / "tagger.h5", target="hls", config=config)
    model.save(tmp_path / "project")
    done = cli("build", "-p", "project", "-c", TRIJET_PYTHON=sys.executable, CXXFLAGS="-O0")
    assert done.stdout == "the test bench ran without an error\nCSimResults: 256 samples\n"
    results = np.loadtxt(tmp_path / "project" / "tb_data" / "csim_results.log")
    np.testing.assert_array_equal(results, model(samples))
    assert np.mean(results.argmax(1) == np.load(TAGGER / "labels.npy")) > 0.85


def test_a_report_of_verilog_has_the_latency(cli):
    cli("compile", TAGGER / "tagger.h5", "--target", "verilog", "-o", "design")
    assert "latency" in cli("report", "-p", "design").stdout
    assert "report needs --project" in cli("report", "design", status=2).stderr


def test_sorting_is_refused_by_name():
    body = "[best] y, i = TopK(x, k)"
    model = parse("(float[n,8] x) => (float y)", body, k=np.array([2]))
    with pytest.raises(trijet.Error, match='layer "best": sorting, as in TopK'):
        trijet.compile(model, target="hls")


def test_a_rounded_input_is_named_as_the_cause_of_an_error():
    body = "s = Mul(x, w)\n q = QuantizeLinear(s, step)\n y = DequantizeLinear(q, step)"
    model = parse("(float[n,8] x) => (float y)", body, w=np.float32(0.7), step=np.float32(1))
    # The products lie a hair to either side of where the quantizer steps.
    samples = (RNG.integers(-3, 3, (64, 8)) + 0.5) / 0.7 + normal(64, 8) * 1e-6
    with pytest.warns(RuntimeWarning, match="give each input a Precision"):
        trijet.compile(model, target="hls", samples=samples.astype(np.float32))
