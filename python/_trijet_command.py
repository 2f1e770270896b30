"""Finds and starts the `trijet` command, which is a C program.

It lies outside the package, whose import would double the time that the command takes to start.
"""

import _signal  # type: ignore[import-not-found]  # `signal` imports `enum`, which is slow too
import os
import sys


def built_folder() -> str:
    """An editable install puts this file with what was built, apart from the package's sources."""
    here = os.path.dirname(__file__)
    installed = os.path.join(here, "trijet", "lib")
    return installed if os.path.isdir(installed) else os.path.join(os.path.dirname(here), "build")


def main() -> None:
    _signal.signal(_signal.SIGPIPE, _signal.SIG_DFL)  # Python ignores it, and exec would keep that
    os.execv(os.path.join(built_folder(), "trijet"), ["trijet", *sys.argv[1:]])
