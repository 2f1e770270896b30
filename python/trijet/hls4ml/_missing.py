"""The parts of hls4ml that trijet lacks, which say so when they are called."""

from collections.abc import Callable
from typing import Any, NoReturn

from trijet._core import Error

CUSTOM_LAYERS = "write the layer with standard ones, or add an operator in a plugin"


def missing(name: str, advice: str) -> Callable[..., NoReturn]:
    def refuse(*arguments: Any, **keywords: Any) -> NoReturn:
        raise Error(f"trijet does not have hls4ml's {name}: {advice}")

    return refuse
