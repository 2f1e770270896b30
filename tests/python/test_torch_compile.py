import copy
import gc
import io
import multiprocessing
import threading
import tomllib
import weakref
from importlib.metadata import entry_points

import numpy as np
import pytest
import torch
from conftest import ROOT
from torch import nn

import trijet
from trijet._dynamo import _variants


@pytest.fixture(autouse=True)
def builds(monkeypatch):
    """Weak references to the models that were built."""
    found, build = [], _variants._build

    def counted(*arguments):
        found.append(weakref.ref(model := build(*arguments)))
        return model

    monkeypatch.setattr(_variants, "_build", counted)
    torch._dynamo.reset()
    torch.manual_seed(0)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with torch.no_grad():
        yield found
    torch.set_num_threads(threads)


def compiled(function, **options):
    return torch.compile(function, backend="trijet", **options)


def agree(fast, eager, *inputs, **tolerances):
    got = fast(*inputs)
    torch.testing.assert_close(got, eager(*inputs), **tolerances)
    return got


def dense():
    return nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.ReLU()).eval()


X = torch.linspace(-2, 2, 12).reshape(3, 4)


def test_a_checkout_has_the_entry_point_of_the_package():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    found = entry_points(group="torch_dynamo_backends")["trijet"]
    assert found.value == declared["torch_dynamo_backends"]["trijet"]


@pytest.mark.filterwarnings("ignore:.*keep changing")
def test_no_edit_of_a_weight_is_missed_and_builds_are_bounded(builds):
    module = dense()
    fast, weight = compiled(module), module[0].weight
    assert len(agree(fast, module, X)) and len(builds[0]().inputs) == 1
    edits = [
        lambda: weight.data[5, 3].add_(1),  # leaves the version counter alone
        lambda: module.load_state_dict(dense().state_dict()),
        lambda: setattr(weight, "data", torch.randn(6, 4)),
        lambda: module[1].running_mean.sub_(1),
        *[lambda: weight.mul_(1.1)] * 5,
        *[lambda: module[1].bias.add_(1)] * 8,
    ]
    for edit in edits:
        edit()
        agree(fast, module, X)
    assert len(builds) <= 9


def test_reading_weights_builds_nothing_and_leaves_them_usable(builds):
    module = dense()
    fast = compiled(module)
    for read in (
        copy.deepcopy,
        lambda module: torch.save(module.state_dict(), io.BytesIO()),
        lambda module: module[0].weight.detach().numpy().sum(),
        nn.Module.share_memory,
    ):
        agree(fast, module, X)
        read(module)
    agree(fast, module, X)
    assert len(builds) == 1


@pytest.mark.parametrize("memory", ["numpy", "view", "file"])
def test_weights_in_memory_that_is_not_torchs_alone(memory, tmp_path):
    module = nn.Linear(4, 2)
    if memory == "file":
        torch.save(module.state_dict(), tmp_path / "w")
        module.load_state_dict(torch.load(tmp_path / "w", mmap=True), assign=True)
        alias = module.weight.data
    elif memory == "numpy":
        module.weight.data = torch.from_numpy(alias := np.ones((2, 4), np.float32))
    else:
        alias = module.weight.detach().numpy()
    fast = compiled(module)
    before = agree(fast, module, X)
    assert torch._C._is_cow_tensor(module.weight) == (memory == "file")
    alias[1, 2] += 1
    assert not torch.equal(agree(fast, module, X), before)


def test_modules_share_a_graph_and_free_their_models(builds):
    modules = [dense(), dense()]
    modules.append(copy.deepcopy(modules[0]))
    for module in modules * 2:
        agree(compiled(module), module, X)
    assert len(builds) == 2
    del modules[1]
    gc.collect()
    assert builds[0]() and not builds[1]()


def test_an_edit_reaches_every_graph_of_a_module():
    module = nn.Linear(4, 2)
    fast = compiled(module, dynamic=False)
    for _ in range(2):
        for x in X, X[:1]:
            agree(fast, module, x)
        module.bias.data += 1


def test_training_mode_draws_from_torch_and_updates_buffers(builds):
    module = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Dropout(0.25), nn.Dropout1d(0.25))
    twin = copy.deepcopy(module)
    fast = compiled(module)
    for seed in range(3):
        torch.manual_seed(seed)
        got = fast(X)
        torch.manual_seed(seed)
        torch.testing.assert_close(got, twin(X))
    torch.testing.assert_close(module.state_dict(), twin.state_dict())
    assert len(builds) == 1
    agree(fast.eval(), twin.eval(), X)


def test_mutation_and_aliases():
    def function(x, y):
        x[1:].mul_(2)
        z = x + y
        return x.T, y, z, z[1], z.sum()

    x, y = X.clone(), X + 1
    got = compiled(function, fullgraph=True)(x, y)
    torch.testing.assert_close((x, got), (wanted := X.clone(), function(wanted, y)))
    assert got[0].data_ptr() == x.data_ptr() and got[1] is y
    assert got[3].data_ptr() == got[2][1].data_ptr()


def test_strides_are_those_of_eager_mode():
    layers = nn.Conv2d(3, 4, 3), nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1)
    module = nn.Sequential(*layers).to(memory_format=torch.channels_last)

    def function(x):
        return module[:2](x), module(x)

    fast, x = compiled(function), torch.randn(2, 3, 8, 16)
    agree(fast, function, x[..., ::2])
    x = x[..., :8].to(memory_format=torch.channels_last)
    assert agree(fast, function, x)[0].stride() == function(x)[0].stride()


def test_open_sizes_and_numbers_take_two_builds(builds):
    module = nn.Linear(4, 2)

    def function(x, shift, scale):
        y = module(x).reshape(2 * x.shape[0]) * scale + shift
        return y, x.shape[0] + shift, y[y > shift]

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        fast = compiled(function, fullgraph=True)
        for rows in range(2, 7):
            agree(fast, function, torch.randn(rows, 4), rows + 7, rows / 3)
    assert len(builds) == 2


def test_graph_breaks_and_types(builds):
    def function(i, mask, h):
        total = (i // 3).sum().item()
        torch._dynamo.graph_break()
        return i % 3 * total, ~mask, h * 2, h.bfloat16() + 1, torch.arange(3) + torch.tensor([5])

    agree(compiled(function), function, torch.arange(-4, 8), X > 0, X.half())
    assert len(builds) == 2


def test_autocast_and_inference_mode():
    with torch.inference_mode(), torch.autocast("cpu"):
        module = nn.Linear(4, 6)
        fast = compiled(module)
        assert agree(fast, module, X, atol=0.02, rtol=0.02).dtype == torch.bfloat16
        module.bias.add_(1)
        agree(fast, module, X, atol=0.02, rtol=0.02)


def test_with_gradients_on_only_backward_is_refused():
    module = nn.Linear(4, 4)

    def function(x, y):
        with torch.no_grad():
            fixed = module(x)
        y.mul_(2)
        return module(x), fixed

    with torch.enable_grad():
        leaf = X.clone().requires_grad_()
        got, fixed = compiled(function)(X, y := leaf + 0)
        torch.testing.assert_close((got, y), (module(X), X * 2))
        assert torch.is_grad_enabled() and not fixed.requires_grad
        for result in got.relu_(), y:
            with pytest.raises(trijet.Error, match="is for inference"):
                (result.sum() + leaf.sum()).backward()


def test_attention_from_threads():
    module = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    fast, x, got = compiled(module, options={"threads": 1}), torch.randn(2, 5, 8), []
    fast(x)
    threads = [threading.Thread(target=torch.no_grad()(lambda: got.append(fast(x)))) for _ in "ab"]
    for step in threading.Thread.start, threading.Thread.join:
        list(map(step, threads))
    torch.testing.assert_close(got, [module(x)] * 2)
    padding = torch.arange(5) > torch.tensor([[2], [4]])
    agree(compiled(module.self_attn), module.self_attn, x, x, x, padding)


def test_a_long_run_on_torchs_threads_and_after_a_fork():
    torch.set_num_threads(2)
    module, x = nn.Linear(256, 256), torch.randn(1024, 256)
    fast = compiled(module)
    wanted = agree(fast, module, x, atol=1e-5, rtol=1e-4).numpy()

    def check():
        assert all(np.array_equal(fast(x), wanted) for _ in range(20))

    check()
    child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_attention_with_shared_heads_and_a_masked_row():
    def function(q, mask):
        attend = nn.functional.scaled_dot_product_attention
        return attend(q, q[:, :2], q[:, 2:], mask, enable_gqa=True), q.half() * 0 * -1e9

    mask = torch.ones(5, 5, dtype=torch.bool).tril(-1)
    agree(compiled(function), function, torch.randn(2, 4, 5, 8), mask)


@pytest.mark.parametrize("target", ["cpu", "cuda-sim"])
def test_masked_attention_keeps_the_nans_of_its_inputs(target):
    def function(q, k, v, mask):
        return nn.functional.scaled_dot_product_attention(q, k, v, mask)

    q, k, v = torch.randn(3, 1, 3, 5, 8)
    q[0, 0, 1, 0] = k[0, 1, 0, 0] = torch.nan
    mask = torch.ones(3, 5, 5, dtype=torch.bool)
    mask[0, 0] = mask[2, 3] = False
    fast = compiled(function, options={"target": target})
    got = agree(fast, function, q, k, v, mask[None], equal_nan=True)
    assert got[0].isnan().all(-1).sum(-1).tolist() == [1, 5, 0]


def test_options_reach_the_compiler(builds):
    module = nn.Linear(4, 2)
    agree(compiled(module, options={"target": "cuda-sim"}), module, X)
    assert builds[0]().explain()["target"] == "cuda-sim"


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda x: torch.linalg.qr(x)[0] + torch.histc(x, 3, 0, 1).digamma(), {}, "qr.*digamma"),
        (lambda x: torch.multinomial(x.exp(), 1), {}, "aten.multinomial"),
        (torch.sin, {"thread": 1}, "no option 'thread'"),
    ],
)
def test_refusals_name_their_cause(function, options, message):
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=message):
        compiled(function, options=options)(X)
