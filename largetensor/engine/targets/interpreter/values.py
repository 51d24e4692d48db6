"""Works out what can be checked of the outputs of a call that was mostly put off."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from largetensor.backends.triton.buffers import ranges_of
from largetensor.backends.triton.sampling import Sampling
from largetensor.engine.arguments import KernelOutput, Resolved
from largetensor.engine.case import Case
from largetensor.engine.oracle.expectation import Expectation, Expected
from largetensor.engine.oracle.rows import RowOracle
from largetensor.engine.oracle.tolerances import slice_tolerance
from largetensor.engine.targets.interpreter.spots import Known, Spots
from largetensor.engine.targets.interpreter.terms import check_terms
from largetensor.engine.targets.interpreter.windows import Asked, Key, Windows
from largetensor.model.axis import Axis
from largetensor.model.dtypes import Array, is_numeric
from largetensor.model.errors import UsageError
from largetensor.model.tensor import Tensor, ravel
from largetensor.model.virtual import Virtual

_CHEAP_ROW = 400  # operations
_NO_AXIS = "it has no axis along N, so any program may have a part in it"


@dataclass
class Checkable:
    expected: list[Expected]
    only: dict[int, Array] = field(default_factory=dict)  # by output: the addresses to compare
    left_out: list[str] = field(default_factory=list)
    complaints: list[str] = field(default_factory=list)
    shortfalls: dict[str, str] = field(default_factory=dict)  # by output: where its writes end
    has_gap: bool = False  # an output along N cannot be checked at its far end
    has_values: bool = False
    is_all_zero: bool = False  # of the values that are compared

    def leave_out(self, name: str, why: str) -> None:
        self.left_out.append(f"{name} depends on programs that are skipped: {why}")


def _sparse(known: Known, shape: tuple[int, ...]) -> Expected:
    """Elsewhere it has the next value that is known, which is never compared."""

    def value_at(*coordinates: Array) -> Array:
        places = np.searchsorted(known.offsets, ravel(coordinates, shape))
        return known.values[np.minimum(places, known.offsets.size - 1)]

    tensor = Tensor([Axis(length) for length in shape], known.values.dtype, value_at)
    return Expected(Virtual(tensor), slice_tolerance(Tensor.from_array(known.values)))


class OutputChoice:
    """`expected` is None where it would come from slices of the kernel itself, which are slow."""

    def __init__(
        self,
        case: Case,
        resolved: Resolved,
        n: int,
        sampling: Sampling,
        expectation: Expectation,
        is_thorough: bool,
    ) -> None:
        self._case, self._resolved, self._n, self._sampling = case, resolved, n, sampling
        self._expectation, self._is_thorough = expectation, is_thorough

    def _axes(self, outputs: Sequence[KernelOutput]) -> dict[int, int]:
        """Of each output that has one along N."""
        if isinstance(self._expectation, RowOracle):
            self._expectation.merges  # noqa: B018  # it objects to a `combine` that does not fit
            forms = enumerate(self._expectation.forms)
            return {i: form.growth.axis for i, form in forms if form.growth}
        axes, n = dict[int, int](), 2 * self._n
        with contextlib.suppress(ValueError, IndexError, UsageError):
            larger = self._expectation.sized_outputs(self._case.resolved(n).arguments, n)
            for i, each in larger.items():
                own = getattr(outputs[i].value, "shape", ()) if i < len(outputs) else ()
                grown = [d for d, (a, b) in enumerate(zip(own, each.shape, strict=False)) if a != b]
                axes |= {i: grown[0]} if grown else {}
        return axes

    def _from_windows(
        self, spots: dict[int, Spots], axes: dict[int, int], count: int
    ) -> list[Expected]:
        assert isinstance(self._expectation, RowOracle)
        forms, expected = self._expectation.forms, [Expected(None)] * count
        shapes = self._expectation.shapes(self._resolved, self._n)
        asked: dict[Key, Asked] = {}
        for i in axes:
            if spots[i].array.shape != shapes[i].shape:
                expected[i] = Expected(Virtual(shapes[i]))  # which is reported
            elif growth := forms[i].growth:
                asked[i] = Asked(spots[i].known.offsets, shapes[i].shape, growth)
        windows = Windows(self._case, self._sampling.config)
        answers = windows.answers(self._resolved, self._n, asked) if asked else {}
        for i in axes.keys() & asked.keys():
            known = (
                answers[i].known if i in answers else Spots(self._sampling, spots[i].array).known
            )
            spots[i].known = known._replace(why=spots[i].known.why or known.why)
            if known.offsets.size:
                expected[i] = _sparse(known, spots[i].array.shape)
        return expected

    def _by_its_terms(self, found: Checkable, name: str) -> bool:
        """Whether the rows that were asked for in vain have been checked in its place."""
        sampling, lines = self._sampling, []
        for terms in list(sampling.unknown_terms.values()) if not self._case.oracle else ():
            verdict = check_terms(
                self._case, self._resolved, self._n, sampling, terms, self._is_thorough
            )
            found.complaints += filter(None, [verdict.complaint])
            lines += [terms.line] if verdict.is_verified else []
        if lines:
            found.left_out.append(f"{name} itself: the rows that {lines[0]} reduces were checked")
        return bool(lines)

    def choose(self, outputs: Sequence[KernelOutput], expected: list[Expected] | None) -> Checkable:
        axes, found = self._axes(outputs), Checkable(expected or [])
        spots = {
            i: Spots(self._sampling, each.value)
            for i, each in enumerate(outputs)
            if isinstance(each.value, np.ndarray) and is_numeric(each.value.dtype)
            if expected is None or (i < len(expected) and expected[i].value is not None)
        }
        axes = {i: axis for i, axis in axes.items() if i in spots}
        for i, axis in axes.items():
            if expected is None or not spots[i].is_real:
                spots[i].choose(axis, self._is_thorough)
        whole = [
            i
            for i in spots
            if i not in axes and self._is_known(spots[i], outputs[i].name, found, expected)
        ]
        if expected is None:
            # Their oracle runs every program of some hundred rows.
            is_cheap = self._sampling.whole_cost / self._n <= _CHEAP_ROW
            has_totals = whole and is_cheap and (self._case.combine or self._case.oracle)
            totals = self._expectation.values(self._resolved, self._n) if has_totals else None
            found.expected = totals or (
                self._from_windows(spots, axes, len(outputs))
                if axes
                else [Expected(None)] * len(outputs)
            )
            for i in whole if not totals else ():
                found.leave_out(outputs[i].name, _NO_AXIS)
            whole = whole if totals else []
        for i, each in spots.items():
            if (count := each.reach) is not None:
                name = outputs[i].name
                found.shortfalls[name] = f"no program writes {name} past {count:,} elements"
            is_compared_whole = each.is_real and (expected is not None or i not in axes)
            if not is_compared_whole:
                found.only[i] = ranges_of(each.addresses(each.known.offsets), each.array.itemsize)
            if i in whole or (i in axes and (is_compared_whole or each.reaches_far(axes[i]))):
                found.has_values = True
            elif i in axes:
                found.has_gap = True
                found.leave_out(outputs[i].name, each.known.why)
        compared = [spots[i].known.values for i in found.only if i in axes]
        compared += [spots[i].array for i in whole if spots[i].is_real]
        found.is_all_zero = bool(compared) and not any((each != 0).any() for each in compared)
        return found

    def _is_known(
        self, spots: Spots, name: str, found: Checkable, expected: list[Expected] | None
    ) -> bool:
        """Of an output with no axis along N."""
        self._sampling.unknown_terms.clear()
        if spots.is_real or spots.glance():
            return True
        if self._by_its_terms(found, name):
            found.has_values = True
            return False
        if expected is not None or self._case.oracle:
            spots.known = spots.known._replace(why="")
            spots.choose(None, self._is_thorough)
            if not spots.known.why:
                return True
        found.leave_out(name, spots.known.why or _NO_AXIS)
        return False
