"""The wheel in dist/, in a new environment. `make test-wheel` builds it and runs these."""

import re
import sys

import pytest
from installations import (
    DIGITS,
    EXAMPLES,
    ROOT,
    SAMPLES,
    check_cmake_example,
    check_keras,
    check_pkg_config,
    library_dir,
    run,
)

# What the manylinux standard lets a wheel take from the system, as far as trijet needs it.
SYSTEM_LIBRARIES = {"libc.so.6", "libm.so.6", "libz.so.1"}


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    (wheel,) = ROOT.glob("dist/trijet-*-cp311-abi3-manylinux*.whl")
    folder = tmp_path_factory.mktemp("wheel") / "an environment"
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    run(sys.executable, "-m", "pip", "--python", folder / "bin" / "python", "install", wheel)
    return folder / "bin" / "trijet"


@pytest.fixture(scope="module")
def site(command):
    return library_dir(command).parents[1]


@pytest.fixture
def python(command, tmp_path):
    def run_code(code, *arguments, **options):
        return run(command.with_name("python"), "-c", code, *arguments, cwd=tmp_path, **options)

    return run_code


def test_it_takes_only_standard_libraries_from_the_system(site):
    files = [path for path in site.glob("trijet/**/*") if path.is_file()]
    programs = [path for path in files if path.read_bytes().startswith(b"\x7fELF")]
    assert {"trijet", "trijet-hdf5", "_core.abi3.so"} <= {path.name for path in programs}
    needs = re.findall(r"(\S+) => (.*)", run("ldd", *programs))
    assert {name for name, path in needs if not path.startswith(str(site))} <= SYSTEM_LIBRARIES


def test_each_bundled_library_has_its_licence(site):
    notices = " ".join(path.name for path in site.glob("trijet-*.dist-info/licenses/*"))
    bundled = [re.match(r"lib[a-z]+", path.name)[0] for path in site.glob("trijet.libs/*")]
    for name in ["libhdf5", *bundled]:
        assert name.replace("libcrypto", "libssl") in notices


def test_the_command(command, tmp_path):
    run(command, "check", DIGITS, cwd=tmp_path)
    said = run(command, "check", DIGITS, succeeds=False, PATH=command.parent, CC="")
    assert 'the C compiler "cc" was not found: install GCC or Clang' in said


def test_the_command_starts_without_the_package(command):
    imports = run(command, "--version", PYTHONPROFILEIMPORTTIME=1)
    assert " _trijet_command" in imports and not re.search(r"\| +(trijet|numpy)\b", imports)
    assert run(command.with_name("python"), "-m", "trijet", "--version").startswith("trijet 0")


@pytest.mark.parametrize("suffix", [".h5", ".keras"])
def test_keras(command, suffix, tmp_path):
    check_keras(command, suffix, tmp_path)


def test_the_package(python):
    code = """if True:
    import sys, numpy, trijet
    samples = numpy.loadtxt(sys.argv[2], "float32")
    print((trijet.compile(sys.argv[1])(samples[:, 1:]).argmax(1) == samples[:, 0]).sum())
    """
    assert python(code, DIGITS, SAMPLES) == "8\n"
    assert "pip install 'trijet[onnx]'" in python("import trijet.backend", succeeds=False)


def test_a_plugin_builds_against_the_folders_that_the_package_names(python, tmp_path):
    code = "import trijet; print(trijet.include_dir(), trijet.library_dir(), sep='\\n')"
    include, library = python(code).splitlines()
    flags = "-shared", "-fPIC", f"-I{include}", f"-L{library}", "-ltrijet"
    run("cc", EXAMPLES / "plugin" / "plugin.c", *flags, "-o", tmp_path / "snake.so")
    code = "import sys, trijet; print(trijet.compile(sys.argv[1], plugins=['snake.so']).explain())"
    assert "'snake'" in python(code, EXAMPLES / "plugin" / "model.tj")


def test_a_type_checker_sees_the_types(command, tmp_path):
    code = "import trijet\nreveal_type(trijet.load('out'))\nreveal_type(trijet.__version__)"
    mypy = sys.executable, "-m", "mypy", "--python-executable", command.with_name("python")
    said = run(*mypy, "--strict", "-c", code, cwd=tmp_path)
    assert re.findall(r'Revealed type is ".*?(\w+)"', said) == ["Model", "str"]


def test_the_cmake_example(command, tmp_path):
    check_cmake_example(command, tmp_path)


def test_pkg_config(command, tmp_path):
    check_pkg_config(command, tmp_path)
