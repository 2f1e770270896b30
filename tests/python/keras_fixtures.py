"""Saved Keras models with their answers. tests/cases/pack_keras.sh makes the archive."""

import atexit
import shutil
import tarfile
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

ARCHIVE = Path(__file__).parents[1] / "cases" / "keras.tar.xz"


@cache
def root():
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    return folder


def cases(group):
    """The folders of one of traps, keras2, keras3, quantized2 and quantized3."""
    return sorted((root() / group).iterdir())


def model_files(case):
    names = ("model.keras", "model.h5", "whole.keras", "whole.h5", "model.json")
    return [case / name for name in names if (case / name).exists()]


def data(case):
    """The inputs and Keras's outputs, each in the model's order."""
    arrays = np.load(case / "data.npz")
    counts = {side: sum(name[0] == side for name in arrays) for side in "xy"}
    return [[arrays[f"{side}{i}"] for i in range(count)] for side, count in counts.items()]
