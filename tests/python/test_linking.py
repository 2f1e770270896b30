"""Built folders in a user's own program, and on CPUs other than the one that built them."""

import os
import re
import subprocess

import numpy as np
import pytest
from other_machines import WARNINGS
from small_models import X, assert_answer, network

import trijet

STRICT = [*WARNINGS.split(), "-Wpedantic"]
BATCH = 300_000  # enough to be shared between threads

THREE_MODELS = f"""
#include <cstdio>
#include <filesystem>
#include <vector>
#include "left/left.h"
#include "right/right.h"
#include "chip/emulator/chip.h"

#define RUN(name, weights) {{                                                        \\
    name##_t *net;                                                                   \\
    name##_workspace_t *workspace;                                                   \\
    if (name##_load(weights, &net) || name##_workspace_new(net, &workspace)          \\
        || name##_run(workspace, sizes, inputs, outputs))                            \\
        return 1;                                                                    \\
    std::fwrite(y.data(), sizeof(float), y.size(), stdout); }}

int main()
{{
    const int64_t sizes[] = {{{BATCH}}};
    std::vector<float> x(4 * *sizes), y(2 * *sizes);
    const void *inputs[] = {{x.data()}};
    void *outputs[] = {{y.data()}};
    left_t *wrong;
    if (!std::fread(x.data(), sizeof(float), x.size(), stdin)
        || !left_load("right/right.weights", &wrong))
        return 1;
    RUN(left, "left/left.weights")
    RUN(right, "right/right.weights")
    RUN(chip, "chip/emulator/chip.weights")
    std::filesystem::directory_iterator threads("/proc/self/task");
    std::fprintf(stderr, "%d threads", int(std::distance(begin(threads), end(threads))));
}}
"""

IN_PLACE = """
#include <stdio.h>
#include "model.h"

int main(void)
{
    static char memory[MODEL_WORKSPACE_BYTES];
    static const float x[4 * 1000];
    static float y[2 * 1000];
    const void *inputs[] = {x};
    void *outputs[] = {y};
    const int64_t typical = 64, large = 1000;
    model_workspace_t *w;
    size_t bytes;
    puts(model_message(model_workspace_in(memory, 10, model_weights, &w)));
    puts(model_message(model_workspace_in(memory, sizeof memory, model_weights + 1, &w)));
    puts(model_message(model_workspace_in(memory, sizeof memory, model_weights + 16, &w)));
    puts(model_message(model_workspace_in(memory, sizeof memory, model_weights, &w)));
    puts(model_message(model_run(w, &large, inputs, outputs)));
    puts(model_message(model_run(w, &typical, inputs, outputs)));
    return model_workspace_bytes(&typical, &bytes) || bytes > sizeof memory;
}
"""


def shell(*command, cwd, **options):
    done = subprocess.run(command, cwd=cwd, capture_output=True, **options)
    assert done.returncode == 0, done.stderr
    return done


def test_three_models_share_one_program_and_one_pool(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", f"clang {WARNINGS}")
    trijet.compile(network(0), name="left", threads=3).save(tmp_path / "left")
    trijet.compile(network(1), name="right", cpu="generic", threads=3).save(tmp_path / "right")
    chip = trijet.compile(network(2), "hls", name="chip", threads=3)
    chip.save(tmp_path / "chip")
    stems = ["left/libleft", "right/libright", "chip/emulator/libchip"]
    for stem in stems:
        folder, _, name = stem.rpartition("/")
        assert (tmp_path / folder / "rt-pool.c").exists()
        flags = f"CFLAGS={WARNINGS} -O0"
        shell("make", "-s", f"{name}.a", "example", "CC=gcc", flags, cwd=tmp_path / folder)
        assert shell("./example", cwd=tmp_path / folder).stdout == b"output 0 starts with 0\n"
    needed = shell("readelf", "-d", "left/libleft.so", cwd=tmp_path, text=True).stdout
    assert set(re.findall(r"Shared library: \[(\w+)", needed)) <= {"libc", "libm", "libpthread"}

    (tmp_path / "all.cpp").write_text(THREE_MODELS)
    shell("c++", "-std=c++17", *STRICT, "-c", "all.cpp", cwd=tmp_path)
    x = np.random.default_rng(0).normal(size=(BATCH, 4)).astype(np.float32)
    for endings in (["a"] * 3, ["so"] * 3, ["so", "a", "so"]):
        libraries = [f"./{stem}.{ending}" for stem, ending in zip(stems, endings, strict=True)]
        shell("c++", "all.o", *libraries, "-pthread", cwd=tmp_path)
        done = shell("./a.out", cwd=tmp_path, input=x.tobytes())
        left, right, emulated = np.frombuffer(done.stdout, np.float32).reshape(3, -1, 2)
        assert_answer(left, x, seed=0)
        assert_answer(right, x, seed=1)
        np.testing.assert_array_equal(emulated, chip(x))
        assert done.stderr == b"3 threads"


def test_a_workspace_in_the_callers_memory(cli, net, tmp_path):
    cli("compile", net, "-o", "out", "--cpu", "generic", "--threads", 1)
    assert_answer(trijet.load(tmp_path / "out")(X))
    (tmp_path / "main.c").write_text(IN_PLACE)
    sources = ["main.c", *(tmp_path / "out").glob("model-*.c")]
    shell("clang", "-std=c11", *STRICT, "-DTRIJET_BARE", "-Iout", *sources, "-lm", cwd=tmp_path)
    too_small = "the memory that was given for the workspace is too small"
    assert shell("./a.out", cwd=tmp_path, text=True).stdout.splitlines() == [
        too_small,
        "the weights do not lie at a multiple of 8",
        "the weights file is damaged, or belongs to another model",
        "no error",
        too_small,
        "no error",
    ]
    symbols = shell("nm", "-u", "a.out", cwd=tmp_path, text=True).stdout
    assert not re.search("alloc|free|mmap|fopen|pthread", symbols)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_the_host_code_of_a_gpu_model_has_no_warnings(compiler, cli, net, tmp_path):
    cli("compile", net, "-o", "out", "--target", "cuda")
    sources = (tmp_path / "out").glob("*.c")
    shell(compiler, *WARNINGS.split(), "-fsyntax-only", *sources, cwd=tmp_path)


def test_fast_math_is_refused(cli, net):
    done = cli("compile", net, "-o", "out", status=1, CC="cc -ffast-math")
    assert "IEEE arithmetic" in done.stderr


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="emulates older x86 CPUs")
class TestOlderCpus:
    @pytest.fixture
    def run_on(self, command, tmp_path):
        np.save(tmp_path / "x.npy", X)

        def run(cpu, model, *options, **environment):
            """Returns the error, or else checks the answer."""
            qemu = ["qemu-x86_64", "-cpu", cpu]
            done = subprocess.run(
                [*qemu, command, "run", model, "-i", "x.npy", "-o", "y.npy", *options],
                cwd=tmp_path,
                env=os.environ | environment,
                capture_output=True,
                text=True,
            )
            assert done.returncode in (0, 1), done.stderr
            return done.stderr if done.returncode else assert_answer(np.load(tmp_path / "y.npy"))

        return run

    def test_a_shared_cache_serves_each_its_own_code(self, run_on, net, tmp_path):
        """The wrapper stands for -march=native, since QEMU's children see the real CPU."""
        wrapper = tmp_path / "native-cc"
        wrapper.write_text('#!/bin/sh\nexec cc "$@" -march=$ARCH\n')
        wrapper.chmod(0o755)
        for cpu in ("Haswell", "Nehalem"):
            assert not run_on(cpu, net, "--cpu", "generic", CC=wrapper, ARCH=cpu.lower())
        assert not run_on("Nehalem", net)

    def test_a_folder_is_refused_where_it_cannot_run(self, run_on, cli, net):
        cli("compile", net, "-o", "wide", "--cpu", "avx512")
        assert "lacks the avx512 instructions" in run_on("Haswell", "wide")
        cli("compile", net, "-o", "tuned", "--cpu", "generic", CC="cc -march=haswell")
        assert not run_on("Haswell", "tuned")
        for cpu in ("Nehalem", "Haswell,-bmi2", "Haswell,-xsave"):
            assert "-march=native" in run_on(cpu, "tuned")
