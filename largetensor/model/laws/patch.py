"""The patch law: an indexed update is the input with new marks."""

from typing import Any

import numpy as np

from largetensor.model.axis import Axis
from largetensor.model.dtypes import Array
from largetensor.model.errors import UsageError
from largetensor.model.laws import elementwise
from largetensor.model.laws.selection import in_range, select
from largetensor.model.tensor import Tensor, ravel, unravel

_MOST_POINTS = 2**22


def updated(tensor: Tensor, key: Any, values: Any) -> Tensor:
    """What `tensor[key] = values` leaves. Of several writes to one place, the last one counts."""
    chosen = select(tensor.shape, key)
    if not isinstance(values, Tensor):
        values = Tensor.from_array(np.array(values, tensor.dtype))
    new = elementwise.broadcast_to(elementwise.astype(values, tensor.dtype), chosen.shape)
    if new.size == 0:
        return Tensor(tensor.axes, tensor.dtype, tensor.at)
    if any(points.size > _MOST_POINTS for points in chosen.points.values()):
        raise UsageError(f"an update takes at most {_MOST_POINTS:,} indices, or slices")

    points = {
        axis: in_range(each.dense().reshape(-1), tensor.shape[axis], axis)
        for axis, each in chosen.points.items()
    }
    indexed_shape = [tensor.shape[axis] for axis in points]
    written = np.atleast_1d(ravel(list(points.values()), indexed_shape))
    places, from_end = np.unique(written[::-1], return_index=True)
    last_writes = len(written) - 1 - from_end

    def footprint(axis: int, length: int) -> Axis:
        if axis in points:
            return Axis(length, 1, points[axis])
        source = new.axes[chosen.sources.index(("range", axis))]
        return source.scattered(chosen.ranges[axis], length)

    def function(*coords: Array) -> Array:
        place = ravel([coords[axis] for axis in points], indexed_shape)
        nearest = np.minimum(np.searchsorted(places, np.atleast_1d(place)), len(places) - 1)
        hit = places[nearest] == place
        source = {("new", 0): np.zeros(1, np.int64)}
        for d, coordinate in enumerate(unravel(last_writes[nearest], chosen.points_shape)):
            source["points", d] = coordinate
        for axis, indices in chosen.ranges.items():
            position, gap = np.divmod(coords[axis] - indices.start, indices.step)
            hit = hit & (gap == 0) & (position >= 0) & (position < len(indices))
            source["range", axis] = np.clip(position, 0, len(indices) - 1)
        return np.where(hit, new.at(*(source[each] for each in chosen.sources)), tensor.at(*coords))

    axes = [Axis.common([axis, footprint(d, axis.length)]) for d, axis in enumerate(tensor.axes)]
    return Tensor(axes, tensor.dtype, function)
