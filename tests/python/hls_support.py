"""What the tests of written HLS projects share."""

import importlib.util
import os
import sys

import pytest

os.environ.setdefault("TRIJET_PYTHON", sys.executable)
needs_headers = pytest.mark.skipif(
    not importlib.util.find_spec("hls4ml"), reason="needs the headers that hls4ml carries"
)
