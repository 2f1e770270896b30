"""--tune, tuning files and their cache. Which candidate wins is never assumed."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper
from test_cpu_kernels import Graph

import trijet


def mixed_graph():
    """A Winograd convolution on a concat, a strided one, and attention."""
    g = Graph()
    x = g.op("Relu", g.op("Conv", g.input(g.normal(1, 3, 14, 14)), g.normal(16, 3, 1, 1)))
    x = g.op("Concat", x, g.op("Exp", g.op("Neg", x)), axis=1)
    x = g.op("Relu", g.op("Conv", x, g.normal(32, 32, 3, 3) / 17, pads=[1] * 4))
    x = g.op("Reshape", g.op("Conv", x, g.normal(16, 32, 3, 3) / 17, strides=[2, 2]), [2, 8, 36])
    weights = g.op("Softmax", g.op("MatMul", x, g.op("Transpose", x, perm=[0, 2, 1])))
    g.output(g.op("MatMul", weights, x))
    return g


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """The explanation of a tuned model, and its tuning file."""
    path = tmp_path_factory.mktemp("tuning") / "mixed.tuning"
    return mixed_graph().check(tune=True, tune_seconds=25, tuning=path).explain(), path


def choices(report):
    return [(kernel["generator"], kernel["config"]) for kernel in report["kernels"]]


def with_choices(path, folder, pick):
    """A copy of a tuning file in which `pick` may choose among each kernel's candidates."""
    document = json.loads(path.read_text())
    for entry in document["kernels"].values():
        entry["choice"] = pick(entry["candidates"]) or entry["choice"]
    (folder / "edited.tuning").write_text(json.dumps(document))
    return folder / "edited.tuning"


def test_candidates_are_timed_and_fission_competes(tuned):
    assert all(kernel["candidates"] for kernel in tuned[0]["kernels"])
    candidates = [c for kernel in tuned[0]["kernels"] for c in kernel["candidates"]]
    # The branch of a split Winograd that handles NaN is never taken, and so takes no time.
    assert all(c["seconds"] > 0 or c["generator"] != "contraction_fission" for c in candidates)
    assert all(c["seconds"] >= 0 for c in candidates)
    generators = {candidate["generator"] for candidate in candidates}
    assert {"contraction", "winograd", "attention", "contraction_fission"} <= generators


def test_file_replays_without_measuring(tuned, tmp_path, monkeypatch):
    monkeypatch.setenv("TRIJET_CACHE", str(tmp_path))
    as_windows_saves = b"\xef\xbb\xbf" + tuned[1].read_bytes().replace(b"\n", b"\r\n")
    (tmp_path / "copy").write_bytes(as_windows_saves)
    report = mixed_graph().check(tuning=tmp_path / "copy").explain()
    assert report["kernels"] == tuned[0]["kernels"]


def test_cache_spares_measuring_again(tuned):
    assert mixed_graph().check(tune=True, tune_seconds=25, name="again").explain()["kernels"] == [
        kernel | {"name": kernel["name"].replace("model", "again")}
        for kernel in tuned[0]["kernels"]
    ]


def test_file_for_other_settings_is_noticed(tuned):
    with pytest.warns(RuntimeWarning, match="has no result for"):
        mixed_graph().check(tuning=tuned[1], threads=7)


def test_config_that_is_not_offered_is_never_applied(tuned, tmp_path):
    unknown = {"generator": "contraction", "config": "rows=0"}
    with pytest.warns(RuntimeWarning, match="does not offer"):
        model = mixed_graph().check(tuning=with_choices(tuned[1], tmp_path, lambda _: unknown))
    assert choices(model.explain()) == choices(mixed_graph().check().explain())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1"),
        ("[]", "not a tuning file"),
        ('{"tuning_format": 2}', "later trijet"),
        ('{"tuning_format": 1, "kernels": {"a": 3}}', "damaged"),
    ],
)
@pytest.mark.parametrize("tune", [False, True])
def test_bad_file_is_refused_and_kept(tmp_path, net, text, message, tune):
    (tmp_path / "bad").write_text(text)
    with pytest.raises(trijet.Error, match=message):
        trijet.compile(net, tuning=tmp_path / "bad", tune=tune)
    assert (tmp_path / "bad").read_text() == text


def entries(path):
    return list(json.loads(path.read_text())["kernels"].values())


def test_kernel_with_one_config_is_timed_too():
    g = Graph()
    g.output(g.op("Softmax", g.input(g.normal(3, 41))))
    (kernel,) = g.check(tune=True).explain()["kernels"]
    (candidate,) = kernel["candidates"]
    assert (candidate["generator"], candidate["config"]) == choices({"kernels": [kernel]})[0]
    assert candidate["seconds"] > 0


def product_graph(rows):
    g = Graph()
    g.output(g.op("MatMul", g.input(g.normal(rows, 50)), g.normal(50, 200)))
    return g


def test_larger_budget_goes_on_with_a_search_that_was_cut_short(tmp_path):
    path = tmp_path / "saved"
    product_graph(101).check(tune=True, tune_seconds=1, tuning=path)
    (first,) = entries(path)
    assert first["cut_short_by"] == 1
    product_graph(101).check(tune=True, tune_seconds=1, tuning=path)
    assert entries(path) == [first]
    product_graph(101).check(tune=True, tune_seconds=5, tuning=path)
    assert len(entries(path)[0]["candidates"]) > len(first["candidates"])


def test_results_of_another_processor_are_measured_again(tmp_path, monkeypatch):
    path = tmp_path / "saved"
    product_graph(7).check(tune=True, tune_seconds=1, tuning=path)
    document = json.loads(path.read_text()) | {"device": "another"}
    for entry in document["kernels"].values():
        entry["candidates"][0]["seconds"] = 1000.0
    path.write_text(json.dumps(document))
    monkeypatch.setenv("TRIJET_CACHE", str(tmp_path / "cache"))
    with pytest.warns(RuntimeWarning, match="another processor"):
        product_graph(7).check(tune=True, tune_seconds=1, tuning=path)
    assert entries(path)[0]["candidates"][0]["seconds"] < 1000


def test_loops_branches_and_open_sizes_are_tuned():
    g = Graph(open_sizes=True)
    x = g.input(g.normal(5, 2, 6), 0)
    g.output(g.op("LSTM", x, g.normal(1, 32, 6), g.normal(1, 32, 8), hidden_size=8))
    branches = {}
    for name, width in (("then_branch", 30), ("else_branch", 50)):
        y = g.op("MatMul", g.op("MatMul", x, g.normal(6, width)), g.normal(width, 9))
        result = helper.make_tensor_value_info(y, TensorProto.FLOAT, None)
        branches[name] = helper.make_graph(g.nodes[-2:], name, [], [result])
        g.nodes[-2:] = [helper.make_node("Identity", [x], [f"unused_{name}{i}"]) for i in (0, 1)]
    g.output(g.op("If", g.input(np.array(False)), **branches))
    kernels = g.check(tune=True, tune_seconds=3).explain()["kernels"]
    assert all(kernel["candidates"] for kernel in kernels)
    not_taken = [k["candidates"] for k in kernels if k["candidates"][0]["seconds"] == 0]
    assert [len(candidates) for candidates in not_taken] == [1, 1]


STORED = Path(__file__).with_name("format_1.tuning")
STORED_SETTINGS = {"cpu": "generic", "threads": 2}


@pytest.mark.filterwarnings("error")
def test_stored_file_of_format_1_still_replays():
    """Never write this file anew: it stands for those that users keep."""
    stored = {re.sub(r"split=\d part=\d ", "", e["choice"]["config"]) for e in entries(STORED)}
    replayed = choices(mixed_graph().check(tuning=STORED, **STORED_SETTINGS).explain())
    assert {config for _, config in replayed} == stored
    assert replayed != choices(mixed_graph().check(**STORED_SETTINGS).explain())


@pytest.mark.filterwarnings("ignore:.*has no result for")
@pytest.mark.parametrize("split", range(4))
def test_each_split_gives_the_right_result(tmp_path, split):
    def pick(candidates):
        return next((c for c in candidates if c["config"].startswith(f"split={split}")), None)

    path = with_choices(STORED, tmp_path, pick)
    g = mixed_graph()
    g.output(next(node.output[0] for node in reversed(g.nodes) if node.op_type == "Relu"))
    for special in (0, np.nan):
        g.feeds["x0"][0, 0, 5, 5] = special
        kernels = g.check(tuning=path, **STORED_SETTINGS).explain()["kernels"]
    pieces = [k for k in kernels if k["generator"] == "contraction_fission"]
    assert len(pieces) > 1 and all(piece["jets"] and piece["layers"] for piece in pieces)


def test_interrupt_stops_a_search_in_python(tmp_path, net, monkeypatch):
    monkeypatch.setenv("TRIJET_CACHE", str(tmp_path / "cache"))
    path = tmp_path / "saved"
    code = """import signal, sys, trijet
signal.signal(signal.SIGINT, signal.default_int_handler)
trijet.compile(sys.argv[1], tune=True, tuning=sys.argv[2])"""
    with subprocess.Popen(
        [sys.executable, "-c", code, net, path], stderr=subprocess.PIPE
    ) as process:
        while not path.exists() and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        assert process.communicate()[1].endswith(b"KeyboardInterrupt\n")
    assert not any("choice" in entry for entry in entries(path))


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_results_survive_a_signal(tmp_path, command, net, cli, monkeypatch, ending):
    monkeypatch.setenv("TRIJET_CACHE", str(tmp_path / "cache"))
    (tmp_path / "tmp").mkdir()

    def measured():
        return [c for entry in entries(tmp_path / "saved") for c in entry["candidates"]]

    arguments = ["compile", net, "-o", tmp_path / "out", "--tune", "--tuning", tmp_path / "saved"]
    with subprocess.Popen(
        [command, *arguments],
        env=os.environ | {"TMPDIR": tmp_path / "tmp"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's & ignores it
    ) as process:
        while not (tmp_path / "saved").exists() and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(ending)
    assert process.returncode == -ending
    assert not list((tmp_path / "tmp").glob("*/default"))
    before = measured()
    cli(*arguments, "--tune-seconds", 2)
    defaults = [c for c in before if c in measured()]
    assert len(defaults) >= len(before) / 2 > 0
    assert np.isfinite([c["seconds"] for c in measured()]).all()
