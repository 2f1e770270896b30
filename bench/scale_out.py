"""Times mapping and sweeping on two Dask workers of one thread each, against one such worker.

    python scale_out.py

Prints a Markdown table of the best of nine runs. The clusters take turns, and only one is up at a
time, since an idle one uses the cores too. Each starts with a run that loads the model. Each worker
makes its own events, as if it read them from storage.
"""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import trijet

EXAMPLES = Path(__file__).parents[1] / "examples"
ROWS, TURNS, RUNS, BAR = 1 << 21, 3, 3, 1.7
Work = Callable[[Client, float], Any]  # on a share of the whole job


def mapping(model: trijet.Model, samples: Any, chunks: int) -> Work:
    rows = ROWS * 16 // samples.shape[1]

    def events() -> Any:
        return np.resize(samples, (rows, samples.shape[1]))

    def work(client: Client, share: float) -> Any:
        shape = ((rows,) * int(chunks * share), samples.shape[1:])
        x = da.map_blocks(events, chunks=shape, meta=samples[:0])
        return client.compute((model(x)[:, 0] > 0.5).sum()).result()

    return work


def sweeping(source: Path, samples: Any) -> Work:
    def work(client: Client, share: float) -> Any:
        tolerances = np.geomspace(0.002, 0.2, int(18 * share))
        result = trijet.sweep(source, samples, tolerances=tolerances, executor=client)
        return [(point.error, point.cost) for point in result.points]

    return work


@contextmanager
def cluster_of(workers: int) -> Iterator[Client]:
    options: dict[str, Any] = {"host": "127.0.0.1", "dashboard_address": None}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    cluster = LocalCluster(n_workers=workers, threads_per_worker=1, **options)
    with cluster, Client(cluster) as client:
        yield client


def compare(work: Work) -> tuple[float, float]:
    answers = []
    seconds: dict[int, list[float]] = {1: [], 2: []}
    for workers in [1, 2] * TURNS:
        with cluster_of(workers) as client:
            work(client, 1 / 6)
            for _ in range(RUNS):
                start = time.perf_counter()
                answers.append(work(client, 1))
                seconds[workers].append(time.perf_counter() - start)
    if any(answer != answers[0] for answer in answers):
        sys.exit("the answers differ between runs")
    return min(seconds[1]), min(seconds[2])


def main() -> None:
    jets, digits = np.load(EXAMPLES / "tagger/samples.npy"), EXAMPLES / "digits/digits.onnx"
    pixels = np.random.default_rng(0).integers(0, 17, (1000, 64)).astype(np.float32)
    emulator = trijet.compile(EXAMPLES / "tagger/tagger.h5", target="hls")
    jobs = {
        f"Emulating the tagger on {32 * ROWS:,} events": mapping(emulator, jets, 32),
        f"The digits model on {8 * ROWS:,} images": mapping(trijet.compile(digits), pixels, 32),
        "Sweeping 18 tolerances of the digits model": sweeping(digits, pixels),
    }
    print(f"| Job | One worker | Two | Ratio (bar: {BAR}×) |\n| --- | ---: | ---: | ---: |")
    for name, work in jobs.items():
        one, two = compare(work)
        print(f"| {name} | {one:.2f} s | {two:.2f} s | {one / two:.2f}× |", flush=True)


if __name__ == "__main__":
    main()
