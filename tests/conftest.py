import contextlib
import functools
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import planted
import pytest
import standin

import largetensor as lt
from largetensor.engine.targets.physical import PhysicalTarget
from largetensor.engine.worker.in_process import InProcessWorker
from largetensor.engine.worker.pool import substituted
from largetensor.model.switches import ONE_WORKER_VARIABLE

CATALOG_FOLDERS = ("mocked", "nightly")

with contextlib.suppress(ImportError):  # the catalog runs without the tests' extra packages
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "seeded",
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("seeded")


def _runs_the_catalog(config):
    first_word = config.getoption("markexpr").partition(" and ")[0].strip()
    return first_word in ("mocked", "physical", "mocked or physical", "physical or mocked")


def pytest_configure(config):
    if not _runs_the_catalog(config):  # no test may depend on which cores are idle
        os.environ[ONE_WORKER_VARIABLE] = "1"


def pytest_ignore_collect(collection_path, config):
    """Nor does it import the tests that need them."""
    if _runs_the_catalog(config):
        is_subject = collection_path.parent == Path(__file__).parent
        return (is_subject and collection_path.name not in CATALOG_FOLDERS) or None
    return None


@pytest.fixture(scope="session", autouse=True)
def interruptible_children():
    """A shell's background job starts with SIGINT ignored, which its children would inherit."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(scope="session")
def planted_library(tmp_path_factory):
    return functools.cache(functools.partial(planted.build, tmp_path_factory.mktemp("planted")))


@pytest.fixture(scope="session")
def gpu_environment(tmp_path_factory):
    for module in ("cupy", "cuda.bindings", "scipy"):
        pytest.importorskip(module)
    return {**os.environ, **standin.build(tmp_path_factory.mktemp("standin"))}


@pytest.fixture
def in_process():
    """The engine without its worker, for kernels that are small and harm no process."""
    with substituted(InProcessWorker(PhysicalTarget())):
        yield


@pytest.fixture
def small_check():
    """The real engine, at boundaries that 16-bit faults meet."""
    return functools.partial(lt.check, boundaries=[2**15, 2**16])


@pytest.fixture
def outcome_of(small_check):
    def run(*arguments, **options):
        try:
            return small_check(*arguments, **options)
        except (lt.CheckFailed, lt.CheckSkipped) as error:
            return error.outcome

    return run


@pytest.fixture
def python(tmp_path):
    """Runs a script in a process of its own, where mocked memory may do as it likes."""

    def run(source, *, check=True, timeout=120, **options):
        script = tmp_path / "script.py"
        header = (
            "import numpy as np, largetensor as lt\nfrom largetensor.memory import core, mocked\n"
        )
        script.write_text(header + textwrap.dedent(source))
        done = subprocess.run(
            [sys.executable, script],
            capture_output=True,
            text=True,
            timeout=timeout,
            cwd=tmp_path,
            **options,
        )
        assert done.returncode == 0 or not check, done.stdout + done.stderr
        return done

    return run


@pytest.fixture
def cli(tmp_path):
    def run(*arguments, **options):
        command = [sys.executable, "-m", "largetensor", *map(str, arguments)]
        done = subprocess.run(
            command, capture_output=True, text=True, cwd=tmp_path, timeout=300, **options
        )
        done.output = done.stdout + done.stderr
        return done

    return run


@pytest.fixture
def own_ledger(tmp_path, monkeypatch):
    """Keeps a test's reservations apart from those of the machine."""
    folder = tmp_path / "reservations"
    monkeypatch.setenv("LARGETENSOR_RESERVATIONS", str(folder))
    return folder


@pytest.fixture
def installed(tmp_path):
    """Gives the environment in which a module is installed, with the entry points of a table."""

    def install(module, source, table):
        (tmp_path / f"{module}.py").write_text(source)
        (about := tmp_path / f"{module}-1.0.dist-info").mkdir(exist_ok=True)
        (about / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1.0\n")
        entries = table.replace("project.entry-points.", "").replace('"', "")
        (about / "entry_points.txt").write_text(entries)
        return {**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}

    return install
