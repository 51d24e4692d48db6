"""Runs a function on a few rows of the large inputs."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from largetensor.backends.errors import Unsupported
from largetensor.engine.arguments import Arguments, Resolved, virtuals_of
from largetensor.engine.case import CUMSUM, REVERSED, Case, is_tensor
from largetensor.engine.oracle.geometry import MEASURED_AT, NOT_ROW_WISE, Growth
from largetensor.engine.worker.inside import small_call
from largetensor.model.axis import Axis
from largetensor.model.dtypes import Array, is_numeric
from largetensor.model.errors import UsageError
from largetensor.model.nesting import replaced
from largetensor.model.tensor import Tensor
from largetensor.model.virtual import Virtual

_WIDE = 8


class SliceOutput(NamedTuple):
    values: Array
    before: Array | None  # what it held, if it was an input


def _blank(resolved: Resolved) -> Resolved:
    """Zeros are quick to place. Views keep their parent, whose other elements a kernel may see."""
    tensors = [each.tensor for _, each in virtuals_of(resolved)]
    parents = {each.root for each in tensors if each.view_of}
    zeros = {
        id(each): Virtual(Tensor.constant(each.shape, np.zeros((), each.dtype)))
        for _, each in virtuals_of(resolved)
        if not (each.tensor.view_of or each.tensor.uninitialised or each.tensor in parents)
    }
    return replaced(resolved, lambda leaf: zeros.get(id(leaf), leaf))


@functools.lru_cache(maxsize=4)
def _classes(axis: Axis) -> Array:
    return axis.class_of(np.arange(axis.length))


def _part(tensor: Tensor, ranges: Sequence[range]) -> Array:
    """Every slice spans the same wide axes, so their classes are looked up only once."""
    wide = {
        d: axis
        for d, axis in enumerate(tensor.axes)
        if len(ranges[d]) == axis.length > _WIDE * axis.classes and not axis.ramps
    }
    values = tensor.grid(*(wide[d].firsts if d in wide else each for d, each in enumerate(ranges)))
    for d, axis in wide.items():
        values = values.take(_classes(axis), axis=d)
    return values


class Slices:
    def __init__(self, case: Case) -> None:
        self._case = case
        self._function = case.reference or case.fn
        self.name = "`reference`" if case.reference else case.name
        self._resolved = functools.cache(lambda rows: case.resolved(rows).arguments)
        self._blank = functools.cache(lambda rows: _blank(self._resolved(rows)))

    @functools.cached_property
    def growths(self) -> list[Growth | None]:
        """One for each virtual tensor among the arguments."""
        small, large = (virtuals_of(self._resolved(n)) for n in (MEASURED_AT, 2 * MEASURED_AT))
        found = [
            Growth.between(name, MEASURED_AT, a.shape, b.shape)
            for (name, a), (_, b) in zip(small, large, strict=True)
        ]
        if not any(found):
            raise UsageError(f"no input has an axis along N, {NOT_ROW_WISE}")
        return found

    def require_no_indices_into_n(self) -> None:
        """In a slice they would point far outside it."""
        small, large = (self._case.resolved(n) for n in (MEASURED_AT, 2 * MEASURED_AT))
        if small.index_spaces != large.index_spaces:
            raise UsageError(
                "lt.indices(..., into=lt.N) reaches rows anywhere along N, so no slice of rows can "
                "be the oracle. If the kernel only picks those rows, combine='picked' will do. "
                "Pass expect=, such as `lambda table, ids: table[ids]` for a gather "
                "or `lambda table, ids, rows: table.updated(ids, rows)` for a scatter, or verify="
            )

    @functools.cached_property
    def bytes_per_row(self) -> float:
        roots = {each.tensor.root for _, each in virtuals_of(self._resolved(MEASURED_AT))}
        return sum(root.nbytes for root in roots) / MEASURED_AT

    def _arguments(self, rows: int, poison: int, is_blank: bool) -> Arguments:
        try:
            resolved = self._blank(rows) if is_blank else self._resolved(rows)
            return Arguments(self._case, resolved, poison, is_small=True)
        except (ValueError, IndexError) as error:
            raise UsageError(
                f"there are no inputs for N = {rows} ({error}), {NOT_ROW_WISE}"
            ) from error

    def _call(self, arguments: Arguments, given: Resolved, for_shapes: bool) -> list[Any]:
        if for_shapes:
            with contextlib.suppress(Unsupported):  # a shape may depend on the values after all
                if cheaper := self._case.settings.target.for_shapes_only(self._function):
                    return arguments.call(cheaper, given)
        return arguments.call(self._function, given)

    def run(
        self, rows: int, poison: int, source: Resolved | None = None, start: int = 0
    ) -> list[SliceOutput]:
        """The outputs at N = `rows`, on the values that `source` has from row `start`.

        The inputs keep their layout, and arguments such as N itself are those of the slice.
        """
        arguments = self._arguments(rows, poison, is_blank=source is not None)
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
                arguments.array(small)[...] = _part(large.tensor, ranges)
        before = {
            a.name: np.array(arguments.array(a.value)) for a in arguments.written if not a.is_buffer
        }

        given = arguments.for_kernel()
        with small_call(f"on a slice of {rows} rows, {self.name}"):
            outputs = arguments.outputs(self._call(arguments, given, for_shapes=source is None))
        results = []
        ways = self._case.ways(len(outputs))
        for (name, value, argument), how in zip(outputs, ways, strict=True):
            if isinstance(self._case.follows, tuple) and how not in (None, REVERSED, CUMSUM):
                results.append(SliceOutput(np.array(None), None))  # rows are no oracle for it
                continue
            values = np.array(
                value if np.isscalar(value) or is_tensor(value) or isinstance(value, list) else None
            )
            if value is not None and not is_numeric(values.dtype):
                raise UsageError(f"{name} is a {type(value).__name__}, not a number or an array")
            results.append(SliceOutput(values, before.get(argument.name) if argument else None))
        return results
