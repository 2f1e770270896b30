"""Mapping and sweeping on two worker processes, of which one is killed midway."""

import os
import signal
import threading
import time
from pathlib import Path

import dask.array as da
import distributed
import numpy as np
import pytest
from onnx_text import normal
from small_models import network

import trijet

TAGGER = Path(__file__).parents[2] / "examples" / "tagger"
NARROW = {"LayerName": {"fc1": {"Precision": {"accum": "fixed<14,3>"}}}}


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(trijet.__file__).parents[1]), prepend=os.pathsep)
        cluster = distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options)
        with cluster, distributed.Client(cluster, set_as_default=False) as client:
            yield client


@pytest.fixture(scope="module")
def emulator():
    return trijet.compile(TAGGER / "tagger.h5", target="hls", config=NARROW, threads=2)


def killer(folder, calls):
    """A function that kills the worker which makes that call to it, counted over all workers."""
    parent = os.getpid()

    def call():
        if os.getpid() != parent:
            with open(folder / "calls", "ab", buffering=0) as file:
                file.write(b".")
                if file.tell() == calls:
                    (folder / "killed").touch()
                    os.kill(os.getpid(), signal.SIGKILL)

    return call


def test_a_worker_loads_a_model_once_and_starts_no_threads(client, emulator):
    def own_threads():
        return len(os.listdir("/proc/self/task")) - threading.active_count()

    def loaded():
        from trijet import _dask

        return [id(model) for model in _dask._loaded.values()]

    y = emulator(da.zeros((400_000, 16), chunks=(20_000, 16), dtype="f4")).sum()
    client.run(loaded)
    threads = client.run(own_threads)
    client.compute(y).result()
    first = client.run(loaded)
    client.compute(y + 1).result()
    assert max(map(len, first.values())) == 1
    assert all(
        ids == first[worker] or not first[worker] for worker, ids in client.run(loaded).items()
    )
    assert client.run(own_threads) == threads


def test_mapping_survives_a_worker(client, emulator, tmp_path):
    jets, call = np.tile(np.load(TAGGER / "samples.npy"), (30, 1)), killer(tmp_path, 15)
    x = da.from_array(jets, 256).map_blocks(lambda block: call() or block, meta=jets[:0])
    with pytest.warns(RuntimeWarning, match="Model.overflows counts them") as warned:
        got, counts = client.compute([emulator(x), emulator.overflows({"features": x})], sync=True)
        for _ in range(100):  # a worker's warning comes by another way than its results
            time.sleep(0 if warned else 0.1)
    assert (tmp_path / "killed").exists()
    with pytest.warns(RuntimeWarning):
        np.testing.assert_array_equal(got, emulator(jets))
    assert counts == emulator.overflows({"features": jets})


def test_a_sweep_survives_a_worker(client, tmp_path):
    call, samples = killer(tmp_path, 4), normal(64, 4)

    def metric(outputs, reference):
        call()
        return abs(outputs[0] - reference[0]).max()

    def findings(executor):
        options = {"precisions": [f"fixed<{width},4>" for width in range(8, 18)], "metric": metric}
        result = trijet.sweep(network(), samples, executor=executor, **options)
        return [(point.error, point.cost, point.failure) for point in result.points]

    assert findings(client.get_executor()) == findings(client) == findings(None)
    assert (tmp_path / "killed").exists()
