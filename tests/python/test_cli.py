import contextlib
import io
import json
import os
import pty
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from small_models import X, assert_answer, identity, network, sum_and_difference


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_compile_then_run(cli, net, tmp_path):
    done = cli("compile", net, "-o", "deep/out")
    assert done.stdout == done.stderr == ""
    files = set(contents(tmp_path / "deep/out"))
    manifest = json.loads((tmp_path / "deep/out/manifest.json").read_text())
    assert files == {"manifest.json", *manifest["files"]}
    assert files >= {"model.h", "model.weights", "libmodel.so", "example.c", "Makefile"}
    np.savez(tmp_path / "in.npz", x=X)
    for model in (net, "deep/out"):
        cli("run", model, "-i", "in.npz", "-o", "out.npz")
        assert_answer(np.load(tmp_path / "out.npz")["y"])


def test_a_folder_rebuilt_by_its_makefile_loads(cli, net, tmp_path):
    cli("compile", net, "-o", "out", "--name", "tagger")
    before = (tmp_path / "out/libtagger.so").read_bytes()
    subprocess.run(["make", "-sB", "-C", tmp_path / "out", "LDFLAGS=-s"], check=True)
    assert (tmp_path / "out/libtagger.so").read_bytes() != before
    np.save(tmp_path / "x.npy", X)
    cli("run", "out", "-i", "x.npy", "-o", "y.npy")
    assert_answer(np.load(tmp_path / "y.npy"))


def npy_bytes(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def npz_bytes(save=np.savez, **arrays):
    file = io.BytesIO()
    save(file, **arrays)
    return file.getvalue()


CUBE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
SAVED_FORMS = {
    "plain": npy_bytes(CUBE),
    "fortran": npy_bytes(np.asfortranarray(CUBE)),
    "big-endian": npy_bytes(CUBE.astype(">f4")),
    "both": npy_bytes(np.asfortranarray(CUBE.astype(">f4"))),
    "version 2": npy_bytes(CUBE, (2, 0)),
    "version 3": npy_bytes(CUBE, (3, 0)),
    "compressed": npz_bytes(np.savez_compressed, x=np.asfortranarray(CUBE)),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_arrays_as_numpy_saves_them(cli, tmp_path, form):
    onnx.save(identity("float32", [2, 3, 4]), tmp_path / "m.onnx")
    (tmp_path / "in").write_bytes(SAVED_FORMS[form])
    cli("run", "m.onnx", "-i", "in", "-o", "y.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), CUBE, strict=True)


@pytest.mark.parametrize(
    "array",
    [np.array(7, np.int64), np.array([True, False]), np.float16([1.5]), np.zeros((0, 2), np.uint8)],
    ids=lambda array: array.dtype.name,
)
def test_types_and_shapes_round_trip(cli, tmp_path, array):
    onnx.save(identity(array.dtype, ["n", "m"][: array.ndim]), tmp_path / "m.onnx")
    np.savez(tmp_path / "in.npz", x=array)
    cli("run", "m.onnx", "-i", "in.npz", "-o", "out.npz")
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["y"], array, strict=True)


def with_a_flipped_element():
    good = npz_bytes(x=X)
    return good.replace(X.tobytes(), X[::-1].tobytes())


BAD_INPUTS = {
    'no input "z"; it takes "x"': npz_bytes(z=X),
    'input "x", float32[batch, 4], is missing': npz_bytes(),
    'input "x" must be float32[batch, 4], but is float64[3, 4]': npy_bytes(np.float64(X)),
    "but is float32[4, 3]": npy_bytes(X.T),
    "but is float32[12]": npy_bytes(X.ravel()),
    "44 bytes of data, and its shape needs 48": npy_bytes(X)[:-4],
    "header is cut short": npy_bytes(X)[:20],
    "not a float, an integer or bool": npy_bytes(np.array(["text"])),
    "does not hold plain numbers": npy_bytes(np.zeros(2, "f4,i4")),
    "not a .npy or .npz file": b"1,2,3,4\n5,6,7,8\n",
    "Not a zip archive": npz_bytes(x=X)[:-30],
    'array "x": it is damaged': with_a_flipped_element(),
}


@pytest.mark.parametrize("message", BAD_INPUTS)
def test_bad_input_is_named_and_loses_nothing(cli, net, tmp_path, message):
    (tmp_path / "in").write_bytes(BAD_INPUTS[message])
    (tmp_path / "out.npz").write_text("earlier")
    complaint = cli("run", net, "-i", "in", "-o", "out.npz", status=1).stderr
    assert message in complaint and complaint.count("\n") == 1
    assert (tmp_path / "out.npz").read_text() == "earlier"


def test_several_arrays_go_by_name(cli, tmp_path):
    onnx.save(sum_and_difference(names=("in/α", "b:0")), tmp_path / "m.onnx")
    a, b = X.reshape(2, 3, 2)
    np.savez(tmp_path / "in.npz", **{"b:0": b, "in/α": a})
    cli("run", "m.onnx", "-i", "in.npz", "-o", "out.npz")
    assert zipfile.ZipFile(tmp_path / "out.npz").testzip() is None
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["difference"], a - b)
    assert "one array" in cli("run", "m.onnx", "-i", "in.npz", "-o", "y.npy", status=1).stderr
    np.save(tmp_path / "a.npy", a)
    assert "takes 2" in cli("run", "m.onnx", "-i", "a.npy", "-o", "y.npz", status=1).stderr


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("", "no command"),
        ("frobnicate", 'unknown command "frobnicate"'),
        ("compile", "needs a MODEL"),
        ("compile net.onnx", "needs --output"),
        ("compile net.onnx -o", "-o needs a value"),
        ("compile net.onnx extra -o out", 'unexpected argument "extra"'),
        ("compile net.onnx -o out --fast", "unknown option --fast"),
        ("compile net.onnx -o out --json", "compile takes no --json"),
        ("compile net.onnx -o out --threads 0", "threads must be"),
        ("compile net.onnx -o out --name a-b", "not a C identifier"),
        ("compile net.onnx -o out --name rt", "is taken"),
        ("compile net.onnx -o out --shape x=1,,4", "--shape takes"),
        ("compile net.onnx -o out --shape x=3000000000,4", "sizes are from 0"),
        ("compile net.onnx -o out --cpu z80", "z80"),
        ("compile net.onnx -o out --target tpu", '"tpu" is not available'),
        ("compile net.onnx -o out --precision fp16", '"fp16" is not available'),
        ("compile net.onnx -o out --tolerance 1", "above 0 and below 1"),
        ("explain net.onnx --seconds 1", "only with --html"),
        ("run net.onnx -o out", "needs --input"),
        ("run . -i in -o out --threads 1", "already built"),
        ("bench net.onnx --seconds nan", "--seconds must be"),
        ("opt net.onnx --pass nothing", 'unknown pass "nothing"'),
        ("opt net.onnx --set dead-code.speed=1", 'no option "speed"'),
    ],
)
def test_a_wrong_call_exits_with_2(cli, net, tmp_path, call, message):
    done = cli(*call.split(), status=2)
    assert message in done.stderr and done.stdout == ""
    assert not (tmp_path / "out").exists()


def test_help_and_version(cli):
    assert "explain" in cli("--help").stdout
    assert "--shape" in cli("bench", "--help").stdout
    assert cli("--version").stdout.startswith("trijet 0.")


@pytest.mark.parametrize(
    ("model", "compiler", "message"),
    [
        ("absent.onnx", "cc", "cannot read absent.onnx: No such file"),
        ("absent.keras", "cc", "cannot read absent.keras"),
        ("out/model.h", "cc", "reading out/model.h"),
        ("net.onnx", "no-such-cc", 'the C compiler "no-such-cc" was not found'),
        ("net.onnx", "cc -fno-such-flag", "no-such-flag"),
        ("net.onnx", "true", "made no library"),
    ],
)
def test_a_failed_compile_leaves_the_folder_as_it_was(cli, net, tmp_path, model, compiler, message):
    cli("compile", net, "-o", "out")
    before = contents(tmp_path / "out")
    assert message in cli("compile", model, "-o", "out", status=1, CC=compiler).stderr
    assert contents(tmp_path / "out") == before


def test_saving_replaces_a_model_and_keeps_other_files(cli, net, tmp_path):
    cli("compile", net, "-o", "out")
    (tmp_path / "out/notes.txt").write_text("mine")
    cli("compile", net, "-o", "out", "--name", "tagger")
    after = contents(tmp_path / "out")
    assert after["notes.txt"] == b"mine"
    assert "tagger.h" in after and "model.h" not in after and "libmodel.so" not in after


@pytest.mark.parametrize("name", ["Makefile", "manifest.json"])
def test_saving_refuses_to_overwrite_the_users_file(cli, net, tmp_path, name):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text('{"mine": 1}')
    assert f"will not overwrite out/{name}" in cli("compile", net, "-o", "out", status=1).stderr
    assert contents(tmp_path / "out") == {name: b'{"mine": 1}'}


def edit_manifest(folder, **changes):
    path = folder / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_manifest_cannot_name_files_outside_its_folder(cli, net, tmp_path):
    cli("compile", net, "-o", "out")
    edit_manifest(tmp_path / "out", files=["../net.onnx"])
    assert "not a plain file name" in cli("compile", net, "-o", "out", status=1).stderr
    assert net.exists()


def halve(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


DAMAGE = {
    "format version 99": lambda out: edit_manifest(out, format=99),
    '"inputs" are not valid': lambda out: edit_manifest(out, inputs=[{"name": "x"}]),
    "is not a built model": lambda out: (out / "manifest.json").unlink(),
    "manifest.json: line": lambda out: halve(out / "manifest.json"),
    "model.weights is damaged": lambda out: halve(out / "model.weights"),
    "cut short": lambda out: halve(out / "libmodel.so"),
    "lacks the model's library": lambda out: (out / "libmodel.so").unlink(),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_damaged_folder_is_refused(cli, net, tmp_path, message):
    cli("compile", net, "-o", "out")
    DAMAGE[message](tmp_path / "out")
    assert message in cli("bench", "out", status=1).stderr


def test_bench(cli, net):
    cli("compile", net, "-o", "out")
    text = cli("bench", "out", "--seconds", 0.01, "--shape", "x=5,4").stdout
    assert "x float32[5, 4]" in text and "p99" in text and "first" in text
    report = json.loads(cli("bench", net, "--seconds", 0.01, "--json").stdout)
    assert list(report["seconds"].values()) == sorted(report["seconds"].values())
    assert all(kernel["seconds"] > 0 for kernel in report["kernels"])


def test_check_passes_a_right_model(cli, net, tmp_path):
    assert " ok" in cli("check", net).stdout
    np.save(tmp_path / "x.npy", np.float32([[np.nan, 0, 0, 0], [1, 2, 3, 4]]))
    assert " ok" in cli("check", net, "-i", "x.npy").stdout


def test_check_names_the_first_layer_that_differs(cli, net, tmp_path, build_plugin):
    plugin = build_plugin(tmp_path / "meddle.so")
    done = cli("check", net, "--plugin", plugin, status=1)
    assert "DIFFERS" in done.stdout
    assert 'first in tensor "c"' in done.stderr and "squash" in done.stderr
    cli("check", net, "--plugin", plugin, "--set", "meddle.enabled=0")


def test_explain(cli, net):
    report = json.loads(cli("explain", net, "--json", "--shape", "x=2,4", "--threads", 3).stdout)
    assert (report["format"], report["target"], report["threads"]) == (1, "cpu", 3)
    assert report["outputs"] == [{"name": "y", "dtype": "f32", "shape": [2, 2]}]
    assert report["flows"][-1]["name"] == "cpu:compile"
    for kernel in report["kernels"]:
        assert set(kernel) >= {"name", "jets", "layers", "generator", "config"}
    text = cli("explain", net).stdout
    assert "float32[batch, 4]" in text and "form-dense" in text and "squash" in text


def test_opt_applies_steps_in_order_and_round_trips(cli, net, tmp_path):
    assert "dense" not in cli("opt", net).stdout
    assert "dense" in cli("opt", net, "--pass", "form-dense").stdout
    full = cli("opt", net, "--flow", "optimize", "--full").stdout
    assert len(cli("opt", net, "--flow", "optimize").stdout) < len(full)
    (tmp_path / "net.tj").write_text(full)
    assert cli("opt", "net.tj", "--full").stdout == full
    np.save(tmp_path / "x.npy", X)
    cli("run", "net.tj", "-i", "x.npy", "-o", "y.npy")
    assert_answer(np.load(tmp_path / "y.npy"))
    assert "cannot be pinned" in cli("opt", "net.tj", "--shape", "x=1,4", status=1).stderr


def test_opt_shows_layouts_of_a_tile_program_and_compile_refuses_it(cli, tmp_path):
    page = (Path(__file__).parents[2] / "docs/tiles.md").read_text()
    (tmp_path / "centre.tj").write_text(page.split("```text centre.tj")[1].split("```")[0])
    printed = cli("opt", "centre.tj", "--flow", "cuda:layouts").stdout
    assert '!layout = "strided_row(2,128)"' in printed
    assert "belongs in a tile program" in cli("compile", "centre.tj", "-o", "out", status=1).stderr


def test_flows_lists_what_plugins_add(cli, tmp_path, build_plugin):
    (tmp_path / "plugins").mkdir()
    assert "has no plugin" in cli("flows", "--plugin", "plugins", status=1).stderr
    build_plugin(tmp_path / "plugins/meddle.so")
    listed = json.loads(cli("flows", "--json", "--plugin", "plugins").stdout)
    assert "meddle" in next(f for f in listed["flows"] if f["name"] == "optimize")["passes"]
    assert {"name": "meddle", "summary": "", "options": ["enabled=1"]} in listed["passes"]
    assert "matmul" in [operator["name"] for operator in listed["operators"]]
    assert "cpu:compile" in cli("flows").stdout


def test_a_plugin_that_fails_gives_the_reason(cli, tmp_path, build_plugin):
    def reason(*plugins):
        return cli("flows", *(f"--plugin={plugin}" for plugin in plugins), status=1).stderr

    (tmp_path / "text.so").write_text("not a library\n" * 10)
    assert "text.so: invalid ELF header" in reason("text.so")
    assert "No such file" in reason("absent.so")
    assert "define trijet_plugin" in reason(build_plugin(tmp_path / "a.so", "-Dtrijet_plugin=f"))
    assert "undefined symbol: gone" in reason(build_plugin(tmp_path / "b.so", "-Dtj_map=gone"))
    assert "already registered" in reason(build_plugin(tmp_path / "c.so"), "c.so")


def test_control_characters_do_not_reach_the_terminal(cli, tmp_path):
    name = "a\x1b[2J\r\x7f\x9b"
    onnx.save(sum_and_difference(names=(name, "b")), tmp_path / "m.onnx")
    np.savez(tmp_path / "in.npz", z=X)
    as_json = cli("explain", "m.onnx", "--json").stdout
    assert json.loads(as_json)["inputs"][0]["name"] == name
    for text in (
        as_json,
        cli("explain", "m.onnx").stdout,
        cli("check", "m.onnx").stdout,
        cli("opt", "m.onnx").stdout,
        cli("run", "m.onnx", "-i", "in.npz", "-o", "out.npz", status=1).stderr,
    ):
        assert "[2J" in text and text.replace("\n", "").isprintable()


def test_progress_is_drawn_on_a_terminal(command, tmp_path):
    onnx.save(network(seed=77), tmp_path / "m.onnx")
    screen, terminal = pty.openpty()
    subprocess.run([command, "compile", "m.onnx", "-o", "out"], cwd=tmp_path, stderr=terminal)
    os.close(terminal)
    drawn = b""
    with contextlib.suppress(OSError):  # how a terminal ends
        while more := os.read(screen, 4096):
            drawn += more
    os.close(screen)
    assert b"compiling" in drawn and b"###]" in drawn and drawn.endswith(b"\r\x1b[K")
