"""Samples of a damaged output, against which each explanation is tested."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from largetensor.engine.oracle.expectation import Sample
from largetensor.engine.poison import holds_only
from largetensor.engine.verify.comparison import Comparison
from largetensor.model.dtypes import Array
from largetensor.model.quantities import format_count
from largetensor.model.sources import Shape
from largetensor.model.tensor import Tensor

MOST_SECONDS = 30  # for each search that reads the inputs again
_WORD_SIZES = (2**8, 2**16, 2**32)


class Origin(NamedTuple):
    """Where an output came from."""

    inputs: Any
    # This output's expectation from any inputs, given its shape and some coordinates.
    expect: Callable[[Any, Shape, Sequence[Array]], Iterator[Sample]]
    before: Tensor | None  # what it held, if it was an input


def bits(limit: int) -> int:
    return limit.bit_length() - 1


def moduli(limits: Sequence[int], itemsize: int) -> dict[int, str]:
    """Element counts at which an offset in elements, or in bytes, wraps."""
    named = {limit // itemsize: f"{format_count(limit)} bytes" for limit in limits if itemsize > 1}
    for limit in limits:
        in_bytes = f" ({named[limit]})" if limit in named else ""
        named[limit] = f"{format_count(limit)} elements{in_bytes}"
    return named


class Evidence:
    def __init__(
        self, comparison: Comparison, limits: Sequence[int], origin: Origin | None
    ) -> None:
        self.comparison, self.limits, self.origin = comparison, limits, origin
        self.expected = expected = comparison.expected
        self.size, self.first = expected.size, comparison.damage.edges[0]
        self.row = self.size // expected.shape[0] if expected.ndim > 1 else 1
        self.moduli = moduli(limits, comparison.layout.array.itemsize)
        near = [
            edge + step
            for edge in (0, self.first, self.size, *self.moduli)
            for step in range(-8, 8)
        ]
        spread = np.random.default_rng(0).integers(0, self.size, 256)
        places = np.unique([*comparison.damage.samples, *comparison.damage.edges, *near, *spread])
        places = places[(places >= 0) & (places < self.size)]
        self.places = places[comparison.covers(places)]
        self.got, self.wanted = comparison.layout.at(self.places), expected.at_flat(self.places)
        self.damaged = ~comparison.accepts(self.got, self.wanted)
        if origin and origin.before:
            self.untouched = self.got == comparison.layout.aligned(origin.before).at_flat(
                self.places
            )
        else:
            self.untouched = holds_only(self.got, comparison.blank) | (self.got == 0)

    def shows(self, values: Array) -> bool:
        return bool(self.comparison.accepts(self.got, values).all())

    def would_come_of(self, inputs: Any) -> bool:
        """Whether these inputs give the output as it is."""
        assert self.origin
        damaged, right = np.flatnonzero(self.damaged), np.flatnonzero(~self.damaged)
        # Rows may be costly, so the most telling come first: the ends of the damage and its sides.
        sides = np.flatnonzero(self.places < self.first)[-1:], right[-1:], right[:1]
        others = np.random.default_rng(0).permutation(len(self.places))
        order = np.concatenate((damaged[-1:], damaged[:1], *sides, others))
        got, coordinates = self.got[order], self.comparison.layout.coordinates(self.places[order])
        samples = self.origin.expect(inputs, self.comparison.shape, coordinates)
        return all(self.comparison.accepts(got[at], values).all() for at, values in samples)


def word_sizes(limits: Sequence[int]) -> list[int]:
    """Where the integers wrap whose signed or unsigned limit is among these."""
    return [size for size in _WORD_SIZES if size in limits or size // 2 in limits]
