"""`cmake --install`, the packages for CMake and pkg-config, and trijet_add_model."""

import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from conftest import COMMAND
from installations import (
    EXAMPLES,
    ROOT,
    check_cmake_example,
    check_demo,
    check_keras,
    check_pkg_config,
    library_dir,
    run,
)
from small_models import X, assert_answer, network


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The command of an installation that was moved afterwards."""
    folder = tmp_path_factory.mktemp("installed")
    run("cmake", "--install", COMMAND.parent, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved here") / "bin" / "trijet"


def test_the_installed_command_reads_keras(installed, tmp_path):
    assert library_dir(installed).is_relative_to(installed.parents[1])
    check_keras(installed, ".keras", tmp_path)


def test_the_cmake_example(installed, tmp_path):
    check_cmake_example(installed, tmp_path)


def test_pkg_config(installed, tmp_path):
    check_pkg_config(installed, tmp_path)


def test_the_package_in_a_checkout_finds_the_built_parts():
    code = "import trijet; print(trijet.include_dir(), trijet.library_dir(), sep='\\n')"
    include, library = run(sys.executable, "-c", code, PYTHONPATH=ROOT / "python").splitlines()
    assert Path(include, "trijet", "plugin.h").exists() and Path(library, "libtrijet.so").exists()
    said = run(sys.executable, "-m", "trijet", "--version", PYTHONPATH=ROOT / "python")
    assert said.startswith("trijet 0")


def test_what_is_carried_to_a_gpu_builds_and_loads_a_plugin(tmp_path):
    carried, plugin = tmp_path / "carried", tmp_path / "snake.so"
    run(ROOT / "cmake" / "carry.sh", carried)
    flags = "-shared", "-fPIC", f"-I{ROOT / 'include'}", f"-L{carried}", "-ltrijet"
    run("cc", EXAMPLES / "plugin" / "plugin.c", *flags, "-o", plugin)
    opt = carried / "trijet", "opt", EXAMPLES / "plugin" / "model.tj", "--flow", "jets"
    assert "snake" in run(*opt, "--plugin", plugin, LD_LIBRARY_PATH=carried)


def test_a_reader_of_hdf5_that_cannot_start_is_named(installed, tmp_path):
    prefix = shutil.copytree(installed.parents[1], tmp_path / "copy", symlinks=True)
    command = prefix / "bin" / "trijet"
    reader = library_dir(command) / "trijet-hdf5"
    explain = command, "explain", EXAMPLES / "tagger" / "tagger.h5"
    reader.write_bytes(reader.read_bytes().replace(b"libhdf5", b"libgone"))
    assert "error while loading shared libraries: libgone" in run(
        *explain, succeeds=False, TRIJET_CACHE=tmp_path / "cache"
    )
    reader.unlink()
    assert f"{reader}: No such file" in run(
        *explain, succeeds=False, TRIJET_CACHE=tmp_path / "cache"
    )


def test_a_build_that_lacks_libraries_prints_the_lines_that_install_them(tmp_path):
    for module in ("libprotobuf-c", "jansson", "libxxhash", "yaml-0.1", "cmocka"):
        (tmp_path / f"{module}.pc").write_text("Name: it\nDescription: it\nVersion: 1\n")
    configure = "cmake", "-S", ROOT, "-B", tmp_path / "build"
    said = run(*configure, succeeds=False, PKG_CONFIG_LIBDIR=tmp_path, PKG_CONFIG_PATH="")
    assert " sudo apt install libzip-dev libhdf5-dev\n" in said
    assert " conda install -c conda-forge libzip hdf5\n" in said


def configure(project, lines, *options, succeeds=True):
    """Against the checkout's build folder, which is a package too."""
    head = "cmake_minimum_required(VERSION 3.20)\nproject(user C)\nfind_package(trijet REQUIRED)\n"
    (project / "CMakeLists.txt").write_text(head + lines)
    found = f"-Dtrijet_DIR={COMMAND.parent}/cmake/trijet"
    return run(
        "cmake", "-S", project, "-B", project / "the build", found, *options, succeeds=succeeds
    )


TWO_MODELS = """
add_executable(both both.c)
target_link_libraries(both m)
trijet_add_model(both "first model.onnx" NAME first SHAPE x=3,4 THREADS 2)
trijet_add_model(shared_model second.onnx SHAPE x=3,4 THREADS ${THREADS} CPU generic)
target_link_libraries(both shared_model)
"""
BOTH = """
#include <stdio.h>
#include "first.h"
#include "model.h"
#define RUN(name, path) { \\
    name##_t *net; name##_workspace_t *space; float y[6]; \\
    if (name##_load(path, &net) || name##_workspace_new(net, &space) \\
        || name##_run(space, 0, (const void *[]){x}, (void *[]){y})) return 1; \\
    for (int i = 0; i < 6; i++) printf("%.9g ", y[i]); }
int main(void) {
    float x[12];
    for (int i = 0; i < 12; i++) if (scanf("%f", &x[i]) != 1) return 1;
    RUN(first, FIRST_WEIGHTS_PATH) RUN(model, MODEL_WEIGHTS_PATH)
}
"""


def assert_both_answer(seeds, *program):
    answers = run(*program, text=" ".join(map(str, X.flat)), cwd="/").split()
    for y, seed in zip(np.float32(answers).reshape(2, 3, 2), seeds, strict=True):
        assert_answer(y, seed=seed)


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_models_are_built_again_when_they_change(generator, tmp_path):
    project = tmp_path / "my project"
    project.mkdir()
    build, data = project / "the build", project / "onnx::W 1;$(x)#=%.data"

    def save_first(seed, folder):
        options = {"save_as_external_data": True, "location": data.name, "size_threshold": 0}
        onnx.save(network(seed), folder / "first model.onnx", **options)

    def assert_builds(compiled, seeds):
        said = run("cmake", "--build", build)
        assert {n for n in ("first", "model") if f"Compiling the model {n}" in said} == compiled
        assert_both_answer(seeds, build / "both")

    (project / "both.c").write_text(BOTH)
    save_first(0, project)
    onnx.save(network(1), project / "second.onnx")
    configure(project, TWO_MODELS, "-G", generator, "-DTHREADS=1")
    assert_builds({"first", "model"}, (0, 1))
    assert_builds(set(), (0, 1))

    save_first(2, tmp_path)
    shutil.copyfile(tmp_path / data.name, data)
    assert_builds({"first"}, (2, 1))
    onnx.save(network(3), project / "second.onnx")
    assert_builds({"model"}, (2, 3))
    configure(project, TWO_MODELS, "-DTHREADS=2")
    assert_builds({"model"}, (2, 3))


def test_the_library_and_a_plugin_as_targets(tmp_path):
    lines = f"""
    add_executable(demo "{EXAMPLES}/digits/demo.c")
    add_library(snake MODULE "{EXAMPLES}/plugin/plugin.c")
    target_link_libraries(demo trijet::trijet)
    target_link_libraries(snake trijet::trijet)
    trijet_add_model(demo "{EXAMPLES}/plugin/model.tj" PLUGIN snake)
    """
    configure(tmp_path, lines, "-GNinja")
    build = tmp_path / "the build"
    run("cmake", "--build", build)
    check_demo(build / "demo")
    assert "snake" in run(COMMAND, "explain", build / "trijet-models" / "demo.model")


WRONG_CALLS = {
    "give each a NAME": "trijet_add_model(app a.onnx)\ntrijet_add_model(app b.onnx)",
    "INTERFACE_TRIJET_NAME_model": "trijet_add_model(app a.onnx)\ntrijet_add_model(b b.onnx)\n"
    "target_link_libraries(app b)",
    "unknown arguments: THREAD;1": "trijet_add_model(app a.onnx THREAD 1)",
}


def test_wrong_calls_are_refused(tmp_path):
    (tmp_path / "app.c").touch()
    configure(tmp_path, "")
    for message, lines in WRONG_CALLS.items():
        assert message in configure(tmp_path, f"add_executable(app app.c)\n{lines}", succeeds=False)


def test_a_cross_build_uses_the_compiler_of_the_project(tmp_path):
    (tmp_path / "both.c").write_text(BOTH)
    for seed, name in enumerate(["first model.onnx", "second.onnx"]):
        onnx.save(network(seed), tmp_path / name)
    toolchain = "-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc"
    assert "needs CPU" in configure(tmp_path, TWO_MODELS, *toolchain, succeeds=False)
    configure(tmp_path, TWO_MODELS.replace("THREADS 2", "CPU neon"), *toolchain, "-DTHREADS=1")
    build = tmp_path / "the build"
    run("cmake", "--build", build)
    assert_both_answer((0, 1), "qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", build / "both")
