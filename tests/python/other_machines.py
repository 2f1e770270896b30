"""Models that are built for another machine, and run under QEMU."""

import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np

WARNINGS = "-Wall -Wextra -Werror"
CORTEX_M4 = "-mcpu=cortex-m4 -mfloat-abi=hard -mfpu=fpv4-sp-d16"
DTYPES = {"bool": "?", "bf16": "u2"}


@dataclass
class Machine:
    cpu: str
    compiler: str
    qemu: str

    @property
    def is_bare(self):
        return self.cpu == "generic"


AARCH64 = "qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu "
BOARD = "qemu-system-arm -M mps2-an386 -display none -semihosting -kernel"
BOARD_START = Path(__file__).parents[2] / "examples" / "microcontroller" / "board.c"
MACHINES = {
    "neon": Machine("neon", "aarch64-linux-gnu-gcc", AARCH64 + "cortex-a53"),
    "neon-clang": Machine("neon", "clang --target=aarch64-linux-gnu", AARCH64 + "cortex-a53"),
    "neon-dotprod": Machine("neon-dotprod", "aarch64-linux-gnu-gcc", AARCH64 + "neoverse-n1"),
    "cortex-m4": Machine("generic", f"arm-none-eabi-gcc {CORTEX_M4}", BOARD),
    "cortex-m0": Machine("generic", "arm-none-eabi-gcc -mcpu=cortex-m0", BOARD),
}


def dtype_of(port):
    name = port["dtype"]
    return np.dtype(DTYPES.get(name) or f"{name[0]}{int(name[1:]) // 8}")


class ForeignModel:
    """Stands in for trijet.Model. Any warning of the C compiler is an error."""

    def __init__(self, command, machine, source, folder, *options):
        self.machine, compiler = machine, f"{machine.compiler} {WARNINGS}"
        subprocess.run(
            [command, "compile", source, "-o", folder, "--cpu", machine.cpu, *map(str, options)]
            + ["--threads", "1"] * machine.is_bare,
            env=os.environ | {"CC": unoptimized(folder.parent) if machine.is_bare else compiler},
            check=True,
        )
        self.manifest = json.loads((folder / "manifest.json").read_text())
        self.folder = (folder / self.manifest["library"]).parent
        self.outputs = [SimpleNamespace(**port) for port in self.manifest["outputs"]]
        is_late = any(port.get("late") for port in self.manifest["outputs"])
        libraries = ["./libmodel.so"]
        if machine.is_bare:
            strict = "CFLAGS=-std=c11 -Wpedantic -Wstack-usage=2560"
            self.shell("make", "-sj2", "libmodel.a", f"CC={compiler}", strict)
            libraries = ["libmodel.a", "-lm", "--specs=rdimon.specs"]
            libraries += [BOARD_START, "-Wl,--section-start=.vectors=0,-Tdata=0x21000000"]
        shutil.copy(Path(__file__).with_name("run_model.c.in"), self.folder / "run.c")
        flags = [f"-DBARE={machine.is_bare:d}", f"-DLATE={is_late:d}"]
        self.shell(*machine.compiler.split(), *flags, "run.c", *libraries, "-o", "run")

    def shell(self, *command):
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def explain(self):
        return self.manifest

    def run(self, feeds):
        def numbers(*values):
            return np.int64(values).tobytes()

        sizes, inputs = {}, b""
        for port in self.manifest["inputs"]:
            array = np.asarray(feeds[port["name"]], dtype_of(port))
            sizes |= dict(zip(port["shape"], array.shape, strict=True))
            inputs += numbers(array.nbytes) + array.tobytes()
        ports = [(len(port["shape"]), dtype_of(port)) for port in self.manifest["outputs"]]
        (self.folder / "in.bin").write_bytes(
            numbers(*(sizes[name] for name in self.manifest["symbols"]))
            + inputs
            + b"".join(numbers(rank, dtype.itemsize) for rank, dtype in ports)
        )
        self.shell(*self.machine.qemu.split(), "./run")
        with open(self.folder / "out.bin", "rb") as file:
            results = []
            for rank, dtype in ports:
                shape = np.fromfile(file, np.int64, rank)
                results.append(np.fromfile(file, dtype, shape.prod()).reshape(shape))
        return results


def unoptimized(folder):
    """For the library that a microcontroller's folder has for this machine, which is not run."""
    path = folder / "cc-O0"
    if not path.exists():
        path.write_text('#!/bin/sh\nexec cc "$@" -O0\n')
        path.chmod(0o755)
    return str(path)
