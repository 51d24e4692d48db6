"""An output is stored by the tiling that was foreseen for it, which spares comparing it."""

import numpy as np
import pytest

import largetensor as lt
from largetensor.memory import mocked, tilings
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
