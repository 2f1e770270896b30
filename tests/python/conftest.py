import os
import subprocess
from pathlib import Path

import pytest
import seeded
from small_models import network

ROOT = Path(__file__).parents[2]
COMMAND = Path(os.environ.get("TRIJET_COMMAND", ROOT / "build" / "trijet"))


def pytest_collectstart(collector):
    seeded.start_from(collector.name)


@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup(fixturedef):
    seeded.start_from(fixturedef.argname)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call(item):
    seeded.start_from(item.name)


@pytest.fixture(scope="session", autouse=True)
def session_cache(tmp_path_factory):
    """Tests share one cache, which is not the user's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRIJET_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def children_find_the_package(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"), prepend=os.pathsep)


@pytest.fixture
def command():
    return COMMAND


@pytest.fixture
def cli(tmp_path):
    """Runs the command in tmp_path, and checks its exit status."""

    def run(*arguments, status=0, **environment):
        done = subprocess.run(
            [COMMAND, *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | {name: str(value) for name, value in environment.items()},
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture
def net(tmp_path):
    """small_models.network() as a file in tmp_path."""
    path = tmp_path / "net.onnx"
    path.write_bytes(network().SerializeToString())
    return path


@pytest.fixture(scope="session")
def build_plugin():
    """Builds a plugin at a path."""

    def build(path, *flags, source=ROOT / "tests" / "python" / "meddling_plugin.c"):
        libraries = [f"-L{COMMAND.parent}", "-ltrijet"]
        compiler = ["cc", "-shared", "-fPIC", f"-I{ROOT / 'include'}", *flags]
        subprocess.run([*compiler, source, "-o", path, *libraries], check=True)
        return path

    return build
