"""Checks that a folder under src/ includes only folders above it in this list."""

import re
import sys
from pathlib import Path

# The folders under import/ and targets/ stand side by side, and do not include each other.
ORDER = [
    "base",
    "ir",
    "ops",
    "flow",
    "passes",
    "jets",
    "codegen",
    "tune",
    "import",
    "targets",
    "driver",
    "cli",
]
SIDE_BY_SIDE = {"import", "targets"}
SOURCES = Path(__file__).parent.parent / "src"


def is_allowed(source: Path, included: Path) -> bool:
    own, other = source.parts[0], included.parts[0]
    if other not in ORDER:  # include/, runtime/, or a generated header
        return True
    if own == other and own in SIDE_BY_SIDE and len(included.parts) > 2:
        return source.parts[1] == included.parts[1]
    return ORDER.index(other) <= ORDER.index(own)


def main() -> None:
    faults = [
        f"src/{path.relative_to(SOURCES)} must not include {included}"
        for path in sorted(SOURCES.rglob("*.[ch]"))
        for included in re.findall(r'^#include "(.+)"', path.read_text(), re.MULTILINE)
        if not is_allowed(path.relative_to(SOURCES), Path(included))
    ]
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
