"""Builds the closed form of one output from the windows that went through the kernel."""

from collections.abc import Callable

import numpy as np

from largetensor.engine.oracle.forms import OutputForm
from largetensor.engine.oracle.geometry import NOT_ROW_WISE, RowWindow, Units
from largetensor.model.axis import Axis
from largetensor.model.dtypes import Array, DType
from largetensor.model.errors import UsageError
from largetensor.model.laws.move import along
from largetensor.model.tensor import Tensor


class Assembly:
    """Gathers one output's core from the windows."""

    def __init__(
        self,
        form: OutputForm,
        units: Units,
        classes: Axis,
        last_start: int,
        last: Array,
        new_core: Callable[[tuple[int, ...], DType], Array],
    ) -> None:
        assert form.growth
        self._form, self._d, self._width = form, form.growth.axis, units.width(form.growth)
        length = last_start * self._width + (last.shape[self._d] if last.ndim > self._d else 0)
        axis = units.spread(classes, form.growth, length)
        self._unit_count, self._extra = units.count, form.growth.extra
        self._firsts = axis.firsts
        self._units = np.minimum(self._firsts // self._width, units.count - 1)
        self._core = new_core(form.shape_with(axis.classes), form.dtype)
        axes = [axis if d == self._d else Axis(each) for d, each in enumerate(form.shape)]
        self.tensor = Tensor.from_core(axes, self._core)

    def add(self, window: RowWindow, values: Array, name: str) -> None:
        chosen = np.flatnonzero((self._units >= window.first) & (self._units <= window.last))
        local = self._firsts[chosen] - window.start * self._width
        length = values.shape[self._d] if values.ndim > self._d else -1
        if window.stop < self._unit_count:  # only the last window has rows left over
            length = (window.stop - window.start) * self._width + self._extra
        if values.shape != self._form.shape_with(length) or local.max(initial=-1) >= length:
            raise UsageError(f"the shape of {name} does not follow from N alone, {NOT_ROW_WISE}")
        self._core[along(self._d, chosen)] = values[along(self._d, local)]
