"""--tune, tuning files and their cache. Which candidate wins is never assumed."""

import json
import signal
import subprocess
import time

import numpy as np
import pytest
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
    candidates = [c for kernel in tuned[0]["kernels"] for c in kernel.get("candidates", [])]
    assert all(candidate["seconds"] > 0 for candidate in candidates)
    generators = {candidate["generator"] for candidate in candidates}
    assert {"contraction", "winograd", "attention", "contraction_fission"} <= generators


def test_file_replays_without_measuring(tuned, tmp_path, monkeypatch):
    monkeypatch.setenv("TRIJET_CACHE", str(tmp_path))
    as_windows_saves = b"\xef\xbb\xbf" + tuned[1].read_bytes().replace(b"\n", b"\r\n")
    (tmp_path / "copy").write_bytes(as_windows_saves)
    report = mixed_graph().check(tuning=tmp_path / "copy").explain()
    assert report["kernels"] == tuned[0]["kernels"]


def test_cache_spares_measuring_again(tuned):
    assert mixed_graph().check(tune=True, name="again").explain()["kernels"] == [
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


def test_results_survive_a_kill(tmp_path, command, net, cli):
    def measured():
        kernels = json.loads((tmp_path / "saved").read_text())["kernels"].values()
        return [c for entry in kernels for c in entry["candidates"]]

    arguments = ["compile", net, "-o", tmp_path / "out", "--tune", "--tuning", tmp_path / "saved"]
    with subprocess.Popen([command, *arguments]) as process:
        while not (tmp_path / "saved").exists() and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(signal.SIGKILL)
    before = measured()
    cli(*arguments, "--tune-seconds", 2)
    defaults = [c for c in before if c in measured()]
    assert len(defaults) >= len(before) / 2 > 0
    assert np.isfinite([c["seconds"] for c in measured()]).all()
