"""The check that folders depend one way, on small trees that break each of its rules."""

import runpy
from pathlib import Path

import pytest

FAULTS_IN = runpy.run_path(Path(__file__).parents[2] / ".ci" / "check_includes.py")["faults_in"]
FOLDERS = [
    "src/base",
    "src/ir",
    "src/driver",
    "src/targets/cpu",
    "src/targets/cuda",
    "src/targets/cuda/tiles",
    "src/targets/fpga",
    "src/targets/fpga/hls",
    "src/targets/fpga/verilog",
]


def faults_with(root, file, text):
    for folder in FOLDERS:
        (root / folder).mkdir(parents=True, exist_ok=True)
        (root / folder / "own.h").write_text("")
        (root / folder / "own.c").write_text(f"int tj_of_{Path(folder).name}(void)\n{{\n}}\n")
    (root / file).parent.mkdir(parents=True, exist_ok=True)
    (root / file).write_text(text)
    return list(FAULTS_IN(root.resolve()))


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("src/base/x.c", '#include "ir/own.h"'),
        ("src/base/x.c", "#include <ir/own.h>"),
        ("src/base/x.h", '#include "../ir/own.h"'),
        ("src/base/x.c", "extern int tj_of_ir(void);"),
        ("include/trijet/x.h", '#include "base/own.h"'),
        ("runtime/cpu/x.h", '#include "base/own.h"'),
        ("src/targets/cpu/x.c", '#include "targets/cuda/tiles/own.h"'),
        ("src/targets/cuda/tiles/x.c", '#include "targets/cuda/own.h"'),
        ("src/targets/fpga/verilog/x.c", '#include "targets/fpga/hls/own.h"'),
        ("src/driver/x.c", "int x = tj_of_cuda();"),
        ("python/extension/x.c", '#include "targets/cpu/own.h"'),
        ("src/unlisted/x.c", ""),
    ],
)
def test_a_use_against_the_order_is_found(tmp_path, file, text):
    [fault] = faults_with(tmp_path, file, text)
    assert fault.startswith(str(Path(file).parent))


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("src/ir/x.c", '#include "base/own.h"'),
        ("src/base/x.c", '/* tj_of_ir */ const char *x = "tj_of_ir";'),
        ("src/targets/new/x.c", '#include "ir/own.h"'),
        ("src/targets/fpga/new/x.c", '#include "targets/fpga/own.h"'),
        ("src/driver/targets.c", '#include "targets/cuda/own.h"'),
    ],
)
def test_a_use_along_the_order_passes(tmp_path, file, text):
    assert not faults_with(tmp_path, file, text)
