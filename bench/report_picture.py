"""Takes the picture of the report that the docs show: ResNet-18, with seeded weights.

    PYTHONPATH=python python bench/report_picture.py [docs/report.png]

Run it on an idle machine, since the page shows measured times. Needs onnx, Pillow and chromium.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from PIL import Image

import trijet

WINDOW = (1280, 732)
SCALE = 1.5
MOST_BYTES = 200_000


class Network:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.random = np.random.default_rng(0)

    def weight(self, *shape: int) -> str:
        values = self.random.standard_normal(shape, np.float32) / np.prod(shape[1:]) ** 0.5
        name = f"weight{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(values.astype(np.float32), name))
        return name

    def layer(self, op: str, name: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def conv(self, name: str, x: str, widths: tuple[int, int], size: int, stride: int) -> str:
        """With its batch norm folded in, as exporters leave it."""
        weights = self.weight(widths[1], widths[0], size, size), self.weight(widths[1])
        return self.layer("Conv", name, x, *weights, strides=[stride] * 2, pads=[size // 2] * 4)

    def block(self, name: str, x: str, before: int, width: int) -> str:
        y = self.conv(f"{name}.conv1", x, (before, width), 3, width // before)
        y = self.conv(f"{name}.conv2", self.layer("Relu", f"{name}.relu1", y), (width, width), 3, 1)
        if before != width:
            x = self.conv(f"{name}.downsample", x, (before, width), 1, 2)
        return self.layer("Relu", f"{name}.relu2", self.layer("Add", f"{name}.add", y, x))


def resnet18() -> onnx.ModelProto:
    net = Network()
    x = net.layer("Relu", "relu", net.conv("conv1", "image", (3, 64), 7, 2))
    x = net.layer("MaxPool", "maxpool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, width in enumerate([64, 128, 256, 512], 1):
        x = net.block(f"layer{stage}.0", x, max(64, width // 2), width)
        x = net.block(f"layer{stage}.1", x, width, width)
    x = net.layer("Flatten", "flatten", net.layer("GlobalAveragePool", "avgpool", x))
    net.layer("Gemm", "fc", x, net.weight(1000, 512), net.weight(1000), transB=1)
    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 3, 224, 224])
    scores = helper.make_tensor_value_info("fc", onnx.TensorProto.FLOAT, [1, 1000])
    graph = helper.make_graph(net.nodes, "resnet18", [image], [scores], net.weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def main() -> None:
    picture = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1] / "docs/report.png"
    with tempfile.TemporaryDirectory() as folder:
        page, shot = Path(folder, "report.html"), Path(folder, "shot.png")
        trijet.compile(resnet18()).report(page, seconds=2, title="ResNet-18")
        browser = ["chromium", "--headless", "--no-sandbox", "--hide-scrollbars"]
        browser += [f"--user-data-dir={folder}/profile", f"--force-device-scale-factor={SCALE}"]
        browser += [f"--window-size={WINDOW[0]},{WINDOW[1] + 200}", f"--screenshot={shot}"]
        browser += ["--host-resolver-rules=MAP * ~NOTFOUND"]
        subprocess.run([*browser, page.as_uri()], check=True, capture_output=True)
        top = Image.open(shot).crop((0, 0, WINDOW[0] * SCALE, WINDOW[1] * SCALE)).convert("RGB")
        top.quantize(256, Image.Quantize.MEDIANCUT, kmeans=1).save(picture, optimize=True)
    size = picture.stat().st_size
    print(f"{picture}: {size // 1000} kB")
    sys.exit(f"that is over {MOST_BYTES // 1000} kB" if size > MOST_BYTES else None)


if __name__ == "__main__":
    main()
