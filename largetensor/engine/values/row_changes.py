"""Changes to a case's inputs that make the rows past each boundary differ from those before.

A merged check passes each boundary by a quarter. So its last fifth lies past its boundary, and
from two fifths on it is past the boundary below. These are the head, the middle and the tail.
"""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from largetensor.engine.case import Case
from largetensor.engine.oracle.geometry import MEASURED_AT, cut_at
from largetensor.engine.values.sources import Repatterned, patterned_along_n, with_sources
from largetensor.model.axis import Axis
from largetensor.model.dtypes import Array, is_inexact, widest
from largetensor.model.quantities import format_count
from largetensor.model.symbols import N, SizeExpression
from largetensor.model.tensor import Tensor
from largetensor.model.traits import PlaceTrait, moved
from largetensor.model.virtual import Source, Virtual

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

    def zone(index: Array) -> Array:
        return np.searchsorted([middle, tail], index, "right")

    def function(*coords: Array) -> Array:
        return tensor.at(*coords).astype(widest(tensor.dtype)) * factors[zone(coords[d])]

    axis = cut_at(tensor.axes[d], tail, middle if factors[1] > 1 else tail)
    traits = tensor.traits and (*tensor.traits, PlaceTrait({d: zone}))
    return Tensor([*tensor.axes[:d], axis, *tensor.axes[d + 1 :]], tensor.dtype, function, traits)


class RowOrder(NamedTuple):
    """At one N: the units at which the zones start, and the units that fill each zone."""

    starts: tuple[int, int]
    units: Array  # by zone


def _rearranged(
    tensor: Tensor, d: int, width: int, orders: Mapping[int, RowOrder], n: int
) -> Tensor:
    length, count = tensor.shape[d], tensor.shape[d] // width
    if not count:
        return tensor
    order = orders.get(n) or orders[max(orders)]._replace(starts=zones(count, count, ()))

    def source(index: Array) -> Array:
        unit, within = np.divmod(index, width)
        taken = order.units[np.searchsorted(order.starts, unit, "right"), unit % ROWS_IN_A_ZONE]
        # The last two keep their marks, which show a dropped last block.
        return np.where(index < length - 2, taken % count * width + within, index)

    def function(*coords: Array) -> Array:
        return tensor.at(*coords[:d], source(coords[d]), *coords[d + 1 :])

    cuts = [start * width for start in order.starts]
    axis = Axis(length, ROWS_IN_A_ZONE * width, [length - 2, length - 1], cuts)
    places = {each: each for each in range(tensor.ndim)}
    traits = tensor.traits and moved(tensor.traits, places, {d: source})
    return Tensor([*tensor.axes[:d], axis, *tensor.axes[d + 1 :]], tensor.dtype, function, traits)


def _scalable(case: Case) -> set[int]:
    found = patterned_along_n(case)
    largest = max((each.size for each in found.values()), default=0)
    return {
        key
        for key, each in found.items()
        if each.is_free and is_inexact(each.source.dtype) and 4 * each.size >= largest
    }


def can_scale(case: Case) -> bool:
    return bool(_scalable(case))


class RowChange(NamedTuple):
    """By default, no change."""

    octaves: int = 0  # by which the tails of the large inputs without a domain are scaled
    orders: Mapping[int, RowOrder] | None = None  # by N
    unit_rows: int = 1

    def applied(self, case: Case) -> Case:
        origins, scalable = patterned_along_n(case), _scalable(case)

        def change(leaf: Virtual) -> Virtual:
            key = id(leaf)
            if self.orders and key in origins and (along := self._along(origins[key].source)):
                leaf = Virtual(Repatterned(_rearranged, (leaf, *along, self.orders, N), {}))
            if self.octaves and key in scalable:
                leaf = Virtual(Repatterned(_scaled, (leaf, self.octaves, case.limits), {}))
            return leaf

        return with_sources(case, change) if self.octaves or self.orders else case

    def _along(self, source: Source) -> tuple[int, int] | None:
        """The one axis that follows N, and its elements in a unit."""
        d, *others = (
            d for d, length in enumerate(source.shape) if isinstance(length, SizeExpression)
        )
        gain = source.shape[d].at(2 * MEASURED_AT) - source.shape[d].at(MEASURED_AT)
        width = Fraction(gain * self.unit_rows, MEASURED_AT)
        return None if others or width < 1 or width.denominator > 1 else (d, int(width))

    def __str__(self) -> str:
        changes = ["rows were sorted by their result"] if self.orders else []
        if self.octaves:
            changes.append(f"late rows were scaled by up to {format_count(2**self.octaves)}")
        return " and ".join(changes)
