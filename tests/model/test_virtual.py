"""The public tensors: their values, their operations and their errors."""

import hashlib
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import largetensor as lt
from largetensor.model.dtypes import DTYPES, ML_FLOATS
from largetensor.model.resolution import Resolution

LONG = 2**32 + 2**20 + 3
NUMBERS = [name for name in DTYPES if name != "bool"]
seeds = st.integers(0, 10**9)


@pytest.mark.parametrize("dtype", NUMBERS)
@pytest.mark.parametrize(
    "shape", [(LONG,), (LONG // 50, 50), (3, LONG // 3), (65_555, 65_557), (LONG // 4096, 4096)]
)
def test_offsets_a_boundary_apart_never_agree(dtype, shape):
    x = lt.virtual(shape, dtype, seed=5)
    offsets = np.arange(40_000)
    for boundary in (2**31, 2**32):
        here, there = (x.at(*np.unravel_index(offsets + shift, shape)) for shift in (0, boundary))
        assert (here != there).all()
        assert (here != 0).all()


@given(seeds, st.sampled_from([name for name in NUMBERS if "complex" not in name]))
def test_marks_stand_at_the_boundaries_and_the_extremes_at_the_end(seed, dtype):
    x = lt.virtual((LONG,), dtype, seed=seed)
    marks = x.at(np.array([2**31 - 1, 2**31, 2**32 - 1, 2**32, LONG - 1]))
    assert not np.isin(marks, x.at(np.arange(100))).any()
    assert (x.argmax(), x.argmin()) == (LONG - 1, LONG - 2)


@given(
    seeds, st.sampled_from([2, 50, 4096]), st.sampled_from(["float32", "int32", "int8", "float16"])
)
def test_rows_differ(seed, width, dtype):
    rows = lt.virtual((10**8 + 1, width), dtype, seed=seed)[:29].dense()
    assert len(set(rows.max(axis=1))) == len(set(rows.min(axis=1))) == 29
    assert len(set(rows.sum(axis=1, dtype=float))) >= (29 if rows.itemsize == 4 else 10)


@given(seeds, st.sampled_from(["float16", "float32", "complex64", "int8", "int64"]), st.booleans())
def test_every_period_of_every_lane_sums_to_zero(seed, dtype, uniform):
    pattern = lt.uniform(-3, 3) if uniform and "int" not in dtype else None
    x = lt.virtual((70_001, 70_003), dtype, pattern, seed)
    assert not x[5:34, -40:].dense().sum(axis=0, dtype=complex).any()
    assert not x[-40:, 5:34].dense().sum(axis=1, dtype=complex).any()


@given(seeds, st.integers(1, 10**7))
def test_a_dropped_tail_changes_every_float_lane(seed, dropped):
    assert lt.virtual((10**8, 50), "float32", seed=seed)[-dropped:].sum(axis=0).dense().all()


def test_bool_is_mostly_false_with_true_marks():
    x = lt.virtual((LONG,), "bool")
    assert 0 < x.mean() < 0.25
    assert x.at(np.array([2**31, 2**32, LONG - 1])).all()


@given(seeds, st.integers(-(2**40), 2**40), st.integers(1, 2**40) | st.integers(1, 300))
def test_integers_stay_inside_and_reach_both_ends(seed, low, count):
    x = lt.virtual((LONG // 50, 50), "int64", lt.integers(low, low + count), seed)
    assert (x.min(), x.max()) == (low, low + count - 1)
    assert len(np.unique(x[:29, 0].dense())) >= min(count // 3, 29)


@given(
    seeds,
    st.floats(-100, 100),
    st.floats(0.5, 100),
    st.sampled_from(["float16", "float32", "float64"]),
)
def test_uniform_stays_inside(seed, low, width, dtype):
    x = lt.virtual((LONG,), dtype, lt.uniform(low, low + width), seed)
    assert low <= float(x.min()) < float(x.max()) < low + width


@pytest.mark.parametrize("share", [0, 0.1, 0.5, 0.9, 1])
def test_mask_has_its_share(share):
    assert lt.virtual((10**8, 50), "bool", lt.mask(share)).mean() == pytest.approx(
        share, abs=1 / 57
    )


def test_values_are_pinned():
    """Saved results name the pattern's version, so new values need a new version."""
    patterns = {
        "int8": None,
        "float32": None,
        "uint16": lt.integers(3, 999),
        "float64": lt.uniform(0, 1),
    }
    values = b"".join(lt.virtual((99, 50), d, p).dense().tobytes() for d, p in patterns.items())
    values += lt.indices((64,), "int64", LONG).dense().tobytes()
    assert hashlib.sha256(values).hexdigest()[:16] == "5810b38b5da4c476"


def test_seeds():
    plain, zero, other = (lt.virtual((99,), "int8", seed=seed).dense() for seed in (None, 0, 1))
    assert (plain == zero).all()
    assert (plain != other).any()


def test_inputs_of_a_case_share_a_period_and_differ_by_position():
    x, seeded = lt.virtual((lt.N,), "int8"), lt.virtual((lt.N,), "int8", seed=7)
    arguments = (x, {"y": lt.virtual((lt.N,), "int8")}, [x], seeded, lt.virtual((29 * 31,), "int8"))
    a, b, c, d, _ = Resolution(arguments, 1000, 0, [2**31]).arguments
    assert a is c[0]
    assert (a.dense() != b["y"].dense()).any()
    assert {each.tensor.axes[0].period for each in (a, b["y"], d)} == {37}
    assert (d.dense() == Resolution(arguments, 1000, 9, [2**31]).arguments[3].dense()).all()


def test_n_resolves_everywhere():
    x = lt.virtual((2 * lt.N + 1, 3), "int64", lt.integers(0, lt.N // 2))
    given = pickle.loads(pickle.dumps((abs(x).T[:, lt.N :], 100 - lt.N, lt.derived(float))))
    view, number, derived = Resolution(given, 40, 0, [2**31]).arguments
    assert (view.shape, view.max(), number, derived) == ((3, 41), 19, 60, 40.0)


@pytest.mark.parametrize("count", [8, 64, 300_001])
def test_indices_are_distinct_and_hold_the_notable_ones(count):
    found = lt.indices((count,), "int64", into=LONG).dense()
    assert len(set(found.tolist())) == count
    assert {0, LONG - 1, 2**31 - 1, 2**31, 2**32 - 1, 2**32} <= set(found.tolist())
    assert (found.min(), found.max()) == (0, LONG - 1)


def test_indices_know_the_rows_at_which_a_table_passes_a_boundary():
    arguments = (lt.virtual((lt.N, 50), "int8"), lt.indices((16,), "int32", into=lt.N))
    rows = Resolution(arguments, 10**8, 0, [2**31]).arguments[1].dense()
    assert {2**31 // 50, 2**31 // 50 + 1, 2**32 // 50, 2**32 // 50 + 1} <= set(rows.tolist())


def test_operations_read_as_numpy():
    def chain(x, row):
        y = np.where(x > 0, np.sqrt(abs(x)), -x) * row + 1
        y += np.clip(x, -0.25, 0.25).astype("float64")
        return np.max(y.T[::-2, 3:], axis=1, keepdims=True), divmod(x, 0.5)[1], np.sum(x), x[5, -1]

    x, row = lt.virtual((200, 70), "float32"), np.arange(70.0)
    for got, expected in zip(chain(x, row), chain(x.dense(), row), strict=True):
        assert isinstance(got, lt.Virtual) == isinstance(expected, np.ndarray)
        lt.assert_matches(expected, got, rtol=0, atol=0)


def test_a_chain_on_five_billion_elements_is_exact():
    x = lt.virtual((10**8, 50), "int8", lt.constant(3)).updated(([7, -1], [0, 49]), [5, 100])
    assert (x.size, x.nbytes, x.sum(), x.argmax()) == (
        5 * 10**9,
        5 * 10**9,
        15 * 10**9 + 99,
        5 * 10**9 - 1,
    )


def test_a_declared_formula_is_not_evaluated_everywhere():
    length = 2**31 + 5
    x = lt.formula((length,), "int64", lambda i: i + (i >= 100), period=1, breaks=[100], step=1)
    assert x.sum() == length * (length - 1) // 2 + length - 100
    assert (x.max(), x.at(99), x.at(100)) == (length, 99, 101)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: lt.virtual((-1, 3), "int8"), "negative length"),
        (lambda: lt.virtual((2**40, 2**40), "int8"), "absurd.*2\\^62"),
        (lambda: lt.virtual((1e9,), "int8"), "whole numbers"),
        (lambda: lt.virtual((3,), "float23"), "unknown dtype 'float23'.*float32.*complex128"),
        (lambda: lt.virtual((3,), object), "unknown dtype"),
        (lambda: lt.virtual((3,), "int8", "ones"), "not a pattern"),
        (lambda: lt.virtual((lt.N,), "int8", lt.integers(0, 1000)), "does not fit int8"),
        (lambda: lt.virtual((3,), "int8", lt.integers(5, 5)), "is empty"),
        (lambda: lt.virtual((3,), "int8", lt.uniform(0, 1)), "needs a float dtype"),
        (lambda: lt.virtual((3,), "uint8", lt.constant(-1)), "does not fit uint8"),
        (lambda: lt.mask(2), "from 0 to 1"),
        (lambda: lt.indices((3,), "int32", into=LONG), "int32 cannot hold"),
        (lambda: lt.indices((30,), "int32", into=10), "does not have 30 distinct"),
        (
            lambda: lt.formula((999,), "int64", lambda i: i % 7, period=5),
            "does not repeat as declared",
        ),
        (lambda: lt.virtual((lt.N,), "int8").to("numpy"), "only inside lt.check"),
        (lambda: lt.virtual((3,), "int8").to("nunpy"), "unknown backend.*numpy"),
        (lambda: lt.virtual((LONG,), "int8").dense(), "the limit is"),
    ],
)
def test_bad_input_names_its_cause(make, words):
    with pytest.raises(lt.UsageError, match=words):
        make()


@pytest.mark.parametrize(
    "operation",
    [
        np.sort,
        np.cumsum,
        np.asarray,
        np.nonzero,
        np.where,
        np.add.reduce,
        list,
        bool,
        lambda x: x @ x,
    ],
)
def test_other_functions_are_refused(operation):
    with pytest.raises(TypeError, match="virtual tensor"):
        operation(lt.virtual((5, 5), "int8"))


def test_out_of_range_coordinates_are_refused():
    x = lt.virtual((LONG,), "int8")
    for read in (
        lambda: x.at(LONG),
        lambda: x[[0, -LONG - 1]],
        lambda: x.at(1, 2),
        lambda: x.at(1.5),
    ):
        with pytest.raises(IndexError):
            read()


@pytest.mark.parametrize("dtype", ML_FLOATS)
def test_narrow_floats_keep_the_rules_of_the_default_pattern(dtype):
    x = lt.virtual((LONG,), dtype, seed=3)
    period = x.at(np.arange(29)).astype(np.float64)
    assert (period.sum(), len(set(period)), 0 in period) == (0, 29, False)
    assert (x.argmin(), x.argmax()) == (LONG - 2, LONG - 1)
    assert abs(float(x.at(2**32))) > abs(period).max()


@pytest.mark.parametrize("dtype", ML_FLOATS)
def test_narrow_floats_stay_in_their_domain_and_their_dtype(dtype):
    for pattern, low, high in ((lt.uniform(0.3, 1), 0.3, 1), (lt.integers(-3, 8), -3, 8)):
        values = lt.virtual((500, 7), dtype, pattern).dense().astype(np.float64)
        assert low <= values.min() < values.max() < high
    x = lt.virtual((500, 7), dtype)
    values = x.dense().astype(np.float64)
    lt.assert_matches(np.clip(values, -1, 0.5).astype(dtype), np.clip(x, -1, 0.5))
    lt.assert_matches(values.sum(axis=0).astype(dtype), x.sum(axis=0), rtol=0, atol=0)
    lt.assert_matches(values.mean(axis=1).astype(dtype), x.mean(axis=1), rtol=0, atol=0)
    assert lt.formula((99,), dtype, lambda i: i % 3, period=3).at(98) == 2
    with pytest.raises(lt.UsageError, match="does not fit"):
        lt.virtual((3,), dtype, lt.constant(1e39))
