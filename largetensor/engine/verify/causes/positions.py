"""Operators that work out in float32 where each output lies, or how many there are."""

from collections.abc import Iterator

import numpy as np

from largetensor.engine.verify.causes.evidence import Evidence
from largetensor.model.dtypes import Array
from largetensor.model.faults import FLOAT32_INTEGERS
from largetensor.model.tensor import unravel

_RUN = 1024
_REACH = 4  # in float32 spacings: the position is rounded at each step of its arithmetic
_ELSEWHERE = 101


def _is_found_near(e: Evidence, got: Array, coords: list[Array], axis: int, shift: int) -> Array:
    spacing = np.maximum(1, np.spacing(coords[axis].astype(np.float32))).astype(np.int64)
    found = np.zeros(got.shape, bool)
    for step in range(-_REACH, _REACH + 1):
        moved = np.clip(coords[axis] + step * spacing + shift, 0, e.expected.shape[axis] - 1)
        found |= e.comparison.accepts(
            got, e.expected.at(*coords[:axis], moved, *coords[axis + 1 :])
        )
    return found


def rounded_positions(e: Evidence) -> Iterator[str]:
    """The damage begins where float32 stops holding halves or integers, and is a mix of right
    values and those of neighbours."""
    places = np.arange(e.first, min(e.first + _RUN, e.size))
    places = places[e.comparison.covers(places)]
    got, coords = e.comparison.layout.at(places), unravel(places, e.expected.shape)
    wrong = ~e.comparison.accepts(got, e.expected.at_flat(places))
    if not _RUN // 16 < wrong.sum() < places.size:
        return
    got, coords = got[wrong], [each[wrong] for each in coords]
    for axis, along in enumerate(coords):
        if (
            FLOAT32_INTEGERS // 4 <= along[0] <= 2 * FLOAT32_INTEGERS
            and _is_found_near(e, got, coords, axis, 0).all()
            # Among few distinct values, one that fits is near any place.
            and _is_found_near(e, got, coords, axis, -_ELSEWHERE).mean() < 0.5
        ):
            yield "index passed through float32: outputs hold the values of their neighbours"
            return


def rounded_length(e: Evidence) -> Iterator[str]:
    """Only the end of one axis is wrong, from where float32 would round its length down to."""
    damaged = unravel(e.places[e.damaged], e.expected.shape)
    for axis, (along, length) in enumerate(zip(damaged, e.expected.shape, strict=True)):
        start = int(along.min(initial=length))
        rounded = np.float32(start)
        if (
            FLOAT32_INTEGERS <= start == int(rounded)
            and 0 < length - start <= np.spacing(rounded)
            and e.comparison.damage.count <= (length - start) * (e.size // length)
        ):
            yield (
                "length passed through float32: "
                f"{length:,} along axis {axis} is right only up to {start:,}"
            )
