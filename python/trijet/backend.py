"""trijet as an ONNX backend: the interface of `onnx.backend.base`, which its test runner drives."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from trijet._core import Error
from trijet._extras import require
from trijet._session import InferenceSession

require("onnx", "trijet.backend")

from onnx import ModelProto, NodeProto, defs, helper  # noqa: E402
from onnx.backend.base import Backend, BackendRep, namedtupledict  # noqa: E402

TARGETS = {"CPU": "cpu", "CUDA": "cuda"}


class TrijetRep(BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self.session = session
        self._inputs = [port.name for port in session.get_inputs()]
        self._result = namedtupledict("Outputs", [port.name for port in session.get_outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a dict, a list in the order of the inputs, or one array."""
        if not isinstance(inputs, Mapping):
            arrays = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(arrays) != len(self._inputs):
                raise Error(f"the model takes {len(self._inputs)} inputs, not {len(arrays)}")
            inputs = dict(zip(self._inputs, arrays, strict=True))
        return self._result(*self.session.run(None, inputs))


class TrijetBackend(Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        """True for what needs no device. `prepare` takes "CUDA" as well."""
        return device == "CPU"

    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **options: Any) -> TrijetRep:
        """The keywords are options of `trijet.compile`."""
        if device not in TARGETS:
            raise Error(f"the device {device!r} is not available; choose CPU or CUDA")
        for tolerance in ("rtol", "atol"):  # ONNX's runner passes them on
            options.pop(tolerance, None)
        return TrijetRep(InferenceSession(model, target=TARGETS[device], **options))

    @classmethod
    def run_node(
        cls,
        node: NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        """`opset_version` is that of the node's domain; by default the newest of ONNX."""
        names = [name for name in node.input if name]
        feeds = dict(inputs if isinstance(inputs, Mapping) else zip(names, inputs, strict=True))
        ports = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for name, a in zip(feeds, map(np.asarray, feeds.values()), strict=True)
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        version = options.pop("opset_version", 1 if node.domain else defs.onnx_opset_version())
        opsets = {"": defs.onnx_opset_version(), node.domain: version}
        model = helper.make_model(
            helper.make_graph([node], "node", ports, results),
            opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()],
        )
        return cls.prepare(model, device, **options).run(feeds)


is_compatible = TrijetBackend.is_compatible
prepare = TrijetBackend.prepare
run_model = run = TrijetBackend.run_model
run_node = TrijetBackend.run_node
supports_device = TrijetBackend.supports_device
