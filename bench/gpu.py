"""Times the zoo on a GPU beside torch.compile, in fp16, and checks its accuracy.

    python gpu.py OUT_DIR [--part N] [--rows NAME:BATCH ...] [--tune SECONDS]

Each part is sized for under ten minutes. Results gather in OUT_DIR, and the table shows all that
are there. Both sides have their inputs on the card, and are replayed as CUDA graphs, in turns.
"""

from __future__ import annotations

import argparse
import copy
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from zoo import ZOO

import trijet

COMMAND = os.environ.get("TRIJET_COMMAND", str(Path(__file__).parents[1] / "build" / "trijet"))
# A row with no batch is checked, and not timed.
PARTS = [
    ["product", "jet_tagger:1", "jet_tagger:4096", "jet_tagger:1048576", "svhn_cnn:1024"],
    ["particle_transformer:1", "particle_transformer:1024", "resnet18:1"],
    ["resnet50:1", "minilm_s128:1"],
    ["mobilenet_v2:1", "llama_s64:1"],
    ["bert_base_s128:1", "minilm_s128:64"],
    ["resnet50:64"],
    ["bert_base_s128:64"],
    [name for name in ZOO if ZOO[name].group != "vision" and ZOO[name].batch == 1],
    [name for name in ZOO if ZOO[name].group == "vision"],
]
MODES = {"default": None, "max-autotune": "max-autotune-no-cudagraphs"}
Result = dict[str, Any]


def build(source: Path, precision: str, tune: int = 0) -> tuple[trijet.Model, float]:
    """By the command, since a process that has used CUDA cannot tune."""
    folder = source.with_name(f"{precision}-{tune}")
    options = ["--target", "cuda", "--precision", precision]
    options += ["--tune", "--tune-seconds", str(tune)] if tune else []
    started = time.perf_counter()
    environment = os.environ | {"TRIJET_CACHE": str(source.with_name("cache"))}
    subprocess.run(
        [COMMAND, "compile", source, "-o", folder, *options], env=environment, check=True
    )
    seconds = time.perf_counter() - started
    return trijet.load(folder), seconds


def captured(call: Callable[[], object]) -> torch.cuda.CUDAGraph:
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            call()
    stream.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        call()
    return graph


def microseconds(calls: dict[str, Callable[[], object]]) -> dict[str, float]:
    """The median, over turns, of the mean of replays that follow each other."""
    graphs = {name: captured(call) for name, call in calls.items()}
    laps: dict[str, list[float]] = {name: [] for name in calls}
    replays = 20
    for _ in range(31):
        for name, graph in graphs.items():
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            graph.replay()
            start.record()
            for _ in range(replays):
                graph.replay()
            end.record()
            end.synchronize()
            laps[name].append(1e3 * start.elapsed_time(end) / replays)
    return {name: statistics.median(times) for name, times in laps.items()}


def error(got: Tensor, wanted: Tensor) -> float:
    return float((got.double() - wanted).norm() / wanted.norm())


def converted(model: nn.Module, x: Tensor, dtype: torch.dtype) -> tuple[nn.Module, Tensor]:
    model, x = copy.deepcopy(model).to("cuda", dtype), x.cuda()
    x = x.to(dtype) if x.is_floating_point() else x
    if x.dim() == 4:
        return model.to(memory_format=torch.channels_last), x.to(memory_format=torch.channels_last)
    return model, x


def export(row: str, folder: Path) -> tuple[nn.Module, Tensor, Path]:
    name, _, batch = row.partition(":")
    model, x, path = ZOO[name].model(), ZOO[name].example(int(batch or 1)), folder / "model.onnx"
    torch.onnx.export(
        model, (x,), path, dynamo=not ZOO[name].traced, external_data=False, verbose=False
    )
    return model, x, path


def model_row(row: str, folder: Path, tune: int) -> Result:
    model, x, source = export(row, folder)
    exact, exact_x = converted(model, x, torch.float64)
    half, half_x = converted(model, x, torch.float16)
    wanted, x = exact(exact_x), x.cuda()
    ours, seconds = build(source, "fp16")
    result = {"seconds": seconds, "launches": len(ours.explain()["kernels"])}
    result |= {"fp16": error(ours(x), wanted), "torch fp16": error(half(half_x), wanted)}
    if ":" not in row:
        return result | {"fp32": error(build(source, "fp32")[0](x), wanted)}
    calls: dict[str, Callable[[], object]] = {"trijet": lambda: ours(x)}
    if tune:
        tuned = build(source, "fp16", tune)[0]
        calls["tuned"] = lambda: tuned(x)
    for label, mode in MODES.items():
        peer = torch.compile(copy.deepcopy(half), mode=mode)
        calls[label] = lambda peer=peer: peer(half_x)
    return result | microseconds(calls)


def product_row(folder: Path) -> Result:
    source = folder / "product.tj"
    source.write_text(
        '%0 = input "a" : f16[4096,4096]\n%1 = input "b" : f16[4096,4096]\n'
        "%2 = matmul %0, %1\noutput %2\n"
    )
    a, b = torch.randn(2, 4096, 4096, dtype=torch.float16, device="cuda")
    torch.backends.cuda.preferred_blas_library("cublaslt")
    ours, seconds = build(source, "fp16")
    wanted = a.double() @ b.double()
    result = {"seconds": seconds, "launches": len(ours.explain()["kernels"])}
    result |= {"fp16": error(ours(a, b), wanted), "torch fp16": error(a @ b, wanted)}
    return result | microseconds({"trijet": lambda: ours(a, b), "cuBLASLt": lambda: a @ b})


def measure(row: str, out: Path, tune: int) -> None:
    import torch._inductor.config

    torch._inductor.config.freezing = True
    with tempfile.TemporaryDirectory() as name, torch.no_grad():
        folder = Path(name)
        result = product_row(folder) if row == "product" else model_row(row, folder, tune)
    (out / f"{row}.json").write_text(json.dumps(result | {"card": torch.cuda.get_device_name()}))


def speedup(result: Result) -> float | None:
    peers = [result[name] for name in (*MODES, "cuBLASLt") if name in result]
    return min(peers) / result["trijet"] if peers else None


def show(results: dict[str, Result]) -> bool:
    """Prints the table. False if an answer is too far off."""
    columns = ["trijet", "tuned", *MODES, "cuBLASLt", "speedup", "launches", "seconds"]
    columns += ["fp32", "fp16", "torch fp16"]
    print("Times are in µs; seconds are those of an untuned compile; errors are relative L2.")
    print("| Row |", " | ".join(columns), "|\n|" + " --- |" * (len(columns) + 1))
    for row, result in results.items():
        cells = [(result | {"speedup": speedup(result)}).get(name) for name in columns]
        print(f"| {row} |", " | ".join("" if c is None else f"{c:.4g}" for c in cells), "|")
    singles = [gain for row, r in results.items() if row.endswith(":1") and (gain := speedup(r))]
    if singles:
        mean = statistics.geometric_mean(singles)
        print(
            f"Batch 1, {len(singles)} rows: geometric mean {mean:.2f}x, least {min(singles):.2f}x"
        )
    wrong = [
        row
        for row, r in results.items()
        if not (r.get("fp32", 0) <= 1e-4 and r["fp16"] <= 2 * r["torch fp16"])
    ]
    print(
        "On", *{r["card"] for r in results.values()}, "- too far off:", ", ".join(wrong) or "none"
    )
    return not wrong


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--part", type=int, choices=range(1, len(PARTS) + 1))
    parser.add_argument("--rows", nargs="+")
    parser.add_argument("--tune", type=int, default=0)
    parser.add_argument("--alone", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a GPU that PyTorch can use.")
    arguments.out.mkdir(parents=True, exist_ok=True)
    if arguments.alone:
        return measure(arguments.alone, arguments.out, arguments.tune)
    every = [row for part in PARTS for row in part]
    failed = []
    # A process for each row, so that no compiler's cache or crash reaches the next.
    for row in arguments.rows or (PARTS[arguments.part - 1] if arguments.part else every):
        alone = [
            sys.executable,
            __file__,
            arguments.out,
            "--alone",
            row,
            f"--tune={arguments.tune}",
        ]
        failed += [row] * bool(subprocess.run(alone).returncode)
    paths = {row: arguments.out / f"{row}.json" for row in [*every, *(arguments.rows or [])]}
    is_right = show(
        {row: json.loads(path.read_text()) for row, path in paths.items() if path.exists()}
    )
    sys.exit(f"Failed: {', '.join(failed)}" if failed else not is_right)


if __name__ == "__main__":
    main()
