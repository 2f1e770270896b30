import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import trijet


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(10, 4)

    def forward(self, ids, mask):
        states = self.table(ids) * mask[..., None] + (ids % ids.shape[1])[..., None]
        if ids.shape[1] > 1:  # a shortcut, which changes nothing
            states = states.cumsum(1)
        if ids.shape[0] > 4 or ids.shape[0] == 1 or ids.shape[1] % 5 == 0:
            states = -states
        return {"states": states, "pooled": states.sum(1)}


def test_sizes_stay_open_as_far_as_the_traced_path_holds():
    module, ones = Encoder(), torch.ones(2, 3, dtype=torch.int64)
    example = {"mask": ones, "ids": ones}
    shapes = dict.fromkeys(example, ("batch", "length"))
    model = trijet.compile(module, example=example, shapes=shapes)
    assert [port[:2] for port in model.outputs] == [
        ("states", ("batch", "length", 4)),
        ("pooled", ("batch", 4)),
    ]
    for shape in (2, 1), (4, 7):
        feeds = {"ids": torch.randint(10, shape), "mask": torch.randint(2, shape)}
        for got, wanted in zip(model(**feeds), module(**feeds).values(), strict=True):
            np.testing.assert_allclose(got, wanted.detach(), atol=1e-5)
    for shape, size in ((5, 3), "batch"), ((1, 3), "batch"), ((2, 10), "length"):
        with pytest.raises(trijet.Error, match=f"was traced only for [^:]*{size}"):
            model(*[np.ones(shape, np.int64)] * 2)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"x": ("n", 4)}, "the inputs are: input"),
        ({"input": ("n", 5)}, r"has the shape \(3, 4\)"),
        ({"input": (3, "width")}, "static shape of 4"),
    ],
)
def test_wrong_shapes_are_named(shapes, message):
    with pytest.raises(trijet.Error, match=message):
        trijet.compile(nn.Linear(4, 2), example=torch.ones(3, 4), shapes=shapes)


SPECIAL = torch.tensor([0.0, -0.0, 1, -2.5, 1e30, torch.inf, -torch.inf, torch.nan])
OF_SPECIAL_VALUES = [torch.angle, torch.signbit, torch.expm1, torch.erfc, torch.special.erfcx] + [
    lambda x, f=f: f(x[:, None], x)
    for f in (torch.hypot, torch.fmax, torch.fmin, torch.copysign, torch.heaviside, torch.xlogy)
]


class Mistranslated(nn.Module):
    def forward(self, x, index, special):
        attend, seen = functional.scaled_dot_product_attention, torch.arange(4).outer(index[0, 0])
        return (
            functional.avg_pool2d(x, 2, divisor_override=3),
            torch.expm1(x * 1e-8) * 1e8,
            torch.log1p(x * 1e-8) * 1e8,
            torch.logaddexp(x * 200, x.flip(0) * 200),
            x.scatter_reduce(1, index, x, "mean"),
            x.scatter_reduce(1, index, x, "mean", include_self=False),
            functional.embedding_bag(index[0], x[0]),
            functional.embedding_bag(index[0, 0], x[0], torch.tensor([0, 1, 1]), mode="max"),
            functional.embedding_bag(index[1], x[0], mode="sum", padding_idx=1),
            torch.atan2(index[:, :1] - 1.0, index[:, 1:] - 1),
            torch.atan2(-x.relu(), -x.flip(0).relu()),
            torch.cat([(index + 1.0) // 0.1, (index + 1.0) % -0.1, 1 // (index + 0.1)]),
            torch.cat([(index - 2**30).div(3, rounding_mode=m) % 9 for m in ("floor", "trunc")]),
            (x * 200).logcumsumexp(1),
            x.log().sign(),
            torch.baddbmm(x.log(), x, x, beta=0, alpha=2),
            (x.double() * 0.1 - x.double() / 10) * 1e9,
            (x.relu() + 1e-9).log(),
            (index * 1.000005 - index) * 1e4,
            functional.embedding_bag(index[1], x[0, :3], mode="sum", padding_idx=-1),
            functional.logsigmoid(x * 200),
            functional.rrelu(x) + functional.rrelu(x, 0.2, 0.6),
            functional.interpolate(x[None], None, (0.7, 1.7), "bilinear", antialias=True),
            functional.interpolate(x[None], (3, 5), None, "bicubic", antialias=True),
            *functional.adaptive_max_pool2d(x, (3, 1), return_indices=True),
            functional.adaptive_avg_pool3d(x[None], (1, 3, 5)),
            *(functional.adaptive_avg_pool1d(x, count) for count in (1, 3)),
            x.cumprod(1).squeeze(1),
            torch.cdist(x, x.flip(1), 1),
            x.amax() - x.amin(),
            x.clamp(0, 1.5) * torch.arange(0.0, 4)
            + torch.arange(0, 2.0, 0.5)
            + index[0, 0].angle(),
            torch.cat([index[0, 0, :1] * 0.0, x.abs().flatten() + 1e30]).cumprod(0),
            (x.double().abs() * 5).erfc().log(),
            attend(x[None], x[None], x[None], seen > 1),
            attend(x[None], x[None], x[None], seen.log()),
            attend(x, x, x, is_causal=True),
            (attend(*[x[None].double()] * 3, scale=0.3) * 1e7).sin(),
            x.argsort(stable=True),
            torch.special.log_ndtr(x * 20),
            (x * 3).erfc().log().clamp(min=-50) / 100,
            *(f(special) for f in OF_SPECIAL_VALUES),
        )


@pytest.mark.parametrize("door", ["export", "torch.compile"])
def test_operators_that_the_exporter_gets_wrong(door):
    module, inputs = Mistranslated(), (torch.randn(2, 4, 4), torch.randint(3, (2, 3, 4)), SPECIAL)
    if door == "export":
        fast = trijet.compile(module, example=inputs)
    else:
        fast = torch.compile(module, backend="trijet")
    for got, wanted in zip(fast(*inputs), module(*inputs), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-5)


class Guarded(nn.Module):
    def forward(self, x):
        return torch.stack([x.expm1() / 10, x.erfc(), x.hypot(x.flip(1))], 1)


def test_corrected_operators_suit_hardware():
    x = torch.linspace(-3, 3, 400).view(100, 4)
    got = trijet.compile(Guarded(), example=x[:1], target="hls", samples=x.numpy())(x.numpy())
    np.testing.assert_allclose(got, Guarded()(x), atol=0.05)


class BiasedAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.bias = nn.Parameter(torch.randn(1, 2, 5, 5))
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)

    def forward(self, x):
        heads = x.view(3, 5, 2, 4).transpose(1, 2)
        mixed = functional.scaled_dot_product_attention(heads, heads, heads, self.bias)
        return self.layer(mixed.transpose(1, 2).contiguous().view(3, 5, 8))


def test_attention_with_a_learned_bias():
    module, x = BiasedAttention().eval(), torch.randn(3, 5, 8)
    np.testing.assert_allclose(trijet.compile(module, example=x)(x), module(x).detach(), atol=1e-5)


class AlwaysDropping(nn.Module):
    def forward(self, x):
        return functional.scaled_dot_product_attention(x, x, x, dropout_p=0.5)


def test_dropout_in_attention_is_not_ignored():
    with pytest.raises(trijet.Error, match="dropout_p above 0"):
        trijet.compile(AlwaysDropping(), example=torch.randn(1, 2, 5, 4))


class LastState(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.LSTM(4, 3, batch_first=True)

    def forward(self, x):
        return self.layer(x)[0][:, -1] + torch.arange(0.0, x.shape[0])[:, None]


def test_an_open_batch_of_a_recurrent_layer_may_be_one():
    module, x = LastState(), torch.randn(3, 5, 4)
    model = trijet.compile(module, example=x, shapes={"x": ("batch", 5, 4)})
    for rows in x[:1], x[1:]:
        np.testing.assert_allclose(model(rows), module(rows).detach(), atol=1e-5)


def test_tensors_as_inputs():
    model = trijet.compile(module := nn.Linear(4, 2), example=(x := torch.randn(3, 4)))
    wanted = module(x).detach()
    unaligned = torch.frombuffer(bytearray(b"\0" + x.numpy().tobytes()), dtype=x.dtype, offset=1)
    for given in (
        x,
        x.T.contiguous().T,
        unaligned.view(3, 4),
        nn.Parameter(x),
        nn.Parameter(x.T.contiguous().T),
    ):
        np.testing.assert_allclose(model(given), wanted, atol=1e-6)
    for given, message in (x.double(), "must be float32"), (x.to("meta"), "cannot be read"):
        with pytest.raises(trijet.Error, match=message):
            model(given)
