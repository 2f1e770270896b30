"""Times the torch.compile backend beside eager mode, frozen Inductor, and trijet.compile.

    python torch_compile.py [NAME ...] [--threads 2]

All run in fp32 under no_grad, with seeded weights. They take turns, after a pause in which the last
one's threads go to sleep. A figure is the median call. Inductor needs a C++ compiler.
"""

from __future__ import annotations

import argparse
import copy
import functools
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import torchvision
import transformers
from torch import nn

import trijet

PAUSE, TURN, TURNS = 0.1, 0.3, 3


def tagger() -> tuple[nn.Module, torch.Tensor]:
    sizes = zip((16, 64, 32), (64, 32, 32), strict=True)
    hidden = [layer for pair in sizes for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*hidden, nn.Linear(32, 5), nn.Softmax(1)), torch.randn(1, 16)


def minilm() -> tuple[nn.Module, torch.Tensor]:
    sizes = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6}
    return transformers.BertModel(transformers.BertConfig(**sizes)), torch.randint(999, (1, 64))


def vision(name: str) -> tuple[nn.Module, torch.Tensor]:
    return torchvision.models.get_model(name), torch.randn(1, 3, 224, 224)


MODELS = {"tagger": tagger, "minilm": minilm}
MODELS |= {name: functools.partial(vision, name) for name in ("resnet18", "squeezenet1_1")}


def engines(module: nn.Module, x: torch.Tensor, threads: int) -> dict[str, Callable[[], Any]]:
    return {
        "eager": lambda: module,
        "Inductor": lambda: torch.compile(copy.deepcopy(module)),
        "trijet backend": lambda: torch.compile(copy.deepcopy(module), backend="trijet"),
        "trijet.compile": lambda: trijet.compile(module, example=x, threads=threads),
    }


def first_output(result: Any) -> torch.Tensor:
    return torch.as_tensor(result if hasattr(result, "shape") else result[0])


def take_turn(call: Callable[[Any], Any], x: torch.Tensor, times: list[float]) -> None:
    time.sleep(PAUSE)
    call(x)
    end = time.perf_counter() + TURN
    while (start := time.perf_counter()) < end:
        call(x)
        times.append(time.perf_counter() - start)


def row(name: str, threads: int) -> str:
    torch.manual_seed(0)
    torch._dynamo.reset()
    module, x = MODELS[name]()
    wanted, calls, first = first_output(module.eval()(x)), {}, {}
    for engine, make in engines(module, x, threads).items():
        start = time.perf_counter()
        calls[engine] = make()
        got = first_output(calls[engine](x))
        first[engine] = time.perf_counter() - start
        assert (got - wanted).norm() < 1e-4 * wanted.norm(), engine
    times: dict[str, list[float]] = {engine: [] for engine in calls}
    for _ in range(TURNS):
        for engine, call in calls.items():
            take_turn(call, x, times[engine])
    eager, inductor, backend, plain = (statistics.median(each) * 1e6 for each in times.values())
    cells = [f"{micros:,.1f}" for micros in (eager, inductor, backend, plain)]
    cells.append(f"{min(eager, inductor) / backend:.2f}×")
    cells += [f"{first[engine]:.1f}" for engine in ("Inductor", "trijet backend")]
    return f"| {name} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(MODELS))
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    print("| Model | Eager, µs | Inductor | trijet backend | trijet.compile ", end="")
    print("| Backend against the faster peer | First call of Inductor, s | Of the backend |")
    print("| --- |" + " ---: |" * 7)
    with torch.no_grad(), torch._inductor.config.patch(freezing=True):
        for name in options.names:
            print(row(name, options.threads), flush=True)


if __name__ == "__main__":
    main()
