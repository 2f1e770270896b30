"""The cuda target's own path: NVRTC, the folder, and the host code on a mock driver or a card."""

import ctypes.util
import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from conftest import COMMAND, ROOT
from gpu_support import ON_CARD, TARGET, assert_close, card, picker, reference
from test_cpu_kernels import Graph

import trijet

SOURCES = ROOT / "tests" / "cuda"
INCLUDES = [f"-I{ROOT / folder}" for folder in ("include", "src", "runtime")]
WHEELS = getattr(importlib.util.find_spec("nvidia"), "submodule_search_locations", [])
TOOLKITS = [os.environ.get("CUDA_HOME", "/usr/local/cuda"), *(f"{top}/cu13" for top in WHEELS)]
LIBRARY_PATH = [f"{top}/{folder}" for top in TOOLKITS for folder in ("lib64", "lib")]
LIBRARY_PATH += filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))

needs_nvrtc = pytest.mark.skipif(
    not any(any(Path(folder).glob("libnvrtc.so.*")) for folder in LIBRARY_PATH),
    reason="needs NVRTC",
)
needs_mock = pytest.mark.skipif(ON_CARD, reason="a card is in use")


def embedding():
    """Three kernels: a gather, and products that are too wide to chain."""
    g = Graph(open_sizes=True)
    x = g.op("Gather", g.normal(10, 8), g.input(np.array([3, 0, 9]), 0))
    x = g.op("Tanh", g.op("MatMul", x, g.normal(8, 264)))
    g.output(g.op("Relu", g.op("MatMul", x, g.normal(264, 16) / 16)))
    return g


def built(g, folder, gpu, **options):
    """The folder for a card, and the environment in which a mock one can run it."""
    (folder / "model.onnx").write_bytes(g.model())
    flags = [f"--{name}={value}" for name, value in options.items()]
    environment = os.environ | {"LD_LIBRARY_PATH": os.pathsep.join(LIBRARY_PATH)}
    for target in ("cuda", "cuda-sim"):
        arguments = ["model.onnx", "-o", target, "--target", target, "--gpu", gpu, *flags]
        command = [COMMAND, "compile", *arguments]
        subprocess.run(command, cwd=folder, env=environment, check=True)
    if ON_CARD:
        return environment
    simulated, mock = folder / "cuda-sim" / "libmodel.so", folder / "libcuda.so.1"
    version = [
        f"-DRT_SIM_MAJOR={gpu[3]}",
        "-DRT_SIM_MINOR=0",
        "-D_GNU_SOURCE",
        f"-I{ROOT}/runtime/cpu",
    ]
    source = [SOURCES / "mock_driver.c", simulated]
    subprocess.run(["cc", "-shared", "-fPIC", *version, *INCLUDES, *source, "-o", mock], check=True)
    (folder / "libcublasLt.so.13").symlink_to(mock)
    paths = os.pathsep.join([str(folder), *LIBRARY_PATH])
    return environment | {"LD_LIBRARY_PATH": paths, "MOCK_KERNELS": str(simulated)}


@pytest.fixture(scope="module")
def hopper(tmp_path_factory):
    if ON_CARD and card() != "sm_90a":
        pytest.skip("is for another GPU")
    folder = tmp_path_factory.mktemp("hopper")
    return folder, built(embedding(), folder, "sm_90a", precision="fp16")


def output_of(arguments, folder, environment, status=0):
    done = subprocess.run(arguments, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def run_folder(command, folder, environment, feeds):
    np.savez(folder / "in.npz", **feeds)
    output_of([command, "run", "cuda", "-i", "in.npz", "-o", "out.npz"], folder, environment)
    return list(np.load(folder / "out.npz").values())


def test_declarations_agree_with_nvidias_headers():
    folders = [top for top in TOOLKITS if (Path(top) / "include" / "cublasLt.h").exists()]
    if not folders:
        pytest.skip("needs the CUDA toolkit's headers")
    flags = ["-fsyntax-only", f"-I{folders[0]}/include", *INCLUDES]
    subprocess.run(["cc", *flags, "-xc", SOURCES / "declarations.h"], check=True)


@pytest.mark.parametrize(("header", "name"), [("driver", "libcuda.so"), ("blas", "libcublasLt.so")])
def test_nvidias_libraries_export_what_we_open(header, name):
    paths = [path for top in TOOLKITS for path in Path(top).glob(f"lib64/stubs/{name}")]
    if not paths:
        pytest.skip("needs the CUDA toolkit's stubs")
    wanted = re.findall(r"X\(\w+, (cu\w+),", (ROOT / f"runtime/cuda/rt-{header}.h").read_text())
    exported = re.findall(r"\bcu\w+", subprocess.check_output(["nm", "-D", paths[0]], text=True))
    assert wanted and not set(wanted) - set(exported)


@needs_nvrtc
def test_a_built_model_runs_and_spills_nothing(hopper, command):
    g = embedding()
    assert_close(run_folder(command, *hopper, g.feeds), reference(g), "fp16")
    kernels = json.loads((hopper[0] / "cuda" / "manifest.json").read_text())["kernels"]
    assert "wgmma" in {kernel["generator"] for kernel in kernels}
    assert all(kernel["registers"] > 0 and kernel["spilled_bytes"] == 0 for kernel in kernels)
    starts = re.findall(r"weights \+ (\d+)", (hopper[0] / "cuda" / "model-steps.c").read_text())
    assert starts and not any(int(start) % 128 for start in starts)
    assert "model_kernel_0" in output_of([command, "bench", "cuda", "--seconds", "0.1"], *hopper)


@needs_nvrtc
@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_no_product_is_fused_into_a_softmaxs_difference(tmp_path, command):
    """The maximum is of rounded products, so a huge one would leave a huge rest, and give NaN."""
    g = Graph(open_sizes=True)
    for kind in ("Mul", "Div"):
        g.output(g.op("Softmax", g.op(kind, g.input(np.full((3, 77), -1e30, "f4"), 1), 0.3)))
    environment = built(g, tmp_path, card(), precision="fp16")
    assert_close(run_folder(command, tmp_path, environment, g.feeds), reference(g))
    source = tmp_path / "cuda" / "model-kernels-0.cu"
    ptx = subprocess.check_output(["nvcc", "-ptx", "-arch=sm_90a", "-o", "-", source], text=True)
    # The assembler may fuse any multiplication that states no rounding.
    for kernel in ptx.split(".entry"):
        products = set(re.findall(r"mul\.f32\s+(%\w+)", kernel))
        assert not products & set(re.findall(r"sub\.f32\s+%\w+, (%\w+)", kernel))
    assert "sub.f32" in ptx


@needs_nvrtc
def test_the_folder_builds_alone_and_takes_streams(hopper):
    folder, environment = hopper[0] / "cuda", hopper[1]
    subprocess.run(["make", "-sB", "example"], cwd=folder, check=True)
    assert output_of(["./example"], folder, environment).startswith("output 0 starts with")
    needed = subprocess.check_output(["readelf", "-d", folder / "libmodel.so"], text=True)
    assert not re.search("libcu|libnv", needed)
    sources = [SOURCES / "streams.c", folder / "libmodel.so"]
    subprocess.run(["cc", *INCLUDES, *sources, "-ldl", "-o", folder / "streams"], check=True)
    counts = [
        int(number) for number in re.findall(r"\d+", output_of(["./streams"], folder, environment))
    ]
    if not ON_CARD:
        leaked, graphs, updates, dependent_launches = counts
        assert leaked == 0 and graphs < 30 and updates > 0 and dependent_launches > 0


@needs_nvrtc
@needs_mock
@pytest.mark.parametrize(
    ("failure", "message"),
    [
        ("cuInit 100", "finds no GPU"),
        ("cuInit 34", "no NVIDIA driver is installed"),
        ("cuModuleLoadData 200", "driver is too old"),
        ("cuMemAlloc_v2 2 1", "too little free memory"),
        ("cuMemAlloc_v2 2 3", "too little free memory"),
        ("cuLaunchKernelEx 701 2", "the CUDA driver failed with error 701"),
        ("cuGraphInstantiateWithFlags 2", "too little free memory"),
    ],
)
def test_failures_name_their_cause(hopper, command, failure, message):
    folder, environment = hopper
    assert message in output_of(
        [command, "bench", "cuda"], folder, environment | {"MOCK_FAILURE": failure}, 1
    )


@needs_nvrtc
@pytest.mark.skipif(bool(ctypes.util.find_library("cuda")), reason="a driver is installed")
def test_no_driver(hopper, command):
    assert "no NVIDIA driver is installed" in output_of(
        [command, "bench", "cuda"], hopper[0], None, 1
    )


@needs_nvrtc
@needs_mock
def test_an_older_card_calls_the_library_and_refuses_hoppers_code(hopper, tmp_path, command):
    g = embedding()
    plugin = picker(0, "cublaslt_fission")
    environment = built(g, tmp_path, "sm_80", precision="fp16", plugin=plugin)
    assert_close(run_folder(command, tmp_path, environment, g.feeds), reference(g), "fp16")
    failing = environment | {"MOCK_FAILURE": "cublasLtMatmul 13"}
    assert "cuBLASLt failed with error 13" in output_of(
        [command, "bench", "cuda"], tmp_path, failing, 1
    )
    assert "cannot run the sm_90a code" in output_of(
        [command, "bench", "cuda"], hopper[0], environment, 1
    )
    explain = [command, "explain", "model.onnx", "--target", "cuda-sim", "--gpu", "native"]
    assert "gpu sm_80" in output_of(explain, tmp_path, environment)


def test_options_are_checked(net):
    for options, message in [
        ({"gpu": "sm_75"}, 'the GPU "sm_75" is not known'),
        ({"gpu": "sm_80a"}, "choose native, sm_90a"),
        ({"precision": "fp8"}, "choose fp32, fp16 or bf16"),
    ]:
        with pytest.raises(trijet.Error, match=message):
            trijet.compile(net, "cuda-sim", **options)


class Foreign:
    """An array of another library, in a simulated card's memory, which the host can reach."""

    def __init__(self, model, value):
        from trijet._device import DeviceArray

        self.array = DeviceArray(model, (0, value.dtype.name, value.shape))
        self.streams = []
        host_view(self.array)[...] = value

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, stream=None):
        self.streams.append(stream)
        return self.array.__dlpack__()


def host_view(array):
    address, dtype, shape = trijet._core.from_dlpack(array.__dlpack__())
    memory = (ctypes.c_char * (int(np.prod(shape)) * np.dtype(dtype).itemsize)).from_address(
        address
    )
    return np.frombuffer(memory, dtype).reshape(shape)


@needs_mock
def test_dlpack_arrays_stay_on_the_device():
    g = Graph(open_sizes=True)
    rows = g.op("Gather", g.input(g.normal(4, 3), 0), g.input(np.array([1, 3]), 0))
    g.output(g.op("Exp", rows))
    model = trijet.compile(g.model(), "cuda-sim")
    table, indices = (Foreign(model, value) for value in g.feeds.values())
    result = model(table, indices)
    assert table.streams == [1] and result.__dlpack_device__() == (2, 0)
    for inputs, message in [
        ((table, g.feeds["x1"]), '"x1" is on the host; all must be on GPU 0'),
        ((table, table), r'"x1" must be int64\[size2\], but is float32\[4, 3\]'),
        ((table, Foreign(model, np.array([4]))), "an index is out of range"),
    ]:
        with pytest.raises(trijet.Error, match=message):
            model(*inputs)
    assert model.run({"x0": table, "x1": Foreign(model, np.zeros(0, int))})[0].shape == (0, 3)
    del model, table, indices, inputs
    assert_close([host_view(result)], reference(g))


@needs_mock
def test_a_librarys_arrays_come_back_as_its_own_without_a_wait(monkeypatch):
    """With a stand-in for PyTorch. The simulator holds work back until something waits for it."""
    g = Graph()
    g.output(g.op("Exp", g.input(g.normal(5))))
    model = trijet.compile(g.model(), "cuda-sim")

    class Tensor(Foreign):
        device = "cuda:0"
        detach = contiguous = lambda self: self

    torch = SimpleNamespace(Tensor=Tensor, float32=np.float32)
    torch.empty = lambda shape, dtype, device: Tensor(model, np.zeros(shape, dtype))
    torch.cuda = SimpleNamespace(current_stream=lambda device: SimpleNamespace(cuda_stream=0))
    monkeypatch.setitem(sys.modules, "torch", torch)
    result = model(x := Tensor(model, g.feeds["x0"]))
    assert isinstance(result, Tensor) and x.streams == [-1] and not host_view(result).any()
    model(g.feeds["x0"])  # shares the workspace, and so follows that run
    assert_close([host_view(result)], reference(g))


@pytest.mark.skipif(not ON_CARD, reason="needs a card")
def test_torch_tensors_follow_their_stream():
    torch = pytest.importorskip("torch")
    g = embedding()
    model = trijet.compile(g.model(), TARGET)
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        indices = torch.zeros(3, dtype=torch.int64, device="cuda")
        model(indices)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
            replayed = model(indices)
        torch.cuda._sleep(100_000_000)
        indices.copy_(torch.from_numpy(g.feeds["x0"]).pin_memory(), non_blocking=True)
        direct = model(indices)
        graph.replay()
        assert_close([direct.cpu().numpy(), replayed.cpu().numpy()], reference(g) * 2)


@needs_nvrtc
@needs_mock
def test_python_finds_nvrtc_and_the_card(hopper):
    folder, environment = hopper
    program = (
        "import trijet, numpy, pickle\n"
        "model = trijet.compile('model.onnx', 'cuda', precision='fp16')\n"
        "numpy.save('y.npy', pickle.loads(pickle.dumps(model))([3, 0, 9]))"
    )
    paths = {"LD_LIBRARY_PATH": str(folder), "PYTHONPATH": str(ROOT / "python")}
    output_of([sys.executable, "-c", program], folder, environment | paths)
    assert_close([np.load(folder / "y.npy")], reference(embedding()), "fp16")
