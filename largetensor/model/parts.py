"""The parts of a large tensor that a kernel reaches by different code.

Its *ends* are the last two indices of each axis, which a remainder loop reads. Its *late* part is
a last sliver that lies wholly past the boundary, and the rest is its *head*.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from largetensor.model.axis import Axis
from largetensor.model.dtypes import Array
from largetensor.model.laws.elementwise import common_axes
from largetensor.model.tensor import Tensor, common_traits
from largetensor.model.traits import Traits, any_of

_LATE_SHARE = 128  # half of what a size passes its boundary by
_LONG = 2 * _LATE_SHARE
_SHORTEST_LOOP = 8  # a shorter axis is all remainder


class Parts:
    def __init__(self, shape: Sequence[int]) -> None:
        self.shape = tuple(shape)
        long = (d for d, length in enumerate(shape) if length >= _LONG)
        self.axis = next(long, int(np.argmax(shape)))  # along which the late part is cut off
        length = shape[self.axis]
        self.late_start = max(0, length - max(length // _LATE_SHARE, _SHORTEST_LOOP))
        # By axis: where a main loop reads, within the late part.
        self.inner = {
            d: length // 3
            for d, length in enumerate(shape)
            if d > self.axis and length >= _SHORTEST_LOOP
        }
        if length >= _SHORTEST_LOOP:
            # Fours from the ends, so that float32 holds these indices no better than those.
            self.inner[self.axis] = length - 2 - (length - self.late_start) // 8 * 4

    def is_late(self, coords: Sequence[Array]) -> Array:
        tests = [coords[d] == self.shape[d] - 1 for d in range(self.axis)]
        return functools.reduce(np.logical_and, tests, coords[self.axis] >= self.late_start)

    def is_end(self, coords: Sequence[Array]) -> Array:
        tests = (coords[d] >= self.shape[d] - 2 for d in self.inner)
        return functools.reduce(np.logical_or, tests, np.zeros(1, bool))

    def is_last(self, coords: Sequence[Array]) -> Array:
        tests = (c == length - 1 for c, length in zip(coords, self.shape, strict=True))
        return functools.reduce(np.logical_and, tests)

    def traits(self) -> Traits:
        """That tell the parts apart."""

        def below(edges: dict[int, int]) -> dict[int, Callable[[Array], Array]]:
            return {d: functools.partial(np.greater, edge) for d, edge in edges.items()}

        last = {d: length - 1 for d, length in enumerate(self.shape)}
        late = {d: last[d] for d in range(self.axis)} | {self.axis: self.late_start}
        ends = {d: functools.partial(np.less_equal, last[d] - 1) for d in self.inner}
        return any_of(below(late)), any_of(ends), any_of(below(last))

    def axes(self, axes: Sequence[Axis]) -> list[Axis]:
        """These axes, fine enough to tell the parts apart."""
        finer = []
        for d, axis in enumerate(axes):
            cuts = [self.late_start] if d == self.axis else []
            own = Axis(axis.length, 1, [axis.length - 2, axis.length - 1], cuts)
            finer.append(Axis.common([axis, own]))
        return finer


def blended(first: Tensor, second: Tensor, takes_second: Callable[[Parts, Any], Array]) -> Tensor:
    """Each part from one of two tensors of one shape."""
    parts = Parts(first.shape)
    axes = parts.axes(common_axes([first, second]))

    def function(*coords: Array) -> Array:
        return np.where(takes_second(parts, coords), second.at(*coords), first.at(*coords))

    traits = common_traits([first, second])
    return Tensor(axes, first.dtype, function, traits and (*traits, *parts.traits()))
