"""Starts the `trijet` command, which is a C program.

It lies outside the package, whose import would double the time that the command takes to start.
"""

import _signal  # type: ignore[import-not-found]  # `signal` imports `enum`, which is slow too
import os
import sys


def main() -> None:
    _signal.signal(_signal.SIGPIPE, _signal.SIG_DFL)  # Python ignores it, and exec would keep that
    program = os.path.join(os.path.dirname(__file__), "trijet", "lib", "trijet")
    os.execv(program, ["trijet", *sys.argv[1:]])
