"""Runs the examples of each page, in order, in a folder that holds a copy of examples/.

A block of sh or python is run. A block that names a file after its language must be a passage of
that file, or if there is none is saved as it, for a later block to use.

The Makefile's targets and pip build and test trijet itself, which is what CI does around this
test. Here a target only has to exist. The vendors' HLS tools are mocks.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import COMMAND, ROOT
from hls_support import write_mock_tools

PAGES = [
    str(path.relative_to(ROOT))
    for pattern in ("README.md", "docs/*.md", "examples/*/README.md")
    for path in sorted(ROOT.glob(pattern))
]
BLOCK = re.compile(r"^```(\S*) ?(\S*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def use_file(name, text):
    path = Path(name)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert " ".join(text.split()) in " ".join(path.read_text().split()), f"{name} lacks:\n{text}"


def run_page(page):
    text, variables = page.read_text(), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        language, name, code = block.groups()
        if name:
            use_file(name, code)
        elif language == "sh":
            subprocess.run(["bash", "-exo", "pipefail", "-c", code], check=True)
        elif language == "python":
            lines_before = "\n" * text.count("\n", 0, block.start(3))
            exec(compile(lines_before + code, page, "exec"), variables)
        else:
            assert language == "text", f"nothing checks this block of {language}:\n{code}"


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for name, path in {"include": ROOT / "include", "build": COMMAND.parent}.items():
        (tmp_path / name).symlink_to(path)
    targets = re.findall(r"^\.PHONY:.*\n", (ROOT / "Makefile").read_text(), re.MULTILINE)
    (tmp_path / "Makefile").write_text("".join(["all:\n", *targets]))
    (tmp_path / ".venv" / "bin").mkdir(parents=True)
    (tmp_path / ".venv" / "bin" / "activate").touch()
    tools = write_mock_tools(tmp_path / "tools", ["vivado_hls", "vitis-run"])
    (tools / "pip").symlink_to(shutil.which("true"))
    for folder in (Path(sys.executable).parent, COMMAND.parent, tools):
        monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    return tmp_path


@pytest.mark.parametrize("page", [page for page in PAGES if "```" in (ROOT / page).read_text()])
def test_examples_run(page, checkout):
    program = f"import test_docs; test_docs.run_page(test_docs.ROOT / {page!r})"
    subprocess.run([sys.executable, "-c", program], cwd=checkout, check=True)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_links_lead_somewhere(page):
    page = ROOT / page
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text()))
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in PAGES if page.startswith("docs/") and f"({page}" not in readme] == []
