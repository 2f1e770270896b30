"""Models on Dask arrays, with the local schedulers. test_cluster.py has the distributed one."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx_text import normal, parse
from small_models import assert_answer, network, sum_and_difference

import trijet
import trijet.hls4ml as hls4ml
from trijet import _dask
from trijet._model import from_files

TAGGER = Path(__file__).parents[2] / "examples" / "tagger"
NARROW = {"LayerName": {"fc1": {"Precision": {"accum": "fixed<14,3>"}}}}
X = normal(5000, 4)


@pytest.fixture(scope="module")
def model():
    return trijet.compile(network())


@pytest.fixture(scope="module")
def emulator():
    return trijet.compile(TAGGER / "tagger.h5", target="hls", config=NARROW)


@pytest.fixture(scope="module")
def jets():
    return np.load(TAGGER / "samples.npy")


def unknown_chunks(array, rows, keep):
    return da.from_array(array, (rows, -1))[da.from_array(keep, rows)]


@pytest.mark.parametrize("chunks", [5000, (999, 3), ((0, 1, 4500, 0, 499), 4)])
def test_any_chunks(model, chunks):
    y = model(da.from_array(X, chunks))
    assert isinstance(y, da.Array) and (y.shape, y.dtype) == ((5000, 2), np.float32)
    assert_answer(y.compute(), X)


def test_nothing_is_computed_until_asked(model):
    x = da.from_delayed(dask.delayed(lambda: 1 / 0)(), (8, 4), np.float32)
    (y,) = model.run({"x": x})
    with pytest.raises(ZeroDivisionError):
        y.compute()


def test_unknown_and_no_rows(model):
    keep = (X[:, 0] > 0) & (np.arange(len(X)) >= 1000)
    assert_answer(model(x=unknown_chunks(X, 1000, keep)).compute(), X[keep])
    assert model(da.from_array(X[:0])).compute().shape == (0, 2)


def test_several_inputs_and_outputs():
    model, a, b = trijet.compile(sum_and_difference()), X[:, :2], X[:, 2:]
    for other in b, da.from_array(b, 700), da.from_array(b, ((0, 5000), 1)):
        total, difference = dask.compute(*model(da.from_array(a, 1500), other))
        assert_array_equal(total, a + b)
        assert_array_equal(difference, a - b)
    with pytest.raises(trijet.Error, match='"b" has 4999 rows, but "a" has 5000'):
        model(da.from_array(a), b[1:])
    with pytest.raises(trijet.Error, match="compute_chunk_sizes"):
        model(unknown_chunks(a, 1000, a[:, 0] > 0), b)
    askew = model(unknown_chunks(a, 1000, a[:, 0] > 0), unknown_chunks(b, 1000, b[:, 0] > 0))
    with pytest.raises(trijet.Error, match="one chunk of"):
        askew[0].compute()


def test_an_input_without_the_batch_goes_to_every_block():
    signature = "(float[n,4] x, float[m,4] table, float gain) => (float y)"
    model = trijet.compile(parse(signature, "p = Gemm<transB = 1>(x, table)\n y = Mul(p, gain)"))
    for table in X[:7], da.from_array(X[:7], 2):
        y = model(da.from_array(X, 999), table, 2.0)
        np.testing.assert_allclose(y.compute(), 2 * X @ X[:7].T, atol=1e-5)


def test_a_fixed_batch_of_one_runs_row_by_row():
    model = trijet.compile(sum_and_difference(shape=(1, 2)))
    a, b = X[:, :2], X[:, 2:]
    assert_array_equal(model(da.from_array(a, 999), b)[1].compute(), a - b)
    assert_array_equal(model(da.from_array(a, 999), b[:1])[1].compute(), a - b[:1])


@pytest.mark.parametrize(
    ("shape", "body", "message"),
    [
        ("n,4", "[across] y = Softmax<axis = 0>(x)", 'at layer "across", a row may depend'),
        ("n,4", "y = ReduceSum<keepdims = 0>(x)", 'output "y" is .*no first axis of the batch'),
        ("1,4", "y = Transpose(x)", 'output "y" is .*no first axis of the batch'),
        ("8,4", "y = Relu(x)", "no input has a first axis that is open, or fixed at 1"),
    ],
)
def test_refused_models(shape, body, message):
    model = trijet.compile(parse(f"(float[{shape}] x) => (float y)", body), cpu="generic")
    with pytest.raises(trijet.Error, match=message):
        model(da.from_array(X[:8], 4))


def test_wrong_inputs_are_refused_at_once(model):
    x = da.from_array(X, 999)
    for feeds, message in [
        ({"x": x.astype("f8")}, "must be float32, but is float64"),
        ({"x": x[:, :3]}, r"must be \[rows, 4\], but is \[5000, 3\]"),
        ({"x": x[0]}, r"must be \[rows, 4\], but is \[4\]"),
        ({"x": x[0, 0]}, r"must be \[rows, 4\], but is \[\]"),
        ({"x": x[:, x[0] > 0]}, "compute_chunk_sizes"),
        ({"z": x}, 'no input "z"'),
    ]:
        with pytest.raises(trijet.Error, match=message):
            model.run(feeds)


def test_overflows_are_warned_of_and_counted(emulator, jets):
    x = da.from_array(jets.astype("f8"), 50)
    with pytest.warns(RuntimeWarning, match='"fc1".*overflowed its accum type'):
        got, counts = dask.compute(emulator(x), emulator.overflows({"features": x}))
    with pytest.warns(RuntimeWarning):
        assert_array_equal(got, emulator(jets.astype("f8")), strict=True)
    assert counts and counts == emulator.overflows({"features": jets})
    with pytest.raises(trijet.Error, match="not lazy"):
        emulator.trace({"features": x})


def test_hls4ml_predict(jets, tmp_path):
    converted = hls4ml.converters.convert_from_keras_model(
        TAGGER / "tagger.h5", output_dir=tmp_path
    )
    wanted, keep = converted.predict(jets), jets[:, 0] > 0
    for x, rows in [
        (da.from_array(jets.reshape(-1, 4, 4), (100, 2, 3)), ...),
        (da.from_array(jets.ravel(), 1000), ...),
        (unknown_chunks(jets, 100, keep), keep),
        (da.from_array(jets[0]), 0),
    ]:
        y = converted.predict(x)
        assert isinstance(y, da.Array)
        assert_array_equal(y.compute(), wanted[rows], strict=True)


def test_the_process_scheduler(model):
    assert_answer(model(da.from_array(X, 999)).compute(scheduler="processes", num_workers=1), X)


def test_the_graph_holds_the_model_once(model):
    def size(blocks):
        x = da.zeros((blocks * 10**6, 4), chunks=(10**6, 4), dtype="f4")
        return len(pickle.dumps(model(x).dask)) - len(pickle.dumps(x.dask))

    assert size(10_000) - size(10) < 10_000 * 16  # no more than the list of the chunks' sizes


def test_dask_is_not_imported_otherwise(net):
    script = "import sys, trijet; trijet.compile(sys.argv[1])([[1, 2, 3, 4]]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, net], text=True).split()
    assert "numpy" in modules and not {"dask", "matplotlib", "trijet._sweep"} & set(modules)


def packed(model):
    return _dask.Parcel("key", model).__reduce__()[1][2]


def test_a_model_is_built_again_for_another_cpu(tmp_path, jets, monkeypatch):
    """An emulated processor without AVX receives both kinds of model, and none of their files."""
    path = tmp_path / "net.onnx"
    onnx.save(network(), path, save_as_external_data=True, location="data", size_threshold=0)
    emulator = trijet.compile(TAGGER / "tagger.h5", target="hls", cpu="avx2")
    sent = pickle.dumps((packed(trijet.compile(path, cpu="avx2")), X[:9], emulator, jets))
    for name in "net.onnx", "data":
        os.remove(tmp_path / name)
    script = """if True:
        import pickle, sys, trijet
        packed, x, emulator, jets = pickle.load(sys.stdin.buffer)
        model = trijet._model.from_files(*packed)
        pickle.dump((model.explain()["cpu"], model(x), emulator(jets)), sys.stdout.buffer)"""
    monkeypatch.setenv("OPENBLAS_CORETYPE", "Nehalem")  # for NumPy
    command = ["qemu-x86_64", "-cpu", "Nehalem", sys.executable, "-c", script]
    cpu, y, scores = pickle.loads(subprocess.check_output(command, input=sent))
    assert cpu == "generic"
    assert_answer(y, X[:9])
    assert_array_equal(scores, emulator(jets))


def test_a_pickle_is_built_again_after_any_number_of_hops(net):
    """As in client.submit(model, x) and map_blocks, whose tasks pass through the scheduler."""
    model = trijet.compile(net)
    rebuild, (files, recipe) = pickle.loads(pickle.dumps(model)).__reduce__()
    assert_answer(rebuild(files | {"libmodel.so": b"for another machine"}, recipe)(X), X)
    assert model._packed(net.stat().st_size - 1)[1] is None
    y = da.from_array(X, (999, -1)).map_blocks(model, dtype="f4")
    assert_answer(y.compute(), X)


def test_a_source_that_has_changed_is_not_sent(net):
    model = trijet.compile(net)
    files, recipe = packed(model)
    files["libmodel.so"] = b"for another machine"
    assert_answer(from_files(files, recipe)(X), X)
    net.write_bytes(network(seed=1).SerializeToString())
    assert packed(model)[1] is None
