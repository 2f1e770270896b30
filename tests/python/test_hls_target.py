"""The hls target through the driver: its folder, its warnings and its commands."""

import json
import os
import pickle
import tarfile

import numpy as np
import onnx
import pytest
from onnx.helper import make_node
from small_models import X, model_of, network, weights_of

import trijet

NARROW = {
    "Model": {"Precision": "ap_fixed<16,6>"},
    "LayerName": {"first": {"Precision": {"result": "ap_fixed<10,2>"}, "Trace": True}},
}


def reference(x):
    w = weights_of(0, 8)
    return np.tanh(np.float64(x) @ w["w1"] @ w["w2"]) @ w["w3"]


def files_in(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture(scope="module")
def model():
    return trijet.compile(network(), "hls")


@pytest.fixture(scope="module")
def narrow():
    return trijet.compile(network(), "hls", config=NARROW)


def test_defaults_are_close_to_the_float_model(model):
    x = np.random.default_rng(0).normal(size=(200, 4)).astype(np.float32)
    assert np.abs(model(x) - reference(x)).max() < 0.02 * np.ptp(reference(x))
    assert model(x).dtype == np.float32 and model(np.float64(x)).dtype == np.float64
    np.testing.assert_array_equal(np.float32(model(np.float64(x))), model(x))
    assert [layer["name"] for layer in model.explain()["layers"]][:2] == ["x", "first"]


def test_samples_and_tolerance_choose_the_types(model, tmp_path):
    x = np.random.default_rng(0).uniform(-1, 1, (300, 4))
    np.savetxt(tmp_path / "x.csv", x, delimiter=",")
    tuned = trijet.compile(network(), "hls", samples=x, tolerance=0.05)
    from_file = trijet.compile(network(), "hls", samples=tmp_path / "x.csv", tolerance=0.05)

    def cost(each):
        return sum(layer["multiplier_cost"] for layer in each.explain()["layers"])

    assert cost(tuned) == cost(from_file) < cost(model)
    assert np.abs(tuned(x) - reference(x)).max() < 0.05 * np.ptp(reference(x))


def test_an_overflow_is_told_and_counted(narrow):
    assert narrow.overflows({"x": X}) == []
    expected = np.sum(np.abs(20 * X @ weights_of(0, 8)["w1"]) > 2)
    with pytest.warns(RuntimeWarning, match=rf'"first": {expected} values .* fixed<10,2,TRN,WRAP'):
        narrow(20 * X)
    (overflow,) = narrow.overflows({"x": 20 * X})
    assert (overflow.layer, overflow.role, overflow.times) == ("first", "result", expected)


@pytest.mark.filterwarnings("error")
def test_a_warning_may_be_made_an_error(narrow):
    with pytest.raises(RuntimeWarning, match="overflowed"):
        narrow(20 * X)


def test_trace(narrow):
    (y,), layers = narrow.trace({"x": X})
    np.testing.assert_array_equal(y, narrow(X))
    assert list(layers) == ["first"]
    np.testing.assert_allclose(layers["first"], X @ weights_of(0, 8)["w1"], atol=0.01)


def test_saving_loading_and_pickling(narrow, tmp_path):
    narrow.save(tmp_path)
    names = {"manifest.json", "hls4ml_config.yml", "firmware/myproject.cpp", "emulator/model.h"}
    assert names < files_in(tmp_path).keys() and os.access(tmp_path / "build_lib.sh", os.X_OK)
    for copy in trijet.load(tmp_path), pickle.loads(pickle.dumps(narrow)):
        np.testing.assert_array_equal(copy(X), narrow(X))


def test_only_a_design_can_be_simulated():
    with pytest.raises(trijet.Error, match="target cpu has nothing to simulate"):
        trijet.compile(network()).simulate({"x": X})


@pytest.mark.filterwarnings("error")
def test_writing_again_replaces_only_what_is_ours(model, narrow, tmp_path):
    model.save(tmp_path / "p")
    own = {"notes.txt": b"mine", "firmware/weights/mine.h": b"mine"}
    for name, contents in own.items():
        (tmp_path / "p" / name).write_bytes(contents)
    narrow.save(tmp_path / "p")
    narrow.save(tmp_path / "fresh")
    assert files_in(tmp_path / "p") == files_in(tmp_path / "fresh") | own


def test_an_edited_file_goes_into_a_backup(model, tmp_path):
    model.save(tmp_path)
    written = files_in(tmp_path)
    for number in (1, 2):
        (tmp_path / "build_prj.tcl").write_text(f"edit {number}")
        with pytest.warns(RuntimeWarning, match=f"moved build_prj.tcl.*/trijet-backup/{number}"):
            model.save(tmp_path)
    backups = {f"trijet-backup/{n}/build_prj.tcl": f"edit {n}".encode() for n in (1, 2)}
    assert files_in(tmp_path) == written | backups


def test_a_project_of_hls4ml_is_written_over_and_any_other_folder_is_not(model, tmp_path):
    (tmp_path / "firmware").mkdir()
    (tmp_path / "firmware/defines.h").write_text("theirs")
    with pytest.raises(trijet.Error, match="will not overwrite .*defines.h"):
        model.save(tmp_path)
    assert files_in(tmp_path) == {"firmware/defines.h": b"theirs"}
    (tmp_path / "hls4ml_config.yml").write_text("Backend: Vivado")
    with pytest.warns(RuntimeWarning, match="and 1 more"):
        model.save(tmp_path)
    assert (tmp_path / "trijet-backup/1/firmware/defines.h").read_text() == "theirs"
    np.testing.assert_array_equal(trijet.load(tmp_path)(X), model(X))


def test_config_then_convert(cli, net, tmp_path):
    cli(
        "config", "-m", net, "-g", "name", "-x", "fixed<18,6>", "-r", "5", "-ba", "vitis", "-o", "c"
    )
    np.save(tmp_path / "x.npy", X)
    with open(tmp_path / "c.yml") as file:
        text = file.read().replace("WriteTar: false", "WriteTar: true")
    (tmp_path / "c.yml").write_text(text.replace("Latency", "Resource") + "InputData: x.npy\n")
    first, cached = cli("convert", "-c", "c.yml"), cli("convert", "-c", "c.yml")
    assert "ReuseFactor 5 is not valid" in first.stderr and cached.stderr == first.stderr
    project = tmp_path / "my-hls-test"
    np.testing.assert_array_equal(np.loadtxt(project / "tb_data/tb_input_features.dat"), X)
    with tarfile.open(tmp_path / "my-hls-test.tar.gz") as archive:
        assert set(archive.getnames()) == files_in(project).keys()
    cli("run", "c.yml", "-i", project / "tb_data/tb_input_features.dat", "-o", "y.npy")
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), reference(X), atol=0.02)
    assert "vitis-run" in cli("build", "-p", project, "-s", status=1, PATH="/nowhere").stderr
    assert "no reports" in cli("report", "-p", project, status=1).stderr


def test_inputs_may_come_in_any_type(model):
    table = np.float32([[0.5], [1.5], [2.5]])
    nodes = [make_node("Gather", ["table", "x"], ["y"], "e")]
    lookup = model_of(nodes, {"x": ("int32", ["n"])}, {"y": ("float32", None)}, {"table": table})
    built = trijet.compile(lookup, "hls")
    for dtype in ("int32", "int64", "uint8", "float16", "float32", "float64", ">f8"):
        assert built(np.array([2, 0, 1], dtype)).ravel().tolist() == [2.5, 0.5, 1.5]
    assert built([1.9]).tolist() == [[1.5]]
    for value in (np.nan, 2.0**32 + 1):
        with pytest.raises(trijet.Error, match='"x" has the value .*, which int32 cannot hold'):
            built(np.float64([value]))
    whole = np.arange(8).reshape(2, 4)
    np.testing.assert_array_equal(model(whole), model(np.float64(whole)))


def test_check_names_the_first_layer_that_is_far_from_its_floats(cli, net, tmp_path):
    (tmp_path / "c.json").write_text(json.dumps(NARROW))
    np.save(tmp_path / "x.npy", np.random.default_rng(0).normal(size=(50, 4)) * 3)
    done = cli("check", net, "--target", "hls", "--config", "c.json", "-i", "x.npy")
    assert 'far from its floats is "first"' in done.stdout


def test_check_names_the_first_layer_whose_bits_differ(cli, tmp_path):
    nodes = [make_node("Add", ["x", "x"], ["a"], "twice"), make_node("Relu", ["a"], ["b"], "relu")]
    nodes.append(make_node("Add", ["b", "x"], ["y"], "skip"))
    ports = [{name: ("float32", ["n", 4])} for name in "xy"]
    onnx.save(model_of(nodes, *ports), tmp_path / "m.onnx")
    faulty = tmp_path / "faulty-cc"
    faulty.write_text(
        "#!/bin/sh\n"
        "for file; do case $file in *.c) for header in $(dirname $file)/*typed.h; do\n"
        "sed -i 's/RT_MAX: return a > b/RT_MAX: return a < b/' $header; done; esac; done\n"
        'exec cc "$@"\n'
    )
    faulty.chmod(0o755)
    done = cli("check", "m.onnx", "--target", "hls", CC=faulty, status=1)
    assert "DIFFER" in done.stdout and 'first in layer "relu"' in done.stderr


def test_check_does_not_mistake_doubles_near_a_tie_for_a_difference(cli, net, tmp_path):
    (tmp_path / "c.json").write_text(json.dumps(NARROW))
    np.save(tmp_path / "x.npy", np.full((1, 4), 0.25 - 1e-12))
    cli("check", net, "--target", "hls", "--config", "c.json", "-i", "x.npy")


def test_the_general_commands(cli, net):
    assert cli("check", net, "--target", "hls").stdout.endswith("ok\n")
    assert "multiplier cost" in cli("explain", net, "--target", "hls").stdout
    assert json.loads(cli("bench", net, "--target", "hls", "--seconds", "0.01", "--json").stdout)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("convert", 2, "convert needs --config"),
        ("convert -c none.yml", 1, "cannot read none.yml"),
        ("convert -c bare.yml", 1, "names no model"),
        ("config -m net.onnx -g layer", 2, "model, type or name"),
        ("config -m net.onnx -bo pynq-z2", 2, "--board is not available"),
        ("build -p none", 1, "write the project first"),
    ],
)
def test_commands_name_what_is_wrong(cli, net, tmp_path, arguments, status, message):
    (tmp_path / "bare.yml").write_text("Model: {ReuseFactor: 1}")
    assert message in cli(*arguments.split(), status=status).stderr
