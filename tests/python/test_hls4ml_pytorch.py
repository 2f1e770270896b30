"""PyTorch and Brevitas modules through trijet.hls4ml."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import trijet
import trijet.hls4ml as hls4ml
from trijet.hls4ml._brevitas import to_qonnx


class Calling(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            self.add_module(name, part)

    def forward(self, x):
        return self.function(x, *self.children())


def converted(module, shape):
    config = hls4ml.utils.config_from_pytorch_model(module, shape, channels_last_conversion="off")
    return hls4ml.converters.convert_from_pytorch_model(module, hls_config=config)


def assert_predicts(model, module, x):
    wanted = torch.cat([module.eval()(one[None]).reshape(1, -1) for one in x]).detach().numpy()
    np.testing.assert_allclose(model.predict(x.numpy()), wanted, atol=0.02 * np.ptp(wanted))


@pytest.mark.parametrize(("conversion", "transposed"), [("full", False), ("internal", True)])
def test_channels_move(conversion, transposed):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv1d(2, 3, 2), nn.Sequential(nn.ReLU(), nn.MaxPool1d(2)))
    layout = {"channels_last_conversion": conversion, "transpose_outputs": transposed}
    config = hls4ml.utils.config_from_pytorch_model(module, (2, 5), "name", **layout)
    assert {"input_1", "_0", "_1_0", "_1_1"} <= config["LayerName"].keys()
    x = torch.randn(20, 2, 5)
    y = module(x).detach()
    x, y = x.mT if conversion == "internal" else x, y if transposed else y.mT
    model = hls4ml.converters.convert_from_pytorch_model(module, hls_config=config)
    wanted = y.reshape(20, -1).numpy()
    np.testing.assert_allclose(model.predict(x.numpy()), wanted, atol=0.02 * np.ptp(wanted))


def test_a_model_without_channels_keeps_its_axes():
    module = nn.Linear(4, 3)
    config = hls4ml.utils.config_from_pytorch_model(module, (5, 4))
    model = hls4ml.converters.convert_from_pytorch_model(module, hls_config=config)
    assert model.get_output_variables()[0].shape == [5, 3]


def test_layers_have_the_names_and_classes_of_hls4ml():
    def forward(x, recurrent, relu, dense):
        y, last = recurrent(functional.max_pool1d(x, 2))
        y = relu(dense(relu(y) + last.sum(0)[:, None].repeat(1, 1, 2)))
        return functional.adaptive_avg_pool1d(functional.relu(y - 0.1), 1)

    torch.manual_seed(0)
    recurrent = nn.RNN(2, 3, 2, batch_first=True, bidirectional=True)
    module = Calling(forward, rnn=recurrent, relu=nn.ReLU(), lastDense=nn.Linear(6, 4))
    model = converted(module, (3, 4))
    wanted = {"x": "Input", "max_pool1d": "Pooling1D", "rnn": "SimpleRNN", "last_dense": "Dense"}
    wanted |= dict.fromkeys(["relu", "relu_1", "relu_2"], "Activation")
    wanted |= {"add": "Merge", "adaptive_avg_pool1d": "GlobalPooling1D"}
    assert {name: model.graph[name].class_name for name in wanted} == wanted
    assert_predicts(model, module, torch.randn(20, 3, 4))


MISTRACED = {
    "divisor_override": lambda x: functional.avg_pool2d(x, 2, divisor_override=1),
    "floordiv": lambda x: x // 0.5,
    "atan2": lambda x: torch.atan2(x.relu(), -1 - x.abs()),
    "softplus": lambda x: functional.softplus(x, threshold=1.1),
    "Python value": lambda x: x * float(x.abs().max()) / 4,
    "mask": lambda x: functional.scaled_dot_product_attention(x, x, x, x[..., :1] > 0),
}


def test_what_a_tracer_gets_wrong():
    functions = [*MISTRACED.values(), lambda x: x % -2, lambda x: x.fmod(2)]
    module = Calling(lambda x: torch.cat([f(x).flatten(1) for f in functions], 1))
    torch.manual_seed(0)
    assert_predicts(converted(module, (2, 4)), module, torch.randint(-9, 9, (30, 2, 4)) / 4)


def test_a_branch_on_values_is_refused():
    with pytest.raises(trijet.Error, match="a branch or a size depends on the values"):
        converted(Calling(lambda x: x if x.sum() > 0 else -x), (4,))


def test_ports_and_weights_may_share_tensors_and_names():
    module = Calling(lambda x: (x, *[x * module.x] * 2))
    module.register_buffer("x", torch.tensor([[2.0], [3]]))
    config = hls4ml.utils.config_from_pytorch_model(module, (2, 3))
    model = hls4ml.converters.convert_from_pytorch_model(module, hls_config=config)
    x = torch.arange(-6.0, 6).view(2, 2, 3) / 4
    wanted = [y.mT.reshape(2, 6) for y in module(x)]
    np.testing.assert_allclose(model.predict(x.numpy()), wanted, atol=0.05)


def test_a_bare_encoder_layer():
    torch.manual_seed(0)
    module = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    assert_predicts(converted(module, (3, 4)), module, torch.randn(20, 3, 4))


@pytest.mark.parametrize("cause", MISTRACED)
def test_what_a_tracer_gets_wrong_is_refused_for_brevitas(cause):
    with pytest.raises(trijet.Error, match=f"Brevitas's exporter .* {cause}"):
        to_qonnx(Calling(MISTRACED[cause]), (torch.zeros(1, 2, 4),), ["x"], set())
