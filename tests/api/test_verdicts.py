"""A verdict and its words are true, and only what this machine lacks is a skip."""

import ctypes
import os
import signal

import numpy as np
import pytest
from made_up import result

import largetensor as lt

X = lt.virtual((lt.N,), "int8")
SMALL = {"boundaries": [2**15, 2**16]}


def same(x):
    return x


class Panic(BaseException):
    pass


def panics(x):
    if x.size > 2**16:
        raise Panic("length overflows u16")
    return x.copy()


def test_a_panic_is_a_refusal_and_may_be_allowed(outcome_of):
    outcome = outcome_of(panics, X, expect=same)
    assert outcome.verdict == "refused"
    assert "Panic: length overflows u16" in outcome.diagnosis
    assert outcome_of(panics, X, expect=same, raises=Panic).verdict == "passed"
    assert outcome_of(panics, X, expect=same, raises=ValueError).verdict == "refused"


def test_a_class_that_cannot_be_imported_is_known_by_its_name(outcome_of):
    def made():
        return type("PanicException", (BaseException,), {"__module__": "pyo3_runtime"})

    def kernel(x):
        if x.size > 2**16:
            raise made()()
        return x.copy()

    assert outcome_of(kernel, X, expect=same, raises=made()).verdict == "passed"


@pytest.mark.parametrize("error", [ValueError, Panic])
def test_an_error_on_a_slice_shows_its_traceback(outcome_of, error):
    def innermost():
        raise error("no")

    outcome = outcome_of(lambda x: innermost(), X)
    assert outcome.verdict == "error"
    assert "on a slice" in outcome.diagnosis
    assert "in innermost" in outcome.diagnosis


@pytest.mark.parametrize(
    ("below", "boundary", "cause"),
    [
        (2**31, 2**32, "access 2^31 elements below input 0: a signed 32-bit element offset"),
        (2**34, 2**34, "access 2^31 8-byte words below input 0: a signed 32-bit 8-byte word"),
        (2**30, 2**30, "access 1,073,741,824 elements below input 0"),
    ],
)
def test_an_offset_has_a_width_that_integers_have(outcome_of, below, boundary, cause):
    def kernel(x):
        if x.size > boundary:
            ctypes.string_at(x.ctypes.data - below, 1)
        return x[:5].copy()

    outcome = outcome_of(kernel, X, expect=lambda x: x[:5], boundaries=[boundary])
    assert outcome.verdict == "crashed"
    assert outcome.cause.startswith(cause)


def test_rows_are_said_to_depend_on_each_other_only_where_they_may(outcome_of):
    def drifts(x):
        return x + (np.arange(x.size) > 5000).astype("int8")

    def breaks(x):
        return x + np.int8(x.size > 2**20)

    assert "pass expect=" in outcome_of(drifts, X, boundaries=[2**20], n=[]).diagnosis
    outcome = outcome_of(breaks, X, boundaries=[2**19, 2**20])
    assert outcome.verdict == "wrong"
    assert "expect=" not in outcome.diagnosis


def too_large(**options):
    return lt.check(same, X, expect=same, n=[2**45], **options)


def killed(**options):
    def kernel(x):
        return os.kill(os.getpid(), signal.SIGKILL) if x.size > 2**16 else x.copy()

    return lt.check(kernel, X, expect=same, **SMALL, **options)


def limit_too_large(**options):
    return lt.find_limit(same, X, expect=same, n=[2**45], **options)


@pytest.mark.parametrize(
    ("run", "strict", "raised"),
    [
        (too_large, None, lt.CheckFailed),
        (too_large, False, lt.CheckSkipped),
        (limit_too_large, None, lt.CheckFailed),
        (killed, None, lt.CheckSkipped),
        (killed, True, lt.CheckFailed),
    ],
)
def test_only_what_this_machine_lacks_is_a_skip(run, strict, raised):
    with pytest.raises(raised) as caught:
        run(strict=strict)
    assert caught.value.outcome.verdict == "no_room"
    assert ("strict=False" in str(caught.value)) == (strict is None and raised is lt.CheckFailed)


def test_an_own_check_that_fails_for_want_of_a_verdict_fails_its_run():
    assert result("a", "unsupported", strict=True, test="test_own.py::test_it").fails()
    assert not result("a", "unsupported", strict=True).fails()  # an operator that a library lacks
