"""Samples of many axes and millions of elements, whose outputs are stored by a tiling."""

import numpy as np
import pytest
from sampling import mostly_slow
from small_checks import outcome_of

import largetensor as lt

N = lt.N
VOLUMES = (N, 34, 40, 35)  # no period shows within a chunk


def softmax(x):
    shifted = np.exp(x - x.max(-1, keepdims=True))
    return shifted / shifted.sum(-1, keepdims=True)


def negated_but(offset):
    def kernel(x):
        y = -x
        if x.size > 2**26:
            y.reshape(-1)[offset] ^= 1
        return y

    return kernel


@pytest.mark.parametrize("offset", [0, 2**25 + 12345, -1])
def test_one_wrong_element_shows(offset):
    """The first is learnt as part of a tile, and the last is in a tile of its own."""
    x = lt.virtual(VOLUMES, "int8")
    outcome = outcome_of(negated_but(offset), x, expect=np.negative, n=[1500])
    assert outcome.verdict == "wrong"
    place = offset % outcome.sizes[-1].elements
    assert outcome.sizes[-1].wrong == [(place, place + 1)]


def test_an_output_that_repeats_rightly_with_wrong_values_shows():
    x = lt.virtual(VOLUMES, "int8")
    outcome = outcome_of(lambda x: x + (x.size > 2**24), x, expect=lambda x: x, n=[400])
    assert outcome.verdict == "wrong"


def test_temporaries_of_many_axes_fit_the_least_budget():
    x = lt.virtual(VOLUMES, "int8")
    outcome = lt.check(lambda x: -(x * 3), x, expect=lambda x: x * -3, n=[8000], budget="64MiB")
    assert outcome.sizes[-1].judging_seconds < outcome.sizes[-1].seconds
    assert outcome.peak_bytes < 48 * 2**20


KERNELS = {
    "elementwise": (np.negative, (N, 8, 1024, 1001), "int8"),
    "lanes": (softmax, (N, 64, 16411), "float32"),
    "scan": (lambda x: np.cumsum(x, -1, dtype=x.dtype), (N, 40, 300, 301), "int8"),
    "transposed": (lambda x: x.swapaxes(1, 2).copy(), (N, 40, 300, 301), "int8"),
    "N inside": (np.negative, (40, N, 300, 301), "int8"),
    "N last": (np.negative, (40, 300, 301, N), "int8"),
    "irregular": (lambda x: x.reshape(len(x), -1)[:, ::3].copy(), (N, 40, 300, 301), "int8"),
}


@pytest.mark.parametrize("name", mostly_slow(KERNELS))
def test_the_oracle_takes_large_samples(name):
    kernel, shape, dtype = KERNELS[name]
    lt.check(kernel, lt.virtual(shape, dtype), n=[40], budget="256MiB")


@pytest.mark.parametrize("name", mostly_slow(KERNELS))
def test_the_oracle_finds_a_wrap_in_large_samples(name):
    kernel, shape, dtype = KERNELS[name]

    def wrapping(x):
        if x.shape[shape.index(N)] == 40:
            x = x.copy()
            x.reshape(-1)[-1000:] = x.reshape(-1)[-1000 - 2**24 : -(2**24)]
        return kernel(x)

    assert outcome_of(wrapping, lt.virtual(shape, dtype), n=[40]).verdict == "wrong"


def test_a_row_unlike_its_group_is_not_folded_away():
    """A kernel may treat one place of every row specially."""

    def kernel(x):
        y = -x
        y[:, 17, 123, 45] += 1
        return y

    lt.check(kernel, lt.virtual((N, 20, 200, 101), "int8"), n=[40])
