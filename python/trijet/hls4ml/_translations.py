"""PyTorch operators whose usual export does not suit hls4ml's kinds of layer."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from onnxscript import opset18

aten = torch.ops.aten


def _stacked(parts: Sequence[Any]) -> Any:
    return opset18.Concat(*(opset18.Unsqueeze(part, [0]) for part in parts), axis=0)


def _rnn(activation: str) -> Callable[..., Any]:
    """The exporter unrolls it into dense layers."""

    def translate(
        x: Any,
        start: Any,
        weights: Sequence[Any],
        has_biases: bool,
        layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        batch_first: bool,
    ) -> tuple[Any, Any]:
        ways, each = 1 + bidirectional, 4 if has_biases else 2
        options = {
            "activations": [activation] * ways,
            "direction": "bidirectional" if bidirectional else "forward",
            "hidden_size": start.shape[-1],
        }
        x, states = opset18.Transpose(x, perm=[1, 0, 2]) if batch_first else x, []
        for first in range(0, layers * ways, ways):
            own = weights[first * each : (first + ways) * each]
            w, r, *biases = (_stacked(own[role::each]) for role in range(each))
            bias = opset18.Concat(*biases, axis=1) if biases else None
            state = opset18.Slice(start, [first], [first + ways])
            y, state = opset18.RNN(x, w, r, bias, None, state, **options)
            x = opset18.Reshape(opset18.Transpose(y, perm=[0, 2, 1, 3]), [0, 0, -1])
            states.append(state)
        x = opset18.Transpose(x, perm=[1, 0, 2]) if batch_first else x
        return x, opset18.Concat(*states, axis=0)

    return translate


TRANSLATIONS = {
    aten.rnn_relu.input: _rnn("Relu"),
    aten.rnn_tanh.input: _rnn("Tanh"),
}
