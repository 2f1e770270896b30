"""Checks and times trained models with open shapes beside onnxruntime, and gpt2 as it generates.

    python real_models.py FOLDER [NAME ...] [--threads 2] [--cpu-time]

Models that FOLDER lacks are first exported into it, by hub_models.py. Each is compiled once, and
checked at two sizes of input. Ratio is onnxruntime's median time over trijet's.
"""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime

import trijet

NAMES = ["gpt2", "bert", "t5", "whisper", "vit", "detr", "piper"]
PAUSE = 0.1  # lets the other engine's threads go to sleep
TOLERANCE = 1e-4
PROMPT = [464, 2106, 286, 262, 3303, 6140, 351]
NEW_TOKENS = 64
Feeds = dict[str, np.ndarray]
Run = Callable[[Feeds], list[np.ndarray]]


def load_engines(path: Path, threads: int) -> list[Run]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return [trijet.compile(path, threads=threads).run, partial(session.run, None)]


def largest_error(engines: list[Run], feeds: Feeds) -> float:
    """The relative L2 error of the worst output; infinite if shapes differ."""
    ours, theirs = (run(feeds) for run in engines)
    errors = [
        np.linalg.norm(x - y) / np.linalg.norm(y) if x.shape == y.shape else np.inf
        for x, y in zip(ours, theirs, strict=True)
    ]
    return float(np.max(errors))


def generate(run: Run, example: Feeds) -> list[int]:
    """Greedy decoding, from an empty cache."""
    cache = {name: x[:, :, :0] for name, x in example.items() if name.startswith("past.")}
    tokens, seen = list(PROMPT), 0
    for _ in range(NEW_TOKENS):
        step = {
            "input_ids": np.array([tokens[seen:]]),
            "attention_mask": np.ones((1, len(tokens)), np.int64),
            "position_ids": np.arange(seen, len(tokens))[None],
        }
        logits, *present = run(step | cache)
        cache, seen = dict(zip(cache, present, strict=True)), len(tokens)
        tokens.append(int(logits[0, -1].argmax()))
    return tokens


def timing_cells(jobs: list[Callable[[], object]], options: argparse.Namespace) -> str:
    clock = time.process_time if options.cpu_time else time.perf_counter
    times: list[list[float]] = [[] for _ in jobs]
    for _ in range(options.rounds):
        for job, taken in zip(jobs, times, strict=True):
            time.sleep(PAUSE)
            spent = 0.0
            while spent < options.seconds:
                start = clock()
                job()
                taken.append(clock() - start)
                spent += taken[-1]
    ours, theirs = (1000 * statistics.median(taken) for taken in times)
    return f"{ours:,.1f} | {theirs:,.1f} | {theirs / ours:.2f}"


def report(name: str, options: argparse.Namespace) -> bool:
    """Prints a model's rows, and says whether the engines agree."""
    path = options.folder / f"{name}.onnx"
    if not path.with_suffix(".other.npz").exists():
        import hub_models

        hub_models.write(name, path)
    engines = load_engines(path, options.threads)
    typical, other = (dict(np.load(path.with_suffix(s))) for s in (".npz", ".other.npz"))
    error = np.max([largest_error(engines, feeds) for feeds in (other, typical)])
    shape = " × ".join(map(str, next(iter(typical.values())).shape))
    cells = timing_cells([partial(run, typical) for run in engines], options)
    print(f"| {name}, {shape} | {cells} | {error:.0e} |", flush=True)
    agree = bool(error < TOLERANCE)
    if name == "gpt2":
        jobs: list[Callable[[], object]] = [partial(generate, run, typical) for run in engines]
        are_same = jobs[0]() == jobs[1]()
        verdict = "same tokens" if are_same else "other tokens"
        print(f"| gpt2, {NEW_TOKENS} tokens | {timing_cells(jobs, options)} | {verdict} |")
        agree &= are_same
    return agree


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--seconds", type=float, default=0.3, help="the length of a turn")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, on 1 thread")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    print("| Model, first input | trijet, ms | onnxruntime | Ratio | Error |")
    print("| --- |" + " ---: |" * 4)
    failures = [name for name in options.names if not report(name, options)]
    if failures:
        raise SystemExit(f"the engines disagree on {', '.join(failures)}")


if __name__ == "__main__":
    main()
