"""Builds one output along N from its windows, in the first of several ways that takes them all."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence

from largetensor.engine.case import Case
from largetensor.engine.oracle.assembly import Assembly, DoesNotFold, OutputAxis
from largetensor.engine.oracle.distinct_tiles import TILE_BYTES, DistinctTiles
from largetensor.engine.oracle.folding import Effects, Folding, Guess, Input, guesses
from largetensor.engine.oracle.geometry import RowWindow, Shape
from largetensor.engine.oracle.learning import learnt, untried
from largetensor.engine.oracle.slices import SliceOutput
from largetensor.model.dtypes import Array, DType
from largetensor.model.laws import move
from largetensor.model.quantities import MIB
from largetensor.model.sources import poisoned
from largetensor.model.tensor import Tensor

_LARGEST_CORE = 8 * MIB  # of an output. A larger one is folded, if it can be.
# So is a long output that goes along N many times, each of which would be compared by itself.
_MOST_STRETCHES, _MOST_SCATTERED = 128, 2**26


class OutputBuilder:
    def __init__(
        self,
        case: Case,
        name: str,
        along: OutputAxis,
        inputs: Sequence[Input],
        poison: int,
        may_guess: bool,
    ) -> None:
        """With `may_guess`, it takes the values that the same inputs gave at earlier sizes."""
        self._case, self._name, self._along, self._inputs = case, name, along, inputs
        self._poison, self._may_guess, self.has_guessed = poison, may_guess, False
        self._builders = self._from_the_quickest()
        self._builder = next(self._builders)
        self._added: list[RowWindow] = []
        self._missed: list[RowWindow] = []  # which only an earlier builder saw

    def _effects(self, guess: Guess) -> Effects:
        return learnt(self._case, f"effects on {self._name}, {guess}, {self._poison}", dict)

    def _foldings(self, are_compact: bool) -> Iterator[Folding]:
        ways = guesses(self._along.form, self._along.dimension)
        too_large: list[Guess] = []
        for guess in untried(self._case, f"guesses at {self._name}, {are_compact}", ways):
            if any(map(guess.is_finer_than, too_large)):
                continue
            try:
                folding = Folding(self._along, self._inputs, guess)
            except DoesNotFold:
                too_large.append(guess)
                continue
            if folding.is_compact == are_compact:
                self.has_guessed |= self._may_guess and folding.recall(self._effects(guess))
                yield folding
            elif are_compact:
                too_large.append(guess)

    def _new_core(self, shape: Shape, dtype: DType) -> Array:
        return self._case.settings.target.place_expectation(poisoned(shape, dtype), self._poison)

    def _from_the_quickest(self) -> Iterator[Folding | DistinctTiles | Assembly]:
        along = self._along
        shape = along.form.shape_with(along.axis.length)
        outer = along.order[: along.order.index(along.dimension)]
        is_scattered = math.prod(shape[d] for d in outer) > _MOST_STRETCHES
        is_long = math.prod(shape) > _MOST_SCATTERED
        if along.core_bytes > _LARGEST_CORE or (is_scattered and is_long):
            yield from self._foldings(are_compact=True)
            for size in untried(self._case, f"tiles of {self._name}", TILE_BYTES):
                with contextlib.suppress(DoesNotFold):
                    yield DistinctTiles(along, size)
            yield from self._foldings(are_compact=False)
        yield Assembly(along, self._new_core)

    def _take_the_next(self) -> None:
        self._builder = next(self._builders)
        self._added, self._missed = [], self._missed + self._added

    def has_seen_the_like_of(self, window: RowWindow) -> bool:
        return isinstance(self._builder, Folding) and self._builder.has_seen_the_like_of(window)

    def skip(self, window: RowWindow) -> None:
        self._added.append(window)

    def add(self, window: RowWindow, values: Array) -> None:
        while True:
            try:
                self._builder.add(window, values, self._name)
                self._added.append(window)
                return
            except DoesNotFold:
                self._take_the_next()

    def finished(self, run: Callable[[RowWindow], list[SliceOutput]], output: int) -> Tensor:
        while True:
            while self._missed:
                window = self._missed.pop()
                self.add(window, run(window)[output].values)
            try:
                return self._as_stored(self._builder.tensor)
            except DoesNotFold:
                self._take_the_next()

    def _as_stored(self, tensor: Tensor) -> Tensor:
        """The pager can use its tiling only in the order in which the kernel stores it."""
        order = self._along.order
        if not tensor.in_memory and order != sorted(order):
            tensor.in_memory = order, move.transpose(tensor, order)
        return tensor

    def record(self) -> None:
        """Once it is finished, for the later sizes."""
        if isinstance(self._builder, Folding):
            self._builder.record(self._effects(self._builder.guess))
