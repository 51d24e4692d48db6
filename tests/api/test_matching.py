"""assert_matches sees every element, in any layout, on either kind of memory."""

import re
import tracemalloc

import ml_dtypes  # noqa: F401  (gives NumPy the names of its types)
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import largetensor as lt
from largetensor.engine.verify import comparison
from largetensor.engine.verify.comparison import Comparison, Rules
from largetensor.engine.verify.damage import Extent
from largetensor.memory import mocked
from largetensor.model import closed_forms as closed
from largetensor.model.sources import POISON
from largetensor.model.tolerance import Arithmetic, Tolerance, finite_difference

VIEWS = [
    lambda x: x,
    lambda x: x.T,
    lambda x: x[::-1],
    lambda x: x[3:, ::2],
    lambda x: x[::7, 1],
    lambda x: x.T[::-1, 5:-5:3],
]
TENSORS = [
    lambda: lt.virtual((200_003, 50), "int8"),
    lambda: lt.virtual((301, 40_001), "float32"),
    lambda: lt.virtual((700_001, 2), "complex64"),
    lambda: lt.virtual((100_003, 77), "bool"),
    lambda: closed.cumsum(lt.virtual((400_001, 3), "int8", lt.integers(1, 9))),
]


@given(st.sampled_from(TENSORS), st.sampled_from(VIEWS), st.randoms(), st.booleans())
def test_damage_is_counted_as_a_dense_comparison_would(make, view, rng, on_mocked):
    x = make()
    array = view(x.to("numpy") if on_mocked else x.dense())
    for _ in range(rng.randrange(3)):
        start = rng.randrange(len(array))
        part = array[start : start + rng.choice([1, 1000, 10**6]) : rng.choice([1, 29])]
        part[...] = np.logical_not(part) if rng.random() < 0.5 else part + np.ones((), part.dtype)
    differing = np.count_nonzero(array != view(x.dense()))
    assert Comparison(array, view(x), Rules()).damage.count == differing


def test_the_report_reads_in_the_arrays_own_coordinates():
    x = lt.virtual((1000, 50), "int16")
    array = x.dense()
    array[700, 3] = 999
    words = f"(46, 700), flat offset 46700: got 999, expected {x.at(700, 3)}"
    with pytest.raises(AssertionError, match=re.escape(words)):
        lt.assert_matches(array.T[::-1], x.T[::-1])


def test_a_repeating_output_is_not_skipped_where_the_expectation_changes():
    zeros = lt.virtual((2**33,), "int8", lt.constant(0))
    array = zeros.to("numpy")
    assert mocked.stretch(array.ctypes.data, array.nbytes).period == 1
    lt.assert_matches(array, zeros)
    with pytest.raises(AssertionError, match="flat offset 5000000001"):
        lt.assert_matches(array, zeros.updated(5_000_000_001, 1))


def test_a_ramp_with_the_wrong_step_is_not_skipped():
    length = 2**22
    array = closed.arange(0, length).to("numpy")
    drifting = lt.formula((length,), "int64", lambda i: i + i // 4096, period=4096, step=4097)
    assert Comparison(array, drifting, Rules()).damage.count == length - 4096


@pytest.mark.parametrize(
    ("actual", "expected", "words"),
    [
        (np.zeros(3), np.zeros(4), r"shape is \(3,\), expected \(4,\)"),
        (np.zeros(3, "f4"), np.zeros(3), "dtype is float32, expected float64"),
        (np.zeros(3), np.float64(0), "shape is"),
        ("text", 0, "is a str"),
        (np.array([1, 1, 2]), 1, "got 2, expected 1"),
        (np.array([1]), 1.5, "got 1, expected 1.5"),
        (np.array([44], "i1"), 300, "got 44, expected 300"),
        (np.array([2**62 + 1], "u8"), 2**62, "got"),
        (np.zeros(9, "f4"), np.full(9, 1e-7, "f4"), "9 of 9 elements wrong"),
        (np.array([np.nan]), np.array([1.0]), "got nan"),
        (np.array([np.inf]), np.array([-np.inf]), "got inf"),
        (np.array([1e300]), np.array([np.inf]), "expected inf"),
        (np.full(2, POISON, "u1").view("f2"), np.array([np.nan], "f2"), "never written"),
        (np.full(1, POISON, "u1").view(bool), True, "never written"),
    ],
)
def test_differences(actual, expected, words):
    with pytest.raises(AssertionError, match=words):
        lt.assert_matches(actual, expected)


def test_tolerances():
    expected = np.array([1, np.nan, np.inf, 0.1], "f4")
    lt.assert_matches(expected * np.float32(1 + 1e-6), expected)
    lt.assert_matches(np.full(3, 0.1, "f2"), 0.1)
    lt.assert_matches(expected * np.float32(1.01), expected, rtol=0.02)
    with pytest.raises(AssertionError):
        lt.assert_matches(expected * np.float32(1 + 1e-6), expected, rtol=0, atol=0)


def test_checks_that_cannot_fail_are_refused():
    array, x = np.ones(3), lt.virtual((3,), "int8")
    for arguments, words in (
        ((array, array[:]), "very buffer"),
        ((x, x), "no kernel has computed"),
    ):
        with pytest.raises(lt.UsageError, match=words):
            lt.assert_matches(*arguments)


@pytest.mark.parametrize(
    ("actual", "expected", "options", "words"),
    [
        (
            np.array([[1003, 1.5], [3, 4.25]]),
            np.array([[1000.0, 1], [3, 4]]),
            {"rtol": 1e-3, "atol": 0},
            "3 of 4 elements wrong.*worst error 0.5, 500 times its bound of 0.001, at .0, 1.",
        ),
        (np.array([2**62 + 1, 2**62 - 3]), 2**62, {}, "worst error 3, where none is allowed"),
        (np.array([9, np.nan]), 1.0, {}, "worst error inf, .* at .1,.: got nan"),
        (np.array([np.inf], "f2"), 1e10, {}, "got inf"),
        (np.array([np.nan], "float8_e4m3fn"), 1000, {}, "got nan"),
    ],
)
def test_the_worst_error_is_reported_against_its_bound(actual, expected, options, words):
    with pytest.raises(AssertionError, match=f"(?s){words}"):
        lt.assert_matches(actual, expected, **options)


def test_the_worst_error_is_found_beyond_skipped_repeats():
    x = lt.virtual((2**33,), "int8")
    with pytest.raises(AssertionError, match=r"worst error 5, .* at \(5000000001,\)"):
        lt.assert_matches((x + 1).updated(5_000_000_001, x.at(5_000_000_001) + 5).to("numpy"), x)


@pytest.mark.parametrize(
    ("dtype", "near", "far"),
    [("bfloat16", 1.015625, 1.03125), ("float8_e4m3fn", 1.125, 1.25), ("float8_e5m2", 1.25, 1.5)],
)
def test_narrow_floats_have_their_own_tolerance(dtype, near, far):
    expected = np.array([1, np.nan], dtype)
    lt.assert_matches(np.array([near, np.nan], dtype), expected)
    with pytest.raises(AssertionError, match="1 of 2 elements wrong"):
        lt.assert_matches(np.array([far, np.nan], dtype), expected)


def test_implementations_compare_at_the_looser_dtype():
    assert Tolerance.between_implementations("float64", "float16") == Tolerance(1e-2, 1e-1)
    assert Tolerance.between_implementations("int8", "complex64") == Tolerance(1e-4, 1e-3)
    assert finite_difference("float32") == (2**-9, Tolerance(1e-4, 1e-3))
    with pytest.raises(lt.UsageError, match="too coarse"):
        finite_difference("float8_e5m2")


@pytest.mark.parametrize(
    ("held_in", "products"),
    [("float32", "float32"), ("float16", "tfloat32"), ("bfloat16", "bfloat16")],
)
def test_the_effective_dtype_is_measured(held_in, products):
    found = Arithmetic.measured("any", lambda a, b: a.astype(held_in).astype("f4") @ b)
    assert found == Arithmetic("any", products)
    assert found.narrows("float32") == (products != "float32")
    assert not any(map(found.narrows, ("float64", "bfloat16", "int32")))


@pytest.mark.parametrize("wrong", [0, 29 * 120_000])
def test_a_long_tile_is_judged_in_little_memory(wrong):
    expected = lt.virtual((100, 120_000), "float16")
    actual = np.array(expected.tensor.grid(range(100), range(120_000)))
    actual[:29] += 100 if wrong else 0.005
    tracemalloc.start()
    try:
        damage = Comparison(actual, expected, Rules(rtol=0.01, atol=0.01)).damage
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert damage.count == wrong
    assert damage.edges == ([0, wrong - 1] if wrong else [])
    assert peak < 64 * 2**20


@pytest.mark.parametrize("seed", range(20))
def test_damage_is_counted_and_enclosed_the_same_once_its_errors_are_sampled(seed, monkeypatch):
    draw = np.random.default_rng(seed)
    expected = draw.integers(0, 50, 2**19 + seed, np.int16)
    actual = expected.copy()
    for start in draw.integers(0, actual.size, 12):
        stretch = actual[start : start + draw.integers(1, 2**16)]
        stretch[:: draw.choice([1, 2, 33, 61, 64, 65])] = draw.choice([77, POISON * 257])
    actual[1 : 2**15] = 99
    measured = Comparison(actual, expected, Rules(blank=POISON))
    monkeypatch.setattr(comparison, "_MOST_MEASURED", -1)
    sampled = Comparison(actual, expected, Rules(blank=POISON))
    assert sampled.damage.count == np.count_nonzero(actual != expected)
    assert sampled.damage.wrong.count == measured.damage.wrong.count
    assert sampled.damage.edges[:: len(sampled.damage.edges) - 1] == [1, measured.damage.edges[-1]]
    assert (actual != expected)[sampled.damage.samples + sampled.damage.edges].all()
    assert "worst sampled error 99" in sampled.report()[-1]


@pytest.mark.parametrize("seed", range(40))
def test_a_mask_has_the_extent_of_its_places(seed):
    draw = np.random.default_rng(seed)
    mask = np.zeros(2000 + seed, bool)
    places = np.cumsum(draw.choice([1, 1, 1, 31, 32, 63, 64, 65, 66, 200], 60)) - 1
    mask[places[places < mask.size]] = True
    assert Extent.of_mask(mask) == Extent.of(np.flatnonzero(mask))


@pytest.mark.parametrize("damage", ["none", "one element", "a stretch", "the slope", "the end"])
def test_a_float_ramp_on_mocked_memory_is_compared_in_full(python, damage):
    done = python(f"""
        from largetensor.model import closed_forms
        n = 2**24 + 5
        with lt.mocked_memory():
            x = np.arange(3, n + 3, dtype="float64")
            if {damage!r} == "one element":
                x[n // 3] += 8
            elif {damage!r} == "a stretch":
                x[2**22 : 2**23] = x[2**22 + 2**20 : 2**23 + 2**20]
            elif {damage!r} == "the slope":
                x[2**23 :] += np.arange(n - 2**23) / 2**10
            elif {damage!r} == "the end":
                x[-1] = 0
            try:
                lt.assert_matches(x, closed_forms.arange(3, n + 3, dtype="float64"))
            except AssertionError as error:
                print(error)
    """)
    counts = {"one element": "\n1 of", "the end": "\n1 of", "a stretch": "\n4,194,304 of"}
    assert bool(done.stdout) == (damage != "none")
    assert counts.get(damage, "") in done.stdout
