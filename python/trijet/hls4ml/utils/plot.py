"""A picture of a model's layers, drawn by Graphviz."""

import os
from typing import Any

from trijet._compile import warn
from trijet._core import Error
from trijet._model import Path


def _quoted(*lines: object) -> str:
    plain = (str(line).replace("\\", "\\\\").replace('"', '\\"') for line in lines)
    return '"' + "\\n".join(plain).replace("&", "&amp;") + '"'


def model_to_dot(
    model: Any,
    show_shapes: bool = False,
    show_layer_names: bool = True,
    show_precision: bool = False,
    rankdir: str = "TB",
    dpi: int = 96,
) -> str:
    """Text in the DOT language."""
    lines = [f"graph [rankdir={_quoted(rankdir)}, dpi={_quoted(dpi)}]", "node [shape=box]"]
    for layer in model.explain():
        label = [f"{layer['name']}: {layer['class']}" if show_layer_names else layer["class"]]
        label += [f"output: {layer['shape']}"] if show_shapes else []
        label += [f"{role}: {t}" for role, t in layer["types"].items() if show_precision]
        lines += [f"{_quoted(layer['name'])} [label={_quoted(*label)}]"]
        lines += [f"{_quoted(source)} -> {_quoted(layer['name'])}" for source in layer["inputs"]]
    return "digraph model {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def _draw(text: str, kind: str) -> bytes | None:
    import subprocess

    if kind in ("dot", "gv"):
        return text.encode()
    try:
        done = subprocess.run(["dot", f"-T{kind}"], input=text.encode(), capture_output=True)
    except FileNotFoundError:
        warn("plot_model drew nothing, since it needs Graphviz: apt install graphviz")
        return None
    if done.returncode:
        raise Error(f"Graphviz failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout


def plot_model(
    model: Any,
    to_file: Path | None = "model.png",
    show_shapes: bool = False,
    show_layer_names: bool = True,
    show_precision: bool = False,
    rankdir: str = "TB",
    dpi: int = 96,
) -> Any:
    """Writes the format that the file's name ends in; with no file, gives a notebook's image."""
    text = model_to_dot(model, show_shapes, show_layer_names, show_precision, rankdir, dpi)
    picture = _draw(text, os.path.splitext(to_file or "")[1][1:].lower() or "png")
    if picture is None or to_file is None:
        return picture and _Picture(picture)
    with open(to_file, "wb") as file:
        file.write(picture)
    return None


class _Picture:
    def __init__(self, png: bytes) -> None:
        self.data = png

    def _repr_png_(self) -> bytes:
        return self.data
