"""The weighted law: a reduction is that of the core, each value weighted by its class's count."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from largetensor.model.axis import Axis
from largetensor.model.dtypes import Array, DType, is_inexact, parse_dtype, widest
from largetensor.model.errors import UsageError
from largetensor.model.laws import elementwise
from largetensor.model.tensor import BLOCK_CELLS, Tensor, afford, axis_number, blocks, ravel
from largetensor.model.traits import Groups, moved

Axes = int | Sequence[int] | None

_MOST_UNGROUPED_CLASSES = 2**11  # of a lane


class _Block(NamedTuple):
    """Some classes of some lanes."""

    values: Array  # (lanes, classes)
    weights: Array
    offsets: Array  # of each class's member within its lane


def _representatives(axis: Axis, part: slice, total: DType) -> tuple[Array, Array]:
    """Indices that stand for some classes, extremes included, and weights that give their sum."""
    first, count = axis.members(np.arange(*part.indices(axis.classes)))
    first, count = first[count > 0], count[count > 0]
    if not axis.ramps:
        return first, count.astype(total)
    last = first + (count - 1) * axis.period
    if is_inexact(total):
        return np.concatenate((first, last)), np.tile(count / 2, 2).astype(total)
    # An integer cannot be halved after it has wrapped, so the mean is read from the middle.
    lower, upper = (first + steps * axis.period for steps in ((count - 1) // 2, count // 2))
    weights = np.concatenate((0 * count, count // 2, count - count // 2, 0 * count))
    return np.concatenate((first, lower, upper, last)), weights.astype(total)


def _by_classes(lane: Sequence[Axis], total: DType) -> Iterator[tuple[Sequence[Array], Array]]:
    """In blocks: the indices, which broadcast, that stand for a lane, and their weights."""
    for block in blocks([axis.classes for axis in lane], BLOCK_CELLS):
        chosen = [_representatives(a, part, total) for a, part in zip(lane, block, strict=True)]
        weights = math.prod(np.ix_(*(each for _, each in chosen)), start=np.ones(1, total))
        yield np.ix_(*(each for each, _ in chosen)), weights


def _by_groups(groups: Groups, total: DType) -> Iterator[tuple[Sequence[Array], Array]]:
    for (part,) in blocks([len(groups)], BLOCK_CELLS):
        yield [each[part] for each in groups.firsts], groups.counts[part].astype(total)


def _reduced_axes(tensor: Tensor, axis: Axes) -> list[int]:
    if axis is None:
        return list(range(tensor.ndim))
    numbers = sorted(axis_number(each, tensor.ndim) for each in np.atleast_1d(axis).tolist())
    if len(set(numbers)) < len(numbers):
        raise UsageError(f"axis {axis} names an axis twice")
    return numbers


def _reduce(
    tensor: Tensor,
    axis: Axes,
    keepdims: bool,
    dtype: DType,
    fold: Callable[[Iterator[_Block]], Any],
    total: DType,
) -> Tensor:
    reduced = _reduced_axes(tensor, axis)
    kept = [d for d in range(tensor.ndim) if d not in reduced]
    # Narrow ramps wrap, and then their classes are no longer arithmetic progressions.
    lane = [tensor.axes[d] for d in reduced]
    lane = [
        each.marks_as_cuts(True)
        if each.ramps and tensor.dtype.itemsize == 8
        else each.without_ramp()
        for each in lane
    ]
    lane_shape, lane_cells = [a.length for a in lane], math.prod(a.classes for a in lane)

    @functools.cache
    def lane_groups() -> Groups | None:
        return tensor.groups_along(reduced) if lane_cells > _MOST_UNGROUPED_CLASSES else None

    def lane_blocks(lanes: Sequence[Array]) -> Iterator[_Block]:
        groups = lane_groups()
        for indices, weights in _by_groups(groups, total) if groups else _by_classes(lane, total):
            spare = [1] * (indices[0].ndim if indices else 0)
            coords = dict(zip(reduced, (each[None] for each in indices), strict=True))
            coords.update(zip(kept, (c.reshape(-1, *spare) for c in lanes), strict=True))
            if weights.size:
                values = tensor.at(*(coords[d] for d in range(tensor.ndim)))
                offsets = np.reshape(ravel(indices, lane_shape), -1)
                yield _Block(values.reshape(-1, weights.size), weights.reshape(-1), offsets)

    def function(*coords: Array) -> Array:
        spread = np.broadcast_arrays(*((coords[d] for d in kept) if keepdims else coords))
        lanes = [each.reshape(-1) for each in spread]
        result = np.empty(lanes[0].size if lanes else 1, dtype)
        cells = len(lane_groups() or ()) or lane_cells
        afford(result.size * cells)
        count = max(1, BLOCK_CELLS // max(1, cells))
        for start in range(0, result.size, count):
            part = slice(start, start + count)
            result[part] = fold(lane_blocks([each[part] for each in lanes]))
        return result.reshape(spread[0].shape if spread else ())

    axes = [
        Axis(1) if d in reduced else each.without_ramp()
        for d, each in enumerate(tensor.axes)
        if keepdims or d in kept
    ]
    places = {d: d if keepdims else place for place, d in enumerate(kept)}
    return Tensor(axes, dtype, function, tensor.traits and moved(tensor.traits, places))


def _total(found: Iterator[_Block], total: DType) -> Any:
    result: Any = np.zeros(1, total)
    for values, weights, _ in found:
        wide = values.astype(total)
        if total.kind == "c":  # a complex weight would turn an infinite part into NaN
            wide.real *= weights.real
            wide.imag *= weights.real
        else:
            wide *= weights
        result = result + wide.sum(axis=1)
    return result


def total(tensor: Tensor, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> Tensor:
    result = np.empty(0, tensor.dtype).sum().dtype if dtype is None else parse_dtype(dtype)
    if dtype is not None and not is_inexact(result):
        tensor = elementwise.astype(tensor, result)
    wide = widest(result)
    return _reduce(tensor, axis, keepdims, result, lambda found: _total(found, wide), wide)


def mean(tensor: Tensor, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> Tensor:
    result = np.ones(1, tensor.dtype).mean().dtype if dtype is None else parse_dtype(dtype)
    wide = widest(np.result_type(result, np.float64))
    count = math.prod(tensor.shape[d] for d in _reduced_axes(tensor, axis))
    return _reduce(tensor, axis, keepdims, result, lambda found: _total(found, wide) / count, wide)


def _extreme(found: Iterator[_Block], choose: Callable[..., Array]) -> tuple[Array, Array]:
    """Each lane's extreme, and the offset at which it first stands."""
    best: list[tuple[Array, Array]] = []
    for block in found:
        candidates = [*best, (block.values, np.broadcast_to(block.offsets, block.values.shape))]
        values, offsets = (np.hstack(each) for each in zip(*candidates, strict=True))
        extreme = np.take_along_axis(values, choose(values, axis=1)[:, None], axis=1)
        ties = (values == extreme) | ((values != values) & (extreme != extreme))
        first = np.where(ties, offsets, np.iinfo(np.int64).max).min(axis=1, keepdims=True)
        best = [(extreme, first)]
    return best[0][0][:, 0], best[0][1][:, 0]


def _extreme_law(name: str, choose: Callable[..., Array], offset: bool) -> Callable[..., Tensor]:
    def law(tensor: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
        if offset and isinstance(axis, Sequence):
            raise TypeError(f"{name} takes one axis or None, not {axis}")
        if any(tensor.shape[d] == 0 for d in _reduced_axes(tensor, axis)):
            raise ValueError(f"{name} of an empty axis has no value")
        dtype = np.dtype(np.int64) if offset else tensor.dtype
        wide = np.dtype(np.float64)
        return _reduce(tensor, axis, keepdims, dtype, lambda f: _extreme(f, choose)[offset], wide)

    law.__name__ = law.__qualname__ = name
    return law


minimum = _extreme_law("minimum", np.argmin, offset=False)
maximum = _extreme_law("maximum", np.argmax, offset=False)
argmin = _extreme_law("argmin", np.argmin, offset=True)
argmax = _extreme_law("argmax", np.argmax, offset=True)
