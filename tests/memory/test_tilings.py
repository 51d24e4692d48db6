"""An output is stored by the tiling that was foreseen for it, which spares comparing it."""

from unittest import mock

import numpy as np
import pytest

import largetensor as lt
from largetensor.memory import core, mocked, tilings
from largetensor.model.tiling import tiling_of


@pytest.mark.parametrize("passes", [1, 2, 3])
def test_each_pass_of_a_kernel_keeps_to_the_foreseen_tiling(passes):
    """The input's own tiling fits the output too, with `passes` times as wide an element."""
    x = lt.virtual((8, 40, 40, 64, passes, 128), "int16")
    part = lt.virtual((8, 40, 40, 64, 128), "int16")
    with lt.mocked_memory(budget="96MiB"):
        source = part.to("numpy")
        wanted = (part[..., None, :] + x * 0).tensor
        mocked.foresee(wanted)
        out = np.empty(x.shape, "int16")
        for place in range(passes):
            out[..., place, :] = source
        stored = tilings.stored_by(out, tiling_of(wanted), lambda *_: True)
        assert sum(stop - start for start, stop in stored) > 0.9 * out.size


@pytest.mark.parametrize("seed", range(3))
def test_an_output_that_is_stored_otherwise_is_compared_whole(seed, monkeypatch):
    monkeypatch.setattr(tilings, "stored_by", lambda *_: ())
    rendering = mock.Mock(wraps=tilings.rendering)
    monkeypatch.setattr(tilings, "rendering", rendering)
    x = lt.virtual((45, 37, 96, 120), ["int16", "float32", "int32"][seed])
    places = [np.random.default_rng(seed).integers(0, x.shape), np.array(x.shape) - 1]
    with lt.mocked_memory():
        out = x.to("numpy").copy()
        lt.assert_matches(out, x)
        for place in places:
            out[tuple(place)] += 1
        with pytest.raises(AssertionError, match="\n2 of") as failure:
            lt.assert_matches(out, x)
    assert f"at {tuple(places[0].tolist())}" in str(failure.value)
    assert rendering.call_count >= 2


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("row", [50_001, 150_528])
def test_a_period_of_several_chunks_is_found_from_either_end(direction, row):
    """A large `memcpy` may go downwards."""
    rows = np.random.default_rng(row).integers(0, 256, (29, 701), np.uint8)
    with lt.mocked_memory():
        out, before = np.empty((2**28 // row, row), np.uint8), core.status().stored_bytes
        for i in range(len(out))[::direction]:
            out[i] = np.resize(rows[i % 29], row)
        period = mocked.stretch(out.ctypes.data + out.nbytes // 4, out.nbytes // 2).period
        assert period == 29 * row
        assert core.status().stored_bytes - before < 8 * 2**20
        assert all((out[i] == np.resize(rows[i % 29], row)).all() for i in range(len(out)))
