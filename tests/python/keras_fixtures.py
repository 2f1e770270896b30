"""Saved Keras models with their answers. tests/cases/pack_keras.sh makes the archives."""

import atexit
import shutil
import tarfile
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

ARCHIVES = [Path(__file__).parents[1] / "cases" / f"{name}.tar.xz" for name in ("keras", "hls4ml")]


@cache
def root():
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    for path in ARCHIVES:
        with tarfile.open(path) as archive:
            archive.extractall(folder, filter="data")
    return folder


def cases(group):
    """The folders of one of traps, keras2, keras3, quantized2, quantized3 and hls4ml."""
    return sorted((root() / group).iterdir())


def model_files(case):
    names = ("model.keras", "model.h5", "whole.keras", "whole.h5", "model.json")
    return [case / name for name in names if (case / name).exists()]


def data(case):
    """The inputs and Keras's outputs, each in the model's order."""
    arrays = np.load(case / "data.npz")
    counts = {side: sum(name[0] == side for name in arrays) for side in "xy"}
    return [[arrays[f"{side}{i}"] for i in range(count)] for side, count in counts.items()]
