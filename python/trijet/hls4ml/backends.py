"""Back ends, as the owners of passes and flows."""

from typing import Any

from trijet import _core, passes
from trijet.hls4ml._missing import CUSTOM_LAYERS, missing
from trijet.hls4ml.utils.config import create_config


class Backend:
    def __init__(self, name: str) -> None:
        self.name: str = create_config(backend=name)["Backend"]

    def create_initial_config(self, **options: Any) -> dict[str, Any]:
        return create_config(backend=self.name, **options)

    def get_default_flow(self) -> str:
        return f"{self.name.lower()}:ip"

    def get_available_flows(self) -> list[str]:
        return passes.get_backend_flows(self.name)

    def get_valid_reuse_factors(self, n_in: int, n_out: int) -> list[int]:
        return _core.reuse_factors(n_in, n_out)

    def get_closest_reuse_factor(self, valid_rf: list[int], chosen_rf: float) -> int:
        return min(valid_rf, key=lambda factor: (abs(factor - chosen_rf), factor))

    def get_valid_conv_partition_splits(self, out_height: int, out_width: int) -> list[int]:
        return _core.reuse_factors(out_height * out_width, 1)

    def register_pass(self, name: str, opt_cls: Any, flow: str | list[str] | None = None) -> None:
        name = passes.register_pass(name, opt_cls, backend=self.name)
        for each in [flow] if isinstance(flow, str) else flow or ():
            passes.update_flow(each, add_optimizers=[name])

    register_template = staticmethod(missing("register_template", CUSTOM_LAYERS))
    register_source = staticmethod(missing("register_source", CUSTOM_LAYERS))


def get_backend(name: str) -> Backend:
    return Backend(name)


def get_available_backends() -> list[str]:
    return ["vivado", "vitis", "catapult"]
