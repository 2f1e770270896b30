"""What docs/limits.md promises of a run."""

import resource
import subprocess
import sys
from pathlib import Path

import bad_files
import numpy as np
import onnx
import pytest
from onnx.helper import make_node
from small_models import model_of, network

import trijet

ROOT = Path(__file__).parents[2]
LARGEST = 2**31 - 1


def compile_text(tmp_path, text):
    (tmp_path / "m.tj").write_text(text)
    return trijet.compile(tmp_path / "m.tj")


def empty(*sizes):
    """Each size comes from an input of its own, which holds no data."""
    return [np.empty((size, 0), np.float32) for size in sizes]


INPUTS = '%a = input "a" : f32[a,0]  %b = input "b" : f32[b,0]  %c = input "c" : f32[c,0]'
PRODUCTS = {
    "an output": "%y = index {shape = [a * b * c], values = [$0]}",
    "under a quotient": "%y = index {shape = [a * b * c % 5 + 1], values = [$0]}",
    "never stored": "%0 = index {shape = [a * b * c], values = [$0]}"
    '%y = reduce %0 {fn = "max", axes = [0]}',
    "in the workspace": "%0 = index {shape = [a, b, c], values = [$0]}  %1 = cast %0 {to = f32}"
    "%2 = softmax %1 {axis = 0}  %3 = softmax %2 {axis = 1}"
    '%y = reduce %3 {fn = "max", axes = [0, 1, 2]}',
}


@pytest.mark.parametrize("place", PRODUCTS)
def test_a_product_of_sizes_never_wraps(tmp_path, place):
    model = compile_text(tmp_path, f"{INPUTS} {PRODUCTS[place]} output %y")
    small = model(*empty(2, 3, 4))
    for sizes in ((2**22, 2**21, 2**21), (LARGEST,) * 3):  # the first makes 2^64, which wraps to 0
        with pytest.raises(trijet.Error, match="too large"):
            model(*empty(*sizes))
    np.testing.assert_array_equal(model(*empty(2, 3, 4)), small)


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "uint64"])
def test_no_integer_division_traps(dtype):
    port, least = (dtype, [3]), np.iinfo(dtype).min
    nodes = [make_node("Div", ["a", "b"], ["q"]), make_node("Mod", ["a", "b"], ["r"])]
    nodes += [make_node("Mod", ["a", "b"], ["f"], fmod=1)]
    model = trijet.compile(model_of(nodes, dict.fromkeys("ab", port), dict.fromkeys("qrf", port)))
    results = model(np.array([7, least, 7], dtype), np.array([0, -1, 2]).astype(dtype))
    assert [result.tolist() for result in results] == [[0, least, 3], [0, 0, 1], [0, 0, 1]]


INDEXED = {
    "Gather": ([2], ["x", "i"], {}),
    "GatherElements": ([2, 3], ["x", "i"], {}),
    "GatherND": ([2, 2], ["x", "i"], {}),
    "ScatterElements": ([4, 3], ["x", "i", "x"], {"reduction": "add"}),
    "ScatterND": ([4, 1], ["x", "i", "x"], {}),
}


@pytest.mark.parametrize("op", INDEXED)
def test_an_index_out_of_range_is_an_error(op):
    shape, operands, attributes = INDEXED[op]
    ports = {"x": ("float32", ["n", 3]), "i": ("int64", shape)}, {"y": ("float32", None)}
    model = trijet.compile(model_of([make_node(op, operands, ["y"], "pick", **attributes)], *ports))
    x, indices = np.ones((4, 3), np.float32), np.zeros(shape, np.int64)
    right = model(x, indices)
    for wrong in (4, -5, 2**32, 2**62, 2**63 - 1, -(2**63)):
        indices.flat[-1] = wrong
        with pytest.raises(trijet.Error, match='"pick": an index is out of range'):
            model(x, indices)
    np.testing.assert_array_equal(model(x, indices * 0), right)


@pytest.mark.parametrize("name", ["pthread", "size"])
def test_a_name_of_the_c_library_is_refused(name):
    with pytest.raises(
        trijet.Error, match=f'^the name "{name}" is taken.* {name}_t; choose another$'
    ):
        trijet.compile(network(), name=name)


def test_bad_files_cost_little(command, tmp_path):
    def restrict():
        resource.setrlimit(resource.RLIMIT_CPU, (2, 2))
        resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))

    bad_files.write(tmp_path)
    for path in tmp_path.rglob("bad_*.onnx"):
        call = [command, "compile", path, "-o", tmp_path / "out"]
        done = subprocess.run(call, preexec_fn=restrict, capture_output=True, text=True)
        assert done.returncode == 1 and "out of memory" not in done.stderr, path


def serve(command, folder, flags, *arguments):
    (folder / "m.onnx").write_bytes(network(width=64).SerializeToString())
    subprocess.run(
        [command, "compile", "m.onnx", "-o", "model", "--threads", "3"], cwd=folder, check=True
    )
    program, library = folder / "service", command.parent
    includes = [f"-I{ROOT / part}" for part in ("include", "src", "runtime")]
    build = ["cc", "-O1", *includes, Path(__file__).with_name("long_service.c"), *flags]
    linking = [f"-L{library}", f"-Wl,-rpath,{library}", "-ltrijet", "-pthread"]
    subprocess.run([*build, "-o", program, *linking], check=True)
    subprocess.run([program, folder / "model", *arguments], check=True, timeout=300)


def test_a_long_lived_program(command, tmp_path):
    serve(command, tmp_path, [], "100000", "growth", "fork", "idle")


def test_no_data_races(command, tmp_path, monkeypatch):
    """The program's own copies of the code that threads share take the place of the library's."""
    monkeypatch.setenv("CC", "cc -fsanitize=thread")
    shared = [ROOT / "src" / "driver" / "run.c", ROOT / "runtime" / "cpu" / "rt-pool.c"]
    serve(command, tmp_path, ["-fsanitize=thread", "-D_GNU_SOURCE", *shared], "1000")


def test_many_different_sizes_fit_one_model(tmp_path):
    count = 100
    text = "".join(f"%x{i} = input : f32[n{i},64]  %y{i} = exp %x{i}\n" for i in range(count))
    text += f"%z = dense %x0, {[[1.0]] * 64}, [0]  output %z"
    text += "".join(f", %y{i}" for i in range(count))
    (tmp_path / "m.tj").write_text(text)
    inputs = [np.zeros((1 + i, 64), np.float32) for i in range(count)]
    results = trijet.compile(tmp_path / "m.tj", threads=2)(*inputs)
    assert [result.sum() for result in results[1:]] == [x.size for x in inputs]


def test_a_formula_that_doubles_at_each_step_is_refused():
    """The size of x[-1000:-1] names that of x twice."""
    nodes = []
    for i in range(40):
        nodes.append(make_node("Slice", [f"x{i}", "start", "end"], [f"kept{i}"]))
        nodes.append(make_node("Concat", [f"kept{i}", "x0"], [f"x{i + 1}"], axis=0))
    bounds = {"start": np.int64([-1000]), "end": np.int64([-1])}
    model = model_of(nodes, {"x0": ("float32", ["n"])}, {"x40": ("float32", None)}, bounds)
    with pytest.raises(trijet.Error, match="too long unless open sizes are pinned"):
        trijet.compile(model)
    assert trijet.compile(model, shapes={"x0": [2]}).outputs[0].shape == (42,)


def peak_kibibytes(path, target="cpu"):
    """Of a process that compiles it. VmHWM, unlike ru_maxrss, owes nothing to the parent."""
    code = (
        "import sys, trijet; trijet.compile(*sys.argv[1:], threads=1);"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    return int(subprocess.check_output([sys.executable, "-c", code, path, target]))


@pytest.mark.parametrize(("operator", "is_external"), [("Gemm", True), ("MatMul", False)])
def test_compiling_holds_the_weights_once(tmp_path, operator, is_external):
    def peak_with(layers):
        rng, port = np.random.default_rng(0), ("float32", [4, 1024])
        weights = {f"w{i}": rng.random((1024, 1024), np.float32) for i in range(layers)}
        options = {"transB": 1} if operator == "Gemm" else {}
        nodes = []
        for i in range(layers):
            nodes += [make_node(operator, [f"x{i}", f"w{i}"], [f"p{i}"], **options)]
            nodes += [make_node("Relu", [f"p{i}"], [f"x{i + 1}"])]
        path = tmp_path / f"{layers}.onnx"
        model = model_of(nodes, {"x0": port}, {f"x{layers}": port}, weights)
        onnx.save(model, path, save_as_external_data=is_external, location=f"{layers}.data")
        return peak_kibibytes(path)

    assert peak_with(20) - peak_with(4) < 1.3 * 16 * 4096


def test_a_design_with_many_inputs_takes_little_memory(tmp_path):
    inputs = {f"x{i}": ("float32", [1, 1]) for i in range(500)}
    nodes = [make_node("Concat", inputs, ["y"], axis=1)]
    onnx.save(model_of(nodes, inputs, {"y": ("float32", [1, 500])}), tmp_path / "m.onnx")
    assert peak_kibibytes(tmp_path / "m.onnx", "hls") < 150_000


def test_external_weights_serve_a_second_reader(tmp_path):
    w = np.random.default_rng(0).random((64, 64), np.float32)
    nodes = [make_node("Gemm", ["x", "w"], ["a"], transB=1), make_node("Gemm", ["a", "w"], ["y"])]
    port = ("float32", [64, 64])
    model = model_of(nodes, {"x": port}, {"y": port, "w": port}, {"w": w})
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True)
    y, same = trijet.compile(tmp_path / "m.onnx")(np.eye(64, dtype=np.float32))
    np.testing.assert_allclose(y, w.T @ w, rtol=1e-5)
    np.testing.assert_array_equal(same, w)
