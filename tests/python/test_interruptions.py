"""A compile that is killed, or runs out of disk, at each call that changes a file."""

import itertools
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from small_models import X, assert_answer, network

import trijet


@pytest.fixture
def earlier(tmp_path, monkeypatch, cli, net):
    """A folder with another model. From then on, CC only copies the library of `net`."""
    trijet.compile(network(seed=1)).save(tmp_path / "earlier")
    (tmp_path / "earlier" / "notes.txt").write_text("mine")
    cli("compile", net, "-o", "built")
    compiler = tmp_path / "copying-cc"
    compiler.write_text(f'#!/bin/sh\ncase "$*" in *-shared*) cp {tmp_path}/built/*.so .;; esac\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CC", str(compiler))
    monkeypatch.setenv("TRIJET_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    return tmp_path / "earlier"


@pytest.mark.parametrize("variable", ["KILL_AT", "FAIL_AT"])
def test_the_next_run_works(earlier, command, net, tmp_path, variable):
    shim, out = tmp_path / "shim.so", tmp_path / "out"
    source = Path(__file__).with_name("failing_disk.c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", shim, "-ldl"], check=True)
    for call in itertools.count(1):
        for folder in (out, tmp_path / "cache"):
            shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(earlier, out)
        done = subprocess.run(
            [command, "compile", net, "-o", out],
            env=os.environ | {"LD_PRELOAD": str(shim), variable: str(call)},
            capture_output=True,
            text=True,
        )
        if done.returncode == 0:
            break
        if variable == "KILL_AT":
            assert done.returncode == -signal.SIGKILL
        else:
            assert done.returncode == 1 and "No space left" in done.stderr
            assert_answer(trijet.load(out)(X), seed=1)
        trijet.compile(net).save(out)
        assert_answer(trijet.load(out)(X))
        assert (out / "notes.txt").read_text() == "mine"
    assert call > 30
    assert_answer(trijet.load(out)(X))
