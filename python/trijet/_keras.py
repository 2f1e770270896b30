"""Live Keras models come in as the files that Keras itself saves."""

import os
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from trijet._core import Error


def _save(model: Any, folder: str) -> str:
    packages = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    version = getattr(sys.modules.get("keras"), "__version__", "2") if "keras" in packages else "2"
    if version.startswith("2"):  # its newer format cannot hold the quantizers of QKeras
        path = os.path.join(folder, "model.h5")
        model.save(path, include_optimizer=False)
    else:
        path = os.path.join(folder, "model.keras")
        model.save(path)
    return path


@contextmanager
def saved(model: Any) -> Iterator[str]:
    """A temporary file of the model."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            with warnings.catch_warnings(
                action="ignore"
            ):  # they are about a file the user never sees
                path = _save(model, folder)
        except Exception as error:  # saving runs the user's code, which may raise anything
            raise Error(f"Keras could not save the model: {error}") from error
        yield path
