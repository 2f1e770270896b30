"""A report, for a file or a notebook."""

import html
import os

from trijet._core import Error
from trijet._model import Path, encoded_path


class Report:
    """One web page that needs no other file. A notebook shows it."""

    def __init__(self, page: str) -> None:
        self.html = page

    def save(self, path: Path) -> None:
        try:
            with open(encoded_path(path), "w", encoding="utf-8") as file:
                file.write(self.html)
        except OSError as error:
            raise Error(f"cannot write {os.fspath(path)}: {error.strerror}") from error

    def _repr_html_(self) -> str:
        # The sandbox gives the page an origin of its own, so it cannot reach the notebook.
        style = "width: 100%; height: 760px; border: 0; resize: vertical"
        return (
            f'<iframe title="trijet report" sandbox="allow-scripts" style="{style}" '
            f'srcdoc="{html.escape(self.html)}"></iframe>'
        )
