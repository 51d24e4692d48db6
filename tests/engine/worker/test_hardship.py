"""A machine that runs short, or kills a process, gets a verdict that blames no kernel."""

import contextlib
import ctypes
import errno
import functools
import mmap
import os
import random
import resource
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import largetensor as lt
from largetensor.engine.targets.mocked import MockedRunner
from largetensor.engine.worker.pool import retire_idle_workers
from largetensor.engine.worker.watchdog import Watchdog

X = lt.virtual((lt.N,), "int8")
NOISY = """
def copy_beside_noise(x):
    noise = np.random.default_rng(0).random(2**23 if x.size > 2**22 else 1)
    return x + np.int8(noise.min() < 0)

def outcome_of(fn=copy_beside_noise, **options):
    x = lt.virtual((lt.N,), "int8")
    try:
        return lt.check(fn, x, expect=lambda x: x, boundaries=[2**22], budget="96MiB", **options)
    except (lt.CheckFailed, lt.CheckSkipped) as error:
        return error.outcome
"""


@pytest.fixture(params=["linux", pytest.param("portable", marks=pytest.mark.slow)])
def each_mode(request, monkeypatch):
    monkeypatch.setenv("LARGETENSOR_PORTABLE", str(int(request.param == "portable")))


@contextlib.contextmanager
def limited(kind, most):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (most, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


@contextlib.contextmanager
def all_mappings_taken():
    most = int(Path("/proc/sys/vm/max_map_count").read_text())
    with mmap.mmap(-1, (most + 2) * mmap.PAGESIZE) as pages:  # shared, so not mocked
        start, protect = np.frombuffer(pages).ctypes.data, ctypes.CDLL(None).mprotect
        for page in range(0, most, 2):
            protect(ctypes.c_void_p(start + page * mmap.PAGESIZE), mmap.PAGESIZE, 0)
        yield


@pytest.mark.parametrize(
    ("shortage", "words"),
    [
        (functools.partial(limited, resource.RLIMIT_FSIZE, 2**20), "File too large"),
        (functools.partial(limited, resource.RLIMIT_NOFILE, 3), "Too many open files"),
        (all_mappings_taken, "Cannot allocate memory"),
    ],
)
def test_a_shortage_during_the_call_is_named(each_mode, outcome_of, shortage, words):
    def kernel(x):
        generator, noise = np.random.default_rng(0), np.empty(2**23 if x.size > 2**22 else 1)
        with shortage() if x.size > 2**22 else contextlib.nullcontext():
            generator.random(out=noise)
        return x.copy()

    outcome = outcome_of(kernel, X, expect=lambda x: x, boundaries=[2**22], budget="96MiB")
    assert (outcome.verdict, words in outcome.diagnosis) == ("no_room", True), outcome.diagnosis


@pytest.mark.slow
@pytest.mark.parametrize("free", [0, 2**12, 2**16, 3 * 2**20, 20 * 2**20])
def test_a_disk_that_is_really_full(each_mode, tmp_path, free):
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        pytest.skip("a small disk is mounted in a user namespace, which is not allowed here")
    (disk := tmp_path / "disk").mkdir()
    # Given outright, as the spill file would avoid a disk that is nearly full or in memory.
    script = f"""
import pathlib, tempfile, numpy as np, largetensor as lt
from largetensor.memory import core
pathlib.Path(tempfile.gettempdir(), "other").write_bytes(bytes(4096))
{NOISY}
def kernel(x):
    core.library().lt_set_spill({bytes(disk)!r}, 2**31)
    return copy_beside_noise(x)
outcome = outcome_of(kernel)
print(outcome.verdict, outcome.diagnosis)
"""
    mounting = f'mount -t tmpfs -o size={free + 4096} none "$TMPDIR" && exec "$@"'
    command = ["unshare", "-rm", "sh", "-c", mounting, "sh", sys.executable, "-c", script]
    said = subprocess.check_output(command, env={**os.environ, "TMPDIR": disk}, text=True)
    assert said.startswith("no_room"), said
    assert "No space left on device" in said


@pytest.mark.slow
@pytest.mark.parametrize("tier", ["mocked", "physical"])
def test_each_limit_on_descriptors(each_mode, python, own_ledger, tier):
    source = f"""
import gc, os, resource
from largetensor.engine.worker.pool import retire_idle_workers
assert outcome_of(tier={tier!r}).verdict == "passed"
def descriptors():
    retire_idle_workers()
    gc.collect()
    return len(os.listdir("/proc/self/fd"))
held, (soft, hard) = descriptors(), resource.getrlimit(resource.RLIMIT_NOFILE)
for most in range(3, 32):
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))
    outcome = outcome_of(tier={tier!r})
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    print(outcome.verdict)
    assert outcome.verdict == "passed" or "Too many open" in outcome.diagnosis, outcome.diagnosis
    assert descriptors() == held, most
"""
    assert set(python(NOISY + source).stdout.split()) == {"no_room", "passed"}


def test_a_shortage_keeps_what_was_found_before_it(outcome_of, monkeypatch):
    def run_until_short(tier, size, run=MockedRunner.run):
        if size.elements > 2**16:
            raise OSError(errno.ENOSPC, "No space left on device")
        return run(tier, size)

    monkeypatch.setattr(MockedRunner, "run", run_until_short)
    for kernel, verdict in (
        (np.copy, "no_room"),
        (lambda x: np.resize(x[:32768], x.shape), "wrong"),
    ):
        outcome = outcome_of(kernel, X, expect=lambda x: x)
        assert (outcome.verdict, "No space left" in outcome.diagnosis) == (verdict, True)


def test_a_kernel_is_not_blamed_for_a_full_disk(outcome_of):
    def kernel(x):
        Path("/dev/full").write_bytes(b"log" if x.size > 2**16 else b"")
        return x.copy()

    outcome = outcome_of(kernel, X, expect=lambda x: x)
    assert (outcome.verdict, "No space left" in outcome.diagnosis) == ("no_room", True)


def kill_workers():
    """And their fork server, whose command line they have."""
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.Error):
            if "largetensor.engine.worker" in str(child.cmdline()):
                child.kill()


def test_a_worker_that_dies_idle_is_replaced(outcome_of, monkeypatch):
    def kill_then_attach(watchdog, *arguments, attach=Watchdog.attach):
        monkeypatch.undo()
        attach(watchdog, *arguments)
        kill_workers()

    assert outcome_of(np.negative, X, expect=np.negative).verdict == "passed"
    monkeypatch.setattr(Watchdog, "attach", kill_then_attach)
    assert outcome_of(np.negative, X, expect=np.negative).verdict == "passed"


@pytest.mark.parametrize("kills", [3, pytest.param(60, marks=pytest.mark.slow)])
@pytest.mark.parametrize("tier", ["mocked", pytest.param("physical", marks=pytest.mark.slow)])
def test_a_worker_killed_at_any_moment(each_mode, outcome_of, own_ledger, tier, kills):
    check = functools.partial(
        outcome_of, np.negative, X, expect=np.negative, boundaries=[2**25, 2**26], tier=tier
    )
    retire_idle_workers()
    seconds, chance, verdicts = check().seconds, random.Random(kills), set()
    for turn in range(kills + 60):
        if turn >= kills and "no_room" in verdicts:  # a kill while it starts costs no verdict
            break
        retire_idle_workers()
        (killer := threading.Timer(chance.uniform(0, seconds), kill_workers)).start()
        outcome = check()
        killer.join()
        assert outcome.verdict == "passed" or "SIGKILL" in outcome.diagnosis, outcome.diagnosis
        verdicts.add(outcome.verdict)
    assert verdicts - {"passed"} == {"no_room"}
    assert check().verdict == "passed"


@pytest.mark.parametrize("tier", ["mocked", pytest.param("physical", marks=pytest.mark.slow)])
def test_a_killed_controller_leaves_nothing(each_mode, python, tmp_path, own_ledger, tier):
    (temporary := tmp_path / "temporary").mkdir()
    source = f"""
import itertools, os, subprocess
caller = os.getpid()
def kernel(x):
    out = copy_beside_noise(x)
    if x.size > 2**22:
        helper = subprocess.Popen(["sleep", "99"], stdout=-3, stderr=-3)
        print(os.getpid(), helper.pid, file=open("pids", "w"), flush=True)
        os.kill(caller, 9)
        sum(itertools.count())  # holds the interpreter's lock for good
    return out
outcome_of(kernel, tier={tier!r})
"""
    python(NOISY + source, check=False, env={**os.environ, "TMPDIR": temporary})
    deadline = time.monotonic() + 10
    for pid in map(int, (tmp_path / "pids").read_text().split()):
        with contextlib.suppress(psutil.NoSuchProcess):
            while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline, psutil.Process(pid).name()
                time.sleep(0.05)
    assert not list(temporary.iterdir())
