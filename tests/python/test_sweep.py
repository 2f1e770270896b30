"""Sweeps in this process, and on a pool of processes."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from onnx_text import normal
from small_models import network, weights_of

import trijet

TAGGER = Path(__file__).parents[2] / "examples" / "tagger"
SAMPLES, EVENTS = normal(200, 4), normal(300, 4) * np.float32(0.8)
matplotlib.use("agg")


@pytest.fixture(scope="module")
def result():
    grid = {"tolerances": np.array([0.003, 0.03, 0.1]), "reuse_factors": [1, 2]}
    return trijet.sweep(network(), SAMPLES, events=EVENTS, **grid)


def test_a_point_is_what_compile_gives(result):
    point = result.points[3]
    assert point.settings == {"tolerance": 0.03, "reuse_factor": 2} and point.interval == 2
    options = {"samples": SAMPLES, "tolerance": 0.03, "config": {"Model": {"ReuseFactor": 2}}}
    model = point.model()
    layers = model.explain()["layers"]
    assert layers == trijet.compile(network(), target="hls", **options).explain()["layers"]
    assert point.cost == sum(layer["multiplier_cost"] for layer in layers)
    w = weights_of(0, 8)
    wanted = np.tanh(np.float64(EVENTS) @ w["w1"] @ w["w2"]) @ w["w3"]
    assert point.error == pytest.approx(abs(model(EVENTS) - wanted).max() / np.ptp(wanted), 1e-3)


def test_the_front(result):
    def key(point):
        return np.array([point.error, point.cost, point.interval])

    def is_beaten(point):
        return any(
            (key(p) <= key(point)).all() and (key(p) < key(point)).any() for p in result.points
        )

    assert set(result.front) == {point for point in result.points if not is_beaten(point)}
    assert {point.interval for point in result.front} == {1, 2}
    assert result.cheapest(error=0.03, interval=1).settings == {
        "tolerance": 0.03,
        "reuse_factor": 1,
    }
    with pytest.raises(trijet.Error, match="no configuration"):
        result.cheapest(error=0)


def test_the_plot(result, tmp_path):
    figure = result.plot()
    figure.savefig(tmp_path / "front.png")
    drawn = {tuple(place) for line in figure.axes[0].lines for place in line.get_xydata()}
    assert drawn == {(point.cost, point.error) for point in result.points}
    assert figure.axes[0].get_xlabel() == "multiplier cost"


def test_refused_configurations_lose_nothing(tmp_path):
    (tmp_path / "stream.yml").write_text("IOType: io_stream")
    configs = [{"IOTipe": "io_stream"}, tmp_path / "stream.yml", tmp_path / "missing.yml"]
    with pytest.warns(RuntimeWarning, match="5 of 6 configurations failed"):
        result = trijet.sweep(
            network(), SAMPLES, configs=configs, precisions=["fixed<12,4>", "fix"]
        )
    assert [point.settings for point in result.front] == [{"config": 1, "precision": "fixed<12,4>"}]
    assert result.front[0].config["IOType"] == "io_stream"
    for number, cause in (0, "IOType"), (3, '"fix"'), (4, "missing.yml"):
        assert cause in result.points[number].failure
    with pytest.raises(trijet.Error, match="refused"):
        result.points[0].model()


def test_verilog_counts_luts_and_takes_a_metric():
    labels = np.load(TAGGER / "labels.npy")

    def wrong(outputs, _):
        return np.mean(outputs[0].argmax(1) != labels)

    samples = TAGGER / "samples.npy"
    (point,) = trijet.sweep(TAGGER / "tagger.h5", samples, target="verilog", metric=wrong).points
    model = point.model()
    assert point.cost == model.explain()["estimates"]["luts"] > 0
    assert point.error == wrong([model(np.load(samples))], None) < 0.15


def die_if_inexact(outputs, reference):
    error = abs(outputs[0] - reference[0]).max()
    return os._exit(1) if error > 0.1 else error


def test_a_pool_that_breaks_keeps_what_was_done():
    precisions = ["fixed<18,5>", "fixed<5,3>", "fixed<16,5>"]
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with pool, pytest.warns(RuntimeWarning, match="2 of 3.*BrokenProcessPool"):
        options = {"precisions": precisions, "metric": die_if_inexact, "executor": pool}
        result = trijet.sweep(network(), SAMPLES, **options)
    assert result.front == result.points[:1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"samples": None}, "needs samples or events"),
        ({"samples": normal(9, 5)}, "samples"),
        ({"target": "cpu"}, "hls or verilog"),
        ({"tolerances": []}, "tolerances is empty"),
        ({"executor": 4}, "neither"),
    ],
)
def test_wrong_calls(arguments, message):
    with pytest.raises(trijet.Error, match=message):
        trijet.sweep(network(), **{"samples": SAMPLES} | arguments)
