"""NVIDIA's libraries from their wheels, which lie where the system's loader does not look."""

import ctypes
import functools
import importlib.util
from pathlib import Path


@functools.cache
def preload(*names: str) -> None:
    """Loads the newest release in a wheel, if there is one, so that it is found by its name."""
    found = importlib.util.find_spec("nvidia")
    folders = found.submodule_search_locations or [] if found else []
    for name in names:
        paths = [path for top in folders for path in Path(top).glob(f"*/lib/lib{name}.so.1*")]
        if paths:
            ctypes.CDLL(str(max(paths, key=lambda path: path.name)))
