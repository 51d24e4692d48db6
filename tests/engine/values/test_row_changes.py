"""Merged outputs of each kind: a right kernel passes, and one that loses its tail does not."""

import numpy as np
import pytest
from small_checks import SMALL, outcome_of

import largetensor as lt
from largetensor.engine.values import merged_search

pytestmark = pytest.mark.usefixtures("in_process")

N = lt.N
ROWS = lt.virtual((N, 4), "float32")


def mean_square(x):
    return np.square(x, dtype="f8").mean().astype("f4")


def losing(fn, kept=2**10):
    return lambda x, *others: fn(x[:kept], *(each[:kept] for each in others))


@pytest.mark.slow
@pytest.mark.filterwarnings("error::largetensor.WeakCheckWarning")
@pytest.mark.parametrize(
    ("fn", "inputs", "options"),
    [
        (lambda x: x.sum(dtype="i8"), [lt.virtual((N, 4), "int8", lt.integers(1, 9))], {}),
        (mean_square, [ROWS], {"combine": "mean", "boundaries": SMALL, "n": [1030]}),
        (lambda x, y: mean_square(x + y), [ROWS, ROWS[:, ::-1]], {"combine": "mean"}),
        (
            lambda x, y: mean_square(x + y),
            [ROWS, lt.formula((N, 4), "float32", lambda i, j: j / 8, period=(1, 4))],
            {"combine": "mean"},
        ),
        (mean_square, [ROWS * lt.virtual((4,), "float32", lt.uniform(1, 2))], {"combine": "mean"}),
        (lambda x: np.square(x).mean(dtype="f4").astype("f2"), [ROWS], {"combine": "mean"}),
        (mean_square, [lt.virtual((N,), "float32")], {"combine": "mean"}),
        (lambda x: (x > 1).sum(dtype="i4"), [ROWS], {}),
        (lambda x: np.exp(x).sum(dtype="f8").astype("f4"), [ROWS], {}),
    ],
    ids=[
        "integers",
        "exact N",
        "views",
        "formula",
        "derived",
        "narrow result",
        "vector",
        "count",
        "overflow",
    ],
)
def test_a_lost_tail_shows(fn, inputs, options):
    options = {"combine": "sum", "boundaries": SMALL, **options}
    right = outcome_of(fn, *inputs, **options)
    assert right.verdict == "passed", right.diagnosis
    faulty = outcome_of(losing(fn), *inputs, **options)
    assert {size.verdict for size in faulty.sizes[1:]} == {"wrong"}


@pytest.mark.slow
def test_a_wrap_shows_where_n_does_not_lead_in_memory():
    def wrapping(x):
        return mean_square(np.resize(x.reshape(-1)[: 2**12], x.shape))

    options = {"combine": "mean", "boundaries": SMALL}
    columns = lt.virtual((4, N), "float32")
    assert outcome_of(mean_square, columns, **options).verdict == "passed"
    assert outcome_of(wrapping, columns, **options).verdict == "wrong"


@pytest.mark.parametrize(
    ("combine", "reduce"),
    [("mean", mean_square), ("max", np.max), ("sum", lambda x: x.sum(dtype="f8"))],
    ids=["mean", "max", "sum"],
)
@pytest.mark.parametrize("mended_from", [np.inf, 2**13], ids=["always", "between boundaries"])
def test_values_chosen_at_the_largest_size_show_a_wrap_at_the_first_boundary(
    monkeypatch, combine, reduce, mended_from
):
    def wrapping(x):
        is_narrow = x.size < mended_from
        return reduce(np.resize(x.reshape(-1)[: 2**12], x.shape) if is_narrow else x)

    monkeypatch.setattr(merged_search, "_LARGEST_CHEAP_ROW", 100)
    x, options = lt.virtual((N, 101), "float32"), {"combine": combine, "boundaries": [2**12, 2**13]}
    assert outcome_of(reduce, x, **options).verdict == "passed"
    assert outcome_of(wrapping, x, **options).verdict == "wrong"


@pytest.mark.parametrize(
    ("size", "are_changed"), [({"n": [900]}, False), ({"boundaries": [lt.under(2**12)]}, True)]
)
def test_inputs_are_changed_only_if_their_bytes_pass_a_boundary(size, are_changed):
    outcome = outcome_of(losing(mean_square, 256), ROWS, combine="mean", **size)
    assert outcome.verdict == "wrong"
    assert ("late rows were scaled" in outcome.diagnosis) == are_changed


def test_a_kernel_owes_nothing_to_inputs_that_were_changed():
    def bounded(x):
        return mean_square(x) + np.float32(np.abs(x).max() > 4) * len(x)

    with pytest.warns(lt.WeakCheckWarning, match="fails on those even when small"):
        assert outcome_of(bounded, ROWS, combine="mean", boundaries=SMALL).verdict == "passed"


def test_a_slight_error_without_a_cause_points_at_rounding():
    def drifting(x):
        return mean_square(x) * np.float32(1.01 if len(x) > 1000 else 1)

    outcome = outcome_of(drifting, ROWS, combine="mean", boundaries=SMALL)
    assert (outcome.verdict, outcome.cause) == ("wrong", "")
    assert "rounding may have built up" in outcome.diagnosis


@pytest.mark.parametrize(
    ("fn", "options", "words"),
    [
        (mean_square, {"combine": ("mean", "sum")}, "`combine` has 2 entries for 1 outputs"),
        (lambda x: (-x,) * len(x), {}, "the number of outputs changes with N"),
    ],
)
def test_outputs_that_cannot_be_counted(fn, options, words):
    outcome = outcome_of(fn, ROWS, boundaries=SMALL, **options)
    assert (outcome.verdict, words in outcome.diagnosis) == ("error", True)


def test_an_output_that_is_none_is_left_unchecked():
    assert outcome_of(lambda x: (-x, None), ROWS, boundaries=SMALL).verdict == "passed"
