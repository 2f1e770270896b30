"""Writes trained models with open shapes for compare.py: each at several sizes of input.

    python pretrained.py OUT_DIR

Needs huggingface_hub and timm, and downloads the weights.
"""

from __future__ import annotations

import shutil
import sys
from pathlib import Path

import numpy as np
import timm
import torch
from huggingface_hub import hf_hub_download


def write_minilm(folder: Path) -> None:
    source = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    for batch, length in ((1, 7), (1, 45), (8, 33), (1, 400)):
        path = folder / f"minilm_{batch}x{length}.onnx"
        shutil.copyfile(source, path)
        ids = np.random.default_rng(0).integers(1000, 30000, (batch, length))
        feeds = {"attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        np.savez(path.with_suffix(".npz"), input_ids=ids, **feeds)


def write_resnet18(folder: Path) -> None:
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    torch.manual_seed(0)
    for name, shape, dynamo, open_axes in (
        ("dynamo", (1, 3, 224, 224), True, {}),
        ("traced", (1, 3, 224, 224), False, {}),
        ("open_1x224x224", (1, 3, 224, 224), False, {"x": [0, 2, 3]}),
        ("open_5x150x200", (5, 3, 150, 200), False, {"x": [0, 2, 3]}),
    ):
        path, x = folder / f"resnet18_{name}.onnx", torch.randn(shape)
        options = {"dynamo": dynamo, "dynamic_axes": open_axes or None, "verbose": False}
        torch.onnx.export(model, (x,), path, input_names=["x"], **options)
        np.savez(path.with_suffix(".npz"), x=x.numpy())


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    out = Path(sys.argv[1])
    out.mkdir(parents=True, exist_ok=True)
    write_minilm(out)
    write_resnet18(out)
