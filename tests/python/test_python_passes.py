"""Passes and flows written in Python."""

import copy

import numpy as np
import pytest
from small_models import X, assert_answer, network, weights_of

import trijet
import trijet.hls4ml as hls4ml
from trijet import passes
from trijet.hls4ml.model.layers import Activation, Dense
from trijet.passes import _registry


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    passes.get_available_passes()
    for table in ("_passes", "_flows"):
        monkeypatch.setattr(_registry, table, copy.deepcopy(getattr(_registry, table)))


def converted(**hls_config):
    return hls4ml.converters.convert_from_onnx_model(network(), hls_config=hls_config)


def flow_of(thing, **options):
    return passes.register_flow("mine", [passes.register_pass("mine", thing)], **options)


def join_optimize(thing):
    passes.update_flow("optimize", add_optimizers=[passes.register_pass("mine", thing)])


class SoftenTanh(passes.OptimizerPass):
    def match(self, node):
        return node.op == "tanh"

    def transform(self, model, node):
        model.replace_node(node, model.make_node("sin", node.name, {}, node.operands))
        return True


def test_a_pass_takes_part_in_any_compilation():
    join_optimize(SoftenTanh)
    model = trijet.compile(network())
    assert_answer(model(X), squash=np.sin)
    flows = {flow["name"]: flow["passes"] for flow in model.explain()["flows"]}
    assert {"name": "mine", "count": 1} in flows["optimize"]


def test_new_weights_get_new_types():
    @passes.layer_optimizer(Dense)
    def amplify(node):
        if node.name == "third":
            node.add_weights_variable("weight", data=node.weights["weight"].data * 64)
            node.set_attr("amplified", True)

    model = converted()
    before = model.graph["third"].get_output_variable().type.precision
    model.apply_flow(flow_of(amplify, requires=["vivado:init_layers"]))
    third = model.graph["third"]
    assert third.get_attr("amplified") and not model.graph["first"].get_attr("amplified")
    assert third.get_output_variable().type.precision.integer == before.integer + 6
    w = weights_of(0, 8)
    wanted = np.tanh(X @ w["w1"] @ w["w2"]) @ w["w3"] * 64
    np.testing.assert_allclose(model.predict(X), wanted, atol=0.02 * np.ptp(wanted))


def test_edits():
    @passes.model_optimizer()
    def edit(model):
        model.remove_node(model.graph["squash"])
        model.insert_node(model.make_node("Activation", "floor", {"activation": "relu"}, ["first"]))
        third = model.graph["third"]
        scaled = model.make_node("mul", "half", {}, [third.operands[0], 0.5])
        product = model.make_node("dense", "last", {}, [scaled, *third.operands[1:]])
        model.split_node(third, scaled, product)

    model = converted(Flows=[flow_of(edit)])
    assert list(model.graph)[:3] == ["x", "first", "floor"] and model.outputs == ["last"]
    assert isinstance(model.graph["floor"], Activation) and "squash" not in model.graph


def test_reapplying():
    runs = []
    for name, requires in ("a", []), ("b", ["a"]):
        each = passes.ModelOptimizerPass(name, lambda model, name=name: runs.append(name))
        passes.register_flow(name, [passes.register_pass(name, each)], requires)
    model = converted()
    for reapply in ("single", "single", "none", "all"):
        model.apply_flow("b", reapply)
    assert runs == ["a", "b", "b", "a", "b"]


def test_a_flow_after_the_back_ends_sees_the_design():
    seen = {}

    class Look(passes.GlobalOptimizerPass):
        def transform(self, model, node):
            seen[node.op, node.name] = str(node.get_output_variable().type.precision)

    model = converted(Model={"Precision": "ap_fixed<12,4>"})
    model.apply_flow(flow_of(Look, requires=["vivado:ip"], backend="Vivado"))
    assert seen["call", "first"] == "fixed<12,4,TRN,WRAP,0>"


def test_configurable_passes_dynamic_flows_and_the_configurations_lists():
    class Mark(passes.ConfigurableOptimizerPass):
        def match(self, node):
            return node.name == "first"

        def transform(self, model, node):
            node.set_attr("mark", self.mark)

    def mark_of(**hls_config):
        return converted(**hls_config).graph["first"].get_attr("mark")

    assert passes.register_pass("mark", Mark, backend="Vivado") == "vivado:mark"
    passes.get_optimizer("vivado:mark").configure(mark=float("inf"))
    listed = []
    passes.register_flow("some", lambda: listed)
    assert mark_of(Flows=["some"]) is None
    listed.append("vivado:mark")
    assert mark_of(Flows=["some"]) == mark_of(Optimizers=["vivado:mark"]) == float("inf")
    passes.update_flow("vivado:optimize", add_optimizers=["vivado:mark"])
    assert mark_of() and mark_of(SkipOptimizers=["vivado:mark"]) is None
    passes.update_flow("vivado:optimize", remove_optimizers=["vivado:mark"])
    assert mark_of() is None
    with pytest.raises(trijet.Error, match='"smoe" is not registered; did you mean "some"'):
        mark_of(Flows=["smoe"])
    with pytest.raises(trijet.Error, match="already registered"):
        passes.register_pass("mark", Mark, backend="vivado")


def test_discovery(tmp_path):
    header = "from trijet.passes import *\n"
    (tmp_path / "a.py").write_text(
        header + "class FuseThings(OptimizerPass): pass\n@model_optimizer()\ndef count(model): pass"
    )
    (tmp_path / "b.py").write_text(header + "def register_b(seen): seen.append('b')")
    (tmp_path / "c.py").write_text("import no_such_package")
    seen = []
    with pytest.warns(RuntimeWarning, match="c.py are left out"):
        found = passes.extract_optimizers_from_path(tmp_path, initializer=seen)
    assert list(found) == ["fuse_things", "count"] and seen == ["b"]


@pytest.mark.parametrize("where", ["match", "transform"])
def test_an_exception_comes_back_as_itself(where):
    def fail(node):
        raise LookupError(where)

    condition, transform = (fail, print) if where == "match" else (bool, fail)
    model = converted()
    with pytest.raises(LookupError, match=where):
        model.apply_flow(flow_of(passes.WrappedOptimizerPass("fail", condition, transform)))
    assert len(model.get_layers()) == 5
    passes.update_flow("optimize", add_optimizers=["mine"])
    with pytest.raises(LookupError, match=where):
        trijet.compile(network())


def test_a_node_that_outlives_its_compilation():
    kept = []
    join_optimize(passes.WrappedOptimizerPass("keep", kept.append, print))
    trijet.compile(network())
    with pytest.raises(trijet.Error, match="is over"):
        kept[0].get_attr("axis")


def removed(model):
    model.remove_node(node := model.graph["squash"])
    return node


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda m: removed(m).operands, "was removed"),
        (lambda m: m.remove_node(m.graph["first"]), "cannot replace"),
        (lambda m: m.remove_node(m.graph["x"]), "cannot be removed"),
        (lambda m: m.make_node("rellu", "r", {}, ["x"]), 'did you mean "relu"'),
        (lambda m: m.make_node("read", "r", {}, ["x"]), "cannot be made"),
        (lambda m: m.graph["first"].set_attr("note", object()), "takes a number"),
        (lambda m: m.graph["first"].set_attr("reuse_factor", 2), "in the configuration"),
        (lambda m: m.graph["first"].add_weights_variable("weight", data=X), "cannot replace"),
        (lambda m: m.graph["squash"].set_operand(0, m.graph["squash"]), "cycle"),
        (lambda m: m.replace_value(m.graph["x"], converted().graph["x"]), "not a node or a value"),
    ],
)
def test_misuse_is_an_error(misuse, message):
    flow = flow_of(passes.ModelOptimizerPass("misuse", misuse))
    with pytest.raises(trijet.Error, match=message):
        converted().apply_flow(flow)


def test_notes_cannot_upset_the_design():
    model = converted(Model={"Precision": "ap_fixed<12,4>"})
    before = model.explain()
    for node in model.graph["first"].inner_nodes():
        node.set_attr("role", 3)
        assert node.get_attr("role") == 3
    assert model.explain() == before


def test_match_may_not_edit():
    flow = flow_of(passes.WrappedOptimizerPass("m", lambda n: n.model.remove_node(n), print))
    with pytest.raises(trijet.Error, match="match may only look"):
        converted().apply_flow(flow)
