"""trijet.hls4ml, called as hls4ml's users call it."""

import importlib
import inspect
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx.helper import make_node
from small_models import X, model_of, network, sum_and_difference, weights_of

import trijet
import trijet.hls4ml as hls4ml
from trijet.hls4ml.converters import convert_from_onnx_model


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    config = hls4ml.utils.config_from_onnx_model(network(), backend="Vitis")
    config["Model"]["Precision"] = "ap_fixed<16,6>"
    for layer in config["LayerName"].values():
        layer |= {"Trace": True, "Precision": {}}
    config["LayerName"]["first"]["ReuseFactor"] = np.int64(2)
    folder = tmp_path_factory.mktemp("project")
    model = convert_from_onnx_model(network(), folder, hls_config=config, backend="Vitis")
    model.compile()
    return model


@pytest.mark.parametrize(
    "name",
    [
        *(f"utils.config_from_{source}_model" for source in ("keras", "onnx", "pytorch")),
        *(f"converters.convert_from_{source}_model" for source in ("keras", "onnx", "pytorch")),
        *("utils.config.create_config", "utils.plot_model", "converters.convert_from_config"),
        *("converters.load_saved_model", "converters.link_existing_project"),
        *(f"report.{verb}_vivado_report" for verb in ("read", "parse", "print")),
        *("model.flow.register_flow", "model.flow.update_flow", "model.flow.get_flow"),
        *("model.optimizer.register_pass", "model.optimizer.optimize_model"),
    ],
)
def test_parameters_are_those_of_hls4ml(name):
    pytest.importorskip("hls4ml")

    def parameters(package):
        module, _, function = f"{package}.{name}".rpartition(".")
        found = inspect.signature(getattr(importlib.import_module(module), function)).parameters
        own_default = ("default_precision", "module_path")
        return [(n, p.kind, n in own_default or p.default) for n, p in found.items()]

    assert parameters("trijet.hls4ml") == parameters("hls4ml")


def test_importing_it_loads_nothing_heavy():
    code = "import sys, trijet.hls4ml; print({'numpy', 'matplotlib', 'torch'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_generated_configurations():
    generate = hls4ml.utils.config_from_onnx_model
    assert generate(network(), "model")["Model"]["Precision"] == {"default": "auto"}
    by_type = generate(network(), "type", "Vivado", "fixed<8,3>", 2, "fixed<20,9>")
    assert by_type["Model"]["Precision"] == {"default": "fixed<8,3>", "maximum": "fixed<20,9>"}
    assert by_type["LayerType"]["Dense"]["ReuseFactor"] == 2
    assert "Strategy" not in by_type["LayerType"]["Dense"]
    layers = generate(network())["LayerName"]
    assert list(layers) == ["x", "first", "second", "squash", "third"]
    assert set(layers["first"]["Precision"].values()) == {"auto"}


def test_predictions_have_the_shapes_and_types_of_hls4ml(model):
    w = weights_of(0, 8)
    y = model.predict(X)
    np.testing.assert_allclose(y, np.tanh(X @ w["w1"] @ w["w2"]) @ w["w3"], atol=0.03)
    assert y.dtype == np.float32 and model.predict(np.float64(X)).dtype == np.float64
    for one in X[0], X[:1]:
        np.testing.assert_array_equal(model.predict(one), y[0], strict=True)
    np.testing.assert_array_equal(model.predict(np.asfortranarray(X).reshape(3, 2, 2)), y)
    with pytest.raises(trijet.Error, match=r"takes samples of the shape \[4\]"):
        model.predict(X[:, :3])


def test_several_inputs_and_outputs():
    model = convert_from_onnx_model(
        sum_and_difference(), hls_config={"Model": {"Precision": "int<8>"}}
    )
    a, b = np.array([[1.0, 2], [3, 4]]), np.array([[4.0, 1], [1, 1]])
    np.testing.assert_array_equal(model.predict([a, b]), [a + b, a - b])
    np.testing.assert_array_equal(model.predict([a[0], b[0]]), [[5, 3], [-3, 1]])


def test_trace(model):
    y, layers = model.trace(X)
    assert list(layers) == ["first", "second", "squash", "third"]
    assert layers["first"].shape == (3, 8) and layers["first"].dtype == np.float32
    np.testing.assert_array_equal(layers["third"], y)


def test_layers_and_variables(model):
    assert [layer.class_name for layer in model.get_layers()][:3] == ["Input", "Dense", "Dense"]
    (x,), (y,) = model.get_input_variables(), model.get_output_variables()
    assert (x.shape, y.size(), y.type.precision.fractional) == ([4], 2, 10)
    first = model.graph["first"]
    assert first.get_attr("reuse_factor") == model.config.get_reuse_factor(first) == 2
    assert (first.get_attr("n_in"), first.get_attr("n_out")) == (4, 8)
    weights = first.get_weights("weight").data
    np.testing.assert_allclose(weights, weights_of(0, 8)["w1"], atol=2**-10)
    assert model.config.backend.name == "Vitis" and len(model.get_weight_variables()) >= 3


def test_saving_keeps_the_bits(model, tmp_path):
    model.save(tmp_path / "saved")
    loaded = hls4ml.converters.load_saved_model(tmp_path / "saved.fml", tmp_path / "again")
    loaded.compile()
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    code = "firmware/myproject.cpp"
    assert (tmp_path / "again" / code).read_text() == Path(
        model.config.get_output_dir(), code
    ).read_text()
    with pytest.raises(trijet.Error, match="cannot read"):
        hls4ml.converters.load_saved_model(tmp_path / "again" / code)


def test_a_linked_project_runs_its_edited_code(model, tmp_path):
    pytest.importorskip("hls4ml", reason="it has the ap_fixed headers")
    folder = shutil.copytree(model.config.get_output_dir(), tmp_path / "copy")
    (folder / "firmware/weights/w5.txt").write_text("0, " * 12)
    linked = hls4ml.converters.link_existing_project(folder)
    linked.compile()
    assert model.predict(X).any() and not linked.predict(X).any()


def test_build_names_the_missing_tool(model, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    with pytest.raises(trijet.Error, match="vitis-run"):
        model.build(csim=False)
    assert hls4ml.report.parse_vivado_report(model.config.get_output_dir()) == {}


def test_reports_are_printed(capsys):
    hls4ml.report.print_vivado_report({"CSimResults": [["1"]], "CSynthesisReport": {"LUT": "7"}})
    assert capsys.readouterr().out == "CSimResults: 1 samples\nCSynthesisReport\n  LUT  7\n"


def test_plot_model(model, tmp_path):
    hls4ml.utils.plot_model(model, tmp_path / "model.dot", show_shapes=True, show_precision=True)
    text = (tmp_path / "model.dot").read_text()
    assert '"first" -> "second"' in text and "weight: fixed<16,6,TRN,WRAP,0>" in text


def test_profiling(model, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    pytest.importorskip("matplotlib")
    _, weights, no_floats, results = hls4ml.model.profiling.numerical(hls_model=model, X=X)
    assert "first/weight" in [label.get_text() for label in weights.axes[0].get_yticklabels()]
    assert no_floats is None and len(results.axes[0].patches) == 4


def test_profiling_names_what_to_install(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(trijet.Error, match=r"pip install 'trijet\[profiling\]'"):
        hls4ml.model.profiling.numerical(hls_model=model)


def test_what_is_missing_says_so():
    with pytest.raises(trijet.Error, match="does not have hls4ml's example models"):
        hls4ml.utils.fetch_example_model("KERAS_3layer.json")


def test_a_live_keras_model_layer_by_layer(monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    pytest.importorskip("torch")
    keras = pytest.importorskip("keras")
    keras.utils.set_random_seed(0)
    parts = [keras.layers.Dense(3, "relu", name="fc"), keras.layers.Activation("softmax", name="p")]
    original = keras.Sequential([keras.Input((4,)), *parts])
    config = hls4ml.utils.config_from_keras_model(original, "name")
    for layer in config["LayerName"].values():
        layer["Trace"] = True
    model = hls4ml.converters.convert_from_keras_model(original, hls_config=config)
    assert model.graph["p"].class_name == "Softmax"
    wanted, (_, got) = hls4ml.model.profiling.get_ymodel_keras(original, X), model.trace(X)
    assert list(wanted) == list(got) == ["fc", "fc_relu", "p"]
    for name, values in wanted.items():
        np.testing.assert_allclose(got[name], values, atol=0.02 * np.ptp(values))


@pytest.mark.parametrize("granularity", ["model", "type", "name"])
def test_a_default_precision_counts_at_every_granularity(granularity):
    config = hls4ml.utils.config_from_onnx_model(network(), granularity, None, "fixed<16,6>")
    model = hls4ml.converters.convert_from_onnx_model(network(), hls_config=config)
    assert model.explain()[1]["types"]["weight"] == "fixed<16,6,TRN,WRAP,0>"


def test_predict_refuses_swapped_axes_and_the_test_bench_has_its_folder(tmp_path):
    ports = [{name: ("float32", [1, 2, 3])} for name in "xy"]
    relu = model_of([make_node("Relu", ["x"], ["y"])], *ports)
    model = hls4ml.converters.convert_from_onnx_model(relu, tmp_path / "p")
    model.write()
    assert (tmp_path / "p/tb_data").is_dir()
    assert model.predict(np.ones((4, 6))).shape == (4, 6)
    with pytest.raises(trijet.Error, match=r"shape \[2, 3\], not float64\[4, 3, 2\]"):
        model.predict(np.ones((4, 3, 2)))


def test_a_back_end_lists_reuse_factors_from_divisors():
    backend = hls4ml.backends.get_backend("Vitis")
    assert backend.get_valid_reuse_factors(6, 4) == [1, 2, 3, 6, 12, 24]
    assert backend.get_valid_reuse_factors(2**30, 2**30)[-1] == 2**60
    assert backend.get_closest_reuse_factor([2, 4], 3) == 2
    assert backend.get_valid_conv_partition_splits(2, 3) == [1, 2, 3, 6]
