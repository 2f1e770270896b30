"""Where an installed package, or a checkout, keeps its C parts."""

import os


def include_dir() -> str:
    """The folder that holds trijet/trijet.h and trijet/plugin.h."""
    return os.path.join(os.path.dirname(library_dir()), "include")


def library_dir() -> str:
    """The folder that holds libtrijet.so, which plugins link against, and the command."""
    from _trijet_command import built_folder

    return built_folder()
