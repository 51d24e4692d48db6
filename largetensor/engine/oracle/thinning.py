"""Keeps only some elements of a slice's large output, which will do for a forecast."""

from collections.abc import Callable

import numpy as np

from largetensor.engine.oracle.geometry import Shape
from largetensor.engine.oracle.slices import LARGEST_PLAIN_SLICE, SliceOutput
from largetensor.model.dtypes import Array
from largetensor.model.parts import Parts

_MOST_PREVIEWED = 2**19  # elements of one window
# Elements of a merged output. Dozens of shares are kept, so a larger one is thinned or folded.
MOST_MERGED = 2**17

Places = tuple[Array, ...]  # coordinates, which broadcast


def kept(output: SliceOutput) -> SliceOutput:
    """Safe from the kernel's next call."""
    return output if output.values.flags.owndata else output._replace(values=output.values.copy())


def changed(change: Callable[[Array], Array], output: SliceOutput) -> SliceOutput:
    values, before = output
    return SliceOutput(change(values), None if before is None else change(before))


def _some_places(shape: Shape, along_n: int | None, most: int) -> Places:
    """The same few indices of each other axis, from each of its `Parts`."""
    others = [d for d, length in enumerate(shape) if d != along_n and length > 1]
    rows = 1 if along_n is None else shape[along_n]
    count = int((most / rows) ** (1 / max(1, len(others))))
    indices = [np.arange(0 if d in others else length) for d, length in enumerate(shape)]
    for d in others:
        length, half = shape[d], max(2, count // 2 - 2)
        inner = np.array([length // 3, Parts([length]).inner.get(0, 0)])
        is_chosen = np.zeros(length, bool)  # np.unique would hash them, at every slice
        is_chosen[np.r_[:half, inner, inner + 1, length - half : length].clip(0, length - 1)] = True
        indices[d] = np.flatnonzero(is_chosen)
    return np.ix_(*indices)


def previewed(values: Array, along_n: int) -> Array:
    if values.nbytes <= LARGEST_PLAIN_SLICE:
        return np.array(values)
    return values[_some_places(values.shape, along_n, _MOST_PREVIEWED)]


def places_in_share(shape: Shape) -> Places | None:
    """None where all are kept."""
    return _some_places(shape, None, MOST_MERGED // 4) if np.prod(shape) > MOST_MERGED else None
