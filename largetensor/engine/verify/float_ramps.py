"""Spares comparing most of a float64 ramp, which never repeats.

Between two powers of two, evenly spaced floats have evenly spaced bits, and that is how the core
stores them. Two straight lines that meet at both ends are one line.
"""

from collections.abc import Iterator

import numpy as np

from largetensor.engine.verify.layout import Layout
from largetensor.memory import mocked
from largetensor.model.tensor import BLOCK_CELLS, Tensor

_WORD = 8
_FRACTION_BITS = 52


def is_float_ramp(layout: Layout, expected: Tensor) -> bool:
    array = layout.array
    is_flat = array.ndim == 1 and array.flags.c_contiguous and array.ctypes.data % _WORD == 0
    are_doubles = array.dtype == expected.dtype == np.float64
    return is_flat and are_doubles and expected.ramps and expected.axes[0].period == 1


def _is_one_line(layout: Layout, expected: Tensor, start: int, stop: int, period: int) -> bool:
    """Each place in the period has a line of its own, so a whole period is compared at each end."""
    ends = np.concatenate((np.arange(start, start + period), np.arange(stop - period, stop)))
    got = layout.at(ends)
    is_one_octave = np.unique(got.view(np.int64) >> _FRACTION_BITS).size == 1
    # Steps that pass through other octaves, and wrap back into this one, would be far too long.
    steps = layout.at(ends[:period] + period).view(np.int64) - got[:period].view(np.int64)
    is_gentle = np.abs(steps.astype(float)).max() * ((stop - start) // period) < 2.0**54
    return is_one_octave and is_gentle and np.array_equal(got, expected.at_flat(ends))


def unproven(layout: Layout, expected: Tensor) -> Iterator[tuple[int, int]]:
    """The ranges that must still be compared element by element, in order."""
    for start, end, segment in expected.axes[0].stretches():
        while start < end:
            found = mocked.stretch(layout.array.ctypes.data + start * _WORD, (end - start) * _WORD)
            stop = start + found.size // _WORD if found else end
            period = found.period // _WORD if found and found.ramps and segment is not None else 0
            is_long = 0 < 4 * period <= min(stop - start, BLOCK_CELLS)
            if not (is_long and _is_one_line(layout, expected, start, stop, period)):
                stop = min(end, max(stop, start + BLOCK_CELLS))
                yield start, stop
            start = stop
