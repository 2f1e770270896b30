"""What the tests of written HLS projects share."""

import importlib.util
import os
import sys
from pathlib import Path

import pytest

os.environ.setdefault("TRIJET_PYTHON", sys.executable)
needs_headers = pytest.mark.skipif(
    not importlib.util.find_spec("hls4ml"), reason="needs the headers that hls4ml carries"
)


def write_mock_tools(folder, names=("vivado_hls", "vitis-run", "catapult", "vivado")):
    """Makes a folder, for the PATH, of programs that stand in for the vendors'."""
    folder.mkdir()
    script = Path(__file__).with_name("mock_vendor.tcl")
    for name in names:
        (folder / name).write_text(f'#!/bin/sh\nexec tclsh "{script}" "$@"\n')
        (folder / name).chmod(0o755)
    return folder
