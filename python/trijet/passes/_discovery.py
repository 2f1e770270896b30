"""Finding passes in a folder of modules, or among an object's methods."""

import importlib
import importlib.util
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from trijet._compile import warn
from trijet.passes._kinds import OptimizerPass, as_pass


def _load(file: Path, package: str | None) -> ModuleType:
    if package:
        return importlib.import_module(f"{package.rstrip('.')}.{file.stem}")
    spec = importlib.util.spec_from_file_location(f"_trijet_passes_{file.stem}", file)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def extract_optimizers_from_path(
    opt_path: str | os.PathLike[str], module_path: str | None = None, initializer: Any = None
) -> dict[str, OptimizerPass]:
    """The passes that the folder's modules define, by name, to be given to `register_pass`.

    A module NAME.py with a function register_NAME has that called with `initializer` instead.
    `module_path` is the folder's name as a package, if it is one.
    """
    found: dict[str, OptimizerPass] = {}
    for name in sorted(os.listdir(opt_path)):
        if not name.endswith(".py") or name == "__init__.py" or name.startswith("."):
            continue
        try:
            module = _load(Path(opt_path, name), module_path)
        except ImportError as error:
            warn(f"the passes of {name} are left out: {error}")
            continue
        if register := getattr(module, f"register_{name.removesuffix('.py')}", None):
            register(*([] if initializer is None else [initializer]))
            continue
        own = [x for x in vars(module).values() if getattr(x, "__module__", "") == module.__name__]
        found |= {each.get_name(): each for each in map(as_pass, own) if each}
    return found


def extract_optimizers_from_object(clazz: Any) -> dict[str, OptimizerPass]:
    """The methods that a decorator marked, by name."""
    names = [n for n in dir(clazz) if hasattr(getattr(type(clazz), n, None), "_condition")]
    passes = (as_pass(getattr(clazz, name)) for name in names)
    return {each.get_name(): each for each in passes if each}
