"""Finds unwritten memory in an output that has no expectation, by the poison that it still holds.

A kernel may write any value, the poison's too. So the call is repeated with another poison, and
only an element that follows it was never written.
"""

from typing import Any

import numpy as np

from largetensor.engine.poison import holds_only
from largetensor.engine.verify.comparison import layout_of
from largetensor.model.dtypes import Array

_STRETCHES, _STRETCH = 256, 32
_BY_CHANCE = 1 / 32  # of the samples, among bytes
_SURE_BYTES = 5  # so many do not follow the poison by chance


def _sampled(size: int) -> Array:
    """A lost part is large, or else it lies at an end."""
    starts = np.linspace(0, max(0, size - _STRETCH), _STRETCHES).astype(np.int64)
    offsets = np.unique(starts[:, None] + np.arange(_STRETCH))
    return offsets[offsets < size]


class Suspects:
    """The sampled elements of one output that have held the poison after every call so far."""

    def __init__(self, value: Any, poison: int) -> None:
        self._itemsize, self._confirmations = value.dtype.itemsize, 0
        self.offsets = sampled = _sampled(value.size)
        self.narrow(value, poison)
        self._confirmations = 0
        is_common = self.offsets.size > _BY_CHANCE * sampled.size
        if self._itemsize < 4 and not is_common and value.size - 1 not in self.offsets:
            self.offsets = self.offsets[:0]
        self._sampled = sampled.size

    def narrow(self, value: Any, poison: int) -> None:
        offsets = self.offsets[self.offsets < getattr(value, "size", 0)]
        if offsets.size:
            offsets = offsets[holds_only(layout_of(value).at(offsets), poison)]
        # Those that hold it by chance dwindle from call to call.
        is_steady = 10 * offsets.size >= 9 * self.offsets.size
        self.offsets, self._confirmations = offsets, self._confirmations + 1 if is_steady else 0

    @property
    def is_settled(self) -> bool:
        evidence = self.offsets.size * self._itemsize * self._confirmations
        return not self.offsets.size or evidence >= _SURE_BYTES

    @property
    def is_everything(self) -> bool:
        return 0 < self.offsets.size == self._sampled

    def cause(self, name: str) -> str:
        if self.is_everything:
            return f"{name} never written"
        return f"{name} partly never written, from about element {int(self.offsets[0]):,}"
