import copy
import os
import pickle
import re
import resource
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from onnx.helper import make_node
from small_models import X, assert_answer, identity, model_of, network, sum_and_difference

import trijet


@pytest.fixture(scope="module")
def model():
    return trijet.compile(network())


@pytest.fixture(scope="module")
def pair():
    return trijet.compile(sum_and_difference("int32"))


def refused(message):
    return pytest.raises(trijet.Error, match=re.escape(message))


def test_one_model_serves_every_batch(model):
    for batch in (1, 100, 0, 3):
        x = np.random.default_rng(batch).normal(size=(batch, 4)).astype(np.float32)
        (y,) = model.run({"x": x})
        assert_answer(y, x)
        assert_answer(model(x), x)


def test_outputs_belong_to_the_caller(model):
    first = model(X)
    model(-X)
    assert first.flags.owndata and first.flags.writeable
    assert_answer(first)


def test_ports(model):
    assert model.inputs == [("x", ("batch", 4), np.dtype("float32"))]
    assert (model.outputs[0].name, model.outputs[0].shape) == ("y", ("batch", 2))
    assert "'x': float32['batch', 4]" in repr(model)
    assert model.explain()["kernels"]
    pinned = trijet.compile(network(), shapes={"x": X.shape})
    assert pinned.outputs[0].shape == (3, 2)
    assert_answer(pinned(X))


def test_ways_to_pass_inputs(pair, tmp_path):
    a, b = np.int32([[5, 7]]), np.int32([[1, 2]])
    np.savez(tmp_path / "in.npz", a=a, b=b)
    with np.load(tmp_path / "in.npz") as mapping:
        results = [pair(a, b), pair(a, b=b), pair(b=b, a=a), pair.run(mapping), pair([[5, 7]], b)]
    for total, difference in results:
        assert (total.tolist(), difference.tolist()) == ([[6, 9]], [[4, 5]])


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


LAYOUTS = {
    "fortran": np.asfortranarray(X),
    "strided": np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": X[::-1].copy()[::-1],
    "unaligned": np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(X.shape),
    "read-only": np.frombuffer(X.tobytes(), np.float32).reshape(X.shape),
    "big-endian": X.astype(">f4"),
    "subclass": X.view(np.recarray),
    "dlpack": OnlyDLPack(np.asfortranarray(X)),
    "list": X.tolist(),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_same_answer(model, layout):
    np.testing.assert_array_equal(model(LAYOUTS[layout]), model(X))


def test_scalars():
    model = trijet.compile(identity("int64", []))
    for value in (7, np.int64(7), np.array(7, np.longlong)):
        np.testing.assert_array_equal(model(value), np.array(7), strict=True)


def test_many_ports():
    port = ("float32", [2])
    nodes = [make_node("Neg", [f"x{i}"], [f"y{i}"]) for i in range(9)]
    ports = [{f"{side}{i}": port for i in range(9)} for side in "xy"]
    inputs = np.arange(18, dtype=np.float32).reshape(9, 2)
    np.testing.assert_array_equal(trijet.compile(model_of(nodes, *ports))(*inputs), -inputs)


A = np.ones((3, 2), np.int32)
WRONG_CALLS = {
    'no input "c"; it takes "a", "b"': lambda m: m.run({"a": A, "c": A}),
    'no input "extra"': lambda m: m.run({"a": A, "b": A, "extra": A}),
    "0 is not the name of an input": lambda m: m.run({0: A, 1: A}),
    'input "a" is missing': lambda m: m.run({"b": A}),
    'input "b" is missing': lambda m: m(A),
    'input "a" is given twice': lambda m: m(A, a=A),
    "3 inputs were given, and the model takes 2": lambda m: m(A, A, A),
    "run takes a mapping": lambda m: m.run([A, A]),
    'input "b" must be int32, but is int64': lambda m: m(A, np.int64(A)),
    'input "b" must be int32, but is float64': lambda m: m(A, [[0.5, 1]]),
    'input "b" must be int32, but is NoneType': lambda m: m(A, None),
    'input "b" cannot be read as an array': lambda m: m(A, [[1], [1, 2]]),
    'input "a" must be int32[n, 2], but is int32[2, 3]': lambda m: m(A.T, A),
    'input "a" must be int32[n, 2], but is int32[6]': lambda m: m(A.ravel(), A),
    "but is an array of rank 20": lambda m: m(np.ones([1] * 20, np.int32), A),
    'where n is 3 as in input "a", but is int32[2, 2]': lambda m: m(A, A[:2]),
}


@pytest.mark.parametrize("message", WRONG_CALLS)
def test_a_wrong_call_is_named(pair, message):
    references = sys.getrefcount(A)
    with refused(message):
        WRONG_CALLS[message](pair)
    assert (pair(A, A)[0] == 2).all()
    assert sys.getrefcount(A) == references


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "tpu"}, '"tpu" is not available'),
        ({"precision": "fp16"}, '"fp16" is not available'),
        ({"tolerance": 2}, "above 0 and below 1"),
        ({"threads": 1.5}, "threads must be"),
        ({"shapes": {"x": "ab"}}, "shapes must map"),
        ({"shapes": {"x": [-1, 4]}}, "sizes are from 0"),
        ({"shapes": {"x": [1] * 17}}, "the limit is 16"),
        ({"shapes": {"z": [1, 4]}}, '"z"'),
        ({"plugins": ["absent.so"]}, "absent.so"),
        ({"example": X}, "for torch modules"),
        ({"source": 3}, "must be a path"),
        ({"source": "a\0b"}, "is not a path"),
        ({"source": b"not onnx"}, "reading the model"),
        ({"source": type("Sequential", (), {"__module__": "keras.src"})()}, "Keras"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with refused(message):
        trijet.compile(**{"source": network()} | options)


def test_threads_share_a_model(model):
    def work(seed):
        x = np.random.default_rng(seed).normal(size=(2000 + seed, 4)).astype(np.float32)
        for _ in range(30):
            assert_answer(model(x), x)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))


def test_save_load_and_pickle(model, tmp_path):
    model.save(tmp_path / "out")
    loaded = trijet.load(tmp_path / "out")
    for other in (loaded, pickle.loads(pickle.dumps(loaded)), copy.deepcopy(model)):
        assert_answer(other(X))
        assert other.explain() == model.explain()


@pytest.mark.parametrize("width", [8, 16384])
def test_a_model_outlives_its_folder(tmp_path, width):
    out = tmp_path / "out"
    models = []
    for seed in (0, 1):
        trijet.compile(network(seed, width)).save(out)
        models.append(trijet.load(out))
    shutil.rmtree(out)
    for seed, model in enumerate(models):
        assert_answer(model(X), seed=seed, width=width)
        assert_answer(pickle.loads(pickle.dumps(model))(X), seed=seed, width=width)


def test_a_folder_that_is_copied_over(tmp_path):
    out, other = tmp_path / "out", tmp_path / "other"
    trijet.compile(network(0, 16384)).save(out)
    trijet.compile(network(1, 16384)).save(other)
    old = trijet.load(out)
    shutil.copytree(other, out, dirs_exist_ok=True)
    assert_answer(old(X), seed=0, width=16384)
    assert_answer(trijet.load(out)(X), seed=1, width=16384)
    with refused("was changed after the model was loaded"):
        old.save(tmp_path / "again")
    assert not (tmp_path / "again").exists()


def test_a_save_that_runs_out_of_room_changes_nothing(model, tmp_path):
    large = trijet.compile(network(1, 16384))
    model.save(tmp_path)
    names = sorted(tmp_path.iterdir())
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, limits[1]))
    try:
        with refused("cannot write"):
            large.save(tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert sorted(tmp_path.iterdir()) == names
    assert_answer(trijet.load(tmp_path)(X))


def test_bfloat16():
    ml_dtypes = pytest.importorskip("ml_dtypes")
    x = X.astype(ml_dtypes.bfloat16)
    model = trijet.compile(identity(x.dtype, x.shape))
    assert model.inputs[0].dtype == x.dtype
    for given in (x, np.asfortranarray(x)):
        np.testing.assert_array_equal(model(given), x, strict=True)


def test_freed_models_keep_no_files_open(model, tmp_path):
    def held():
        return len(os.listdir("/proc/self/fd")), Path("/proc/self/maps").read_text().count("trijet")

    model.save(tmp_path / "out")
    before = held()
    for _ in range(50):
        trijet.load(tmp_path / "out")(X)
    assert held() == before


def test_import_is_light():
    code = "import sys, trijet; sys.exit('numpy' in sys.modules or 'torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=Path(trijet.__file__).parents[1], check=True)


def test_a_torch_module():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(4, 5), torch.nn.Dropout(), torch.nn.BatchNorm1d(5))
    x = torch.tensor(X)
    model = trijet.compile(module, example=x)
    assert module.training
    np.testing.assert_allclose(model(x), module.eval()(x).detach().numpy(), atol=1e-5)
    with refused("needs example inputs"):
        trijet.compile(module)
