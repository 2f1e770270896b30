"""Exports trained models from the Hugging Face hub with open shapes, for real_models.py.

Each becomes NAME.onnx, with typical inputs in NAME.npz and inputs of other sizes in NAME.other.npz.
Needs transformers and timm, and downloads the weights.
"""

from __future__ import annotations

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download

Tensors = dict[str, torch.Tensor]
OpenAxes = dict[str, dict[int, str]]
SEQUENCE = {0: "batch", 1: "length"}


class Exported(torch.nn.Module):
    """A model, called through a function from named tensors to a list of tensors."""

    def __init__(self, model: torch.nn.Module, names: list[str], call: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.names, self.call = model, names, call

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.call(**dict(zip(self.names, inputs, strict=True)))


def save_feeds(path: Path, typical: Tensors, other: Tensors) -> None:
    for suffix, feeds in ((".npz", typical), (".other.npz", other)):
        np.savez(path.with_suffix(suffix), **{name: x.numpy() for name, x in feeds.items()})


def export(
    path: Path, model: Any, call: Callable[..., Any], feeds: list[Tensors], axes: OpenAxes
) -> None:
    """The last feeds are traced: they have no size of 1, which a tracer could specialise on."""
    names, example = list(feeds[-1]), tuple(feeds[-1].values())
    module = Exported(model, names, call).eval()
    with torch.no_grad():
        torch.onnx.export(module, example, path, input_names=names, dynamic_axes=axes, dynamo=False)
    save_feeds(path, *feeds)


def tokens(batch: int, length: int, past: int = 0) -> Tensors:
    mask = torch.ones(batch, past + length, dtype=torch.int64)
    mask[1:, -2:] = 0
    return {"input_ids": torch.randint(1000, 30000, (batch, length)), "attention_mask": mask}


def write_gpt2(path: Path) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained("openai-community/gpt2")
    names = [f"past.{layer}.{part}" for layer in range(12) for part in ("key", "value")]

    def call(input_ids: Any, attention_mask: Any, position_ids: Any, **past: Any) -> Any:
        cache = transformers.DynamicCache(config=model.config)
        for layer, keys, values in zip(cache.layers, names[::2], names[1::2], strict=True):
            layer.lazy_initialization(past[keys], past[values])
            layer.keys, layer.values = past[keys], past[values]
        given = {"attention_mask": attention_mask, "position_ids": position_ids}
        logits = model(input_ids, past_key_values=cache, **given).logits
        return [logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))]

    def feeds(batch: int, length: int, past: int) -> Tensors:
        positions = torch.arange(past, past + length).repeat(batch, 1)
        cache = {name: torch.randn(batch, 12, past, 64) for name in names}
        return tokens(batch, length, past) | {"position_ids": positions} | cache

    axes = {"input_ids": SEQUENCE, "position_ids": SEQUENCE}
    axes |= {"attention_mask": {0: "batch", 1: "past + length"}}
    axes |= {name: {0: "batch", 2: "past"} for name in names}
    export(path, model, call, [feeds(1, 1, 200), feeds(2, 5, 3)], axes)


def write_bert(path: Path) -> None:
    model = transformers.AutoModel.from_pretrained("google-bert/bert-base-uncased")
    feeds = [tokens(1, 100), tokens(2, 9)]
    feeds = [f | {"token_type_ids": torch.zeros_like(f["input_ids"])} for f in feeds]
    export(path, model, lambda **f: model(**f)[:2], feeds, dict.fromkeys(feeds[0], SEQUENCE))


def write_t5(path: Path) -> None:
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small")
    feeds = [
        tokens(batch, length) | {"decoder_input_ids": tokens(batch, written)["input_ids"]}
        for batch, length, written in ((1, 70, 20), (2, 9, 5))
    ]
    axes = dict.fromkeys(feeds[0], SEQUENCE) | {"decoder_input_ids": {0: "batch", 1: "written"}}
    export(path, model, lambda **f: model(**f, use_cache=False).logits, feeds, axes)


def write_whisper(path: Path) -> None:
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained("openai/whisper-tiny")
    feeds = [
        {"input_features": torch.randn(batch, 80, 3000) / 2}
        | {f"decoder_{name}": x for name, x in tokens(batch, written).items()}
        for batch, written in ((1, 20), (2, 5))
    ]
    axes = dict.fromkeys(feeds[0], SEQUENCE) | {"input_features": {0: "batch"}}
    export(path, model, lambda **f: model(**f, use_cache=False).logits, feeds, axes)


def write_vit(path: Path) -> None:
    name = "google/vit-base-patch16-224"
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    feeds = [{"pixel_values": torch.randn(batch, 3, 224, 224)} for batch in (1, 2)]
    export(path, model, lambda **f: model(**f).logits, feeds, {"pixel_values": {0: "batch"}})


def write_detr(path: Path) -> None:
    model = transformers.AutoModelForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    shapes = ((1, 3, 480, 640), (2, 3, 130, 170))
    feeds = [{"pixel_values": torch.randn(shape)} for shape in shapes]
    axes = {"pixel_values": {0: "batch", 2: "height", 3: "width"}}
    export(path, model, lambda **f: model(**f)[:2], feeds, axes)


def write_piper(path: Path) -> None:
    """The voice as published. Its two noise scales are 0, so that engines can be compared."""
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    shutil.copyfile(hf_hub_download("rhasspy/piper-voices", voice), path)
    feeds = [
        {
            "input": torch.randint(3, 60, (1, length)),
            "input_lengths": torch.tensor([length]),
            "scales": torch.tensor([0.0, 1.0, 0.0]),
        }
        for length in (80, 13)
    ]
    save_feeds(path, *feeds)


def write(name: str, path: Path) -> None:
    torch.manual_seed(0)
    globals()[f"write_{name}"](path)
