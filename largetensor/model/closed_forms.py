"""The laws that have no NumPy syntax on a virtual tensor, for writing expectations."""

from functools import partial
from typing import Any

from largetensor.model.laws import elementwise, move, order, ramp
from largetensor.model.virtual import Virtual, derive

arange = partial(derive, ramp.arange)
argsort = partial(derive, order.argsort)
concat = partial(derive, move.concat)
cumsum = partial(derive, ramp.cumsum)
diag = partial(derive, move.diag)
flip = partial(derive, move.flip)
broadcast_to = partial(derive, elementwise.broadcast_to)
pad = partial(derive, move.pad)
pick = partial(derive, move.pick)
reshape = partial(derive, move.leading_elements)
sort = partial(derive, order.sort)
take = partial(derive, move.take)
tile = partial(derive, move.tile)


def nonzero(tensor: Virtual) -> tuple[Any, ...]:
    return tuple(map(Virtual, ramp.nonzero(tensor.tensor)))


def tally(tensor: Virtual) -> order.Tally:
    return order.tally(tensor.tensor)
