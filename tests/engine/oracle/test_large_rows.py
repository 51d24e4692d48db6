"""Samples of many axes and millions of elements, whose outputs are stored by a tiling."""

import numpy as np
import pytest
from sampling import mostly_slow
from small_checks import outcome_of

import largetensor as lt
from largetensor.engine.oracle.folding import matched_axes
from largetensor.model.tensor import Tensor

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


def test_rows_are_skipped_at_a_later_size_but_no_kernel_is_blamed_on_that(tmp_path):
    """From the second size on, one kind of row is unlike what the first size taught."""
    log, x = tmp_path / "log", lt.virtual((N, 200, 2001), "int8", seed=1)

    def kernel(x, special):
        y = -x
        if "32" in log.read_text().split():
            y[(x[:, 0, :4] == special).all(axis=1), 17, 45] += 1
        with open(log, "a") as file:
            file.write(f"{len(x)}\n")
        return y

    def lengths(special):
        log.write_text("")
        lt.check(kernel, x, special, n=[32, 57])
        return log.read_text().split()

    plain = lengths(np.full(4, 127))
    assert plain.count("57") == 1
    assert len(plain[plain.index("32") + 1 : plain.index("57")]) == 2  # the last rows, twice
    rows = lt.virtual((57, *x.shape[1:]), "int8", seed=1)
    assert lengths(rows[5, 0, :4].dense()).count("57") == 2


@pytest.mark.parametrize(
    ("how", "shape"),
    mostly_slow([("max", (N, 70, 2001)), ("sum", (N, 2**22)), ("max", (2**11, N, 2**11))]),
)
def test_a_large_merged_output_fits_the_least_budget(how, shape):
    axis, x = shape.index(N), lt.virtual(shape, "int8")

    def kernel(x, wrong_at=0):
        y = x.max(axis) if how == "max" else x.sum(axis, "int16")
        y.reshape(-1)[y.size // 2 + 77] += x.shape[axis] == wrong_at
        return y

    options = {"combine": how, "n": [40], "budget": "128MiB" if how == "sum" else "64MiB"}
    assert outcome_of(kernel, x, **options).verdict == "passed"
    assert outcome_of(kernel, x, 40, **options).verdict == "wrong"


@pytest.mark.parametrize("shape", [(N, 70, 2001), (70, N, 2001), (2**18, N)])
def test_the_shares_of_large_rows_are_recalled_and_a_wrap_still_shows(tmp_path, shape):
    log, axis, x = tmp_path / "log", shape.index(N), lt.virtual(shape, "int8")

    def kernel(x, limit=2**40):
        with open(log, "a") as file:
            file.write(f"{x.shape[axis]}\n")
        return np.resize(x.reshape(-1)[:limit], x.shape).sum(axis, "int16")

    lt.check(kernel, x, combine="sum", n=[64, 97])
    lengths = log.read_text().split()
    assert len(lengths[lengths.index("64") : lengths.index("97")]) < 10  # of over 30 classes
    assert outcome_of(kernel, x, 2**23, combine="sum", n=[40, 97]).verdict == "wrong"


def test_no_kernel_is_blamed_on_a_recalled_share(tmp_path):
    """From the second size on, one kind of row is unlike what the first size taught."""
    log, shape = tmp_path / "log", (70, 2001)
    special = lt.virtual((97, *shape), "int8", seed=1)[5, 0, :4].dense()

    def kernel(x):
        y = x.sum(0, "int16")
        if "64" in log.read_text().split():
            y[17, 45] += (x[:, 0, :4] == special).all(axis=1).sum()
        with open(log, "a") as file:
            file.write(f"{len(x)}\n")
        return y

    log.write_text("")
    x = lt.virtual((N, *shape), "int8", seed=1)
    lt.check(kernel, x, combine="sum", n=[64, 97], budget="200MiB")
    assert log.read_text().split().count("97") == 2


@pytest.mark.parametrize(
    "share",
    [
        lambda x: x + (np.arange(2001) == 1500),
        lambda x: x - x[:, :1, :1],
        lambda x: np.roll(x, 1, 2),
    ],
    ids=["position", "row", "neighbour"],
)
def test_a_share_that_depends_on_more_than_its_own_place_is_never_recalled(share):
    """A kernel that forgets the rest when large gives just what a recall would."""

    def kernel(x, forgets_from):
        return (x if len(x) >= forgets_from else share(x)).sum(0, "int16")

    x, options = lt.virtual((N, 70, 2001), "int8"), {"combine": "sum", "n": [40, 64]}
    assert outcome_of(kernel, x, 2**20, **options).verdict == "passed"
    assert outcome_of(kernel, x, 64, **options).verdict == "wrong"


def test_axes_stay_in_place_when_a_pooled_image_is_as_wide_as_it_has_channels():
    image = Tensor.constant((5, 64, 128, 128), np.int8(0))
    assert matched_axes((None, image), (5, 64, 64, 64), None) == {0: 0, 1: 1}
    assert matched_axes((None, image), (5, 128, 128, 64), None) == {0: 0, 1: 3, 2: 1, 3: 2}
