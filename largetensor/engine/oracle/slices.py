"""Runs a function on a few rows of the large inputs."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from largetensor.backends.errors import Unsupported
from largetensor.engine.arguments import Arguments, Resolved, virtuals_of
from largetensor.engine.case import CUMSUM, REVERSED, Case, is_tensor
from largetensor.engine.oracle.geometry import MEASURED_AT, NOT_ROW_WISE, Growth, Shape
from largetensor.engine.worker.inside import small_call
from largetensor.model.dtypes import Array, DType, is_numeric
from largetensor.model.errors import UsageError
from largetensor.model.laws import move
from largetensor.model.nesting import replaced
from largetensor.model.quantities import MIB
from largetensor.model.sources import POISON
from largetensor.model.tensor import BLOCK_CELLS, Tensor, blocks
from largetensor.model.virtual import Virtual

_WIDE = 8
LARGEST_PLAIN_SLICE = 12 * MIB  # a tensor of a slice that is larger lies on mocked memory


class SliceOutput(NamedTuple):
    values: Array
    before: Array | None  # what it held, if it was an input


def _alone(resolved: Resolved) -> list[Virtual]:
    """The inputs that have a buffer to themselves."""
    virtuals = [each for _, each in virtuals_of(resolved)]
    parents = {each.tensor.root for each in virtuals if each.tensor.view_of}
    return [
        each
        for each in virtuals
        if not (each.tensor.view_of or each.tensor.uninitialised or each.tensor in parents)
    ]


def _blank(resolved: Resolved) -> Resolved:
    """Zeros are quick to place. Views keep their parent, whose other elements a kernel may see."""
    zeros = {
        id(each): Virtual(Tensor.constant(each.shape, np.zeros((), each.dtype)))
        for each in _alone(resolved)
    }
    return replaced(resolved, lambda leaf: zeros.get(id(leaf), leaf))


def _part(tensor: Tensor, ranges: Sequence[range]) -> Array:
    if tensor.box or tensor.traits:
        return tensor.grid(*ranges)
    wide = {
        d: axis
        for d, axis in enumerate(tensor.axes)
        if len(ranges[d]) > _WIDE * axis.classes and not axis.ramps
    }
    values = tensor.grid(*(wide[d].firsts if d in wide else each for d, each in enumerate(ranges)))
    for d, axis in wide.items():
        values = axis.spread(values, d, ranges[d])
    return values


def _copy_of_part(tensor: Tensor, ranges: Sequence[range]) -> Virtual:
    part = move.index(tensor, tuple(slice(each.start, each.stop) for each in ranges))
    part.view_of = None
    return Virtual(part)


def _write(array: Any, tensor: Tensor, ranges: Sequence[range]) -> None:
    if not _is_large(array):
        array[...] = _part(tensor, ranges)
        return
    for block in blocks(array.shape, 8 * BLOCK_CELLS):
        array[block] = _part(tensor, [each[part] for each, part in zip(ranges, block, strict=True)])


def _is_large(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.nbytes > LARGEST_PLAIN_SLICE


class Slices:
    def __init__(self, case: Case) -> None:
        self._case = case
        self._function = case.reference or case.fn
        self.name = "`reference`" if case.reference else case.name
        self._resolved = functools.cache(lambda rows: case.resolved(rows).arguments)
        self._blank = functools.cache(lambda rows: _blank(self._resolved(rows)))
        self.outputs_at = functools.cache(self._outputs_at)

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

    def _outputs_at(self, rows: int) -> list[tuple[Shape, DType]]:
        return [(values.shape, values.dtype) for values, _ in self.run(rows, POISON)]

    def _case_for(self, rows: int) -> Case:
        """A slice of large rows would outgrow the budget, so it is mocked on either tier."""
        case, target = self._case, self._case.settings.target
        if rows * self.bytes_per_row <= LARGEST_PLAIN_SLICE or target.has_own_memory:
            return case
        if (mocked := target.on_mocked_memory()) is target or mocked.why_unavailable():
            return case
        return dataclasses.replace(case, settings=dataclasses.replace(case.settings, target=mocked))

    def _parts(
        self, resolved: Resolved, source: Resolved, start: int
    ) -> Iterator[tuple[Virtual, Tensor, list[range]]]:
        """Each input of a slice, the large tensor that it is cut from, and where."""
        pairs = zip(virtuals_of(resolved), virtuals_of(source), self.growths, strict=False)
        for (_, small), (_, large), growth in pairs:
            ranges = [range(length) for length in small.shape]
            if growth:
                first = int(growth.slope * start)
                ranges[growth.axis] = range(first, first + small.shape[growth.axis])
            if small.size and not small.tensor.root.uninitialised:
                yield small, large.tensor, ranges

    def _arguments(self, rows: int, poison: int, source: Resolved | None, start: int) -> Arguments:
        try:
            resolved = self._blank(rows) if source else self._resolved(rows)
        except (ValueError, IndexError) as error:
            raise UsageError(
                f"there are no inputs for N = {rows} ({error}), {NOT_ROW_WISE}"
            ) from error
        parts = list(self._parts(resolved, source, start)) if source else []
        # A large input is placed from its closed form, and any other is written into its place.
        large = {id(each) for each in _alone(resolved) if each.nbytes > LARGEST_PLAIN_SLICE}
        own = {
            id(small): _copy_of_part(t, r)
            for small, t, r in parts
            if id(small) in large and not t.box
        }
        if own:
            resolved = replaced(resolved, lambda leaf: own.get(id(leaf), leaf))
        arguments = Arguments(self._case_for(rows), resolved, poison, is_small=True)
        for small, tensor, ranges in parts:
            if id(small) not in own:
                _write(arguments.array(small), tensor, ranges)
        return arguments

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
        A large output is the kernel's own array, which its next call may use again.
        """
        arguments = self._arguments(rows, poison, source, start)
        before: dict[str, Any] = {
            a.name: arguments.array(a.value) for a in arguments.written if not a.is_buffer
        }
        if any(map(_is_large, before.values())):
            arguments = self._arguments(rows, poison, source, start)
        else:
            before = {name: np.array(array) for name, array in before.items()}

        given = arguments.for_kernel()
        with small_call(f"on a slice of {rows} rows, {self.name}"):
            outputs = arguments.outputs(self._call(arguments, given, for_shapes=source is None))
        results = []
        ways = self._case.ways(len(outputs))
        for (name, value, argument), how in zip(outputs, ways, strict=True):
            if isinstance(self._case.follows, tuple) and how not in (None, REVERSED, CUMSUM):
                results.append(SliceOutput(np.array(None), None))  # rows are no oracle for it
                continue
            is_numbers = np.isscalar(value) or is_tensor(value) or isinstance(value, list)
            values = (np.asarray if _is_large(value) else np.array)(value if is_numbers else None)
            if value is not None and not is_numeric(values.dtype):
                raise UsageError(f"{name} is a {type(value).__name__}, not a number or an array")
            results.append(SliceOutput(values, before.get(argument.name) if argument else None))
        return results
