"""The sizes of a check reach every path of a kernel."""

import ctypes
import math
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import largetensor as lt
from largetensor.api.keywords import DEFAULT_BOUNDARIES
from largetensor.engine.case import Case
from largetensor.engine.planning.plan import plan_sizes
from largetensor.engine.targets.choose import parse_settings
from largetensor.model.outcome import SizeKind

X = lt.virtual((lt.N,), "int8")
LENGTHS = st.sampled_from([2, 3, 4, 8, 12, 50, 64, 80, 1001, 1024, 4096])


def same(x):
    return x


def wrapped(x):
    return np.resize(x.reshape(-1)[: 2**16], x.shape)


def planned(shape):
    case = Case(
        same,
        (lt.virtual(shape, "int8"),),
        same,
        boundaries=DEFAULT_BOUNDARIES,
        settings=parse_settings(),
    )
    return plan_sizes(case).large


@settings(max_examples=25)
@given(st.lists(LENGTHS, max_size=1), st.lists(LENGTHS, max_size=1))
def test_each_boundary_has_a_ragged_an_aligned_and_an_exact_size(before, after):
    sizes, row = planned((*before, lt.N, *after)), math.prod([*before, *after])
    for boundary in (2**31, 2**32):
        own = {s.kind: s for s in sizes if s.boundary == boundary and s.kind is not SizeKind.UNDER}
        assert own[SizeKind.RAGGED].n % 4 != 0
        assert own[SizeKind.ALIGNED].n % 16 == 0
        for kind in (SizeKind.RAGGED, SizeKind.ALIGNED):
            assert (
                boundary * 1.015 < own[kind].elements < boundary * (3.1 if before == [3] else 2.2)
            )
        assert (SizeKind.AT in own) == (boundary % row == 0)
        assert SizeKind.AT not in own or own[SizeKind.AT].elements == boundary
    for size in (s for s in sizes if s.boundary == 2**32 and s.kind is not SizeKind.AT):
        outermost = [*before, size.n][0]
        assert size.elements // outermost * (outermost - 1) > 2**32
    assert any(2**31 < size.elements < 2**32 for size in sizes)


@pytest.mark.parametrize("shape", [(lt.N,), (lt.N, 1000), (lt.N, 1024), (8, lt.N, 12, 80)])
def test_the_sizes_come_to_at_most_two_and_a_half_times_one_for_each_boundary(shape):
    one_each = 2**31 + (2**31 + 2**32) * 65 / 64
    assert sum(size.elements for size in planned(shape)) <= 2.5 * one_each


@pytest.mark.parametrize("block", [4, 16, 3 * 4096, 1000, 16384])
def test_a_long_aligned_size_suits_the_usual_blocks(block):
    lower, upper = (size.n for size in planned((lt.N,)) if size.kind is SizeKind.ALIGNED)
    assert upper % block == 0
    assert lower % 128 == 0
    assert int(np.float32(lower)) != lower


def test_a_guard_on_bytes_meets_its_boundary(outcome_of):
    x = lt.virtual((lt.N, 4), "float32")
    outcome = outcome_of(lambda x: x * np.float32(x.nbytes != 2**15), x, expect=same)
    assert [size.label for size in outcome.sizes if size.verdict == "wrong"] == ["at 2^15 bytes"]


def test_a_copy_that_runs_past_the_end_is_seen(outcome_of):
    def kernel(x):
        out = np.empty_like(x)
        ctypes.memmove(out.ctypes.data, x.ctypes.data, x.size + (x.size > 2**16))
        return out

    assert outcome_of(kernel, X, expect=same).cause == "write past the end of output 0"


def in_a_fast_path(x):
    return x.copy() if x.size % 16 else wrapped(x)


def in_the_slow_path(x):
    return wrapped(x) if x.size % 16 else x.copy()


def at_one_size(x):
    return x * np.int8(x.size != 2**15)


@pytest.mark.parametrize(
    ("kernel", "label", "limit"),
    [
        (in_a_fast_path, "aligned past 2^16", 2**16 + 16),
        (in_the_slow_path, "past 2^16", 2**16 + 1),
        (at_one_size, "at 2^15", 2**15),
    ],
)
def test_a_fault_of_some_sizes_is_found_with_its_limit(outcome_of, kernel, label, limit):
    outcome = outcome_of(kernel, X, expect=same)
    assert [size.label for size in outcome.sizes if size.verdict == "wrong"] == [label]
    assert lt.find_limit(kernel, X, expect=same, boundaries=[2**15, 2**16]) == limit


def test_a_fast_path_that_is_wrong_when_small_has_no_size_bug(outcome_of):
    outcome = outcome_of(lambda x: x + np.int8(x.size % 16 == 0), X, expect=same)
    assert outcome.verdict == "error"
    assert "at a small aligned N too" in outcome.diagnosis


def test_a_read_past_the_end_that_faults_only_at_a_pages_end_is_no_size_bug():
    def overreading(x):
        ctypes.string_at(x.ctypes.data + x.nbytes, 1)
        return x.copy()

    with pytest.raises(lt.CheckFailed, match="at a small aligned N too") as failed:
        lt.check(overreading, lt.virtual((lt.N, 20), "float32"), expect=same, boundaries=[2**16])
    assert failed.value.outcome.verdict == "error"


@pytest.mark.parametrize("planes", [2, 8, 60])
def test_the_last_plane_starts_past_the_boundary(outcome_of, planes):
    def kernel(x):
        flat, plane = x.reshape(-1), x[0].size
        starts = np.arange(planes) * plane % 2**16
        return np.stack([flat[start : start + plane] for start in starts]).reshape(x.shape)

    assert outcome_of(kernel, lt.virtual((planes, lt.N, 3), "int8"), expect=same).verdict == "wrong"


@pytest.mark.parametrize("boundaries", [[2**16], [2**15, 2**16]])
def test_the_second_of_two_threads_starts_past_the_boundary(outcome_of, boundaries):
    def kernel(x):
        out, half = x.copy(), x.size // 2

        def second():
            sum(range(10**5))  # work that a thread is worth starting for
            out[half:] = x[half % 2**16 :][: x.size - half]

        thread = threading.Thread(target=second)
        thread.start()
        thread.join()
        return out

    outcome = outcome_of(kernel, X, expect=same, boundaries=boundaries)
    assert [size.label for size in outcome.sizes if size.verdict == "wrong"] == ["past twice 2^16"]


def test_a_call_of_a_microsecond_is_not_taken_for_one_on_threads():
    x = lt.virtual((lt.N,), "int8")
    outcome = lt.check(np.negative, x, expect=np.negative, boundaries=[], n=list(range(200, 220)))
    assert not any(size.is_threaded for size in outcome.large_sizes)
