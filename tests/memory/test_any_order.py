"""Reads in any order, scattered writes that fit the budget, and many small blocks."""

import os

import numpy as np
import pytest
from sampling import mostly_slow

import largetensor as lt
from largetensor.memory import core, linux
from largetensor.memory.system import is_portable

pytestmark = pytest.mark.skipif(is_portable(), reason="the portable core only pages")
MIB = 2**20


def gathered(array, tensor, seed, count):
    offsets = np.random.default_rng(seed).integers(0, tensor.size, count)
    return np.array_equal(array.reshape(-1)[offsets], tensor.tensor.at_flat(offsets))


@pytest.mark.parametrize(
    ("width", "dtype"),
    [(1024, "float32"), *mostly_slow([(96, "int16"), (1001, "int8"), (7, "int64")])],
)
def test_a_random_gather_stops_taking_faults(width, dtype):
    x = lt.virtual((2**30 // width // np.dtype(dtype).itemsize, width), dtype)
    with lt.mocked_memory():
        array = x.to("numpy")
        for seed in range(50):
            assert gathered(array, x, seed, 2**12)
        before = core.status().faults
        assert gathered(array, x, 50, 2**16)
        assert core.status().faults - before < 2**10
        assert core.status().aliased_bytes > x.nbytes * 0.9

        # A write changes its own chunk, and none that shared its pages.
        rows = np.arange(5, len(x), len(x) // 9)
        array[rows, 3] = 77
        written = x.updated((rows, 3), 77)
        assert gathered(array, written, 51, 2**16)
        if not (child := os.fork()):
            os._exit(not gathered(array, written, 52, 2**6))
        assert os.waitpid(child, 0)[1] == 0
        lt.assert_matches(array, written)
        del array
    assert core.status().aliased_bytes == 0


def test_a_wrap_in_column_order_is_wrong_and_named(outcome_of):
    def columns(x):
        rows = np.arange(len(x)) % (2**29 // x.shape[1])
        return np.stack([x[rows, j] for j in range(0, x.shape[1], 64)])

    x = lt.virtual((lt.N, 4096), "int8")
    outcome = outcome_of(columns, x, expect=lambda x: x[:, ::64].T, boundaries=[2**29])
    assert outcome.cause == "reads wrap at 2^29 elements"


@pytest.mark.slow
def test_scattered_writes_get_the_whole_budget():
    with lt.mocked_memory("1GiB"):
        array = np.zeros(550 * MIB, np.uint8)
        rng = np.random.default_rng(0)
        for _ in range(40):
            array[rng.integers(0, array.size, 2**12)] = 1
        before = core.status().faults
        array[rng.integers(0, array.size, 2**16)] = 1
        assert core.status().faults - before < 2**10
        del array


def test_a_large_total_of_small_blocks_is_mocked():
    def private():
        return linux.usage(os.getpid()).private

    with lt.mocked_memory("64MiB"):
        before = private()
        blocks = [np.full(20_000 + i % 3 * 30_000, i % 251, np.uint8) for i in range(4000)]
        assert private() - before < 48 * MIB
        del blocks[::2]
        zeros = [np.zeros(50_000, np.uint8) for _ in range(500)]  # where others have been
        blocks[-1].resize(300_000, refcheck=False)
        assert not any(each.any() for each in zeros)
        assert all((each[:20_000] == (2 * i + 1) % 251).all() for i, each in enumerate(blocks))
        del blocks, zeros
