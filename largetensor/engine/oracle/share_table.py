"""Spares running every large row of a kernel that reduces over N alone, as in `x.sum(0)`.

What one row adds to each element of the output then follows from the inputs at that place. That is
only a guess. It is used once enough rows have fitted it, and only for values that those rows had.
"""

from collections.abc import Sequence

import numpy as np

from largetensor.engine.oracle.folding import Input, matched_axes
from largetensor.engine.oracle.geometry import Shape
from largetensor.engine.oracle.thinning import Places
from largetensor.model.dtypes import Array

_WORD = 8


def causes_at(inputs: Sequence[Input], shape: Shape, row: int, places: Places) -> Array | None:
    """For each of these places of an output, the inputs' bytes there in one word, if they fit."""
    if sum(tensor.dtype.itemsize for _, tensor in inputs) > _WORD:
        return None
    words, used = np.zeros(np.broadcast(*places).shape, np.uint64), 0
    for growth, tensor in inputs:
        coords = {d: places[e] for d, e in matched_axes((growth, tensor), shape, None).items()}
        if growth and growth.slope == 1 and not growth.extra:
            coords[growth.axis] = np.array([row])
        if any(length > 1 for d, length in enumerate(tensor.shape) if d not in coords):
            return None
        values = tensor.at(*(coords.get(d, np.zeros(1, np.int64)) for d in range(tensor.ndim)))
        words |= values.view(f"u{values.itemsize}").astype(np.uint64) << np.uint64(8 * used)
        used += values.itemsize
    return words


class ShareTable:
    """Of one output."""

    def __init__(self, rows_to_trust: int) -> None:
        self._rows_to_trust = rows_to_trust
        self._causes = np.empty(0, np.uint64)  # in order
        self._effects: Array | None = None
        self.is_refuted = False

    def recall(self, causes: Array) -> Array | None:
        if self._effects is None or self.is_refuted or self._rows_to_trust > 0:
            return None
        found = np.minimum(np.searchsorted(self._causes, causes), len(self._causes) - 1)
        return self._effects[found] if np.array_equal(self._causes[found], causes) else None

    def record(self, causes: Array, effects: Array) -> None:
        causes, effects = np.append(self._causes, causes), effects.reshape(-1)
        if self._effects is not None:
            effects = np.concatenate((self._effects, effects))
        self._causes, firsts, kinds = np.unique(causes, return_index=True, return_inverse=True)
        self._effects = effects[firsts]
        self.is_refuted |= self._effects[kinds].tobytes() != effects.tobytes()
        self._rows_to_trust -= 1
