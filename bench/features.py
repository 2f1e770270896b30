"""Times each feature through each interface, and again on a job ten times the size.

    python features.py [WORD ...] [--build FOLDER]

Prints CPU time and peak resident memory at the usual size, and by what factors they grow with ten
times the layers, the weights, the pixels or the samples. WORDs pick rows by their names. Each
figure is from a new process on one thread, and counts the C compiler. The command's time is the
whole process's; in C and Python it is the call's alone. A time under 0.3 s is the least of three.
Needs onnx, keras and NVRTC.
"""

from __future__ import annotations

import argparse
import importlib.util
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

ROOT = Path(__file__).resolve().parent.parent
CLASSES = 10


@dataclass(frozen=True)
class Job:
    """Residual convolutions on a square image, then pooling and a dense layer."""

    layers: int
    channels: int
    side: int
    samples: int

    def grown(self, axis: str) -> Job:
        factor = 10**0.5 if axis in ("channels", "side") else 10
        return replace(self, **{axis: round(getattr(self, axis) * factor)})


AXES = {"layers": "Deeper", "channels": "Wider", "side": "Larger image", "samples": "More samples"}
MODEL_AXES = ("layers", "channels", "side")
NETWORK = Job(layers=4, channels=64, side=28, samples=2)
DESIGN = Job(layers=2, channels=6, side=12, samples=2000)
STATED = {"Model": {"Precision": "fixed<16,6>", "ReuseFactor": 1}}


@dataclass(frozen=True)
class Row:
    feature: str
    interface: str
    text: str  # the arguments of the command or of features.c, or a statement
    job: Job = NETWORK
    axes: tuple[str, ...] = MODEL_AXES
    needs: str = ""  # a command to run first, once for each job
    is_cold: bool = False


BUILD = "compile model.onnx --threads 1 -o built"
BUILD_CUDA = "compile model.onnx --target cuda --gpu sm_90a -o cuda"
BUILD_HLS = "compile model.onnx --target hls --config stated.json --threads 1 -o hls"
COMPILES = {
    "command": BUILD,
    "C": "compile model.onnx",
    "Python": "trijet.compile('model.onnx', threads=1)",
}
RUNS = {
    "command": "run {folder} -i x.npy -o y.npy",
    "C": "run {folder} {samples}",
    "Python": "numpy.save('y.npy', trijet.load('{folder}')(numpy.load('x.npy')))",
}
ROWS = [
    Row("Import ONNX", "command", "opt model.onnx"),
    Row("Import Keras", "command", "opt model.keras"),
    *(
        Row(f"Flow `{flow}`", "command", f"opt model.onnx --flow {flow}")
        for flow in ("optimize", "jets", "cpu:compile", "cuda:compile")
    ),
    *(Row("Compile, cold", door, text, is_cold=True) for door, text in COMPILES.items()),
    *(Row("Compile, cached", door, text, needs=BUILD) for door, text in COMPILES.items()),
    Row("Compile for cuda, cold", "command", BUILD_CUDA, is_cold=True),
    Row("Compile for cuda, cached", "command", BUILD_CUDA, needs=BUILD_CUDA),
    Row("Explain", "command", "explain built", needs=BUILD),
    Row("Check", "command", "check model.onnx --threads 1 -i x.npy", axes=(*AXES,), needs=BUILD),
    Row("Load", "C", "load built", needs=BUILD),
    Row("Load", "Python", "trijet.load('built')", needs=BUILD),
    *(
        Row("Run", door, text.replace("{folder}", "built"), axes=(*AXES,), needs=BUILD)
        for door, text in RUNS.items()
    ),
    Row("Flow `fpga:fixed`", "command", "opt model.onnx --target hls --flow fpga:fixed", DESIGN),
    Row(
        "Precision search",
        "command",
        "opt model.onnx --target hls --samples x.npy --flow fpga:fixed",
        DESIGN,
        (*AXES,),
    ),
    Row("Write HLS", "command", BUILD_HLS, DESIGN, is_cold=True),
    Row("Write Verilog", "command", BUILD_HLS.replace("hls", "verilog"), DESIGN, is_cold=True),
    *(
        Row("Emulate", door, text.replace("{folder}", "hls"), DESIGN, (*AXES,), BUILD_HLS)
        for door, text in RUNS.items()
    ),
]
TIMED_PYTHON = """
import resource, numpy, trijet
def used(): return sum(sum(resource.getrusage(who)[:2]) for who in (0, -1))
start = used()
{}
print("timed", used() - start)
"""


def write_onnx(job: Job, path: Path) -> None:
    rng = np.random.default_rng(0)
    nodes: list[onnx.NodeProto] = []
    constants: list[TensorProto] = []

    def add(operator: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(operator, inputs, [f"t{len(nodes)}"], **attributes))
        return str(nodes[-1].output[0])

    def weights(*shape: int) -> str:
        values = rng.normal(size=shape) / np.sqrt(np.prod(shape[1:]) * job.layers)
        constants.append(numpy_helper.from_array(values.astype("f"), f"w{len(constants)}"))
        return str(constants[-1].name)

    x = add("Conv", add("Transpose", "x", perm=[0, 3, 1, 2]), weights(job.channels, 3, 1, 1))
    for _ in range(job.layers):
        y = add("Conv", x, weights(job.channels, job.channels, 3, 3), pads=[1] * 4)
        x = add("Relu", add("Add", x, y))
    x = add("Flatten", add("GlobalAveragePool", x))
    x = add("Gemm", x, weights(CLASSES, job.channels), transB=1)
    shapes: dict[str, list[str | int]] = {
        "x": ["batch", job.side, job.side, 3],
        x: ["batch", CLASSES],
    }
    ports = [helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in shapes.items()]
    graph = helper.make_graph(nodes, "features", ports[:1], ports[1:], constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


def write_keras(job: Job, path: Path) -> None:
    os.environ.setdefault("KERAS_BACKEND", "torch")
    import keras

    image = keras.Input((job.side, job.side, 3))
    x = keras.layers.Conv2D(job.channels, 1)(image)
    for _ in range(job.layers):
        y = keras.layers.Conv2D(job.channels, 3, padding="same")(x)
        x = keras.layers.ReLU()(keras.layers.Add()([x, y]))
    scores = keras.layers.Dense(CLASSES)(keras.layers.GlobalAveragePooling2D()(x))
    keras.Model(image, scores).save(path)


class Bench:
    """A folder and a cache for each job, and the commands that have run there."""

    def __init__(self, build: Path, scratch: Path) -> None:
        self.scratch, self.helper, self.command = scratch, scratch / "features", build / "trijet"
        self.done: set[tuple[Job, str]] = set()
        flags = ["-O2", f"-I{ROOT}/include", f"-L{build}", f"-Wl,-rpath,{build}", "-ltrijet"]
        subprocess.run(["cc", ROOT / "bench/features.c", *flags, "-o", self.helper], check=True)
        wheels = importlib.util.find_spec("nvidia")
        roots = (wheels.submodule_search_locations or []) if wheels else []
        folders = [str(p.parent) for root in roots for p in Path(root).glob("*/lib/libnvrtc.so*")]
        self.environment = os.environ | {
            "LD_LIBRARY_PATH": ":".join([*folders, os.environ.get("LD_LIBRARY_PATH", str(build))]),
            "PYTHONPATH": str(ROOT / "python"),
            "OPENBLAS_NUM_THREADS": "1",
        }

    def folder_of(self, job: Job) -> Path:
        folder = self.scratch / f"{job.layers}_{job.channels}_{job.side}_{job.samples}"
        if not folder.exists():
            folder.mkdir()
            write_onnx(job, folder / "model.onnx")
            shape = (job.samples, job.side, job.side, 3)
            np.save(folder / "x.npy", np.random.default_rng(1).random(shape, dtype="f"))
            config = {"IOType": "io_stream", "HLSConfig": STATED}
            (folder / "stated.json").write_text(json.dumps(config))
        return folder

    def measure(self, row: Row, job: Job) -> tuple[float, float]:
        """Returns seconds and megabytes."""
        folder, text = self.folder_of(job), row.text.format(samples=job.samples)
        if "model.keras" in text and not (folder / "model.keras").exists():
            write_keras(job, folder / "model.keras")
        if row.needs and (job, row.needs) not in self.done:
            self.measure(Row("", "command", row.needs), job)
        if row.is_cold:
            shutil.rmtree(folder / "cache", ignore_errors=True)
        command: dict[str, list[str | Path]] = {
            "command": [self.command, *shlex.split(text)],
            "C": [self.helper, *shlex.split(text)],
            "Python": [sys.executable, "-c", TIMED_PYTHON.format(text)],
        }
        ran = subprocess.run(
            [self.helper, "measure", *command[row.interface]],
            cwd=folder,
            env=self.environment | {"TRIJET_CACHE": str(folder / "cache")},
            capture_output=True,
            text=True,
        )
        if ran.returncode:
            sys.exit(f"{text}, on {job}: {ran.stderr}")
        self.done.add((job, text))
        *_, seconds, kibibytes = ran.stdout.split()
        timed = re.match(r"timed (\S+)", ran.stdout)
        return float(timed[1] if timed else seconds), float(kibibytes) * 1024e-6

    def best(self, row: Row, job: Job) -> tuple[float, float]:
        """Page faults make a short time erratic."""
        first = self.measure(row, job)
        return min([first, *(self.measure(row, job) for _ in range(2 if first[0] < 0.3 else 0))])

    def line(self, row: Row) -> str:
        seconds, megabytes = self.best(row, row.job)
        cells = [row.feature, row.interface, f"{seconds * 1e3:,.1f}", f"{megabytes:.0f}"]
        for axis in AXES:
            grown = self.best(row, row.job.grown(axis)) if axis in row.axes else None
            cells.append(f"{grown[0] / seconds:.1f}, {grown[1] / megabytes:.1f}" if grown else "")
        return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    options = parser.parse_args()
    print("| Feature | Interface | ms | MB |", " | ".join(AXES.values()), "|")
    print("| --- | --- |" + " ---: |" * (2 + len(AXES)))
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options.build.resolve(), Path(scratch))
        for row in ROWS:
            if not options.words or any(word in row.feature for word in options.words):
                print(bench.line(row), flush=True)


if __name__ == "__main__":
    main()
