"""Workers that come from a fork server are as good as new ones."""

import json
import os
import signal

import numpy as np
import psutil
import pytest
from small_checks import outcome_of

import largetensor as lt
from largetensor.engine.worker.pool import retire_idle_workers
from largetensor.memory.system import host, is_portable

pytestmark = pytest.mark.skipif(
    is_portable() or host().adopts_orphans() is None, reason="here every worker starts afresh"
)

X = lt.virtual((lt.N,), "int8")
ONE_SIZE = {"expect": lambda x: x, "n": [2**15]}


@pytest.fixture
def crashed_worker(tmp_path):
    """Runs a kernel that harms its worker, and gives what that worker was like before."""

    def run(**options):
        def kernel(x):
            if len(x) == 2**15:
                seen = {"pid": os.getpid(), "parent": os.getppid(), "server": os.getsid(0)}
                seen |= {"group": os.getpgrp(), "is_harmed": hasattr(np, "harm")}
                (tmp_path / "seen").write_text(json.dumps(seen))
                np.harm = True
                os.kill(os.getpid(), signal.SIGABRT)
            return x + 0

        outcome = outcome_of(kernel, X, **ONE_SIZE, **options)
        assert (outcome.verdict, "SIGABRT" in outcome.diagnosis) == ("crashed", True)
        return json.loads((tmp_path / "seen").read_text())

    retire_idle_workers()
    yield run
    retire_idle_workers()


@pytest.fixture
def at_start(tmp_path, monkeypatch):
    """A file that each new interpreter imports."""
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("LARGETENSOR_ONE_WORKER", "1")  # no spare is started ahead
    return tmp_path / "sitecustomize.py"


@pytest.mark.parametrize("backend", ["numpy", "torch", "jax"])
def test_each_failure_gets_an_unharmed_worker_from_one_import(crashed_worker, backend):
    pytest.importorskip(backend)
    seen = [crashed_worker(backend=backend) for _ in range(3)]
    assert len({each["pid"] for each in seen}) == 3
    assert len({each["server"] for each in seen}) == 1
    for each in seen:
        assert (each["parent"], each["group"]) == (os.getpid(), each["pid"])
        assert not each["is_harmed"]
    assert host().adopts_orphans() is False


def test_a_server_that_dies_is_replaced_and_takes_no_worker_along(crashed_worker, at_start):
    server = crashed_worker()["server"]
    lt.check(np.copy, X, **ONE_SIZE)
    os.kill(server, signal.SIGKILL)
    assert crashed_worker()["server"] == server
    later = crashed_worker()
    assert later["server"] not in (server, later["pid"])


def test_a_server_with_threads_forks_nothing(crashed_worker, at_start):
    at_start.write_text(
        "import threading, time\n"
        "threading.Thread(target=time.sleep, args=[600], daemon=True).start()\n"
    )
    seen = crashed_worker()
    assert seen["server"] == seen["pid"]


def test_a_server_whose_code_has_changed_is_replaced(crashed_worker, at_start):
    at_start.write_text("version = 1\n")
    old = crashed_worker()["server"]
    at_start.write_text("version = 22\n")
    assert crashed_worker()["server"] != old
    assert not psutil.pid_exists(old)
