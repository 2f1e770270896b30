import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from small_models import X, assert_answer, network

import trijet


class Cache:
    """An empty cache, and a C compiler that counts the libraries it links."""

    def __init__(self, folder):
        self.root = folder / "cache"
        self.builds = self.root / "trijet-builds"
        self.log = folder / "log"
        self.log.touch()
        self.compiler = folder / "logging-cc"
        self.compiler.write_text(f'#!/bin/sh\necho "$@" >> "{self.log}"\nexec cc "$@"\n')
        self.compiler.chmod(0o755)

    def links(self):
        return sum("-shared" in line for line in self.log.read_text().splitlines())

    def entries(self):
        return sorted(self.builds.iterdir())


@pytest.fixture
def cache(tmp_path, monkeypatch):
    cache = Cache(tmp_path)
    monkeypatch.setenv("TRIJET_CACHE", str(cache.root))
    monkeypatch.setenv("CC", str(cache.compiler))
    return cache


def test_equal_contents_hit(cache, net):
    copy = net.with_name("copy.onnx")
    copy.write_bytes(net.read_bytes())
    for source in (net, copy, net.read_bytes(), network()):
        assert_answer(trijet.compile(source)(X))
    assert cache.links() == 1
    assert cache.builds.stat().st_mode & 0o077 == 0


def test_whatever_changes_the_result_misses(cache, net):
    variants = [{}, {"threads": 7}, {"cpu": "generic"}, {"name": "n"}, {"shapes": {"x": [3, 4]}}]
    for options in variants:
        assert_answer(trijet.compile(net, **options)(X))
    onnx.save(network(seed=1), net)
    assert_answer(trijet.compile(net)(X), seed=1)
    cache.compiler.write_text(cache.compiler.read_text() + "# upgraded\n")
    trijet.compile(net)
    assert cache.links() == len(variants) + 2


def test_external_data_is_part_of_the_key(cache, tmp_path):
    paths = [tmp_path / str(seed) / "m.onnx" for seed in (0, 1)]
    for seed, path in enumerate(paths):
        path.parent.mkdir()
        onnx.save(network(seed), path, save_as_external_data=True, location="w", size_threshold=0)
    assert paths[0].read_bytes() == paths[1].read_bytes()
    for seed in (0, 1, 0, 1):
        assert_answer(trijet.compile(paths[seed])(X), seed=seed)
    assert cache.links() == 2
    paths[0].with_name("w").unlink()
    for source in (paths[0], paths[0].read_bytes()):
        with pytest.raises(trijet.Error):
            trijet.compile(source)


def test_a_rebuilt_plugin_takes_effect(cache, net, tmp_path, build_plugin):
    plugin = build_plugin(tmp_path / "meddle.so")
    for _ in range(2):
        assert_answer(trijet.compile(net, plugins=[plugin])(X), squash=np.negative)
    assert cache.links() == 1
    build_plugin(plugin, "-DREPLACEMENT=TJ_ABS")
    assert_answer(trijet.compile(net, plugins=plugin)(X), squash=np.abs)
    assert_answer(trijet.compile(net)(X))


@pytest.mark.parametrize("name", ["manifest.json", "libmodel.so", "model.weights", "Makefile"])
def test_a_damaged_entry_is_rebuilt(cache, net, name):
    trijet.compile(net)
    file = cache.entries()[0] / name
    damaged = bytearray(file.read_bytes())
    damaged[len(damaged) // 2] ^= 1
    file.write_bytes(damaged)
    for _ in range(2):
        assert_answer(trijet.compile(net)(X))
    assert cache.links() == 2 and len(cache.entries()) == 1


def test_concurrent_processes_agree(cache, cli, net, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: cli("compile", net, "-o", "out"), range(4)))
    assert len(cache.entries()) == 1
    assert_answer(trijet.load(tmp_path / "out")(X))


def test_a_killed_compile_does_no_harm(cache, command, net, tmp_path):
    child = subprocess.Popen([command, "compile", net, "-o", tmp_path / "out"], process_group=0)
    while not cache.log.read_text() and child.poll() is None:
        time.sleep(0.001)
    os.killpg(child.pid, signal.SIGKILL)
    child.wait()
    (leftover,) = cache.entries()
    os.utime(leftover, (0, 0))
    assert_answer(trijet.compile(net)(X))
    assert not leftover.exists()


def test_pruning_spares_loaded_models_and_other_files(cache, monkeypatch, tmp_path):
    monkeypatch.setenv("TRIJET_CACHE_MB", "1")
    cache.root.mkdir()
    (cache.root / "mine").write_text("mine")
    models = [trijet.compile(network(seed, width=16384)) for seed in range(2)]
    assert len(cache.entries()) == 1 and (cache.root / "mine").exists()
    models[0].save(tmp_path / "out")
    assert_answer(trijet.load(tmp_path / "out")(X), width=16384)


def test_a_cache_that_others_can_write_to_is_not_used(cache, net):
    cache.builds.mkdir(parents=True)
    cache.builds.chmod(0o777)
    with pytest.warns(RuntimeWarning, match="without the cache"):
        assert_answer(trijet.compile(net)(X))
    assert cache.entries() == []


def test_cc_may_hold_several_words(cache, monkeypatch, net):
    monkeypatch.setenv("CC", f"env {cache.compiler} -DEXTRA")
    assert_answer(trijet.compile(net)(X))
    assert "-DEXTRA" in cache.log.read_text()
