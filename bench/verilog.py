"""The Verilog target beside alkaid: LUTs by Yosys, the solver's time, and a clock on an iCE40.

It needs `pip install alkaid h5py`, yosys and nextpnr-ice40. Trained models are read from
$TRIJET_MODELS, and left out without it. Yosys's counts are kept by the hash of their sources.
"""

import argparse
import ctypes
import hashlib
import json
import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from alkaid.cmvm import cmvm_solve
from alkaid.codegen import RTLModel
from alkaid.trace import FVArrayInput, trace
from alkaid.trace.ops import quantize, relu

import trijet

HERE = Path(__file__).parent
MODELS = Path(os.environ.get("TRIJET_MODELS", "missing")) / "keras"
SYNTHESIS = (
    "synth_xilinx -family xcup -top model -flatten -noiopad -nodsp -nobram -nolutram -nosrl "
    "-run :map_luts; opt_expr -mux_undef; abc -lut 6; clean; tee -q -o counts.json stat -json"
)
TYPE = r"(u?)fixed<(\d+),(-?\d+)(?:,(\w+),(\w+))?>"


def random_matrix(size: int, seed: int) -> Any:
    return np.random.default_rng([size, seed]).integers(-128, 128, (size, size))


def matrix_design(weights: Any) -> str:
    size = len(weights)
    return f"""%0 = input "x" : f32[1,{size}]
%1 = cast %0 {{to = fixed<8,8>, !index = 1}}
%2 = call %1 {{!class = "Dense", !index = 2}} (
  %3 = input : fixed<8,8>[1,{size}]
  %4 = const fixed<8,8>({weights.tolist()})
  %5 = fixed_dense %3, %4 {{accum = fixed<21,21>}}
  output %5
) : fixed<21,21>[1,{size}] @"dense"
%6 = cast %2 {{to = f64}}
output %6 "y"
"""


def model_design(work: Path, name: str, weights: str | None = None) -> str:
    """Without its softmax, and with ties rounded up, for alkaid cannot round them to even."""
    config = {"HLSConfig": {"LayerType": {"Softmax": {"Skip": True}}}}
    apart = MODELS / weights if weights else None
    trijet.compile(MODELS / name, "verilog", config=config, weights=apart).save(work / name)
    return (work / name / "design.tj").read_text().replace("half_even", "half_up")


def designs(work: Path, sizes: list[int]) -> Iterator[tuple[str, str]]:
    for size in sizes:
        yield f"{size}x{size}", matrix_design(random_matrix(size, 0))
    if MODELS.is_dir():
        yield "hgq_jet_classifier", model_design(work, "hgq_jet_classifier.h5")
        yield "qkeras_3layer", model_design(work, "qkeras_3layer.json", "qkeras_3layer_weights.h5")


def peer_cast(x: Any, match: re.Match[str]) -> Any:
    signed, width, integer = not match[1], int(match[2]), int(match[3])
    overflow, rounding = "SAT" * (match[5] == "saturate"), "RND" * (match[4] == "half_up")
    return quantize(
        x, signed, integer - signed, width - integer, overflow or "WRAP", rounding or "TRN"
    )


def peer_quantizer(x: Any, name: str) -> Any:
    """An HGQ quantizer from its own file, so that alkaid gets each element's type."""
    with h5py.File(MODELS / "hgq_jet_classifier.h5") as file:
        group = file["model_weights"][name]
        signed, bits, integers = (
            np.broadcast_to(group[f"{key}:0"][0], x.shape).astype(int)
            for key in ("keep_negative", "bits", "integers")
        )
    return quantize(x, signed, integers - signed, bits - integers)


def peer_trace(design: str) -> Any:
    """The same function in alkaid's terms."""
    port = re.search(rf"f32\[1,(\d+)\]\s+%1 = cast %0 {{to = {TYPE}", design)
    assert port
    inputs = FVArrayInput(int(port[1]), solver_options={"hard_dc": -1})
    x = quantize(inputs, 1, int(port[4]) - 1, int(port[3]) - int(port[4]))
    for kind, body, name in re.findall(r'call.*?class = "(\w+)"(.*?)\n\).*?@"(\w+)"', design, re.S):
        if kind == "FixedPointQuantizer":
            x = peer_quantizer(x, name)
            continue
        constants = [
            np.array(json.loads(m[6])) * 2.0 ** (int(m[3]) - int(m[2]))
            for m in re.finditer(rf"const {TYPE}\((.*?)\)", body)
        ]
        x = x @ constants[0] if constants else x
        x = x + constants[1] if len(constants) > 1 else x
        x = relu(x) if " max " in body else x
        for cast in re.finditer(rf"to = {TYPE}(?!, !lossless)", body):
            x = peer_cast(x, cast)
    return trace(inputs, x)


def peer_levels(folder: Path) -> int:
    """Adders on the longest path. A ternary one counts once."""
    levels: dict[str, int] = {}
    for line in (folder / "logic0.v").read_text().splitlines():
        if names := re.findall(r"\bv\d+\b", line):
            before = max(levels.get(name, 0) for name in names)
            levels.setdefault(names[0], before + ("_adder" in line))
    return max(levels.values())


def count(work: Path, sources: list[Path]) -> tuple[int, int]:
    """LUTs, and positions of the carry chains."""
    version = subprocess.run(["yosys", "-V"], capture_output=True, check=True).stdout
    key = hashlib.sha256(version + b"".join(path.read_bytes() for path in sources)).hexdigest()
    folder = work / "counts" / key
    if not (folder / "counts.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        for path in sources:
            shutil.copy(path, folder)
        script = f"read_verilog -sv -DTRIJET_CARRY4 *.v; {SYNTHESIS}"
        subprocess.run(["yosys", "-qq", "-p", script], cwd=folder, check=True)
    cells = json.loads((folder / "counts.json").read_text())["design"]["num_cells_by_type"]
    luts = sum(number for cell, number in cells.items() if cell.startswith(("LUT", "$lut")))
    return luts, cells.get("CARRY4", 0)


def peer_counts(work: Path, logic: Any, cell: Path) -> list[tuple[int, int, int]]:
    """LUTs, carries and levels: with ternary adders, without, and with ours in their place."""
    rows = []
    for fuses, has_our_cells in ((True, False), (False, False), (True, True)):
        shutil.rmtree(work / "peer", ignore_errors=True)
        RTLModel(logic, work / "peer", "model", "verilog", ternary_fuse=fuses).write()
        sources = {path.name: path for path in sorted((work / "peer" / "src").rglob("*.v"))}
        if has_our_cells:
            sources |= {"ternary_adder.v": HERE / "ternary_adder.v", cell.name: cell}
        rows.append((*count(work, list(sources.values())), peer_levels(work / "peer" / "src")))
    return rows


def compile_design(work: Path, name: str, design: str, **config: Any) -> tuple[Any, Path]:
    (work / f"{name}.tj").write_text(design)
    model = trijet.compile(work / f"{name}.tj", "verilog", config=config)
    model.save(work / name)
    return model, work / name


def compare_luts(work: Path, sizes: list[int]) -> None:
    print("| Design | trijet | Estimate | alkaid | With our cells | CARRY4 | Adder levels |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    ratios = []
    for name, design in designs(work, sizes):
        model, folder = compile_design(work, name, design)
        logic = peer_trace(design)
        x = np.random.default_rng(0).integers(-128, 128, (1000, model.inputs[0].shape[-1]))
        x = (x if name[0].isdigit() else x / 32).astype(np.float32)
        assert np.array_equal(logic.predict(x), model(x)), f"{name}: the functions differ"
        estimates = json.loads((folder / "manifest.json").read_text())["estimates"]
        luts, carries = count(work, sorted((folder / "rtl").glob("*.v")))
        *settings, refitted = peer_counts(work, logic, folder / "rtl" / "model_adder.v")
        shipped = min(settings)
        ratios.append((luts / shipped[0], luts / refitted[0]))
        print(
            f"| {name} | {luts:,} | {estimates['luts']:,} | {shipped[0]:,} | {refitted[0]:,} "
            f"| {carries:,} / {shipped[1]:,} / {refitted[1]:,} "
            f"| {estimates['adder_levels']} / {shipped[2]} / {refitted[2]} |",
            flush=True,
        )
    saved = 1 - np.exp(np.log(ratios).mean(0))
    print(f"\nFewer LUTs, as a geometric mean: {saved[0]:.1%} and {saved[1]:.1%}\n")


def time_solver(work: Path, library: Path) -> None:
    root, program = HERE.parent, work / "adders.so"
    flags = [f"-I{root / 'include'}", f"-I{root / 'src'}", f"-Wl,-rpath,{library.parent}"]
    subprocess.run(
        ["cc", "-shared", "-fPIC", *flags, HERE / "adders.c", library, "-o", program], check=True
    )
    count_adders = ctypes.CDLL(str(program)).count_adders
    print("| 64x64 | Adders | Seconds | For LUTs | alkaid's adders | Its seconds |")
    print("| --- | --- | --- | --- | --- | --- |")
    for seed in range(3):
        weights, seconds, adders = random_matrix(64, seed), [], []
        for arity in (2, 3):
            start = time.process_time()
            adders.append(count_adders(weights.ctypes.data_as(ctypes.c_void_p), 64, arity))
            seconds.append(time.process_time() - start)
        start = time.process_time()
        parts = cmvm_solve(weights.astype(np.float32), hard_dc=-1, search_all_decompose_dc=False)
        spent = time.process_time() - start
        theirs = sum(op.opcode in (0, 1) for part in parts for op in part.ops)
        ours = f"{adders[0]:,} | {seconds[0]:.3f} | {seconds[1]:.3f}"
        print(f"| seed {seed} | {ours} | {theirs:,} | {spent:.2f} |")
    print()


def place_and_route(work: Path) -> None:
    """The design's inputs come from registers, as they would in use."""
    design = model_design(work, "hgq_jet_classifier.h5") if MODELS.is_dir() else None
    cases = [("8x8", matrix_design(random_matrix(8, 0))), ("hgq_jet_classifier", design)]
    print("| On an iCE40 HX8K | Asked, MHz | Met, MHz | Cycles | LUTs | Estimate |")
    print("| --- | --- | --- | --- | --- | --- |")
    for name, text, period in ((n, t, p) for n, t in cases if t for p in (10, 20)):
        _, folder = compile_design(work, "ice40", text, Part="iCE40HX8K", ClockPeriod=period)
        manifest = json.loads((folder / "manifest.json").read_text())
        widths = [manifest["ports"][side][0]["width"] for side in ("inputs", "outputs")]
        script = (
            f"read_verilog rtl/*.v pins.v; chparam -set IN {widths[0]} -set OUT {widths[1]} pins; "
            "synth_ice40 -top pins -json pins.json; tee -q -o counts.json stat -json"
        )
        shutil.copy(HERE / "pins.v", folder)
        subprocess.run(["yosys", "-qq", "-p", script], cwd=folder, check=True)
        options = (
            f"--hx8k --package ct256 --json pins.json --freq {1000 / period} --report fit.json"
        )
        subprocess.run(
            ["nextpnr-ice40", "-q", "--timing-allow-fail", *options.split()],
            cwd=folder,
            check=True,
            capture_output=True,
        )
        (clock,) = json.loads((folder / "fit.json").read_text())["fmax"].values()
        cells = json.loads((folder / "counts.json").read_text())["design"]["num_cells_by_type"]
        print(
            f"| {name} | {1000 / period:.0f} | {clock['achieved']:.1f} | {manifest['latency']} "
            f"| {cells['SB_LUT4']:,} | {manifest['estimates']['luts']:,} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["solver"], help="luts, solver, ice40")
    parser.add_argument("--sizes", type=int, nargs="*", default=[8, 16, 32])
    parser.add_argument("--build", type=Path, default=HERE.parent / "build")
    arguments = parser.parse_args()
    build = arguments.build.resolve()
    work = build / "bench-verilog"
    work.mkdir(exist_ok=True)
    if "solver" in arguments.parts:
        time_solver(work, build / "libtrijet.so")
    if "luts" in arguments.parts:
        compare_luts(work, arguments.sizes)
    if "ice40" in arguments.parts:
        place_and_route(work)


if __name__ == "__main__":
    main()
