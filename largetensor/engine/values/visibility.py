"""The faults that a case must show, and which of them each set of changed values would."""

import contextlib
import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from largetensor.engine.case import Case
from largetensor.engine.oracle.expectation import Expectation
from largetensor.engine.values import changes as how
from largetensor.engine.values.changes import Changes
from largetensor.engine.values.forecast import Forecast, Misreading
from largetensor.model import faults
from largetensor.model.dtypes import is_inexact
from largetensor.model.errors import UsageError
from largetensor.model.tensor import Tensor, TooCostly

_GROWTH = 64  # of a float sum, from which its terms no longer cancel


class SimulatedFault(NamedTuple):
    output: int
    misreading: Misreading | None  # None stands for writes in place that never happen
    root: int | None = 0  # None for all of them at once


def _main_loop_reads_low(tensor: Tensor, modulus: int) -> Tensor:
    return faults.main_loop_reads(tensor, how.extremes(tensor)[0])


def _main_loop_reads_high(tensor: Tensor, modulus: int) -> Tensor:
    return faults.main_loop_reads(tensor, how.extremes(tensor)[1])


class FaultVisibility:
    def __init__(
        self, case: Case, expectation: Expectation, sizes: tuple[int, int], dtypes: Sequence[str]
    ) -> None:
        self.case, self._expectation, self._dtypes = case, expectation, dtypes
        self.control_n, self.n = sizes
        self.plain = Forecast(case, expectation, self.n, dtypes)
        self.plain.find_summaries(self.control_n)
        self.under = functools.cache(self._forecast)
        self.spared = functools.cache(self._spared)

    def _forecast(self, changes: Changes, n: int = 0) -> Forecast | None:
        """None if the expectation does not take these values."""
        if not (changes or n):
            return self.plain
        with contextlib.suppress(UsageError, TooCostly):
            case = how.with_changes(self.case, changes)
            found = Forecast(case, self._expectation, n or self.n, self._dtypes)
            if found.outputs.keys() == self.plain.outputs.keys():
                found.summaries = self.plain.summaries
                found.passes_nans_on = found.with_nans - self.plain.with_nans
                return found
        return None

    def _spared(self, changes: Changes) -> tuple[int, ...]:
        """The float sums that these values would make one-signed. Their rounding would build up,
        which the kernel's author did not ask to have judged."""
        forecast, plain = self.under(changes), self.plain
        if forecast is None or not any(map(how.is_one_signed, changes)):
            return ()
        has_floats = any(is_inexact(root.dtype) for root in plain.roots)
        return tuple(
            i
            for i in sorted(plain.summaries)
            if has_floats
            and is_inexact(plain.outputs[i].dtype)
            and forecast.magnitude(i) > _GROWTH * plain.magnitude(i) > 0
        )

    def shows_merged_faults(self, output: int) -> bool:
        """Whether the inputs were chosen for it already, under `combine`."""
        is_rounded = is_inexact(self.plain.outputs[output].dtype)
        return self.case.shows_merged_faults and is_rounded and self.plain.adds_rows(output)

    def faults(self) -> set[SimulatedFault]:
        found = {SimulatedFault(output, None) for output in self.plain.befores}
        for output in (each for each in self.plain.outputs if not self.shows_merged_faults(each)):
            for root in range(len(self.plain.roots)):
                found.add(SimulatedFault(output, faults.main_loop_wraps, root))
                if output in self.plain.summaries:
                    found.add(SimulatedFault(output, faults.main_loop_stops, root))
            # A comparison of two inputs notices when one is misread, but not when its loop stops.
            if output in self.plain.summaries and len(self.plain.roots) > 1:
                found.add(SimulatedFault(output, faults.main_loop_stops, None))
        return found

    def shows(self, changes: Changes, fault: SimulatedFault) -> bool:
        forecast = self.under(changes)
        if forecast is None or fault.output in self.spared(changes):
            return False
        if fault.misreading is None:
            return forecast.shows_lost_writes(fault.output)
        return forecast.shows(fault.output, fault.misreading, fault.root)

    def is_faint(self, fault: SimulatedFault) -> bool:
        """Whether the output depends on what would be misread, though it hardly changes."""
        if fault.misreading is None:
            return True
        ways = (_main_loop_reads_low, _main_loop_reads_high)
        return any(self.plain.shows(fault.output, way, fault.root, exactly=True) for way in ways)

    def is_blind(self, output: int, shown: Iterable[SimulatedFault]) -> bool:
        """Whether no wrap shows in it. A few gathered elements may lie anywhere past a boundary."""
        if any(f.output == output and f.misreading is faults.main_loop_wraps for f in shown):
            return False
        is_summary = output in self.plain.summaries
        return not (is_summary and self.plain.may_show(output, faults.all_but_ends_wrap, None))
