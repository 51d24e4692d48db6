"""What a user is told when a call of the core fails, in a check and under `exec`."""

import itertools
import os
import shlex
import subprocess
import sys

import numpy as np
import pytest
from building import PLAIN, REFUSED, TARGETS

import largetensor as lt
from largetensor.engine.worker.pool import retire_idle_workers
from largetensor.memory.native import build

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("way", ["FAIL_AT", "FAIL_FROM"])]
# The hooks pass these on for the interpreter, thousands of times. test_sweep.py fails them.
PASSED_ON = " malloc calloc realloc read write close clock_gettime "
LIMIT = 2**22


@pytest.fixture
def failures(way, tmp_path, monkeypatch):
    """Sets up one failure after another, for as long as they happen."""
    note = tmp_path / "note"
    flags = [*shlex.split(os.environ.get(build.FLAGS_VARIABLE, "")), *TARGETS["failing"].core_flags]
    monkeypatch.setenv(build.FLAGS_VARIABLE, shlex.join(flags))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("FAIL_NOTE", str(note))

    def each():
        for call in itertools.count(1):
            monkeypatch.setenv(way, str(call))
            yield call
            retire_idle_workers()
            if not note.is_symlink():
                return
            note.unlink()

    return each()


@pytest.mark.parametrize("kind", build.KINDS)
@pytest.mark.parametrize("verdict", ["passed", "wrong"])
def test_a_check_keeps_its_verdict_or_has_no_room(failures, monkeypatch, kind, verdict):
    def kernel(x):
        out = -x
        out[LIMIT:] += verdict == "wrong"
        return out

    monkeypatch.setenv("FAIL_SPARED", PASSED_ON)
    monkeypatch.setenv("LARGETENSOR_PORTABLE", str(int(kind == build.PORTABLE)))
    x, verdicts = lt.virtual((lt.N,), "int8"), []
    for call in failures:
        try:
            outcome = lt.check(kernel, x, expect=np.negative, boundaries=[LIMIT], timeout=60)
        except (lt.CheckFailed, lt.CheckSkipped) as error:
            outcome = error.outcome
        assert outcome.verdict in (verdict, "no_room"), (call, outcome.diagnosis)
        verdicts.append(outcome.verdict)
    assert ("no_room" in verdicts, verdicts[-1]) == (True, verdict)


def test_a_program_under_exec_ends_well_or_says_why(built, failures, tmp_path):
    program = built("native", PLAIN).program("allocators")
    launcher = [sys.executable, "-m", "largetensor", "exec", "--budget=128MiB", "--ample-memory"]
    statuses = []
    for call in failures:
        done = subprocess.run(
            [*launcher, "--", program, "resizes"], cwd=tmp_path, capture_output=True, timeout=60
        )
        said = done.stderr.decode()
        assert "wrong, " not in said, (call, said)
        assert done.returncode in (0, REFUSED) or "the system refused" in said, (call, said)
        statuses.append(done.returncode)
    assert (any(statuses), statuses[-1]) == (True, 0)
