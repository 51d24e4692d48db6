"""A release outside the supported range gets a message that says so."""

import os
import re
import subprocess
import sys
import types
import warnings
from pathlib import Path

import pytest
import tomli
from packaging.requirements import Requirement

import largetensor as lt
from largetensor.backends import get_backend, imported_backends, registry, triton
from largetensor.model import versions
from largetensor.model.versions import SUPPORTED, TooOld, VersionWarning, require_supported

ROOT = Path(__file__).parents[2]
TORCH_RANGE = f"largetensor supports PyTorch 2.4 to {SUPPORTED['torch'].newest}"
X = lt.virtual((lt.N,), "int8")


@pytest.fixture
def pretend(monkeypatch):
    """Stands an empty module of some version in for a library."""

    def install(name, version):
        monkeypatch.setitem(sys.modules, name, types.SimpleNamespace(__version__=version))

    caches = (versions._judge, registry._usable, registry._require_bindings)
    monkeypatch.setenv(versions.TOLD_VARIABLE, "")
    for cache in caches:
        cache.cache_clear()
    yield install
    for cache in caches:
        cache.cache_clear()


def numpy_of(version, folder):
    """The environment in which NumPy gives this version."""
    (folder / "sitecustomize.py").write_text(f"import numpy; numpy.__version__ = {version!r}")
    return {**os.environ, "PYTHONPATH": f"{folder}{os.pathsep}{os.getenv('PYTHONPATH', '')}"}


def test_pyproject_and_the_manual_state_the_same_ranges():
    project = tomli.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    groups = {name: each for name, each in extras.items() if name not in ("test", "dev")}
    groups["numpy"] = [each for each in project["dependencies"] if each.startswith("numpy")]
    module_of = {name: module for module, each in SUPPORTED.items() for name in each.distributions}
    floors = set()
    for group, requirements in groups.items():
        for requirement in (each for each in map(Requirement, requirements) if each.specifier):
            module, (bound,) = module_of[requirement.name], requirement.specifier
            if bound.operator == ">=" or module == group:
                floors.add((module, bound.version))
    assert floors == {(module, each.oldest) for module, each in SUPPORTED.items()}
    assert set(registry.LIBRARIES) <= set(SUPPORTED)
    manual = (ROOT / "docs/reference/backends.md").read_text()
    for each in SUPPORTED.values():
        assert f"| {each.title} | {each.oldest} | {each.newest} |" in manual


@pytest.mark.parametrize(
    "version",
    ["2.4.0", "2.4.0rc1", "2.4.0a0+git3f2e1", "2.4.0.dev20240501+cpu", "2.10.0", "2.14.9+cu130"],
)
def test_a_release_in_the_range_is_used_in_silence(pretend, recwarn, version):
    pretend("torch", version)
    require_supported("torch")
    assert not recwarn


@pytest.mark.parametrize("version", ["2.3.1+cpu", "2.3.0a0+git3f2e1", "1.13.1"])
def test_an_old_release_is_refused_by_name(pretend, version):
    pretend("torch", version)
    with pytest.raises(TooOld, match=re.escape(f"PyTorch {version} is too old: {TORCH_RANGE}")):
        lt.check(abs, X, expect=abs, backend="torch")


def test_an_old_release_that_cannot_be_imported_is_still_named(installed, monkeypatch, tmp_path):
    installed("mxnet", "raise AttributeError('numpy has no bool')", "")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "mxnet", raising=False)
    with pytest.raises(TooOld, match=r"MXNet 1\.0 is too old: .* supports MXNet 2\.0\.0b1\."):
        get_backend("mxnet")


def test_the_interpreter_and_a_gpu_need_their_own_libraries_in_range(pretend, monkeypatch):
    pretend("triton", "3.1.0")
    with pytest.raises(TooOld, match=r"Triton 3\.1\.0 is too old"):
        triton.require_installed()
    pretend("cuda.bindings", "12.6.2")
    monkeypatch.setitem(registry._added, "on_gpu", get_backend("numpy").on("cuda"))
    with pytest.raises(TooOld, match=r"cuda-bindings 12\.6\.2 is too old"):
        get_backend("on_gpu")


@pytest.mark.parametrize(("name", "version"), [("numba", "0.59.1"), ("jax", "0.4.30")])
def test_an_old_library_that_is_only_loaded_is_named_but_stops_nothing(pretend, name, version):
    pretend(name, version)
    with pytest.warns(VersionWarning, match=f"{version} is too old"):
        assert get_backend("numpy") in imported_backends()


@pytest.mark.parametrize("version", ["9.0.0", "9.0.0.dev20300101+cpu", "9.0.0rc1", "unknown"])
@pytest.mark.parametrize("action", ["always", "error"])
def test_a_newer_release_is_told_once_and_never_refused(pretend, version, action):
    pretend("torch", version)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter(action)
        require_supported("torch")
        require_supported("torch")
    (message,) = (str(each.message) for each in caught)
    assert version in message
    assert TORCH_RANGE in message


def test_a_version_is_found_without_an_import(python):
    python("""
        import sys
        from largetensor.model import versions
        found = {name: versions.installed_version(name) for name in versions.SUPPORTED}
        assert found["numpy"] == np.__version__
        assert set(found) & set(sys.modules) == {"numpy"}
    """)


def test_the_command_refuses_an_old_release(cli, tmp_path):
    done = cli("run", "negative-flat", env=numpy_of("1.22.4", tmp_path))
    assert done.returncode == 2, done.output
    assert "NumPy 1.22.4 is too old: largetensor supports NumPy 1.23 to" in done.output
    assert "Traceback" not in done.output


@pytest.mark.slow
@pytest.mark.parametrize("workers", ["0", "2"])
def test_the_command_tells_of_a_newer_release_once(cli, tmp_path, workers):
    options = ["--boundaries=2^15", "-n", workers]
    done = cli("run", "negative-flat", "max-flat", *options, env=numpy_of("9.0.0", tmp_path))
    assert done.returncode == 0, done.output
    assert done.output.count("NumPy 9.0.0 is newer than any release tried") == 1, done.output


@pytest.mark.slow
@pytest.mark.parametrize(
    ("version", "status", "words"), [("9.0.0", 0, "is newer"), ("1.22.4", 1, "is too old")]
)
def test_a_users_suite_is_told(tmp_path, version, status, words):
    (tmp_path / "test_own.py").write_text(
        "import pytest, largetensor as lt\n"
        "@pytest.mark.parametrize('seed', [0, 1])\n"
        "def test(seed):\n"
        "    lt.check(abs, lt.virtual((lt.N,), 'int8'), expect=abs, boundaries=[2**15])\n"
    )
    command = [sys.executable, "-m", "pytest", "-Werror", "test_own.py"]
    environment = numpy_of(version, tmp_path)
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    assert f"NumPy {version} {words}" in done.stdout + done.stderr
