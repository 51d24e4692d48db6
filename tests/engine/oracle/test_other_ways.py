"""The words of `combine` that merge nothing, against NumPy on the whole of the inputs."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from small_checks import outcome_of

import largetensor as lt
from largetensor.api.keywords import case_of
from largetensor.engine.oracle.choose import expectation_of

N = lt.N


def scattered(x, ids, axis):
    result = x.copy()
    result.swapaxes(0, axis)[ids] += 100
    return result


def last_positive(x, axis):
    return x.shape[axis] - 1 - np.flip(x > 0, axis).argmax(axis)


KERNELS = [
    ("reversed", lambda x, ids, axis: np.flip(x, axis)),
    ("cumsum", lambda x, ids, axis: x.cumsum(axis)),
    ("picked", lambda x, ids, axis: x.take(ids, axis)),
    ("picked", scattered),
    ("position", lambda x, ids, axis: x.argmin(axis)),
    ("position", lambda x, ids, axis: last_positive(x, axis)),
    ("flat position", lambda x, ids, axis: x.argmax()),
    (("max", "position", None), lambda x, ids, axis: (x.max(axis), x.argmax(axis), -x)),
]


@settings(max_examples=40)
@given(st.sampled_from(KERNELS), st.integers(0, 1), st.integers(200, 3000), st.integers(0, 9))
def test_the_oracle_gives_what_the_whole_call_does(kernel, axis, n, seed):
    combine, fn = kernel
    x = lt.virtual((3, N) if axis else (N, 3), "int32")
    ids = lt.indices((5,), "int64", into=N) if combine == "picked" else None
    case = case_of(fn, x, ids, axis, combine=combine, boundaries=[512], seed=seed, tier="physical")
    resolved = case.resolved(n).arguments
    whole = fn(*(each.dense() if isinstance(each, lt.Virtual) else each for each in resolved[0]))
    expected = expectation_of(case).values(resolved, n)
    for wanted, got in zip(expected, whole if isinstance(whole, tuple) else [whole], strict=True):
        assert np.array_equal(wanted.value.dense(), got)


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize(
    ("combine", "words"),
    [
        ("picked", "does not just pick rows"),
        ("reversed", "no axis along N"),
        (("picked", None), "2 entries for 1 outputs"),
    ],
)
def test_a_word_that_does_not_fit_is_an_error(combine, words):
    x = lt.virtual((N,), "int32", lt.integers(1, 9))
    outcome = outcome_of(np.sum, x, combine=combine, boundaries=[2**12])
    assert outcome.verdict == "error"
    assert words in outcome.diagnosis
