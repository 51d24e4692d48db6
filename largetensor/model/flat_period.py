"""Patterns that repeat along the flat order, whatever their shape.

Marks at the end of every row make a tensor's period as long as dozens of rows, or of samples.
Without them it is a few pages, which can be mapped again and again over the whole tensor.
"""

import functools
from collections.abc import Sequence

import numpy as np

from largetensor.model.axis import Axis
from largetensor.model.dtypes import Array
from largetensor.model.parts import Parts
from largetensor.model.tensor import Tensor, ravel, strides_of, unravel
from largetensor.model.traits import PlaceTrait, Traits, any_of


def phase_trait(shape: Sequence[int], period: int) -> PlaceTrait:
    """The flat offset modulo the period."""

    def phase(stride: int, index: Array) -> Array:
        return index % period * (stride % period)

    terms = {d: functools.partial(phase, stride) for d, stride in enumerate(strides_of(shape))}
    return PlaceTrait(terms, modulus=period)


def _marked(body: Tensor, stream: Axis, offsets: Array, values: Array) -> Tensor:
    """With other values at a few flat offsets, in order. `stream` is how the body repeats."""
    shape, places = body.shape, unravel(offsets, body.shape)

    def function(*coords: Array) -> Array:
        flat = ravel(coords, shape)
        nearest = np.minimum(np.searchsorted(offsets, flat), len(offsets) - 1)
        return np.where(offsets[nearest] == flat, values[nearest], body.at(*coords))

    elsewhere: Traits = tuple(
        any_of({d: functools.partial(np.not_equal, index) for d, index in enumerate(place)})
        for place in zip(*places, strict=True)
    )
    axes = [
        Axis.common([axis, Axis(axis.length, 1, marks)])
        for axis, marks in zip(body.axes, places, strict=True)
    ]
    tensor = Tensor(axes, body.dtype, function, body.traits and (*body.traits, *elsewhere))
    return _with_stream(tensor, stream, Axis(body.size, 1, offsets))


def _with_stream(tensor: Tensor, *axes: Axis) -> Tensor:
    twin = Tensor(tensor.axes, tensor.dtype, tensor.at, tensor.traits)
    twin.same_stream = Tensor([Axis.common(axes)], tensor.dtype, tensor.at_flat)
    return twin


def flattened(tensor: Tensor, body: Array, marks: Sequence[int]) -> Tensor:
    """One period of `body`, repeated. Of the tensor, it keeps only the marks at these offsets and
    at the end, and the tails of the rows that they are in."""
    shape, size, period = tensor.shape, tensor.size, len(body)
    row_ends = [(offset // shape[-1] + 1) * shape[-1] for offset in (*marks, size - 1)]
    tails = [end - back for end in (*row_ends, size - shape[-1]) for back in (1, 2)]
    kept = np.unique([offset for offset in (*marks, *tails) if offset >= 0])
    plain = Tensor(
        [Axis(length, period) for length in shape],
        tensor.dtype,
        lambda *coords: body[ravel(coords, shape) % period],
        tensor.traits and (phase_trait(shape, period),),
    )
    return _marked(plain, Axis(size, period), kept, tensor.at_flat(kept))


def inward(tensor: Tensor) -> Tensor:
    """Swaps the last two elements, which are its extremes, with two that a main loop reads."""
    assert tensor.same_stream
    inner, end = Parts(tensor.shape).inner, tensor.size - 2
    place = ravel([inner.get(d, length - 1) for d, length in enumerate(tensor.shape)], tensor.shape)
    if place + 1 >= end:
        return tensor
    offsets = np.array([place, place + 1, end, end + 1])
    return _marked(tensor, tensor.same_stream.axes[0], offsets, tensor.at_flat(np.roll(offsets, 2)))


def still_flat(changed: Tensor, before: Tensor) -> Tensor:
    """For values that follow from those before, from their phase, and from being late or last."""
    assert before.same_stream
    parts, shape = Parts(before.shape), before.shape
    first_late = [length - 1 for length in shape[: parts.axis]] + [parts.late_start]
    late = ravel([*first_late, *[0] * (len(shape) - len(first_late))], shape)
    own = Axis(before.size, max(axis.period for axis in before.axes), [before.size - 1], [late])
    return _with_stream(changed, *before.same_stream.axes, own)
