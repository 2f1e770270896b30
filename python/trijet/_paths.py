"""Where an installed package keeps its C parts."""

import os


def include_dir() -> str:
    """The folder that holds trijet/trijet.h and trijet/plugin.h."""
    return os.path.join(os.path.dirname(__file__), "include")


def library_dir() -> str:
    """The folder that holds libtrijet.so, which plugins link against, and the command."""
    return os.path.join(os.path.dirname(__file__), "lib")
