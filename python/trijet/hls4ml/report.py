"""The reports that the vendor's tool leaves in a project."""

import json
from collections.abc import Mapping
from typing import Any

from trijet import _core
from trijet._model import Path, encoded_path


def parse_vivado_report(hls_dir: Path) -> dict[str, Any]:
    """A section for each report that is there, under hls4ml's keys."""
    return dict(json.loads(_core.project("report", encoded_path(hls_dir))))


def print_vivado_report(report_dict: Mapping[str, Any]) -> None:
    for title, section in report_dict.items():
        if isinstance(section, Mapping):
            width = max(map(len, section), default=0)
            print(title, *(f"  {k:{width}}  {v}" for k, v in section.items()), sep="\n")
        else:
            print(f"{title}: {len(section)} samples")


def read_vivado_report(hls_dir: Path, full_report: bool = False) -> None:
    """Prints them; with `full_report`, the simulations' results too."""
    report = parse_vivado_report(hls_dir)
    if not report:
        print(f"{hls_dir} has no reports: build the project first")
    for title, section in report.items():
        print_vivado_report({title: section})
        for row in section if full_report and isinstance(section, list) else ():
            print(" ", *row)


parse_catapult_report = parse_vivado_report
read_catapult_report = read_vivado_report
