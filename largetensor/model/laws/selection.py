"""NumPy's indexing rules, shared by reading (`x[key]`) and writing (`x.updated(key, ...)`)."""

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from largetensor.model.dtypes import Array, is_integer
from largetensor.model.laws import elementwise, ramp
from largetensor.model.tensor import Tensor


@dataclass(frozen=True)
class IndexMap:
    """Where each dimension of `x[key]` comes from."""

    ranges: dict[int, range]  # by axis of x
    points: dict[int, Tensor]  # by axis of x; broadcast together
    # For each dimension of the result: ("range", axis), ("points", their dimension) or ("new", 0).
    sources: list[tuple[str, int]]
    is_view: bool
    mask: Tensor | None = None  # that all the points come from

    @property
    def points_shape(self) -> tuple[int, ...]:
        return next((points.shape for points in self.points.values()), ())

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(
            len(self.ranges[d])
            if kind == "range"
            else self.points_shape[d]
            if kind == "points"
            else 1
            for kind, d in self.sources
        )


def in_range(indices: Array, length: int, axis: int) -> Array:
    """The indices as int64, negative ones counted from the end."""
    if indices.size:
        for extreme in (int(indices.min()), int(indices.max())):
            if not -length <= extreme < length:
                raise IndexError(
                    f"index {extreme} is out of bounds for axis {axis} with size {length}"
                )
    indices = indices.astype(np.int64)
    return np.where(indices < 0, indices + length, indices)


def _index_tensors(item: Any) -> list[Tensor]:
    is_empty_list = isinstance(item, list) and not item
    tensor = elementwise.as_tensor(np.empty(0, np.int64) if is_empty_list else item)
    if tensor.dtype == bool and tensor.ndim:
        return list(ramp.nonzero(tensor))
    if not is_integer(tensor.dtype):
        raise IndexError(f"indices must be integers, slices or masks, not {tensor.dtype}")
    return [tensor]


def select(shape: tuple[int, ...], key: Any) -> IndexMap:
    items: list[Any] = []
    masks: dict[int, Tensor] = {}
    given = key if isinstance(key, tuple) else (key,)
    for item in given:
        if item is None or item is Ellipsis or isinstance(item, slice):
            items.append(item)
            continue
        tensors = _index_tensors(item)
        if (mask := elementwise.as_tensor(item)).dtype == bool:
            masks[len(items)] = mask
        items.extend(tensors)
    used = sum(item is not None and item is not Ellipsis for item in items)
    if used > len(shape) or sum(item is Ellipsis for item in items) > 1:
        raise IndexError(f"too many indices for a tensor of {len(shape)} dimensions")
    if not any(item is Ellipsis for item in items):
        items.append(Ellipsis)

    ranges: dict[int, range] = {}
    points: dict[int, Tensor] = {}
    sources: list[tuple[str, int]] = []
    places, points_at = [], 0
    for place, item in enumerate(items):
        axis = len(ranges) + len(points)
        if place in masks and masks[place].shape != shape[axis : axis + masks[place].ndim]:
            raise IndexError(f"a mask of shape {masks[place].shape} does not match shape {shape}")
        if item is None:
            sources.append(("new", 0))
        elif isinstance(item, Tensor):
            in_range(item.sample(2**12), shape[axis], axis)
            points[axis], points_at = item, len(sources)
            places.append(place)
        else:
            cuts = [slice(None)] * (len(shape) - used) if item is Ellipsis else [item]
            for d, cut in enumerate(cuts, axis):
                ranges[d] = range(shape[d])[cut]
                sources.append(("range", d))

    common = elementwise.broadcast_shape([each.shape for each in points.values()])
    if places and places[-1] - places[0] >= len(places):
        points_at = 0  # NumPy puts index arrays that are not adjacent first
    sources[points_at:points_at] = [("points", d) for d in range(len(common))]
    points = {axis: elementwise.broadcast_to(each, common) for axis, each in points.items()}
    only_mask = next((each for each in masks.values() if each.ndim == len(points)), None)
    return IndexMap(ranges, points, sources, all(map(_is_basic, given)), only_mask)


def _is_basic(item: Any) -> bool:
    if isinstance(item, np.ndarray):
        return False
    try:
        operator.index(item)
    except TypeError:
        return item is None or item is Ellipsis or isinstance(item, slice)
    return True
