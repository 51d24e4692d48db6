"""The one representation: an axis for each dimension, and a value for each mix of classes."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from largetensor.model.axis import Axis, as_array
from largetensor.model.dtypes import Array, DType
from largetensor.model.errors import UsageError
from largetensor.model.quantities import MIB, format_bytes
from largetensor.model.traits import Groups, TooManyGroups, Traits, joined, of_classes

BLOCK_CELLS = 2**17
LARGEST_SIZE = 2**62
_LARGEST_KEPT_CORE = 8 * MIB
_LARGEST_DENSE = 256 * MIB
_EAGER_CELLS = 2**12
MOST_UNGROUPED_CELLS = 2**16
_WORTH_GROUPING = 2**13  # values asked for at once

_cell_allowance: ContextVar[float] = ContextVar("cell_allowance", default=math.inf)


class TooCostly(Exception):
    """An evaluation needs more cells than `cell_limit` allows."""


@contextlib.contextmanager
def cell_limit(cells: int) -> Iterator[None]:
    token = _cell_allowance.set(cells)
    try:
        yield
    finally:
        _cell_allowance.reset(token)


def afford(cells: int) -> None:
    if cells > _cell_allowance.get():
        raise TooCostly


class ViewOf(NamedTuple):
    """Says that a tensor is `apply(parent)`, which any array library does without a copy."""

    parent: Tensor
    apply: Callable[[Any], Any]


def _consecutive(indices: Sequence[Array | range]) -> list[range]:
    """All of them if each is such a range and not empty, and else none."""
    ranges = [each for each in indices if isinstance(each, range) and each and each.step == 1]
    return ranges if len(ranges) == len(indices) else []


class Tensor:
    """`function` maps broadcastable int64 coordinates to values, and `axes` say where it repeats.

    The core, its values at each class's first index, is kept when it is small. Otherwise the
    function is evaluated in blocks, as values are needed. With `traits`, a value for each of their
    groups is kept in place of a large core.
    """

    def __init__(
        self,
        axes: Sequence[Axis],
        dtype: DType,
        function: Callable[..., Any],
        traits: Traits | None = None,
    ) -> None:
        self.axes = tuple(axes)
        self.traits = traits or None
        self.dtype = dtype
        self.shape = tuple(axis.length for axis in self.axes)
        self.ndim = len(self.axes)
        self.size = math.prod(self.shape)
        self.nbytes = self.size * dtype.itemsize
        self.cells = math.prod(axis.classes for axis in self.axes)
        self.ramps = any(axis.ramps for axis in self.axes)
        self.view_of: ViewOf | None = None
        # A tensor of another shape that starts with the same elements, and repeats more plainly.
        self.same_stream: Tensor | None = None
        # How a kernel is expected to store it: its axes from the outermost, and it with those axes.
        self.in_memory: tuple[list[int], Tensor] | None = None
        # Its function, where that is arithmetic on the coordinates, which a GPU may do too.
        self.formula: Callable[..., Any] | None = None
        # Its values over a range of each axis, where those come quicker than by `function`.
        self.box: Callable[[Sequence[range]], Array] | None = None
        self.uninitialised = False
        self._function = function
        self._core: Array | None = None
        self._group_values: Array | None = None
        if self.size > LARGEST_SIZE:
            raise UsageError(f"shape {self.shape} is absurd: the limit is 2^62 elements")
        if self.cells <= _EAGER_CELLS:
            self._keep_core()

    @staticmethod
    def from_core(axes: Sequence[Axis], core: Array) -> Tensor:
        def function(*coords: Array) -> Any:
            return core[tuple(axis.class_of(c) for axis, c in zip(axes, coords, strict=True))]

        tensor = Tensor(axes, core.dtype, function)
        tensor._core = core
        return tensor

    @staticmethod
    def from_array(values: Any) -> Tensor:
        array = np.asarray(values)
        return Tensor.from_core([Axis(length) for length in array.shape], array)

    @staticmethod
    def constant(shape: Sequence[int], value: Array) -> Tensor:
        return Tensor([Axis(length, 1) for length in shape], value.dtype, lambda *_: value)

    @property
    def root(self) -> Tensor:
        return self.view_of.parent.root if self.view_of else self

    @property
    def all_traits(self) -> Traits:
        return of_classes(self.axes) if self.traits is None else self.traits

    def groups_along(self, dimensions: Sequence[int]) -> Groups | None:
        """None where they would save nothing."""
        axes = {d: self.axes[d] for d in dimensions}
        if self.traits is None or not self.size or any(axis.ramps for axis in axes.values()):
            return None
        with contextlib.suppress(TooManyGroups):
            return Groups(axes, self.traits)
        return None

    @functools.cached_property
    def groups(self) -> Groups | None:
        return self.groups_along(range(self.ndim))

    def group_values(self) -> Array:
        assert self.groups
        if self._group_values is None:
            afford(len(self.groups))
            values = np.empty(len(self.groups), self.dtype)
            for (part,) in blocks(values.shape, BLOCK_CELLS):
                values[part] = self._evaluate([each[part] for each in self.groups.firsts])
            self._group_values = values
        return self._group_values

    def _groups_for(self, count: int) -> Groups | None:
        """If they are the quickest way to this many values."""
        if self._core is not None or self.cells <= MOST_UNGROUPED_CELLS:
            return None
        if self._group_values is not None:
            return self.groups
        is_worth_it = count >= _WORTH_GROUPING and self.groups and len(self.groups) <= 8 * count
        return self.groups if is_worth_it else None

    def _keep_core(self) -> None:
        small = self.cells * self.dtype.itemsize <= _LARGEST_KEPT_CORE
        if self._core is None and small and self.size and not self.ramps:
            self._core = self.grid(*(axis.firsts for axis in self.axes), keep_core=False)

    def _evaluate(self, coords: Sequence[Array]) -> Array:
        shape = np.broadcast_shapes(*(c.shape for c in coords))
        if 0 in shape:
            return np.empty(shape, self.dtype)
        with np.errstate(all="ignore"):
            values = np.asarray(self._function(*coords)).astype(self.dtype, copy=False)
        return np.broadcast_to(values, shape) if coords else values.reshape(())

    def at(self, *coords: Array) -> Array:
        """Values at in-range coordinates: int64 arrays of one or more axes, which broadcast."""
        count = np.broadcast(*coords).size if coords else 0
        if groups := self._groups_for(count):
            return np.asarray(self.group_values()[groups.of(coords)])
        if coords and 8 * count >= self.cells:
            self._keep_core()
        if self._core is None:
            return self._evaluate(coords)
        classes = tuple(axis.class_of(c) for axis, c in zip(self.axes, coords, strict=True))
        return np.asarray(self._core[classes])

    def by_formula(self, *coords: Any) -> Any:
        """For coordinates that only stand for arrays."""
        assert self.formula
        return self.formula(*coords).astype(self.dtype)

    def at_flat(self, offsets: Array) -> Array:
        if self.ndim == 0:
            return np.broadcast_to(self.at(), offsets.shape)
        return self.at(*unravel(offsets, self.shape))

    def grid(self, *indices: Array | range, keep_core: bool = True) -> Array:
        """The values, to be read only, at every combination of each axis's indices."""
        shape = tuple(len(each) for each in indices)
        if math.prod(shape) and (groups := self._groups_for(math.prod(shape))):
            afford(math.prod(shape))
            start = np.zeros(1, np.int64)
            return groups.spread(self.group_values(), start, indices)[0]
        if self.box and (ranges := _consecutive(indices)):
            afford(math.prod(shape))
            return self.box(ranges)
        if keep_core and 8 * math.prod(shape) >= self.cells:
            self._keep_core()
        if self._core is None:
            afford(math.prod(shape))
            values = np.empty(shape, self.dtype)
            for block in blocks(shape, BLOCK_CELLS):
                chosen = (as_array(each[part]) for each, part in zip(indices, block, strict=True))
                values[block] = self._evaluate(np.ix_(*chosen))
            return values
        picks = list(map(_classes_of, self.axes, indices))
        cuts = tuple(pick if isinstance(pick, slice) else slice(None) for pick in picks)
        values = self._core[cuts] if cuts else self._core
        # Shrinking axes go first, so that no step is larger than the core or the result.
        for d in sorted(range(self.ndim), key=lambda d: shape[d] / max(1, values.shape[d])):
            if isinstance(pick := picks[d], slice):
                continue
            if isinstance(pick, range):
                values = self.axes[d].spread(values, d, pick)
                continue
            # `take` would first copy all of an array that is not contiguous.
            is_whole = values.flags.c_contiguous
            key: Any = (*[slice(None)] * d, pick)
            values = values.take(pick, axis=d) if is_whole else values[key]
        return values

    def core(self) -> Array:
        self._require_small(self.cells, "the core")
        return self.grid(*(axis.firsts for axis in self.axes))

    def dense(self) -> Array:
        self._require_small(self.size, "a dense copy")
        if self.size == 0:
            return np.empty(self.shape, self.dtype)
        return np.array(self.grid(*map(range, self.shape)), order="C")

    def sample(self, count: int) -> Array:
        """Values of every class, or of `count` classes spread over the core."""
        if self._core is not None and self.cells <= count and self.size:
            return self._core.reshape(-1)
        if self.cells > MOST_UNGROUPED_CELLS and self.groups and len(self.groups) <= count:
            return self.group_values()
        cells = np.linspace(0, self.cells - 1, min(count, self.cells)).astype(np.int64)
        classes = unravel(np.minimum(cells, self.cells - 1), [axis.classes for axis in self.axes])
        coords = [axis.first_of(each) for axis, each in zip(self.axes, classes, strict=True)]
        return self.at(*coords).reshape(-1) if self.size else np.empty(0, self.dtype)

    def typical_magnitude(self) -> float:
        """The median of the finite values that are not zero, or 1."""
        sizes = np.abs(self.sample(2**12).astype(np.complex128))
        sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
        return float(np.median(sizes)) if sizes.size else 1.0

    def _require_small(self, cells: int, what: str) -> None:
        afford(cells)
        if cells * self.dtype.itemsize > _LARGEST_DENSE:
            raise UsageError(
                f"this needs {what} of a {self.shape} tensor, which takes "
                f"{format_bytes(cells * self.dtype.itemsize)}; the limit is "
                f"{format_bytes(_LARGEST_DENSE)}"
            )


def common_traits(tensors: Sequence[Tensor]) -> Traits | None:
    """For a function of tensors of one shape, at each place."""
    if all(tensor.traits is None for tensor in tensors):
        return None
    return joined(tensor.all_traits for tensor in tensors)


def _classes_of(axis: Axis, indices: Array | range) -> Array | range | slice:
    """A long range is left to `Axis.spread`."""
    if isinstance(indices, range) and axis.dense:
        return slice(indices.start, indices.stop)
    if isinstance(indices, range) and len(indices) > axis.classes:
        return indices
    classes = axis.class_of(as_array(indices))
    return slice(classes[0], classes[0] + 1) if len(classes) == 1 else classes


def blocks(shape: Sequence[int], cells: int) -> Iterator[tuple[slice, ...]]:
    """Slices of at most `cells` elements that cover `shape` in row-major order."""
    if not shape:
        yield ()
        return
    inner = math.prod(shape[1:])
    rows = max(1, cells // max(1, inner))
    for start in range(0, shape[0], rows):
        for rest in blocks(shape[1:], cells):
            yield (slice(start, start + rows), *rest)


def strides_of(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[d + 1 :]) for d in range(len(shape))]


def ravel(coords: Sequence[Any], shape: Sequence[int]) -> Any:
    return sum(c * stride for c, stride in zip(coords, strides_of(shape), strict=True))


def unravel(offsets: Any, shape: Sequence[int]) -> list[Any]:
    """Plain arithmetic, since NumPy's own is among the operators under test."""
    coords = []
    for length in reversed(shape[1:]):
        offsets, coordinate = divmod(offsets, length or 1)
        coords.append(coordinate)
    return [offsets, *reversed(coords)][: len(shape)]


def axis_number(axis: int, ndim: int) -> int:
    if not -ndim <= axis < ndim:
        raise UsageError(f"axis {axis} is out of bounds for a tensor of {ndim} dimensions")
    return int(axis) % ndim
