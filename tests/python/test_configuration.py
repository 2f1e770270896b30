"""Reading configurations and samples, as people save them."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from small_models import X, sum_and_difference

import trijet
from trijet.hls4ml.converters import parse_yaml_config
from trijet.hls4ml.utils.config import checked, create_config

CLEAN = """\
Backend: Vitis
Part: xc7z020
ClockPeriod: 2.5
IOType: io_stream
HLSConfig:
  Model:
    Precision: ap_fixed<16, 6>
    ReuseFactor: 4
"""


@pytest.fixture
def read(tmp_path):
    def parse(text):
        path = tmp_path / "config.yml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return parse_yaml_config(path)

    return parse


def test_defaults_are_filled_in(read):
    config = read(CLEAN)
    assert config["HLSConfig"] == {"Model": {"Precision": "ap_fixed<16, 6>", "ReuseFactor": 4}}
    assert (config["ClockPeriod"], config["ClockUncertainty"]) == (2.5, "27%")
    assert (config["ProjectName"], config["OutputDir"]) == ("myproject", "my-hls-test")
    assert read("Backend: Vivado")["ClockUncertainty"] == "12.5%"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        b"\xef\xbb\xbf" + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        CLEAN.replace("Vitis", "VITIS").replace("IOType: io_stream", "iotype: ' IO_Stream '"),
        CLEAN.replace("Part", "XilinxPart").replace("io_stream", "io_serial"),
        CLEAN.replace("2.5", "'2.5'") + "InputData: null\nBoard: null\n",
        "---\n" + CLEAN.replace("Reuse", "<<: {ReuseFactor: 9}\n    Reuse") + "...\n",
        CLEAN.replace("HLSConfig:\n  Model", "Model"),
        json.dumps(
            {"Backend": "Vitis", "Part": "xc7z020", "ClockPeriod": 2.5, "IOType": "io_stream"}
            | {"HLSConfig": {"Model": {"Precision": "ap_fixed<16, 6>", "ReuseFactor": 4}}},
            indent="\t",
        ),
    ],
)
def test_other_spellings_mean_the_same(read, text):
    assert read(text) == read(CLEAN)


def test_tags_run_nothing(read, tmp_path):
    config = read(
        f"KerasModel: !keras_model 12\nInputShape: !!python/tuple [3, 4]\n"
        f"PytorchModel: !!python/object/apply:os.mkdir ['{tmp_path}/made']\n"
    )
    assert (config["KerasModel"], config["InputShape"]) == ("12", [3, 4])
    assert not (tmp_path / "made").exists()


ALIASES = "".join(f"a{i}: &a{i} [{f'*a{i - 1}, ' * 9}0]\n" for i in range(1, 20))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ClockPerod: 5", 'unknown key "ClockPerod"; did you mean "ClockPeriod"'),
        ("HLSConfig: {LayerNames: {}}", 'did you mean "LayerName"'),
        ("HLSConfig: {IOType: io_stream}", '"IOType" belongs at the top level'),
        ("WriteTar: true", "belongs in WriterConfig"),
        ("Backend: Quartus", '"Quartus" is not available; there are: Vivado, Vitis, Catapult'),
        ("AcceleratorConfig: {Board: pynq-z2}", "back end VivadoAccelerator"),
        ("ClockPeriod: 2,5", 'ClockPeriod: it must be a number above 0, not "2,5"'),
        ("Part: a\nPart: b", 'line 2: "Part" is given twice'),
        ("HLSConfig: {Flows: ip}", "a list of names"),
        ("HLSConfig: {Optimizers: [], SkipOptimizers: []}", "either"),
        ("HLSConfig:\n\tModel: {}", "line 2"),
        ("Part: a\n---\nPart: b", "a second document"),
        ("# nothing", "it is empty"),
        (b"Part: caf\xe9", "not UTF-8"),
        ("a: &a [*a]", "names no value"),
        ("a0: &a0 text\n" + ALIASES, "over 64 MiB"),
        ("a: " + "[" * 100 + "]" * 100, "over 32 levels"),
    ],
)
def test_a_fault_is_named(read, text, message):
    with pytest.raises(trijet.Error, match=message):
        read(text)


def test_files_are_sought_from_the_working_folder_and_then_the_file(tmp_path, monkeypatch):
    (tmp_path / "configs").mkdir()
    (path := tmp_path / "configs" / "c.yml").write_text("OnnxModel: net.onnx")
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    for folder in (".", "configs", "work"):
        (tmp_path / folder / "net.onnx").write_text(folder)
        with open(parse_yaml_config(path)["OnnxModel"]) as found:
            assert found.read() == folder


def test_the_file_that_hls4ml_writes(read):
    config = read(CLEAN + "Stamp: 1eF00d5e\nInputShapes: {x: [4]}\nOutputShapes: {y: [2]}\n")
    assert config["Stamp"] == "1eF00d5e"


def test_the_old_key_for_a_stable_softmax():
    config = checked({"LayerName": {"softmax": {"Strategy": "Stable"}}})
    assert config["HLSConfig"] == {"LayerName": {"softmax": {}}}


def test_keywords_become_keys():
    config = create_config(backend="vitis", clock_period=4, io_type="io_stream", write_tar=True)
    assert (config["Backend"], config["ClockPeriod"], config["IOType"]) == ("Vitis", 4, "io_stream")
    assert config["WriterConfig"]["WriteTar"] is True
    assert checked(config | {"XilinxPart": "old"})["Part"] == "old"
    with pytest.raises(trijet.Error, match='did you mean "ClockPeriod"'):
        create_config(clock_perod=4)


SCALARS = st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1)
SCALARS |= st.floats(-1e300, 1e300) | st.text(st.characters(categories=["L", "N", "P", "Zs"]))


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.dictionaries(st.text("ab1_: #", max_size=5), SCALARS | st.lists(SCALARS)))
def test_a_dict_arrives_unchanged(entries):
    assert checked({"LayerName": entries})["HLSConfig"]["LayerName"] == entries


@pytest.fixture
def run_on(cli, tmp_path):
    """Runs a model of two inputs on a table, and gives the table back."""
    (tmp_path / "m.onnx").write_bytes(sum_and_difference().SerializeToString())

    def run(contents, status=0):
        (tmp_path / "x.csv").write_bytes(contents.encode())
        done = cli("run", "m.onnx", "-i", "x.csv", "-o", "y.npz", status=status)
        if status:
            return done.stderr
        y = np.load(tmp_path / "y.npz")
        return np.hstack([y["sum"] + y["difference"], y["sum"] - y["difference"]]) / 2

    return run


@pytest.mark.parametrize(
    "text",
    [
        "0.5 -1 2e1 4 \n1 2 3 4 \n",
        "\ufeff0.5,-1,2e1,4\r\n1,2,3,4",
        'My data\n\n"a","b","c","d"\n"0.5", -1, 20, 4,\n,,,\n1,2,3,4,\n',
        "# comment\r0,5;-1;20,0;4\r1;2;3;4\r",
        "0.5\t-1\t+20\t4\n\n1\t2\t3\t4 # last\n",
    ],
)
def test_tables_in_many_forms(run_on, text):
    assert run_on(text).tolist() == [[0.5, -1, 20, 4], [1, 2, 3, 4]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 2 3 4\n1 2 3\n", "line 2: it has 3 numbers, and the lines before it have 4"),
        ("1,2,3,4\n1,,3,4\n", "line 2: a field is empty"),
        ("1,2,3,4\n1,NA,3,4\n", 'line 2: "NA" is not a number'),
        ("nan nan nan nan\n1 2 3 4\n", 'line 1: "nan" is not a number'),
        ("#N/A,2,3,4\n1,2,3,4\n", 'line 1: "#N/A" is not a number'),
        ("0,1,2,3\n0.5,2,3,4\n", "may be a header"),
        ("1 2 3 4 5\n", "have 4 numbers, and those given have 5"),
        ("a,b\n", "no numbers"),
    ],
)
def test_a_table_that_cannot_be_read(run_on, text, message):
    assert message in run_on(text, status=1)


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (X.T, 'a sample of "x" has 4 numbers, and those given have 3'),
        (X * np.nan, 'sample 0 of "x" holds a NaN'),
        (X[:0], "there are none"),
        ({"y": X, "z": X}, 'no array for "x"'),
        ([["a"]], "cannot be read"),
    ],
)
def test_samples_that_do_not_fit(net, samples, message):
    with pytest.raises(trijet.Error, match=message):
        trijet.compile(net, "hls", samples=samples)


def test_other_targets_refuse_what_they_would_ignore(net):
    with pytest.raises(trijet.Error, match="for FPGA targets, and the target is cpu"):
        trijet.compile(net, samples=X)
