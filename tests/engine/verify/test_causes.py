"""Counts that wrap and totals that stall get their cause, and other faults do not."""

import functools
import re

import numpy as np
import pytest
from small_checks import outcome_of

import largetensor as lt
from largetensor.engine.verify.causes import find
from largetensor.engine.verify.causes.evidence import Origin, word_sizes
from largetensor.engine.verify.causes.find import find_cause
from largetensor.engine.verify.causes.writes import truncated_shape
from largetensor.engine.verify.comparison import Comparison, Rules
from largetensor.model.tensor import Tensor

pytestmark = pytest.mark.usefixtures("in_process")

LIMITS = [2**31, 2**32]
LABELS = lt.virtual((lt.N,), "int8", lt.integers(0, 8))
COUNTS = np.array([5 * 2**31 + 12_345, 77, 2**31 + 999, 0])


def without_oracle(*_):
    raise NotImplementedError


@pytest.fixture(autouse=True)
def no_adding_up(monkeypatch):
    """It takes seconds, and has tests of its own."""
    monkeypatch.setattr(find, "running_total", lambda *_: ())


def cause_of(got, wanted, inputs=(), before=None):
    comparison = Comparison(np.asarray(got), np.asarray(wanted), Rules(any_index_dtype=True))
    assert comparison.damage.count
    return find_cause(comparison, LIMITS, Origin(inputs, without_oracle, before))


@pytest.mark.parametrize("counter", ["int32", "uint32"])
@pytest.mark.parametrize(
    ("output", "expectation"),
    [
        (None, "int64"),
        (None, "uint64"),
        ("int64", "uint64"),
        ("uint64", "uint64"),
        ("float64", "int64"),
        ("float64", "float64"),
        ("float32", "float32"),
    ],
)
@pytest.mark.parametrize("threads", [1, 2])
def test_counts_that_wrap_are_named(counter, output, expectation, threads):
    shares = [(COUNTS + i) // threads for i in range(threads)]
    got = sum(each.astype(counter).astype("int64") for each in shares).astype(output or counter)
    assert "truncated to 32 bits" in cause_of(got, COUNTS.astype(expectation))


@pytest.mark.parametrize("dtype", ["int64", "float64"])
def test_counts_that_wrap_before_they_are_accumulated_are_named(dtype):
    start = np.array([-(2**34), 5, 2**40, 1], dtype)
    got, before = start + COUNTS.astype("int32"), Tensor.from_array(start)
    assert cause_of(got, start + COUNTS, before=before).endswith("off by a multiple of 2^32")


@pytest.mark.parametrize("dtype", ["uint64", "float64"])
def test_a_histogram_whose_bins_wrap_is_named_under_combine(dtype):
    def histogram(x, total):
        for part in np.array_split(x, 2):
            total += np.bincount(part == 3, minlength=3).astype("uint16")

    start = np.array([1000, 7, 9], dtype)
    options = {"combine": "sum", "mutates": [1], "boundaries": [2**16], "n": [200_003]}
    outcome = outcome_of(histogram, LABELS, start, **options)
    assert re.match("(returned index or )?count.* truncated to 16 bits", outcome.cause), (
        outcome.diagnosis
    )


@pytest.mark.parametrize("dtype", ["int64", "float64", "float32"])
@pytest.mark.parametrize(
    ("got", "wanted"),
    [
        (COUNTS // 2, COUNTS),
        (np.minimum(COUNTS, 2**32 - 1), COUNTS),
        (COUNTS + 2**32, COUNTS),
        (COUNTS % 2**32 + [0, 1, 0, 0], COUNTS),
        (COUNTS - [0, 2**32, 0, 0], COUNTS),
        (np.array([3, 4]) * 2**32, np.array([5, 7]) * 2**32),
    ],
    ids=["halved", "saturated", "too large", "also lost", "a small one", "multiples anyway"],
)
def test_other_wrong_counts_are_not_said_to_wrap(got, wanted, dtype):
    assert "truncated" not in cause_of(got.astype(dtype), wanted.astype(dtype))


def test_only_integers_that_exist_are_named():
    assert word_sizes([2**24, 2**30, *LIMITS, 2**33, 2**34]) == [2**32]
    assert word_sizes([2**15, *LIMITS]) == word_sizes([2**16, 2**17, *LIMITS]) == [2**16, 2**32]
    assert truncated_shape([5], [2**32 + 5], [*LIMITS, 2**33]).startswith("length truncated to 32")


@pytest.mark.parametrize(
    ("kernel", "expect"),
    [
        (lambda x: x[: x.size % 2**12].copy(), lambda x: x),
        (lambda x: x[: x.size % 2**12].sum(), lambda x: x.sum()),
        (lambda x: x.size % 2**12, lambda x: x.size),
    ],
)
def test_a_wrap_at_another_boundary_has_no_width(kernel, expect):
    outcome = outcome_of(kernel, LABELS, expect=expect, boundaries=[2**12])
    assert outcome.verdict == "wrong"
    assert not re.search(r"\d+.bit", outcome.cause)


TERMS = 2**25  # in each lane


@functools.cache
def period_of(seed):
    return lt.virtual((200,), "float32", lt.uniform(0.1, 1.3), seed).dense()[:31]


def repeated(seed, shape):
    return lt.formula(shape, "float32", lambda i, *_: period_of(seed)[i % 31], period=31)


def in_a_lane(addends, width, terms=TERMS):
    """The mean by brute force. Lanes differ only in where they start."""
    block, total = np.tile(addends[np.arange(31) * width % 31], 2**13), np.zeros(1, "float32")
    for start in range(0, terms, block.size):
        total = np.concatenate((total, block[: terms - start])).cumsum()[-1:]
    return float(total[0]) / terms


def exactly(addends):
    return addends.mean(dtype="float64")


@pytest.mark.parametrize(
    ("name", "width", "threads", "dtype", "reduced"),
    [
        ("sum", 8, 3, "float32", lambda mean, x, y, n: mean(x) * n),
        ("mean", 1, 7, "float64", lambda mean, x, y, n: mean(x)),
        ("norm", 16, 6, "float32", lambda mean, x, y, n: (mean(x * x) * n) ** 0.5),
        ("dot product", 32, 5, "float32", lambda mean, x, y, n: mean(x * y) * n),
        ("variance", 4, 3, "float32", lambda mean, x, y, n: mean((x - np.float32(mean(x))) ** 2)),
        (
            "standard deviation",
            64,
            1,
            "float32",
            lambda mean, x, y, n: mean((x - np.float32(exactly(x))) ** 2) ** 0.5,
        ),
    ],
)
def test_a_stall_in_every_lane_is_named(name, width, threads, dtype, reduced):
    n, periods = TERMS * width * threads + 3, (period_of(1), period_of(2))
    got = reduced(functools.partial(in_a_lane, width=width), *periods, n)
    wanted = reduced(exactly, *periods, n)
    inputs = [repeated(seed, (n,)) for seed in (1, 2)]
    cause = cause_of(np.array(got, dtype), np.array(wanted, dtype), inputs)
    assert cause.startswith("float32 total stalls at 2^24")
    assert cause.endswith(f"in {width * threads} vector lanes or threads gives this {name}")


def test_a_stall_in_the_lanes_of_each_column_is_named():
    n = 6 * TERMS
    got, wanted = (n * each for each in (in_a_lane(period_of(1), 2), exactly(period_of(1))))
    columns = [np.full(3, each, "float32") for each in (got, wanted)]
    assert "in 6 vector lanes" in cause_of(*columns, [repeated(1, (n, 3))])
    columns[0][-1] *= 0.9
    assert "stall" not in cause_of(*columns, [repeated(1, (n, 3))])


def test_a_stall_is_followed_into_a_stretch_of_larger_values():
    n, x = 12 * TERMS, period_of(1)
    scaled = lt.formula(
        (n,),
        "float32",
        lambda i: x[i % 31] * np.where(i < n // 2, 1, 4),
        period=31,
        breaks=[n // 2],
    )
    lane = x[np.arange(31) * 4 % 31]
    halves = [np.resize(lane * factor, TERMS // 2) for factor in (1, 4)]
    across = np.concatenate(halves).cumsum()[-1]  # in the second of three threads
    got = 4 * (5 * TERMS * in_a_lane(x, 4) + across)
    assert "in 12 vector lanes" in cause_of(
        np.float32(got), np.float32(2.5 * n * exactly(x)), [scaled]
    )


@pytest.mark.parametrize("share", [1 / 2, 1 / 3, 2 / 3, 7 / 8, 1 / 65, 64 / 65, 0.999, 1.01, 2])
def test_a_sum_of_some_of_the_terms_is_no_stall(share):
    n = 2**31 + 2**25 + 3
    wanted = np.float32(n * exactly(period_of(1)))
    assert "stall" not in cause_of(np.float32(wanted * share), wanted, [repeated(1, (n,))])


def test_lanes_that_do_not_reach_a_stall_are_not_blamed():
    n, x = 64 * 2**22, period_of(1)
    got = np.float32(n * in_a_lane(x, 64, 2**22))
    assert "stall" not in cause_of(got, np.float32(n * exactly(x)), [repeated(1, (n,))])


def test_a_maximum_that_is_a_power_of_two_is_no_stall():
    x = lt.formula((2**31 + 3,), "float32", lambda i: (i % 5) / 2, period=5)
    assert "stall" not in cause_of(np.float32(1), np.float32(2), [x])


def test_writes_do_not_wrap_where_they_have_arrived():
    """Among flags, a few wrong ones fit a wrap by chance."""
    wanted = np.arange(2**17) // 2**16 == 1
    got = wanted.copy()
    got[[5, 2**17 - 5]] = True, False
    comparison = Comparison(got, wanted, Rules())
    assert "wrap" not in find_cause(comparison, [2**16])
