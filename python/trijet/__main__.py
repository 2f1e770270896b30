"""The `trijet` command, which is a C program."""

import os
import signal
import sys

from trijet._paths import library_dir


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would keep that
    os.execv(os.path.join(library_dir(), "trijet"), ["trijet", *sys.argv[1:]])


if __name__ == "__main__":
    main()
