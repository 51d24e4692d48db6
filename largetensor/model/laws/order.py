"""The weighted law for operators that care only how often each value occurs, or in what order."""

import math
from typing import NamedTuple

import numpy as np

from largetensor.model.axis import Axis
from largetensor.model.dtypes import Array
from largetensor.model.laws import elementwise, move, ramp
from largetensor.model.tensor import Tensor, ravel


class Tally(NamedTuple):
    values: Array  # distinct, ascending
    counts: Array
    firsts: Array  # the flat offset at which each first stands


def _kinds(tensor: Tensor) -> tuple[Array, Array, Array]:
    """The value, the count and the first offset of each kind of element."""
    if groups := tensor.groups:
        return tensor.group_values(), groups.counts, ravel(groups.firsts, tensor.shape)
    plain = Tensor([axis.without_ramp() for axis in tensor.axes], tensor.dtype, tensor.at)
    core = plain.core()  # first, since it refuses one that is too large
    members = [axis.members(np.arange(axis.classes)) for axis in plain.axes]
    weights = np.asarray(math.prod(np.ix_(*(count for _, count in members))))
    return core, weights, ravel(np.ix_(*(first for first, _ in members)), tensor.shape)


def tally(tensor: Tensor) -> Tally:
    core, weights, offsets = _kinds(tensor)
    present = weights > 0
    values, inverse = np.unique(core[present], return_inverse=True)
    counts, firsts = np.zeros(len(values), np.int64), np.full(len(values), tensor.size)
    np.add.at(counts, inverse, weights[present])
    np.minimum.at(firsts, inverse, offsets[present])
    return Tally(values, counts, firsts)


def sort(tensor: Tensor) -> Tensor:
    """Of all the elements, as a vector."""
    values, counts, _ = tally(tensor)
    ends = np.cumsum(counts)
    axis = Axis(tensor.size, 1, cuts=ends)
    return Tensor([axis], tensor.dtype, lambda i: values[np.searchsorted(ends, i, side="right")])


def argsort(vector: Tensor) -> Tensor:
    """Stable."""
    equal = (elementwise.apply(np.equal, vector, value) for value in tally(vector).values)
    return move.concat([ramp.nonzero(each)[0] for each in equal])
