"""torch.compile(module, backend="trijet").

AOTAutograd turns Dynamo's graph into one of ATen operators without side effects. That is split
into a core, which is compiled through ONNX, and a shell, which stays in PyTorch.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd

from trijet._core import Error
from trijet._extras import require

OPTIONS = (
    "cpu",
    "gpu",
    "plugins",
    "precision",
    "target",
    "threads",
    "tune",
    "tune_seconds",
    "tuning",
)
TUNING_MODES = ("max-autotune", "max-autotune-no-cudagraphs")


def _checked(options: Mapping[str, Any], mode: str) -> dict[str, Any]:
    if unknown := sorted(options.keys() - OPTIONS):
        raise Error(f"there is no option {unknown[0]!r}; the options are: {', '.join(OPTIONS)}")
    if mode not in ("default", "reduce-overhead", *TUNING_MODES):
        raise Error(f"there is no mode {mode!r}")
    return {"tune": mode in TUNING_MODES, **options}


def backend(
    graph: Any,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str = "default",
    name: str | None = None,
) -> Callable[..., Any]:
    """The entry point. `name` is Dynamo's, for its logs."""
    if not hasattr(torch.Tensor, "const_data_ptr"):
        raise Error(
            f"PyTorch {torch.__version__} is too old for this backend: pip install -U torch"
        )
    require("onnxscript", "torch.compile with trijet")
    from trijet._dynamo import _gradients, _onnx, _split

    settings = _checked(options or {}, mode)

    def compile_aten(aten_graph: Any, _: Sequence[Any]) -> Callable[..., Any]:
        facts = torch._guards.TracingContext.get().fw_metadata
        written = {i for i, each in enumerate(facts.input_info) if each.mutates_data}
        return _split.compiled(aten_graph, set(facts.static_input_indices) - written, settings)

    compile_graph = aot_autograd(fw_compiler=compile_aten, decompositions=_onnx.decompositions())
    return _gradients.without_gradients(graph, example_inputs, compile_graph)
