"""Scattered elements of a mocked output are read from its stored form."""

import numpy as np
import pytest

import largetensor as lt
from largetensor.engine.verify.layout import Layout
from largetensor.memory import core


@pytest.mark.parametrize("seed", range(4))
def test_scattered_elements_are_as_in_real_memory_and_take_no_faults(seed):
    rng = np.random.default_rng(seed)
    x = lt.virtual((1001, 37, 128), ["int8", "float16", "float32", "complex64"][seed])
    steps, order = rng.choice([1, -1, 2, -3], 3), rng.permutation(3)
    written = tuple(rng.integers(0, length, 50) for length in x.shape)

    def layout_of(array):
        array[written] = 7
        return Layout(array[tuple(slice(None, None, step) for step in steps)].transpose(order))

    real = layout_of(x.dense().copy())
    plain = real.array.reshape(-1)
    offsets = np.append(rng.integers(0, plain.size, 2**12), np.flatnonzero(plain == 7)[:999])
    with lt.mocked_memory():
        paged = layout_of(x.to("numpy"))
        faults = core.status().faults
        got = paged.at(offsets)
        assert core.status().faults == faults > 0
    assert got.dtype == x.dtype
    assert (got == plain[offsets]).all()
