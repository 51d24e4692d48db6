"""What a tensor looks like to a kernel whose offsets are too narrow.

Putting these through a case's expectation shows whether the case can see a fault, and whether a
fault explains the output that a kernel gave.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from largetensor.model.axis import Axis
from largetensor.model.dtypes import Array
from largetensor.model.parts import Parts, blended
from largetensor.model.tensor import Tensor, TooCostly, ravel, unravel
from largetensor.model.traits import moved

FLOAT32_INTEGERS = 2**24
_MOST_WRAPS = 40


def _shifted_axes(tensor: Tensor, shifts: range) -> list[Axis]:
    """Axes fine enough for the tensor moved along its flat order by any of the shifts."""
    if len(shifts) > _MOST_WRAPS:
        raise TooCostly
    axes = []
    for d, axis in enumerate(tensor.axes):
        moves = np.array([0, *(unravel(shift, tensor.shape)[d] for shift in shifts)])[:, None]
        # A borrow from the next axis moves this one by one more.
        marks = np.concatenate((axis.marks, axis.cuts, [0])) + moves
        marks = np.concatenate((marks, marks + 1)).reshape(-1) % axis.length
        cuts = (np.append(axis.cuts, 0) + moves).reshape(-1) % axis.length
        axes.append(Axis(axis.length, axis.period, marks, cuts, axis.ramps))
    return axes


def _boxes_from(
    shift: int, shape: Sequence[int], ranges: Sequence[range]
) -> Iterator[tuple[tuple[slice, ...], tuple[range, ...]]]:
    """Cuts the elements of a box that lie from the flat offset `shift` on into smaller boxes.
    Gives each one's place in the box, and the indices of the elements that many before it."""
    moves = unravel(shift, shape)

    def cut(d: int, borrowed: int) -> Iterator[tuple[tuple[slice, ...], tuple[range, ...]]]:
        if d < 0:
            yield from () if borrowed else [((), ())]
            return
        start, stop, edge = ranges[d].start, ranges[d].stop, moves[d] + borrowed
        for first, end, borrows in ((start, min(stop, edge), 1), (max(start, edge), stop, 0)):
            back = edge - borrows * shape[d]
            for target, source in cut(d - 1, borrows) if first < end else ():
                place = slice(first - start, end - start)
                yield (*target, place), (*source, range(first - back, end - back))

    return cut(len(shape) - 1, 0)


def wrapped(tensor: Tensor, modulus: int, row: int = 1) -> Tensor:
    """Offsets wrap at `modulus`: all of them, or only those of rows of `row` elements."""

    def function(*coords: Array) -> Array:
        offset = ravel(coords, tensor.shape)
        return tensor.at_flat((offset - offset % row) % modulus + offset % row)

    def box(ranges: Sequence[range]) -> Array:
        first, last = (ravel([each[end] for each in ranges], tensor.shape) for end in (0, -1))
        values = np.empty([len(each) for each in ranges], tensor.dtype)
        for shift in range(first - first % modulus, last + 1, modulus):
            for target, source in _boxes_from(shift, tensor.shape, ranges):
                values[target] = tensor.grid(*source)
        return values

    axes = _shifted_axes(tensor, range(modulus, tensor.size, modulus))
    result = Tensor(axes, tensor.dtype, function)
    result.box = box if row == 1 and tensor.traits else None
    return result


def without_tail(tensor: Tensor, kept: int) -> Tensor:
    """Zeros from the flat offset `kept` on."""
    edge = unravel(kept, tensor.shape)
    axes = [
        Axis.common([a, Axis(a.length, 1, [i], [i])])
        for a, i in zip(tensor.axes, edge, strict=True)
    ]
    zero = np.zeros((), tensor.dtype)

    def function(*coords: Array) -> Array:
        return np.where(ravel(coords, tensor.shape) < kept, tensor.at(*coords), zero)

    def box(ranges: Sequence[range]) -> Array:
        values = np.array(tensor.grid(*ranges))
        for target, _ in _boxes_from(kept, tensor.shape, ranges):
            values[target] = zero
        return values

    result = Tensor(axes, tensor.dtype, function)
    result.box = box if tensor.traits else None
    return result


def through_float32(indices: Array) -> Array:
    return indices.astype(np.float32).astype(np.int64)


def read_through_float32(tensor: Tensor) -> Tensor:
    def function(*coords: Array) -> Array:
        offset = through_float32(ravel(coords, tensor.shape))
        return tensor.at_flat(np.minimum(offset, tensor.size - 1))

    return Tensor([Axis(length) for length in tensor.shape], tensor.dtype, function)


def _from_earlier(tensor: Tensor, modulus: int) -> Tensor:
    """Much like `wrapped`, in the late part, but only one axis gains classes."""
    parts = Parts(tensor.shape)
    d, start = parts.axis, parts.late_start
    axis = tensor.axes[d]
    shift = modulus // math.prod(tensor.shape[d + 1 :]) % axis.length
    if shift % axis.period == 0:  # a true wrap never keeps the phase
        shift += 1
    origin = np.zeros(1, np.int64)

    def earlier(index: Array) -> Array:
        return (index - shift) % axis.length

    def function(*coords: Array) -> Array:
        return tensor.at(*[origin] * d, earlier(coords[d]), *coords[d + 1 :])

    marks, cuts = ((each + shift) % axis.length for each in (axis.marks, np.append(axis.cuts, 0)))
    cuts = np.append(cuts[cuts > start], start)
    shifted = Axis(axis.length, axis.period, marks[marks >= start], cuts, axis.ramps)
    places = {each: each for each in range(d, tensor.ndim)}
    traits = tensor.traits and moved(tensor.traits, places, {d: earlier})
    return Tensor(
        [*tensor.axes[:d], shifted, *tensor.axes[d + 1 :]], tensor.dtype, function, traits
    )


def _in_main_loop(parts: Parts, coords: Sequence[Array]) -> Array:
    return parts.is_late(coords) & ~parts.is_end(coords)


def _in_remainder(parts: Parts, coords: Sequence[Array]) -> Array:
    return parts.is_late(coords) & parts.is_end(coords)


def main_loop_wraps(tensor: Tensor, modulus: int) -> Tensor:
    return blended(tensor, _from_earlier(tensor, modulus), _in_main_loop)


def all_but_ends_wrap(tensor: Tensor, modulus: int) -> Tensor:
    return blended(wrapped(tensor, modulus), tensor, Parts.is_end)


def remainder_wraps(tensor: Tensor, modulus: int) -> Tensor:
    return blended(tensor, _from_earlier(tensor, modulus), _in_remainder)


def main_loop_reads(tensor: Tensor, value: Array) -> Tensor:
    return blended(tensor, Tensor.constant(tensor.shape, value), _in_main_loop)


def watched(tensor: Tensor, on_late_read: Callable[[], None]) -> Tensor:
    """The same values. None is kept, so every read of what a main loop reads late is told."""
    parts = Parts(tensor.shape)

    def function(*coords: Array) -> Array:
        if _in_main_loop(parts, coords).any():
            on_late_read()
        return tensor.at(*coords)

    return Tensor([Axis(length) for length in tensor.shape], tensor.dtype, function)


def main_loop_stops(tensor: Tensor, modulus: int) -> Tensor:
    return main_loop_reads(tensor, np.zeros((), tensor.dtype))
