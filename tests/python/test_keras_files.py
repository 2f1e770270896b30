"""Keras files as people keep them, and the ones that must be refused."""

import json
import shutil
import subprocess
import zipfile

import numpy as np
import pytest
from keras_fixtures import data, root

import trijet

CASE = root() / "keras3" / "sequential"


@pytest.fixture
def edit(tmp_path):
    """Writes the case as model.json and its weights, with one layer's description changed."""
    shutil.copy(CASE / "model.weights.h5", tmp_path)

    def write(layer=1, config=None, **changes):
        description = json.loads((CASE / "model.json").read_text())
        description["config"]["layers"][layer].update(changes)
        description["config"]["layers"][layer]["config"].update(config or {})
        (tmp_path / "model.json").write_text(json.dumps(description, indent=1))
        return tmp_path / "model.json"

    return write


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"class_name": "Lambda"}, "Python code, which is never run"),
        ({"class_name": "ConvLSTM1D"}, '"conv1d" (ConvLSTM1D): the class is not supported'),
        ({"module": None}, "not Keras's own"),
        ({"config": {"mystery": 1}}, 'option "mystery" is not supported'),
        ({"config": {"lora_rank": 2}}, 'option "lora_rank"'),
        ({"config": {"activation": "sparsemax"}}, 'activation "sparsemax"'),
        ({"config": {"padding": "full"}}, 'padding "full"'),
        ({"config": {"strides": [0]}}, '"strides" must hold'),
        ({"config": {"filters": 5}}, "its kernel has the shape"),
        ({"config": {"use_bias": False}}, "which its description does not use"),
        ({"config": {"dtype": "int8_from_float32"}}, "int8_from_float32"),
        ({"layer": 2, "config": {"stateful": True}}, 'option "stateful"'),
        ({"layer": 0, "config": {"ragged": True}}, 'option "ragged"'),
    ],
)
def test_what_is_not_supported_is_named(cli, edit, changes, message):
    assert message in cli("opt", edit(**changes), status=1).stderr


def test_json_may_have_a_mark_line_ends_and_infinities(cli, edit):
    path = edit(config={"seed": float("inf"), "kernel_constraint": [float("nan"), "NaN"]})
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert cli("opt", "--full", path).stdout == cli("opt", "--full", CASE / "model.json").stdout


def test_weights_are_found_or_named(cli, edit, tmp_path):
    path = edit()
    shutil.copy(CASE / "model.weights.h5", tmp_path / "model.h5")
    assert "both" in cli("opt", path, status=1).stderr
    cli("opt", path, "--weights", "model.h5")
    assert "holds weights at most" in cli("opt", "model.h5", status=1).stderr
    assert "beside it" in cli("opt", path.rename(tmp_path / "other.json"), status=1).stderr


def test_the_cache_notices_other_weights(edit):
    path, ([x], [y]) = edit(), data(CASE)
    np.testing.assert_allclose(trijet.compile(path)(x), y, atol=1e-5)
    shutil.copy(root() / "keras3/norms/model.weights.h5", path.with_name("model.weights.h5"))
    with pytest.raises(trijet.Error, match="missing from the HDF5 file"):
        trijet.compile(path)


def test_an_archive_may_be_compressed_or_misnamed(cli, tmp_path):
    with (
        zipfile.ZipFile(CASE / "whole.keras") as old,
        zipfile.ZipFile(tmp_path / "model.h5", "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name))
    assert cli("opt", "model.h5").stdout == cli("opt", CASE / "whole.keras").stdout


@pytest.mark.parametrize("name", ["whole.keras", "whole.h5"])
@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.999])
def test_a_file_that_is_cut_short_gives_one_line(cli, tmp_path, name, share):
    whole = (CASE / name).read_bytes()
    (tmp_path / name).write_bytes(whole[: int(len(whole) * share)])
    lines = cli("opt", name, status=1).stderr.splitlines()
    assert len(lines) == 1
    assert "cut short" in lines[0] or "empty" in lines[0]


@pytest.mark.parametrize(
    ("storage", "message"),
    [
        ("link", "never followed"),
        ("external", "never opened"),
        ("virtual", "never opened"),
        ("gzip", "compressed or filtered"),
        ("huge", "claims"),
    ],
)
def test_weights_must_lie_plainly_in_their_file(cli, edit, tmp_path, storage, message):
    h5py = pytest.importorskip("h5py")
    other, name = str(shutil.copy(CASE / "model.weights.h5", tmp_path / "other")), "layers/conv1d"
    with h5py.File(tmp_path / "model.weights.h5", "r+") as file:
        group = file[f"{name}/vars"]
        del group["1"]
        if storage == "link":
            group["1"] = h5py.ExternalLink(other, f"{name}/vars/1")
        elif storage == "virtual":
            layout = h5py.VirtualLayout((3,), "f4")
            layout[:] = h5py.VirtualSource(other, f"{name}/vars/1", (3,))
            group.create_virtual_dataset("1", layout)
        else:
            options = {"external": {"external": [(other, 0, 12)]}, "gzip": {"compression": "gzip"}}
            size = 2**36 if storage == "huge" else 3
            group.create_dataset("1", (size,), "f4", **options.get(storage, {}))
    assert message in cli("opt", edit(), status=1).stderr


def test_a_mask_of_unknown_meaning_is_refused(cli, tmp_path):
    with zipfile.ZipFile(root() / "keras3/masks/whole.keras") as archive:
        archive.extractall(tmp_path)
    done = cli("opt", "config.json", "--weights", "model.weights.h5", status=1)
    assert "disagree on the mask" in done.stderr


def test_damage_to_an_hdf5_file_never_ends_the_process(command, tmp_path):
    original = (root() / "traps/gru_biases/model.h5").read_bytes()
    random = np.random.default_rng(0)
    messages = set()
    for _ in range(60):
        damaged = np.frombuffer(original, np.uint8).copy()
        damaged[random.integers(8, len(damaged), 40)] = random.integers(0, 256, 40)
        (tmp_path / "damaged.h5").write_bytes(damaged.tobytes())
        done = subprocess.run([command, "opt", tmp_path / "damaged.h5"], capture_output=True)
        assert done.returncode in (0, 1)
        messages.add(done.stderr.rsplit(b": ", 1)[-1].strip())
    assert b"the HDF5 file is damaged" in messages
