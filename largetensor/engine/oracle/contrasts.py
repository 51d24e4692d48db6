"""Changes to a case's inputs that make the rows past each boundary differ from those before.

A merged check passes each boundary by a quarter. So its last fifth lies past its boundary, and
from two fifths on it is past the boundary below. These are the head, the middle and the tail.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from largetensor.engine.case import Case
from largetensor.engine.oracle.geometry import MEASURED_AT, cut_at
from largetensor.model import sources
from largetensor.model.axis import Axis
from largetensor.model.dtypes import Array, is_inexact, widest
from largetensor.model.laws import move
from largetensor.model.nesting import leaves, replaced
from largetensor.model.quantities import format_count
from largetensor.model.symbols import N, Size
from largetensor.model.tensor import Tensor
from largetensor.model.virtual import Source, Step, Virtual, with_n

ROWS_IN_A_ZONE = 3  # an odd prime, like any period
_MIDDLE_OCTAVES = 2  # below the tail, which must still carry most of the result


def zones(length: int, size: int, limits: Sequence[int]) -> tuple[int, int]:
    """Where the middle and the tail start, on the leading axis of a tensor of `size` elements."""
    edge = max((limit * length // size for limit in limits if limit < size), default=0)
    if 6 * edge > 5 * length:  # an exact N has few rows past the boundary, and they must stand out
        return edge, edge
    return 2 * length // 5, 4 * length // 5


def _scaled(tensor: Tensor, octaves: int, limits: Sequence[int]) -> Tensor:
    if tensor.size < 2:
        return tensor
    d = next(d for d, length in enumerate(tensor.shape) if length > 1)
    middle, tail = zones(tensor.shape[d], tensor.size, limits)
    factors = 2.0 ** np.array([0, max(0, octaves - _MIDDLE_OCTAVES), octaves])

    def function(*coords: Array) -> Array:
        zone = np.searchsorted([middle, tail], coords[d], "right")
        return tensor.at(*coords).astype(widest(tensor.dtype)) * factors[zone]

    axis = cut_at(tensor.axes[d], tail, middle if factors[1] > 1 else tail)
    return Tensor([*tensor.axes[:d], axis, *tensor.axes[d + 1 :]], tensor.dtype, function)


class Order(NamedTuple):
    """At one N: the units at which the zones start, and the units that fill each zone."""

    starts: tuple[int, int]
    units: Array  # by zone


def _rearranged(tensor: Tensor, d: int, width: int, orders: Mapping[int, Order], n: int) -> Tensor:
    length, count = tensor.shape[d], tensor.shape[d] // width
    if not count:
        return tensor
    order = orders.get(n) or orders[max(orders)]._replace(starts=zones(count, count, ()))

    def function(*coords: Array) -> Array:
        unit, within = np.divmod(coords[d], width)
        taken = order.units[np.searchsorted(order.starts, unit, "right"), unit % ROWS_IN_A_ZONE]
        # The last two keep their marks, which show a dropped last block.
        index = np.where(coords[d] < length - 2, taken % count * width + within, coords[d])
        return tensor.at(*coords[:d], index, *coords[d + 1 :])

    cuts = [start * width for start in order.starts]
    axis = Axis(length, ROWS_IN_A_ZONE * width, [length - 2, length - 1], cuts)
    return Tensor([*tensor.axes[:d], axis, *tensor.axes[d + 1 :]], tensor.dtype, function)


def _keeps_values(step: Step) -> bool:
    """A view or a cast. Any other step is the user's way to state a domain."""
    last = step.arguments[-1]
    return step.law in (move.index, move.transpose) or (
        isinstance(last, np.dtype) and is_inexact(last)
    )


class _Origin(NamedTuple):
    source: Source
    is_free: bool  # nothing says what values it may have

    @property
    def size(self) -> int:
        return math.prod(with_n(self.source.shape, MEASURED_AT))


def _origins(value: Any, is_free: bool, found: dict[int, _Origin]) -> dict[int, _Origin]:
    """The patterned tensors along N that the value is made from, by their identity."""
    for leaf in (each for each in leaves(value) if isinstance(each, Virtual) and each.pending):
        if isinstance(recipe := leaf.recipe, Step):
            _origins((recipe.arguments, recipe.options), is_free and _keeps_values(recipe), found)
        elif isinstance(recipe, Source) and recipe.make is sources.patterned:
            is_default = recipe.arguments[0] is None and is_inexact(recipe.dtype)
            was_free = id(leaf) not in found or found[id(leaf)].is_free
            if any(isinstance(length, Size) for length in recipe.shape):
                found[id(leaf)] = _Origin(recipe, is_free and is_default and was_free)
    return found


def _scalable(case: Case) -> set[int]:
    found = _origins((case.inputs, case.kwargs), True, {})
    largest = max((each.size for each in found.values()), default=0)
    return {key for key, each in found.items() if each.is_free and 4 * each.size >= largest}


def can_scale(case: Case) -> bool:
    return bool(_scalable(case))


def _with_sources(case: Case, change: Callable[[Virtual], Virtual]) -> Case:
    """Views stay views, and what shared a buffer still does."""
    made: dict[int, Virtual] = {}

    def rebuilt(leaf: Any) -> Any:
        if not (isinstance(leaf, Virtual) and leaf.pending):
            return leaf
        if id(leaf) not in made:
            is_step = isinstance(leaf.recipe, Step)
            made[id(leaf)] = Virtual(replaced(leaf.recipe, rebuilt)) if is_step else change(leaf)
        return made[id(leaf)]

    inputs, kwargs = replaced((case.inputs, case.kwargs), rebuilt)
    return dataclasses.replace(case, inputs=inputs, kwargs=kwargs)


class Contrast(NamedTuple):
    """By default, no change."""

    octaves: int = 0  # by which the tails of the large inputs without a domain are scaled
    orders: Mapping[int, Order] | None = None  # by N
    unit_rows: int = 1

    def applied(self, case: Case) -> Case:
        origins, scalable = _origins((case.inputs, case.kwargs), True, {}), _scalable(case)

        def change(leaf: Virtual) -> Virtual:
            key = id(leaf)
            if self.orders and key in origins and (along := self._along(origins[key].source)):
                leaf = Virtual(Step(_rearranged, (leaf, *along, self.orders, N), {}))
            if self.octaves and key in scalable:
                leaf = Virtual(Step(_scaled, (leaf, self.octaves, case.limits), {}))
            return leaf

        return _with_sources(case, change) if self.octaves or self.orders else case

    def _along(self, source: Source) -> tuple[int, int] | None:
        """The one axis that follows N, and its elements in a unit."""
        d, *others = (d for d, length in enumerate(source.shape) if isinstance(length, Size))
        gain = source.shape[d].at(2 * MEASURED_AT) - source.shape[d].at(MEASURED_AT)
        width = Fraction(gain * self.unit_rows, MEASURED_AT)
        return None if others or width < 1 or width.denominator > 1 else (d, int(width))

    def __str__(self) -> str:
        changes = ["rows were sorted by their result"] if self.orders else []
        if self.octaves:
            changes.append(f"late rows were scaled by up to {format_count(2**self.octaves)}")
        return " and ".join(changes)
