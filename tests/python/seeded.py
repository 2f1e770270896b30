"""Random data that is the same whichever tests ran before, and on whichever worker."""

import sys
import zlib

import numpy as np

RNG = np.random.default_rng(0)


def start_from(name):
    """conftest.py calls this before each module, fixture and test."""
    seed = zlib.crc32(name.encode())
    RNG.bit_generator.state = np.random.default_rng(seed).bit_generator.state
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
