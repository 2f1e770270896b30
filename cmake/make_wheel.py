"""Builds the sdist, and from it a wheel that holds the libraries it needs, with their licences."""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
# The Debian package of the library that is linked statically, and so is no file in the wheel.
STATIC_PACKAGES = ["libhdf5-dev"]


def run(*words: str | Path) -> str:
    done = subprocess.run(words, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if done.returncode:
        sys.exit(done.stdout)
    return done.stdout


def tool(*words: str | Path) -> None:
    run(sys.executable, "-m", *words)


def package_of(bundled: Path) -> str:
    """auditwheel has put a hash into the library's name."""
    name = re.sub(r"-[0-9a-f]{8}(?=\.)", "", bundled.name)
    return run("dpkg-query", "--search", f"*/lib/*/{name}").partition(":")[0]


def add_licences(tree: Path) -> None:
    (metadata,) = tree.glob("*.dist-info")
    folder = metadata / "licenses"
    folder.mkdir(exist_ok=True)
    for package in [*STATIC_PACKAGES, *map(package_of, tree.glob("*.libs/*"))]:
        notice = Path("/usr/share/doc", package, "copyright").read_text()
        (folder / f"{package}.txt").write_text(notice)
        # Debian's notices refer to the longer licences, and do not quote them.
        for path in re.findall(r"/usr/share/common-licenses/[\w.-]*\w", notice):
            shutil.copy(path, folder)


def main(destination: Path) -> None:
    if not shutil.which("dpkg-query"):
        sys.exit("The licences come from Debian's packages: build the wheel on Debian or Ubuntu.")
    destination.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        tool("build", "-Ccmake.define.TRIJET_STATIC_HDF5=ON", "-o", scratch / "plain", ROOT)
        tool("auditwheel", "repair", "-w", scratch, *scratch.glob("plain/*.whl"))
        tool("wheel", "unpack", "-d", scratch / "unpacked", *scratch.glob("*.whl"))
        (tree,) = scratch.glob("unpacked/*")
        add_licences(tree)
        tool("wheel", "pack", "-d", destination, tree)
        shutil.copy(next(scratch.glob("plain/*.tar.gz")), destination)
    print(*sorted(destination.iterdir()), sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
