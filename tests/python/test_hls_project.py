"""The written project as its users meet it: its scripts, its test bench and its library."""

import ctypes
import importlib.util
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from fixed_designs import Design
from hls_support import needs_headers, write_mock_tools

import trijet

needs_tcl = pytest.mark.skipif(not shutil.which("tclsh"), reason="needs tclsh")

DENSE = """<ir_version: 8, opset_import: ["": 17]>
dense (float[N, 4] x) => (float[N, 2] y)
<float[4, 2] w = {0.5, -1.25, 2, 0.75, -0.5, 0, 1.5, 0.125}, float[2] b = {0.25, -1}>
{ y = Gemm(x, w, b) }"""
SKIP = """<ir_version: 8, opset_import: ["": 17]>
skip (float[N, 1, 6, 5] x) => (float[N, 1, 6, 5] y)
<float[1, 1, 3, 3] w = {0.5, -1, 1, 0.75, -0.5, 0.25, 1.5, 0.125, 1}>
{
    a = Conv<pads = [1, 1, 1, 1]>(x, w)
    b = Conv<pads = [1, 1, 1, 1]>(a, w)
    c = Add(a, b)
    y = Relu(c)
}"""


@pytest.fixture
def write(tmp_path):
    """Writes a project into a folder whose name a careless script would trip over."""

    def run(text=DENSE, model_keys=None, **keys):
        source = onnx.parser.parse_model(text) if isinstance(text, str) else text
        keys["HLSConfig"] = {"Model": {"Precision": "fixed<16,6>"} | (model_keys or {})}
        folder = tmp_path / "a [project] $HOME"
        trijet.compile(source, target="hls", config=keys).save(folder)
        return folder

    return run


@pytest.fixture
def build(cli, tmp_path):
    """Runs `trijet build` with mock tools on the PATH, and gives the commands that they ran."""
    tools = write_mock_tools(tmp_path / "tools")

    def run(folder, *flags, rtl="1 2", status=0):
        path = f"{tools}{os.pathsep}{os.environ['PATH']}"
        done = cli("build", "-p", folder, *flags, status=status, PATH=path, RTL_RESULTS=rtl)
        return done.stderr if status else (folder / "build.log").read_text().splitlines()

    return run


@needs_tcl
@pytest.mark.parametrize(
    ("backend", "arguments", "uncertainty"),
    [("Vivado", "-f build_prj.tcl", "12.5%"), ("Vitis", "--tcl build_prj.tcl --mode hls", "27%")],
)
def test_every_step(write, build, cli, backend, arguments, uncertainty):
    folder = write(Backend=backend, ProjectName="net", ClockPeriod=2.5, Part="xc7z020clg400-1")
    commands = build(folder, "-a", "--reset")
    wanted = [
        f"arguments {arguments}",
        "open_project -reset net_prj",
        "set_top net",
        "set_part xc7z020clg400-1",
        "create_clock -period 2.5 -name default",
        f"set_clock_uncertainty {uncertainty} default",
        "csim_design",
        "csynth_design",
        "cosim_design",
        "export_design -format ip_catalog -version 1.0.0",
        "synth_design -top net -part xc7z020clg400-1 -mode out_of_context",
    ]
    assert [command for command in commands if command in wanted] == wanted
    added = [command.split()[-3:] for command in commands if command.startswith("add_files")]
    assert (folder / added[0][0]).is_file() and (folder / added[1][0]).is_file()
    report = json.loads(cli("report", "-p", folder, "--json").stdout)
    assert report["CSimResults"] == report["CosimResults"] == [["1", "2"]]


@needs_tcl
def test_only_the_chosen_steps_run(write, build):
    steps = [command for command in build(write(), "-s") if command.endswith("_design")]
    assert steps == ["csynth_design"]


@needs_tcl
def test_a_failed_validation_is_an_error(write, build):
    assert "results differ" in build(write(), "-a", rtl="1 3", status=1)


@needs_tcl
def test_catapult(write, build):
    commands = build(write(SKIP, Backend="Catapult", IOType="io_stream"), "-s")
    assert any("-family VIRTEX-uplus -speed -2" in command for command in commands)
    assert any(command.endswith("_copy1:cns -FIFO_DEPTH 30") for command in commands)
    assert commands[-2:] == ["go extract", "project save"]


def test_a_missing_tool_is_named(write, cli):
    done = cli("build", "-p", write(Backend="Vitis"), status=1, PATH="")
    assert "needs vitis-run, which is not on the PATH" in done.stderr


def test_missing_headers_say_what_to_install(write, tmp_path):
    (tmp_path / "dirname").symlink_to(shutil.which("dirname"))
    script = [write() / "build_lib.sh"]
    done = subprocess.run(script, env={"PATH": tmp_path}, capture_output=True, text=True)
    assert done.returncode == 1 and "pip install hls4ml" in done.stderr


@pytest.mark.parametrize(
    "keys",
    [
        {"ProjectName": "a; touch b"},
        {"ProjectName": "double"},
        {"ProjectDir": ".."},
        {"ProjectDir": "firmware"},
        {"Part": "[exit]"},
        {"Version": '1"; exit'},
        {"Stamp": "$(true)"},
        {"ClockUncertainty": "$x"},
    ],
    ids=str,
)
def test_text_that_is_not_plain_is_refused(write, keys):
    with pytest.raises(trijet.Error, match=next(iter(keys))):
        write(**keys)


def test_top_function(write):
    code = (write() / "firmware/myproject.cpp").read_text()
    output = re.search(r"void myproject\(input_t x\[4\], result_t (layer\d+_out)\[2\]\)", code)[1]
    assert f"#pragma HLS INTERFACE ap_vld port=x,{output}\n" in code
    assert "#pragma hls_" not in code


def test_resource_strategy_shares_multipliers(write):
    keys = {"Strategy": "Resource", "ReuseFactor": 2, "BramFactor": 4}
    firmware = write(model_keys=keys) / "firmware"
    assert "reuse_factor = 2, multiplier_limit = 4," in (firmware / "parameters.h").read_text()
    assert (firmware / "weights/w2.txt").read_text() == "0.5, 2, -0.5, 1.5, -1.25, 0.75, 0, 0.125\n"
    assert "weight2_t w2[8])" in (firmware / "myproject.h").read_text()


def build_test_bench(folder):
    """As Vivado does: two translation units, in C++11."""
    headers = Path(importlib.util.find_spec("hls4ml").origin).parent / "templates/vivado/ap_types"
    sources = ["firmware/myproject.cpp", "myproject_test.cpp"]
    compiler = ["g++", "-std=c++0x", "-pthread", "-I.", f"-I{headers}"]
    subprocess.run([*compiler, *sources], cwd=folder, check=True)
    (folder / "tb_data").mkdir(exist_ok=True)


@needs_headers
def test_a_skip_connection_does_not_deadlock(write):
    folder = write(SKIP, IOType="io_stream")
    shutil.copy(Path(__file__).with_name("bounded_stream.hpp"), folder / "hls_stream.h")
    source = folder / "firmware/myproject.cpp"
    code, calls = source.read_text().rsplit("\n\n", 1)
    assert min(map(int, re.findall(r"depth=(\d+)", code))) < 30  # not all hold a whole tensor
    code = re.sub(r"#pragma HLS STREAM variable=(\w+) depth=(\d+)", r"\1.limit(\2);", code)
    threads = "".join(f"[&] {{ {call} }}," for call in calls.splitlines()[:-1])
    source.write_text(f"{code}\nhls::run_together({{{threads}}});}}")
    build_test_bench(folder)
    for environment, status in [({}, 0), ({"SHALLOW": "1"}, 3)]:
        done = subprocess.run(["./a.out"], cwd=folder, env=environment, capture_output=True)
        assert done.returncode == status


@needs_headers
def test_library_and_test_bench(write):
    folder = write(Stamp="abc", WriterConfig={"Namespace": "mine", "TBOutputStream": "file"})
    (folder / "firmware/weights/b2.txt").write_text("0.5, 0.25")  # an edit counts
    subprocess.run([folder / "build_lib.sh"], check=True)
    x, y = np.float32([1, 2, -1, 0.5]), np.zeros(2, np.float32)
    library = ctypes.CDLL(folder / "firmware/myproject-abc.so")
    library.myproject_float(*(ctypes.c_void_p(array.ctypes.data) for array in (x, y)))
    assert y.tolist() == [6.25, 0.5625]

    build_test_bench(folder)
    features = folder / "tb_data/tb_input_features.dat"
    features.write_bytes(b"1 2 -1 0.5\r\n\r\n0, 0, 0, 0\r\n")
    subprocess.run(["./a.out"], cwd=folder, check=True)
    assert (folder / "tb_data/csim_results.log").read_text() == "6.25 0.5625\n0.5 0.25\n"
    features.write_text("1 2 3")
    done = subprocess.run(["./a.out"], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 1 and "is not 4 numbers" in done.stderr


@needs_headers
def test_distributed_arithmetic_equals_the_emulator(tmp_path):
    d = Design(3)
    x = d.input((1, 4, 2))
    h = d.conv(x, 4, groups=2)
    exact = d.dense(h, 5, width=8, accum="fixed<26,10>", elem="fixed<26,10>")
    rounded = d.dense(h, 3, accum="fixed<9,4,half_even,saturate>", elem="fixed<9,4>")
    text = d.text(exact, rounded).replace("!reuse", '!strategy = "distributed_arithmetic", !reuse')
    (tmp_path / "design.tj").write_text(text)
    model = trijet.compile(tmp_path / "design.tj", "hls")
    model.save(tmp_path / "project")
    kernels = (tmp_path / "project" / "firmware" / "parameters.h").read_text()
    assert kernels.count("void adders") == 3
    assert " * " not in kernels
    feeds = {"x0": np.random.default_rng(0).uniform(-4, 4, (200, 4, 2)).astype(np.float32)}
    for got, wanted in zip(model.simulate(feeds), model.run(feeds), strict=True):
        np.testing.assert_array_equal(got, wanted)
        assert len(np.unique(wanted)) > 10
