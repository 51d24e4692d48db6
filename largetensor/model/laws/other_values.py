"""Other values for a patterned tensor, which make a result depend on where they were read."""

import functools

import numpy as np

from largetensor.model.axis import Axis
from largetensor.model.dtypes import Array
from largetensor.model.flat_period import phase_trait
from largetensor.model.laws import elementwise
from largetensor.model.palette import generator, shuffled
from largetensor.model.parts import Parts, blended
from largetensor.model.tensor import Tensor
from largetensor.model.traits import moved


def inward(tensor: Tensor) -> Tensor:
    """Swaps each axis's ends, which hold its extremes, with two indices that a main loop reads."""
    inner = Parts(tensor.shape).inner

    def swapped(d: int, index: Array) -> Array:
        end = tensor.shape[d] - 2
        is_inner = (index == inner[d]) | (index == inner[d] + 1)
        distance = end - inner[d]
        return index + np.where(is_inner, distance, 0) - np.where(index >= end, distance, 0)

    def function(*coords: Array) -> Array:
        return tensor.at(*(swapped(d, c) if d in inner else c for d, c in enumerate(coords)))

    axes = list(tensor.axes)
    for d, place in inner.items():
        length = tensor.shape[d]
        swaps = Axis(length, 1, [place, place + 1, length - 2, length - 1])
        axes[d] = Axis.common([axes[d], swaps])
    sources = {d: functools.partial(swapped, d) for d in inner}
    traits = tensor.traits and moved(tensor.traits, {d: d for d in range(tensor.ndim)}, sources)
    return Tensor(axes, tensor.dtype, function, traits)


def scaled(tensor: Tensor, octaves: int) -> Tensor:
    def scale(values: Array) -> Array:
        wide = np.complex128 if tensor.dtype.kind == "c" else np.float64
        return (values.astype(wide) * 2.0**octaves).astype(tensor.dtype)

    return elementwise.apply(scale, tensor)


def late_scaled(tensor: Tensor, octaves: int) -> Tensor:
    return blended(tensor, scaled(tensor, octaves), Parts.is_late)


def half_filled(tensor: Tensor, value: Array, seed: int) -> Tensor:
    """A seeded half of each period holds the value."""
    period = max(axis.period for axis in tensor.axes)
    ranks = np.array(shuffled(range(period), generator(seed, "half")))
    phase = phase_trait(tensor.shape, period)

    def function(*coords: Array) -> Array:
        t = sum(phase.terms[d](c) for d, c in enumerate(coords)) % period
        return np.where(2 * ranks[t] < period, value, tensor.at(*coords))

    axes = [Axis.common([axis, Axis(axis.length, period)]) for axis in tensor.axes]
    return Tensor(axes, tensor.dtype, function, tensor.traits and (*tensor.traits, phase))


def head_filled(tensor: Tensor, value: Array) -> Tensor:
    """More elements than the boundary hold the value, so that its count or total passes it."""
    return blended(Tensor.constant(tensor.shape, value), tensor, Parts.is_late)


def lone(tensor: Tensor, value: Array, elsewhere: Array) -> Tensor:
    """Only the last element holds the value, so that a search has to go all the way."""
    rest, last = (Tensor.constant(tensor.shape, each) for each in (elsewhere, value))
    return blended(rest, last, Parts.is_last)
