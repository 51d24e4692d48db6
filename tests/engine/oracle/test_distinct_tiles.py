"""Large outputs that are laid out unlike their inputs, as of padded or resized images."""

import numpy as np
import pytest
from sampling import mostly_slow
from small_checks import outcome_of

import largetensor as lt
from largetensor.memory import mocked
from largetensor.model.axis import Axis
from largetensor.model.runs import fill
from largetensor.model.tensor import Tensor
from largetensor.model.tiling import from_tiles

N = lt.N


def padded(x):
    return np.pad(x, [(0, 0)] * (x.ndim - 2) + [(1, 2)] * 2)


def patches(x):
    return x.reshape(-1, 16, 32, 16, 96).swapaxes(2, 3).reshape(-1, 1024, 768)


def biased(x):
    return x + np.arange(2**20).astype("int8").reshape(1024, -1)


KERNELS = {
    "channels last": (lambda x: x.repeat(2, 2).transpose(0, 3, 1, 2), (N, 101, 99, 32), "int8"),
    "padded": (padded, (N, 3, 300, 401), "float16"),
    "column order": (np.asfortranarray, (N, 40, 300, 31), "int8"),
    "pooled": (lambda x: x[:, :, ::2, ::2].copy(), (N, 64, 128, 128), "int8"),
    "biased": (biased, (N, 8, 1024, 1024), "int8"),
    "N inside": (padded, (3, N, 500, 401), "int8"),
    "patches": (patches, (N, 512, 512, 3), "uint8"),
    "triangles": (np.tril, (N, 2, 512, 512), "float32"),
    "signal": (lambda x: x[:, 7:].repeat(2, 1), (N, 2**18 + 7), "int16"),
}


@pytest.mark.parametrize("name", mostly_slow(KERNELS, 3))
def test_one_wrong_element_shows_wherever_it_is(name):
    reshape, shape, dtype = KERNELS[name]

    def kernel(x, share):
        y = reshape(x)
        if x.shape[shape.index(N)] == 150 and share is not None:
            y[np.unravel_index(int(share * (y.size - 1)), y.shape)] += 1
        return y

    x, options = lt.virtual(shape, dtype), {"n": [150], "budget": "256MiB"}
    lt.check(kernel, x, None, **options)
    for share in (0, np.random.default_rng(len(name)).random(), 1):
        (size,) = outcome_of(kernel, x, share, **options).large_sizes
        assert size.verdict == "wrong"
        ((start, stop),), whole = size.wrong + size.unwritten, size.mismatch["shape"]
        place = np.unravel_index(int(share * (np.prod(whole) - 1)), whole)
        assert [each["at"] for each in size.mismatch["elements"] if each["wrong"]] == [list(place)]
        assert stop == start + 1


def test_patches_fit_a_small_budget():
    lt.check(patches, lt.virtual((N, 512, 512, 3), "uint8"), n=[2500], budget="96MiB")


@pytest.mark.parametrize("seed", range(20))
def test_a_tensor_of_tiles_has_the_same_values_by_every_road(seed):
    rng = np.random.default_rng(seed)
    outer = [Axis(int(rng.integers(1, 60)), 7, [0]) for _ in range(rng.integers(1, 3))]
    tiles = rng.integers(0, 99, (9, *rng.integers(1, 6, rng.integers(1, 4))), "int16")
    numbers = rng.integers(0, 8, (*(axis.classes for axis in outer), rng.integers(1, 5)))
    core = tiles[numbers].reshape(*numbers.shape[:-1], -1, *tiles.shape[2:])
    wanted = Tensor.from_core([*outer, *map(Axis, core.shape[len(outer) :])], core).dense()

    tensor = from_tiles(outer, numbers, tiles)
    assert np.array_equal(tensor.at_flat(np.arange(wanted.size)), wanted.ravel())
    ranges = [range(*sorted(rng.choice(length + 1, 2, replace=False))) for length in wanted.shape]
    assert np.array_equal(tensor.grid(*ranges), wanted[np.ix_(*ranges)])
    filled = np.empty_like(wanted)
    fill(filled, tensor)
    assert np.array_equal(filled, wanted)
    assert np.array_equal(mocked.place(tensor), wanted)  # which is made of its tiling
