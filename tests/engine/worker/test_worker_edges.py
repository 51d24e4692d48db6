"""Rarer things that befall a worker, or that are sent to one."""

import ctypes
import functools
import os
import platform
import threading
import time

import numpy as np
import pytest

import largetensor as lt
from largetensor.engine.run_defaults import RUN
from largetensor.engine.settings import Settings
from largetensor.engine.targets.physical import PhysicalTarget
from largetensor.engine.worker.job import open_job

X = lt.virtual((lt.N,), "int8")
ONE_SIZE = {"expect": lambda x: x, "boundaries": [2**15]}


class Locked:
    def __init__(self):
        self.lock = threading.Lock()

    def copy(self, x):
        return x


@pytest.mark.parametrize(
    ("fn", "path"),
    [
        (Locked().copy, "fn -> its object -> attribute 'lock' -> a lock"),
        (functools.partial(max, threading.Lock()), "fn -> its arguments -> item 0 -> item 0"),
    ],
)
def test_what_cannot_be_sent_is_traced_through_methods_and_partials(fn, path):
    with pytest.raises(TypeError, match=path):
        lt.check(fn, X, **ONE_SIZE)


def test_the_type_of_a_callback_travels():
    prototype = ctypes.CFUNCTYPE(ctypes.c_int8, ctypes.c_int8)
    outcome = lt.check(lambda x: x * prototype(abs)(-1), X, **ONE_SIZE)
    assert outcome.verdict == "passed"


def test_a_forked_child_that_returns_does_not_answer_for_the_worker():
    def forking(x):
        if x.size > 1000:
            return x
        if child := os.fork():
            return x + np.int8(os.waitpid(child, 0)[1])
        return -x

    assert lt.check(forking, X, **ONE_SIZE).verdict == "passed"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"expect": lambda x: os._exit(3)}, "status 3 before it called the kernel"),
        ({"reference": lambda x: os._exit(3)}, "status 3 on a small slice, so this is no size bug"),
    ],
)
def test_a_death_outside_the_large_call_is_not_the_kernels_crash(outcome_of, options, words):
    outcome = outcome_of(np.copy, X, **options)
    assert (outcome.verdict, words in outcome.diagnosis) == ("error", True)


def test_a_check_is_not_run_past_the_deadline(outcome_of, monkeypatch):
    monkeypatch.setattr(RUN, "deadline", time.monotonic())
    outcome = outcome_of(np.copy, X, expect=lambda x: time.sleep(60))
    assert (outcome.verdict, "the time budget ran out" in outcome.diagnosis) == ("not_run", True)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators have other rules")
def test_a_worker_reuses_the_pages_of_its_temporaries(python):
    python("""
        import resource

        def faults_of_a_block():
            before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            [np.ones(2**17) for _ in range(6)]
            return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

        def negate(x):
            faults = [faults_of_a_block() for _ in range(5)]
            assert min(faults) < 64 or x.size < 2**17, faults  # the probe mocks these blocks
            return -x

        x = lt.virtual((lt.N,), "int8")
        lt.check(negate, x, expect=np.negative, boundaries=[2**17], tier="physical")
    """)


def test_none_is_an_answer_and_keeps_the_worker():
    with open_job(None, Settings(PhysicalTarget())) as job:
        before = job.call(_pid)
        assert job.call(_nothing) is None
        assert job.call(_pid) == before


def test_a_call_that_outlasts_its_deadline_does_not_answer_for_the_next():
    with open_job(2, Settings(PhysicalTarget(), deadline=time.monotonic() - 1)) as job:
        assert "time is up" in job.call(time.sleep).diagnosis
    with open_job(-7, Settings(PhysicalTarget())) as job:
        assert job.call(abs) == 7


def _pid(_):
    return os.getpid()


def _nothing(_):
    return None


def test_the_workers_import_where_descriptors_cannot_be_sent(python):
    """As on Windows."""
    python("""
        import multiprocessing.reduction, sys
        del multiprocessing.reduction.sendfds, multiprocessing.reduction.recvfds
        sys.modules.pop("largetensor.engine.worker.forked", None)
        import largetensor.engine.worker.forked, largetensor.engine.worker.pool
    """)
