"""The move law: the same values under other axes."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from largetensor.model.axis import Axis
from largetensor.model.dtypes import Array
from largetensor.model.errors import UsageError, unknown_choice
from largetensor.model.laws import elementwise, ramp
from largetensor.model.laws.selection import IndexMap, in_range, select
from largetensor.model.tensor import Tensor, ViewOf, axis_number, ravel
from largetensor.model.traits import PlaceTrait, Traits, joined, moved

_MOST_JOINED_COPIES = 64
_MOST_JOINED_CLASSES = 256  # for each of a mask's own
_LONG_LIST = 8  # indices for each class of the axis


def _among(indices: range, position: Array) -> Array:
    return indices.start + position * indices.step


def _listed(indices: Tensor, length: int, d: int, position: Array) -> Array:
    return in_range(indices.at(position), length, d)


def _selected_traits(tensor: Tensor, chosen: IndexMap) -> Traits | None:
    places = {
        kind: {d: place for place, (own, d) in enumerate(chosen.sources) if own == kind}
        for kind in ("range", "points")
    }
    sources = {d: functools.partial(_among, indices) for d, indices in chosen.ranges.items()}
    if chosen.ranges and len(chosen.points) == len(chosen.points_shape) == 1:
        ((d, indices),) = chosen.points.items()
        # However many rows a list gathers, they are of as few kinds as the tensor's.
        is_list = chosen.mask is None and indices.axes[0].dense
        if is_list and not tensor.ramps and indices.size > _LONG_LIST * tensor.axes[d].classes:
            sources[d] = functools.partial(_listed, indices, tensor.shape[d], d)
            return moved(tensor.all_traits, places["range"] | {d: places["points"][0]}, sources)
    if not tensor.traits:
        return None
    of_points = (moved(each.all_traits, places["points"]) for each in chosen.points.values())
    return joined([moved(tensor.traits, places["range"], sources), *of_points])


def _points_axes(tensor: Tensor, chosen: IndexMap) -> list[Axis]:
    """What a mask selects repeats wherever both the mask and the tensor do."""
    mask, own = chosen.mask, [tensor.axes[d] for d in chosen.points]
    if mask is not None and not mask.ramps:
        both = [Axis.common(pair) for pair in zip(mask.axes, own, strict=True)]
        if all(
            a.classes <= _MOST_JOINED_CLASSES * b.classes
            for a, b in zip(both, mask.axes, strict=True)
        ):
            level = [Axis(each.length, each.period, each.marks, each.cuts) for each in both]
            (axis,) = ramp.nonzero(Tensor(level, mask.dtype, mask.at))[0].axes
            ramps = any(each.ramps for each in own)
            return [Axis(axis.length, axis.period, axis.marks, axis.cuts, ramps)]
    return [each.without_ramp() for each in elementwise.common_axes(list(chosen.points.values()))]


def index(tensor: Tensor, key: Any) -> Tensor:
    chosen = select(tensor.shape, key)
    points_axes = _points_axes(tensor, chosen)
    axes = [
        tensor.axes[d].sliced(chosen.ranges[d])
        if kind == "range"
        else points_axes[d]
        if kind == "points"
        else Axis(1)
        for kind, d in chosen.sources
    ]

    def function(*coords: Array) -> Array:
        by_source = dict(zip(chosen.sources, coords, strict=True))
        among_points = [by_source["points", d] for d in range(len(points_axes))]
        source = [
            _among(chosen.ranges[d], by_source["range", d])
            if d in chosen.ranges
            else in_range(np.atleast_1d(chosen.points[d].at(*among_points)), length, d)
            for d, length in enumerate(tensor.shape)
        ]
        return tensor.at(*source)

    result = Tensor(axes, tensor.dtype, function, _selected_traits(tensor, chosen))
    if chosen.is_view:
        result.view_of = ViewOf(tensor, operator.itemgetter(key))
    return result


def along(axis: int, item: Any) -> tuple[Any, ...]:
    """The key that applies `item` to one axis."""
    return (*[slice(None)] * axis, item)


def transpose(tensor: Tensor, order: Sequence[int] | None = None) -> Tensor:
    if order is None:
        order = range(tensor.ndim)[::-1]
    order = tuple(axis_number(axis, tensor.ndim) for axis in order)
    if sorted(order) != list(range(tensor.ndim)):
        raise UsageError(f"{order} is not an order of {tensor.ndim} axes")
    inverse = np.argsort(order)
    result = Tensor(
        [tensor.axes[axis] for axis in order],
        tensor.dtype,
        lambda *coords: tensor.at(*(coords[d] for d in inverse)),
        tensor.traits and moved(tensor.traits, dict(enumerate(inverse.tolist()))),
    )
    result.view_of = ViewOf(tensor, operator.methodcaller("transpose", order))
    return result


def reordered(tensor: Tensor, function: Callable[..., Array], *given: Any, **named: Any) -> Tensor:
    """By a function of NumPy's that only moves axes. Each axis of the probe is as long as its
    number."""
    return transpose(tensor, function(np.empty(range(tensor.ndim)), *given, **named).shape)


def flip(tensor: Tensor, axis: int | None = None) -> Tensor:
    backwards = slice(None, None, -1)
    if axis is None:
        return index(tensor, (backwards,) * tensor.ndim)
    return index(tensor, along(axis_number(axis, tensor.ndim), backwards))


def leading_elements(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    """A reshape, which may leave out the end."""
    if math.prod(shape) > tensor.size:
        raise UsageError(f"shape {tensor.shape} has too few elements for {tuple(shape)}")
    if tensor.shape == tuple(shape):
        return tensor
    result = Tensor(
        [Axis(length) for length in shape],
        tensor.dtype,
        lambda *coords: tensor.at_flat(np.atleast_1d(ravel(coords, shape))),
    )
    result.same_stream = tensor.same_stream or tensor
    return result


def flatten(tensor: Tensor) -> Tensor:
    return leading_elements(tensor, (tensor.size,))


def _clipped(start: int, length: int, index: Array) -> Array:
    return np.clip(index - start, 0, length - 1)


def concat(parts: Sequence[Any], axis: int = 0) -> Tensor:
    tensors = [elementwise.as_tensor(part) for part in parts]
    axis = axis_number(axis, tensors[0].ndim)
    if len({(t.ndim, t.shape[:axis], t.shape[axis + 1 :]) for t in tensors}) > 1:
        raise UsageError(f"cannot join shapes {[t.shape for t in tensors]} along axis {axis}")
    dtype = np.result_type(*(tensor.dtype for tensor in tensors))
    tensors = [t if t.dtype == dtype else elementwise.astype(t, dtype) for t in tensors]
    starts = np.cumsum([0, *(tensor.shape[axis] for tensor in tensors)])
    axes = [
        (Axis.joined if d == axis else Axis.common)([tensor.axes[d] for tensor in tensors])
        for d in range(tensors[0].ndim)
    ]

    def function(*coords: Array) -> Array:
        owners = np.searchsorted(starts, coords[axis], side="right") - 1
        values = np.zeros((), dtype)
        for owner in np.unique(owners):
            local = _clipped(starts[owner], tensors[owner].shape[axis], coords[axis])
            part = tensors[owner].at(*coords[:axis], local, *coords[axis + 1 :])
            values = np.where(owners == owner, part, values)
        return values

    if all(tensor.traits is None for tensor in tensors):
        return Tensor(axes, dtype, function)
    traits = [PlaceTrait({axis: lambda index: np.searchsorted(starts, index, side="right")})]
    for tensor, start in zip(tensors, starts, strict=False):
        if tensor.size:
            own = functools.partial(_clipped, int(start), tensor.shape[axis])
            traits += moved(tensor.all_traits, {d: d for d in range(len(axes))}, {axis: own})
    return Tensor(axes, dtype, function, tuple(traits))


def tile(tensor: Tensor, repeats: Sequence[int]) -> Tensor:
    tensor = index(tensor, (None,) * max(0, len(repeats) - tensor.ndim))
    repeats = [1] * (tensor.ndim - len(repeats)) + list(repeats)
    axes = [
        Axis.joined([axis] * count)
        if 0 < count <= _MOST_JOINED_COPIES and not axis.dense
        else Axis(axis.length * count, axis.length)
        for axis, count in zip(tensor.axes, repeats, strict=True)
    ]
    return Tensor(
        axes, tensor.dtype, lambda *coords: tensor.at(*map(operator.mod, coords, tensor.shape))
    )


def pad(tensor: Tensor, widths: Sequence[tuple[int, int]], value: Any = 0) -> Tensor:
    filler = np.array(value, tensor.dtype)
    for axis, ends in enumerate(widths):
        before, after = (
            Tensor.constant((*tensor.shape[:axis], width, *tensor.shape[axis + 1 :]), filler)
            for width in ends
        )
        tensor = concat([before, tensor, after], axis)
    return tensor


def _bounded(indices: Any, length: int, mode: str) -> Tensor:
    wide = elementwise.astype(elementwise.as_tensor(indices), "int64")
    if mode == "clip":
        return elementwise.apply(np.clip, wide, 0, length - 1)
    if mode == "wrap":
        return elementwise.apply(np.remainder, wide, length)
    if mode == "raise":
        return wide
    raise unknown_choice("mode", mode, ("raise", "clip", "wrap"))


def take(tensor: Tensor, indices: Any, axis: int | None = None, mode: str = "raise") -> Tensor:
    if axis is None:
        tensor, axis = flatten(tensor), 0
    axis = axis_number(axis, tensor.ndim)
    return index(tensor, along(axis, _bounded(indices, tensor.shape[axis], mode)))


def pick(
    tensor: Tensor, indices: Any, axis: int = -1, keepdims: bool = False, mode: str = "clip"
) -> Tensor:
    """One element along `axis` for each position of the other axes."""
    axis = axis_number(axis, tensor.ndim)
    length, others = tensor.shape[axis], tensor.axes[:axis] + tensor.axes[axis + 1 :]
    chosen = elementwise.broadcast_to(_bounded(indices, length, mode), [a.length for a in others])

    def function(*coords: Array) -> Array:
        picked = in_range(np.atleast_1d(chosen.at(*coords)), length, axis)
        return tensor.at(*coords[:axis], picked, *coords[axis:])

    axes = [Axis.common([a, b.without_ramp()]) for a, b in zip(others, chosen.axes, strict=True)]
    places = {d: d - (d > axis) for d in range(tensor.ndim) if d != axis}
    traits = tensor.traits and joined([moved(tensor.traits, places), chosen.all_traits])
    result = Tensor(axes, tensor.dtype, function, traits)
    return index(result, along(axis, None)) if keepdims else result


def diag(tensor: Tensor, k: int = 0) -> Tensor:
    """The k-th diagonal of a matrix, or the matrix that has a vector there."""
    row, column = max(0, -k), max(0, k)
    if tensor.ndim == 2:
        length = max(0, min(tensor.shape[0] - row, tensor.shape[1] - column))
        square = index(tensor, np.s_[row : row + length, column : column + length])
        axis = Axis.common(square.axes)
        both_ramp = all(each.ramps for each in square.axes)
        return Tensor(
            [axis.without_ramp() if both_ramp else axis], tensor.dtype, lambda i: square.at(i, i)
        )
    if tensor.ndim != 1:
        raise UsageError(f"diag takes a vector or a matrix, not shape {tensor.shape}")
    # With one more element in each row, the diagonal becomes a column.
    side = tensor.size + abs(k)
    above, left = divmod(row * side + column, side + 1)
    widths = [(above, side - above - tensor.size), (left, side - left)]
    return leading_elements(pad(index(tensor, np.s_[:, None]), widths), (side, side))
