"""Runs a function on a few rows of the large inputs."""

import functools
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from largetensor.backends.base import Unsupported
from largetensor.engine.arguments import Arguments, Resolved, tensor_arguments
from largetensor.engine.case import Case
from largetensor.engine.oracle.geometry import NOT_ROW_WISE, Growth
from largetensor.engine.protocol import Calling, Resumed
from largetensor.model.dtypes import Array, is_numeric
from largetensor.model.errors import UsageError
from largetensor.model.virtual import Virtual

# Divisible by the usual block sizes, so that slopes come out exact.
_MEASURED_AT = 2**12 * 15


class Result(NamedTuple):
    values: Array
    before: Array | None  # what it held, if it was an input


def virtuals_of(resolved: Resolved) -> list[tuple[str, Virtual]]:
    return [(a.name, a.value) for a in tensor_arguments(resolved) if isinstance(a.value, Virtual)]


class Slices:
    def __init__(self, case: Case, announce: Callable[[Any], None]) -> None:
        self._case, self._announce = case, announce
        self._function = case.reference or case.fn
        self.name = "`reference`" if case.reference else case.name
        self._resolved = functools.cache(lambda rows: case.resolved(rows).arguments)

    @functools.cached_property
    def growths(self) -> list[Growth | None]:
        """One for each virtual tensor among the arguments."""
        small, large = (virtuals_of(self._resolved(n)) for n in (_MEASURED_AT, 2 * _MEASURED_AT))
        found = [
            Growth.between(name, _MEASURED_AT, a.shape, b.shape)
            for (name, a), (_, b) in zip(small, large, strict=True)
        ]
        if not any(found):
            raise UsageError(f"no input has an axis along N, {NOT_ROW_WISE}")
        return found

    @functools.cached_property
    def bytes_per_row(self) -> float:
        roots = {each.tensor.root for _, each in virtuals_of(self._resolved(_MEASURED_AT))}
        return sum(root.nbytes for root in roots) / _MEASURED_AT

    def _arguments(self, rows: int, poison: int) -> Arguments:
        try:
            return Arguments(self._case, self._resolved(rows), poison, on_mocked=False)
        except (ValueError, IndexError) as error:
            raise UsageError(
                f"there are no inputs for N = {rows} ({error}), {NOT_ROW_WISE}"
            ) from error

    def run(
        self, rows: int, poison: int, source: Resolved | None = None, start: int = 0
    ) -> list[Result]:
        """The outputs at N = `rows`, on the values that `source` has from row `start`.

        The inputs keep their layout, and arguments such as N itself are those of the slice.
        """
        arguments = self._arguments(rows, poison)
        pairs = zip(
            virtuals_of(arguments.resolved),
            virtuals_of(source or ((), {})),
            self.growths,
            strict=False,
        )
        for (_, small), (_, large), growth in pairs:
            ranges = [range(length) for length in small.shape]
            if growth:
                first = int(growth.slope * start)
                ranges[growth.axis] = range(first, first + small.shape[growth.axis])
            if small.size and not small.tensor.root.uninitialised:
                arguments.array(small)[...] = large.tensor.grid(*ranges)
        before = {
            a.name: arguments.array(a.value).copy() for a in arguments.written if not a.is_buffer
        }

        given = arguments.for_kernel()
        self._announce(Calling([], is_slice=True))
        try:
            outputs = arguments.outputs(arguments.call(self._function, given))
        except (Unsupported, MemoryError):
            raise
        except (Exception, SystemExit) as error:
            summary = "".join(traceback.format_exception_only(error)).strip()
            raise UsageError(f"on a slice of {rows} rows, {self.name} raised {summary}") from error
        finally:
            self._announce(Resumed())
        results = []
        for name, value, argument in outputs:
            values = np.array(
                value if np.isscalar(value) or isinstance(value, np.ndarray | list) else None
            )
            if value is not None and not is_numeric(values.dtype):
                raise UsageError(f"{name} is a {type(value).__name__}, not a number or an array")
            results.append(Result(values, before.get(argument.name) if argument else None))
        return results
