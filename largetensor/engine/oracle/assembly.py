"""Builds the closed form of one output from the windows that went through the kernel."""

from collections.abc import Callable

import numpy as np

from largetensor.engine.oracle.forms import OutputForm
from largetensor.engine.oracle.geometry import NOT_ROW_WISE, RowWindow, Units
from largetensor.memory.physical import order_in_memory
from largetensor.model.axis import Axis
from largetensor.model.dtypes import Array, DType
from largetensor.model.errors import UsageError
from largetensor.model.laws.move import along
from largetensor.model.quantities import MIB
from largetensor.model.tensor import Tensor

_MOST_GATHERED = 16 * MIB  # at once, which takes a copy


class OutputAxis:
    """An output's axis along N, and where the windows lie on it."""

    def __init__(
        self, form: OutputForm, units: Units, classes: Axis, last_start: int, last: Array
    ) -> None:
        assert form.growth
        self.form, self.dimension, self.units = form, form.growth.axis, units
        self.width, self._extra = units.width(form.growth), form.growth.extra
        length = last_start * self.width + max(0, self._length_of(last))
        self.axis = units.spread(classes, form.growth, length)
        # Of the axes. With any others than its form has, the first window is refused.
        axes = range(len(form.shape))
        self.order = order_in_memory(last) if last.ndim == len(axes) else list(axes)

    def _length_of(self, values: Array) -> int:
        return values.shape[self.dimension] if values.ndim > self.dimension else -1

    @property
    def core_bytes(self) -> int:
        return self.form.dtype.itemsize * int(np.prod(self.form.shape_with(self.axis.classes)))

    def true_part(self, window: RowWindow, values: Array, name: str) -> tuple[slice, slice]:
        """Of a window's output: where it lies on the whole axis, and where among `values`."""
        origin, length = window.start * self.width, self._length_of(values)
        first = (window.first if self.units.halo else window.start) * self.width
        stop = self.axis.length
        if window.stop < self.units.count:  # only the last window has rows left over
            length = (window.stop - window.start) * self.width + self._extra
            stop = min(stop, (window.last + 1) * self.width)
        if values.shape != self.form.shape_with(length) or stop - origin > length:
            raise UsageError(f"the shape of {name} does not follow from N alone, {NOT_ROW_WISE}")
        return slice(first, stop), slice(first - origin, stop - origin)

    def classes_in(self, window: RowWindow, values: Array, name: str) -> tuple[Array, Array]:
        """Those whose first member a window's output has, and where each lies among `values`."""
        self.true_part(window, values, name)
        units = np.minimum(self.axis.firsts // self.width, self.units.count - 1)
        chosen = np.flatnonzero((units >= window.first) & (units <= window.last))
        return chosen, self.axis.firsts[chosen] - window.start * self.width


class DoesNotFold(Exception):
    """A builder cannot describe an output in little space."""


class Assembly:
    """Gathers one output's core from the windows."""

    def __init__(
        self, along_n: OutputAxis, new_core: Callable[[tuple[int, ...], DType], Array]
    ) -> None:
        self._along, form, axis = along_n, along_n.form, along_n.axis
        self._core = new_core(form.shape_with(axis.classes), form.dtype)
        axes = [axis if d == along_n.dimension else Axis(n) for d, n in enumerate(form.shape)]
        self.tensor = Tensor.from_core(axes, self._core)

    def add(self, window: RowWindow, values: Array, name: str) -> None:
        d = self._along.dimension
        chosen, local = self._along.classes_in(window, values, name)
        if values.nbytes <= _MOST_GATHERED:
            self._core[along(d, chosen)] = values[along(d, local)]
            return
        for place, own in zip(chosen.tolist(), local.tolist(), strict=True):
            self._core[along(d, place)] = values[along(d, own)]
