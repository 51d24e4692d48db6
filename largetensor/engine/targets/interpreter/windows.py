"""The row oracle for a few elements: small calls of the kernel, of which little runs either."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from largetensor.backends import triton
from largetensor.backends.triton.sampling import Sampling
from largetensor.engine.arguments import Arguments, Resolved
from largetensor.engine.case import Case
from largetensor.engine.oracle.geometry import Growth, Units
from largetensor.engine.oracle.slices import Slices
from largetensor.engine.targets.interpreter.spots import Known, Spots
from largetensor.model.dtypes import Array
from largetensor.model.sources import POISON
from largetensor.model.tensor import ravel, unravel

Key = int | str  # an output's index, or the line on which the launcher reduces its terms

_LEAST_WINDOW = 2  # units; libraries take other paths for a batch of one
_ALLOWANCE = 400_000


class Asked(NamedTuple):
    offsets: Array  # flat, in the large tensor
    shape: tuple[int, ...]
    growth: Growth


class Answer(NamedTuple):
    known: Known
    rows: Array  # for each element, the N of the slice that gave it


class Windows(Slices):
    def __init__(self, case: Case, config: int) -> None:
        super().__init__(case)
        self._config = config

    def _call(self, arguments: Arguments, given: Resolved, for_shapes: bool) -> list[Any]:
        self._sampling = Sampling(config=self._config)
        returned = arguments.call(triton.sampled(self._function, self._sampling), given)
        self._outputs = [each.value for each in arguments.outputs(returned)]
        self._last_arguments = arguments  # which hold the memory
        return returned

    def spots(self, key: Key) -> Spots | None:
        """In the latest slice."""
        if isinstance(key, int):
            return Spots(self._sampling, self._outputs[key])
        terms = self._sampling.terms.get(key)
        return terms and Spots(self._sampling, terms.array, terms.step)

    def _spans(self, units: Units, homes: Array) -> Iterator[tuple[int, int, int, int]]:
        """The first unit and the last that a window is for, and its start and stop. At the control
        size too it must be only a part of the whole."""
        most = max(1, units.count // 3)
        for run in np.split(homes, np.flatnonzero(np.diff(homes) > 1) + 1):
            for first in range(int(run[0]), int(run[-1]) + 1, most):
                last = min(first + most - 1, int(run[-1]))
                stop = min(units.count, max(last + 1, first + _LEAST_WINDOW) + units.halo)
                yield first, last, max(0, min(first, stop - _LEAST_WINDOW) - units.halo), stop

    def answers(self, resolved: Resolved, n: int, asked: Mapping[Key, Asked]) -> dict[Key, Answer]:
        growths = [*filter(None, self.growths), *(each.growth for each in asked.values())]
        units = Units(n, growths, self._case.halo)
        places = {key: unravel(each.offsets, each.shape) for key, each in asked.items()}
        homes = {
            key: np.minimum(places[key][a.growth.axis] // units.width(a.growth), units.count - 1)
            for key, a in asked.items()
        }
        parts: dict[Key, list[tuple[Known, int]]] = {key: [] for key in asked}
        every = np.unique(np.concatenate(list(homes.values())))
        for first, last, start, stop in self._spans(units, every) if every.size else ():
            rows = units.rows_in(start, stop)
            self.run(rows, POISON, resolved, start * units.rows)
            for key, (offsets, _, growth) in asked.items():
                is_here = (homes[key] >= first) & (homes[key] <= last)
                local = [each[is_here] for each in places[key]]
                local[growth.axis] -= start * units.width(growth)
                if is_here.any() and (found := self._pulled(key, local, offsets[is_here])):
                    parts[key].append((found, rows))
        return {key: _answer(each) for key, each in parts.items() if each}

    def _pulled(self, key: Key, local: list[Array], offsets: Array) -> Known | None:
        spots = self.spots(key)
        if not spots or self._sampling.guess or spots.array.ndim != len(local):
            return None
        if any(c.max() >= length for c, length in zip(local, spots.array.shape, strict=True)):
            return None
        own = ravel(local, spots.array.shape)
        spots.pull(own, _ALLOWANCE)
        return spots.known._replace(offsets=offsets[np.isin(own, spots.known.offsets)])


def _answer(parts: list[tuple[Known, int]]) -> Answer:
    known = functools.reduce(Known.joined, (each for each, _ in parts))
    rows = np.empty(known.offsets.size, np.int64)
    for each, count in parts:
        rows[np.searchsorted(known.offsets, each.offsets)] = count
    return Answer(known, rows)
