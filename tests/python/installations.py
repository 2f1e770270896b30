"""What users do with an installed trijet, wherever it came from."""

import os
import shlex
import subprocess
from pathlib import Path

import numpy as np
from keras_fixtures import cases, data, model_files

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
DIGITS = EXAMPLES / "digits" / "digits.onnx"
SAMPLES = EXAMPLES / "digits" / "samples.txt"


def run(*words, cwd=None, text="", succeeds=True, **environment):
    """Gives all that the program printed. It cannot see the checkout's Python package."""
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        [*map(str, words)],
        cwd=cwd,
        env=inherited | {name: str(value) for name, value in environment.items()},
        input=text,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert (done.returncode == 0) == succeeds, done.stdout
    return done.stdout


def library_dir(command):
    return Path(run(command, "--library-dir").strip())


def check_demo(program):
    said = run(program, DIGITS, SAMPLES)
    labels = [line.split()[0] for line in SAMPLES.read_text().splitlines()]
    assert " ".join(["model", *labels]) in " ".join(said.split())


def is_simple(case):
    return [len(arrays) for arrays in data(case)] == [1, 1]


def check_keras(command, suffix, scratch):
    files = [path for case in cases("keras2") for path in model_files(case)]
    model = next(path for path in files if path.suffix == suffix and is_simple(path.parent))
    (x,), (wanted,) = data(model.parent)
    np.save(scratch / "x.npy", x)
    run(command, "run", model, "-i", "x.npy", "-o", "y.npy", cwd=scratch)
    np.testing.assert_allclose(np.load(scratch / "y.npy"), wanted, 0, 2e-5)


def check_cmake_example(command, scratch):
    """The command's folder on PATH is all that leads CMake to trijet."""
    path = f"{command.parent}{os.pathsep}{os.environ['PATH']}"
    run("cmake", "-S", EXAMPLES / "cmake", "-B", scratch, PATH=path)
    run("cmake", "--build", scratch)
    assert "trijet" not in run("objdump", "-p", scratch / "read_digits").partition("Dynamic")[2]
    said = run(scratch / "read_digits", text=SAMPLES.read_text(), cwd="/")
    assert said == "8 of 8 images were read right\n"


def check_pkg_config(command, scratch):
    """Builds a program and a plugin, and runs both."""
    folder = library_dir(command) / "pkgconfig"
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", "trijet", PKG_CONFIG_PATH=folder))
    run("cc", EXAMPLES / "digits" / "demo.c", *flags, "-o", scratch / "demo")
    check_demo(scratch / "demo")
    plugin = scratch / "snake.so"
    run("cc", "-shared", "-fPIC", EXAMPLES / "plugin" / "plugin.c", *flags, "-o", plugin)
    assert "snake" in run(command, "explain", EXAMPLES / "plugin" / "model.tj", "--plugin", plugin)
