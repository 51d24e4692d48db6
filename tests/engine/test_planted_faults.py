"""Every planted fault gets its verdict and its cause, and every twin passes."""

import time

import numpy as np
import pytest
from planted import FAULTS, ragged_verdicts
from sampling import mostly_slow

import largetensor as lt

each_fault = pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
each_width = pytest.mark.parametrize("bits", [16, 32])


def boundaries_for(fault, bits):
    if fault.name == "float_index" and bits == 16:
        return [2**24, 2**25]
    return [2 ** (bits - 1), 2**bits]


@each_fault
@each_width
def test_fault_is_named(planted_library, outcome_of, fault, bits):
    fn, inputs, expect = fault.arguments(planted_library(bits), bits)
    timeout = {16: 1, 32: 5}[bits] if fault.name == "endless_loop" else None
    outcome = outcome_of(
        fn, *inputs, expect=expect, boundaries=boundaries_for(fault, bits), timeout=timeout
    )

    assert ragged_verdicts(outcome) == fault.verdicts.split(), outcome.diagnosis
    assert outcome.verdict == fault.verdicts.split()[-1]
    assert outcome.cause.startswith(fault.cause_at(bits)), outcome.diagnosis
    assert f"likely cause: {outcome.cause}" in outcome.diagnosis


@each_fault
@pytest.mark.parametrize("bits", mostly_slow([16, 32]))
def test_twin_passes(planted_library, fault, bits):
    fn, inputs, expect = fault.arguments(planted_library(bits), bits, twin=True)
    outcome = lt.check(fn, *inputs, expect=expect, boundaries=boundaries_for(fault, bits))
    assert outcome.sizes[-1].elements > 2**bits


@each_fault
@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.slow
def test_cause_does_not_depend_on_the_seed(planted_library, outcome_of, fault, seed):
    fn, inputs, expect = fault.arguments(planted_library(16), 16)
    boundaries = boundaries_for(fault, 16)
    timeout = 0.3 if fault.name == "endless_loop" else None
    outcome = outcome_of(
        fn, *inputs, expect=expect, boundaries=boundaries, seed=seed, timeout=timeout
    )
    assert outcome.cause.startswith(fault.cause_at(16)), outcome.diagnosis


@pytest.mark.parametrize("place", [0, 2**21 - 1, 3_141_592_653, -1])
def test_one_wrong_element_in_four_billion_is_found(outcome_of, place):
    def negative_but_one(x):
        out = np.negative(x)
        if x.size > 2**32:
            out[place] ^= 1
        return out

    outcome = outcome_of(
        negative_but_one, lt.virtual((lt.N,), "int8"), expect=np.negative, boundaries=[2**32]
    )
    offset = place % outcome.sizes[-1].elements
    assert outcome.sizes[-1].wrong == [(offset, offset + 1)]
    assert f"flat offset {offset}:" in outcome.diagnosis
    assert outcome.cause == ""


def wrapping(x):
    return np.resize(x.reshape(-1)[: 2**16], x.shape)


def shortened(x):
    return x[: len(x) % 2**16]


def first_half(x):
    out = np.empty_like(x)
    out[: 2**15] = x[: 2**15]
    return out


def signed_length(x):
    out = np.empty_like(x)
    length = max(0, int(np.array(len(x)).astype(np.int16)))
    out[:length] = x[:length]
    return out


def wrapped_scatter(x, places):
    x[places % 2**16] = 0


def lazy_zeros(n):
    out = np.zeros(n, np.int32)
    out[n - 1] = n < 2**16
    return out


FLAT, FLOATS = lt.virtual((lt.N,), "int8"), lt.virtual((lt.N, 50), "float32")
PLACES = lt.indices((32,), "int64", into=lt.N)


@pytest.mark.parametrize(
    ("fn", "inputs", "expect", "options", "cause"),
    [
        (
            lambda x: wrapping(x).sum(axis=0),
            [FLOATS],
            lambda x: x.sum(axis=0),
            {},
            "reads wrap at 2^16 elements",
        ),
        (
            lambda x: wrapping(x).max(axis=1),
            [FLOATS],
            lambda x: x.max(axis=1),
            {},
            "reads wrap at 2^16 elements",
        ),
        (
            lambda x: shortened(x).sum(),
            [FLAT.astype("int64")],
            lambda x: x.sum(),
            {},
            "length truncated to 16 bits",
        ),
        (
            lambda x, i: x[i % 2**16],
            [FLAT, PLACES],
            lambda x, i: x[i],
            {},
            "reads wrap at 2^16 elements",
        ),
        (first_half, [FLAT], lambda x: x, {}, "output never written past 2^15 elements"),
        (
            signed_length,
            [FLAT],
            lambda x: x,
            {},
            "negative when truncated to a signed 16-bit integer",
        ),
        (
            wrapped_scatter,
            [FLAT, PLACES],
            lambda x, i: x.updated(i, 0),
            {"mutates": [0]},
            "writes wrap at 2^16",
        ),
        (
            lazy_zeros,
            [lt.N],
            lambda n: lt.virtual((n,), "int32", lt.constant(0)).updated(-1, 1),
            {},
            "lost write",
        ),
        (
            lambda x, i: x[np.minimum(i.astype(np.float32).astype(np.int64), len(x) - 1)],
            [FLAT, PLACES],
            lambda x, i: x[i],
            {"boundaries": [2**31]},
            "index passed through float32",
        ),
        (
            lambda x: np.float32((len(x) - 2) % 2**32),
            [FLAT],
            lambda x: len(x) - 2,
            {"boundaries": [2**32]},
            "truncated to 32 bits",
        ),
        (
            lambda x: x.sum(axis=0),
            [lt.virtual((lt.N, 2), "float32", lt.constant(1))],
            lambda x: x.sum(axis=0),
            {"boundaries": [2**26]},
            "float32 total stalls at 2^24",
        ),
        (
            lambda x: x.sum(dtype="int16") / x.size,
            [lt.virtual((lt.N,), "int8", lt.integers(1, 3))],
            lambda x: x.mean(),
            {"boundaries": [2**15, 2**16]},
            "total truncated to 16 bits",
        ),
        (
            lambda x: np.sqrt(np.square(x).sum(axis=0).sum()),
            [lt.virtual((lt.N, 2), "float32", lt.constant(1))],
            lambda x: np.sqrt(np.square(x).sum()),
            {"boundaries": [2**26]},
            "the running sum stopped growing at 3.35544e+07",
        ),
    ],
)
def test_other_shapes_of_the_same_faults(outcome_of, fn, inputs, expect, options, cause):
    outcome = outcome_of(fn, *inputs, expect=expect, **options)
    assert outcome.verdict == "wrong"
    assert cause in outcome.cause, outcome.diagnosis


def test_no_cause_is_named_for_damage_that_fits_none(outcome_of):
    def off_by_one_when_large(x):
        return x + np.int8(x.size > 2**16) * (np.arange(x.size) >= 2**16)

    outcome = outcome_of(off_by_one_when_large, FLAT, expect=lambda x: x)
    assert (outcome.verdict, outcome.cause) == ("wrong", "")
    assert "likely cause" not in outcome.diagnosis


def test_a_wrong_result_stays_wrong_when_its_diagnosis_runs_out_of_room(outcome_of):
    def total(x):
        return x.sum(dtype="int64") + (x.size > 2**15)

    def greedy_after_its_first_answer(x, seen=set()):  # noqa: B006
        if x.size in seen and x.size > 2**15:
            hoard = [b"x" * 2**20 + bytes([i % 256]) for i in range(400)]
            time.sleep(len(hoard))
        seen.add(x.size)
        return x.sum(dtype="int64")

    outcome = outcome_of(
        total,
        lt.virtual((lt.N,), "int8"),
        expect=greedy_after_its_first_answer,
        boundaries=[2**15],
        budget="128MiB",
    )
    assert outcome.verdict == "wrong"
    assert "first wrong element" in outcome.diagnosis
    assert "the diagnosis was cut short: stopped at" in outcome.diagnosis


def test_a_count_that_stalls_is_named(outcome_of):
    def counts(x):
        return np.minimum([x.size, 0], 2**24).astype("float32")

    outcome = outcome_of(
        counts,
        lt.virtual((lt.N,), "int8"),
        expect=lambda x: np.array([x.size, 0], "float32"),
        boundaries=[2**24],
    )
    assert (outcome.verdict, outcome.cause[:28]) == ("wrong", "float32 count stalls at 2^24")


def one_at_a_time(terms, axis):
    return np.cumsum(terms, axis).take([-1], axis)


def cut_short(terms, axis):
    kept = np.split(terms, [3 * 2**22], axis)[0]
    return kept.sum(axis, "float64", keepdims=True)


@pytest.mark.parametrize("total", [one_at_a_time, cut_short])
@pytest.mark.parametrize(
    "normalised",
    [
        lambda x, total: np.exp(x - 4) / total(np.exp(x - 4)),
        lambda x, total: x - 4 - np.log(total(np.exp(x - 4))),
        lambda x, total: x / np.sqrt(total(x * x)),
    ],
    ids=["softmax", "log_softmax", "l2_normalize"],
)
def test_a_divisor_that_stalls_is_named(outcome_of, normalised, total):
    outcome = outcome_of(
        lambda x: normalised(x, lambda terms: total(terms, 0).astype("float32")),
        lt.virtual((lt.N,), "float32", lt.integers(2, 5)),
        expect=lambda x: normalised(x, lambda terms: terms.sum()),
        boundaries=[2**26],
        rtol=1e-4,
    )
    assert [size.verdict for size in outcome.sizes] == ["passed", "wrong"]
    assert ("float32 total stalls at 2^24" in outcome.cause) == (total is one_at_a_time)


def variance(x, axis, total):
    mean = (total(x, axis) / np.float64(x.shape[axis])).astype("float32")
    return total(np.square(x - mean), axis) / np.float64(x.shape[axis])


@pytest.mark.parametrize(
    ("name", "reduced", "shape", "axis"),
    [
        ("variance", variance, (lt.N, 2), 0),
        ("standard deviation", lambda *args: variance(*args) ** 0.5, (2, lt.N), 1),
        ("norm", lambda x, axis, total: total(x * x, axis) ** 0.5, (lt.N,), 0),
    ],
)
@pytest.mark.parametrize("total", mostly_slow([one_at_a_time, cut_short]))
def test_a_stall_inside_an_operator_is_named(outcome_of, name, reduced, shape, axis, total):
    def exactly(terms, axis):
        return terms.sum(axis, "float64", keepdims=True)

    outcome = outcome_of(
        lambda x: reduced(x, axis, total).astype("float32").sum(axis),
        lt.virtual(shape, "float32", lt.integers(2, 5)),
        expect=lambda x: reduced(x, axis, exactly).astype("float32").sum(axis),
        boundaries=[2**24 * len(shape)],
        rtol=1e-4,
    )
    assert [size.verdict for size in outcome.sizes] == ["passed", "wrong"], outcome.diagnosis
    assert outcome.cause.endswith(f"one at a time gives this {name}") == (total is one_at_a_time)
    assert ("stalls" in outcome.cause) == (total is one_at_a_time)


@pytest.mark.parametrize("total", [one_at_a_time, cut_short])
def test_a_standardisation_whose_totals_stall_is_named(outcome_of, total):
    def standardised(x, total):
        count = np.float64(x.size)
        centred = x - (total(x) / count).astype("float32")
        return centred / ((total(np.square(centred)) / count + 1e-5) ** 0.5).astype("float32")

    outcome = outcome_of(
        lambda x: standardised(x, lambda terms: total(terms, 0)),
        lt.virtual((lt.N,), "float32", lt.integers(2, 5)),
        expect=lambda x: standardised(x, lambda terms: terms.sum(0, "float64", keepdims=True)),
        boundaries=[2**26],
        rtol=1e-3,
        atol=1e-3,
    )
    assert [size.verdict for size in outcome.sizes] == ["passed", "wrong"], outcome.diagnosis
    assert ("float32 total stalls" in outcome.cause) == (total is one_at_a_time)


def centres_in_float32(count):
    return np.minimum((np.arange(count, dtype="float32") + 0.5).astype("int32"), count - 1)


def far_back_past_2_23(count):
    places = np.arange(count, dtype="int32")
    return places - (places >= 2**23) * (places % 2) * 1000


@pytest.mark.parametrize(
    ("places", "pattern", "is_named"),
    [
        (centres_in_float32, lt.integers(-100, 100), True),
        (far_back_past_2_23, lt.integers(-100, 100), False),
        (far_back_past_2_23, lt.integers(0, 2), False),
    ],
)
def test_positions_worked_out_in_float32_are_named(outcome_of, places, pattern, is_named):
    outcome = outcome_of(
        lambda x: x[places(x.size)],
        lt.virtual((lt.N,), "int8", pattern),
        expect=lambda x: x,
        boundaries=[2**24],
    )
    assert outcome.verdict == "wrong"
    assert outcome.cause.startswith("index passed through float32") == is_named, outcome.diagnosis


@pytest.mark.parametrize("shape", [(lt.N,), (2, lt.N), (lt.N, 2)])
@pytest.mark.parametrize(("sooner", "is_named"), [(0, True), (64, False)])
def test_a_length_that_is_rounded_to_float32_is_named(outcome_of, shape, sooner, is_named):
    axis = [each is lt.N for each in shape].index(True)

    def negated(x):
        out, length = -x, x.shape[axis]
        if length > 2**24:
            out.swapaxes(0, axis)[int(np.float32(length)) - sooner :] = 1000
        return out

    x = lt.virtual(shape, "int16", lt.integers(1, 50))
    outcome = outcome_of(negated, x, expect=np.negative, boundaries=[2**27])
    assert [size.verdict for size in outcome.sizes] == ["passed", "wrong"], outcome.diagnosis
    n = outcome.sizes[1].n
    named = f"{n:,} along axis {axis} is right only up to {int(np.float32(n)):,}"
    assert outcome.cause.endswith(named) == is_named
    assert ("length passed through float32" in outcome.cause) == is_named
