"""Checks that folders depend one way: each uses only those in the rows above its own.

A use is an #include, or the name of a function or an object that another folder defines, so
neither a shared header nor a declaration written by hand hides one. Uses go by name, so two things
must not share one.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Folders in one row do not use each other.
ROWS = [
    ["include/trijet", "runtime"],
    ["src/base"],
    ["src/ir"],
    ["src/flow"],
    ["src/ops"],
    ["src/passes"],
    ["src/jets"],
    ["src/codegen"],
    ["src/tune"],
    ["src/import"],
    ["src/import/config", "src/import/keras", "src/import/onnx"],
    ["src/import/keras/hdf5_reader"],
    ["src/targets/cuda/tiles", "src/targets/fpga", "src/targets/fpga/adders"],
    ["src/targets/fpga/emulator", "src/targets/fpga/rules"],
    ["src/targets/fpga/hls4ml"],
    ["src/targets/fpga/passes"],
    ["src/targets/*", "src/targets/fpga/*"],  # the targets themselves
    ["src/driver"],
    ["src/driver/report"],
    ["src/cli", "python/extension"],
]
# Outside src/targets, only these use a target: the table, and the emulator's build for the host.
MAY_NAME_TARGETS = {"src/driver/targets.c", "src/driver/emulation.c"}
# These make and run designs, whichever target writes them.
OPEN_TO_ALL = {"src/targets/fpga", "src/targets/fpga/emulator", "src/targets/fpga/passes"}

INCLUDE = re.compile(r'^\s*#\s*include\s*["<](.+?)[">]', re.MULTILINE)
TEXT = re.compile(r"""/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'""", re.DOTALL)
DEFINITION = re.compile(
    r"^(?!static|typedef|extern)\w[\w *]*[ *](\w+)(?:\([^;{]*\)\n\{|(?:\[\w*\])* =)", re.MULTILINE
)
NAME = re.compile(r"\b(?:tj|trijet|cli)_\w+")


def folder_of(file: Path) -> str:
    return "runtime" if file.parts[0] == "runtime" else file.parent.as_posix()


def row_of(folder: str) -> int | None:
    for name in (folder, folder.rpartition("/")[0] + "/*"):
        for number, row in enumerate(ROWS):
            if name in row:
                return number
    return None


def family_of(folder: str) -> str | None:
    return folder.split("/")[2] if folder.startswith("src/targets/") else None


def may_use(file: Path, other: str) -> bool:
    own = folder_of(file)
    if own == other:
        return True
    if family_of(own) and family_of(other) not in (None, family_of(own)):
        return False
    if family_of(other) and not family_of(own) and other not in OPEN_TO_ALL:
        return file.as_posix() in MAY_NAME_TARGETS
    return (row_of(other) or 0) < (row_of(own) or 0)


def included_files(root: Path, file: Path, text: str) -> Iterator[Path]:
    for name in INCLUDE.findall(text):
        for start in (file.parent, "include", "src", "runtime"):
            if (path := root / start / name).is_file():
                yield path.resolve().relative_to(root)
                break


def faults_in(root: Path) -> Iterator[str]:
    texts = {
        path.relative_to(root): path.read_text()
        for top in ("include", "runtime", "src", "python/extension")
        for path in sorted((root / top).rglob("*.[ch]"))
    }
    code = {file: TEXT.sub("", text) for file, text in texts.items()}
    homes = {
        name: file
        for file in code
        if file.suffix == ".c"
        for name in DEFINITION.findall(code[file])
    }
    for folder in sorted({folder_of(file) for file in texts}):
        if row_of(folder) is None:
            yield f"{folder} needs a row in .ci/check_includes.py"
    for file, text in texts.items():
        uses = {path.as_posix(): path for path in included_files(root, file, text)}
        if file.suffix == ".c":  # a header may declare what a later folder defines
            names = sorted(homes.keys() & NAME.findall(code[file]))
            uses |= {f"{name}, of {homes[name]}": homes[name] for name in names}
        for what, path in uses.items():
            if not may_use(file, folder_of(path)):
                yield f"{file} must not use {what}"


if __name__ == "__main__":
    sys.exit("\n".join(faults_in(Path(__file__).resolve().parent.parent)) or None)
