"""How an array lies in memory, so that one of any length can lie the same way."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from largetensor.model.dtypes import Array

Item = TypeVar("Item")
_MOST_PADDING = 16  # times the length. A narrower window on its parent stays a window


class Strides(NamedTuple):
    """The array is a slice of a contiguous parent, transposed. By default it is contiguous."""

    order: tuple[int, ...]  # its axes, from the outermost in memory
    steps: tuple[int, ...]  # in that order
    padding: tuple[int, ...]  # what the parent has after the slice, in that order

    @staticmethod
    def contiguous(ndim: int) -> Strides:
        return Strides(tuple(range(ndim)), (1,) * ndim, (0,) * ndim)

    @staticmethod
    def of(array: Array) -> Strides:
        """Contiguous where no slice gives the array, as when it is broadcast."""
        plain = Strides.contiguous(array.ndim)
        long = [d for d, length in enumerate(array.shape) if length > 1]
        strides = {d: array.strides[d] / array.itemsize for d in long}
        if not array.size or any(each == 0 or each % 1 for each in strides.values()):
            return plain
        ranked = iter(sorted(long, key=lambda d: -abs(strides[d])))
        order = [next(ranked) if d in strides else d for d in range(array.ndim)]
        steps, padding = list(plain.steps), list(plain.padding)
        unit, inner = 1, None
        for place in (p for p in reversed(range(array.ndim)) if order[p] in strides):
            stride = int(strides[order[place]])
            if inner is None:
                steps[place] = stride
            else:
                taken = array.shape[order[inner]] * abs(steps[inner])
                whole, rest = divmod(abs(stride), unit)
                if rest or whole <= taken - abs(steps[inner]):  # its rows overlap
                    return plain
                padding[inner] = min(max(0, whole - taken), _MOST_PADDING * taken)
                steps[place], unit = (1 if stride > 0 else -1), abs(stride)
            inner = place
        return Strides(tuple(order), tuple(steps), tuple(padding))

    @property
    def is_slice(self) -> bool:
        return any(self.padding) or any(step != 1 for step in self.steps)

    def in_memory(self, by_axis: Sequence[Item]) -> list[Item]:
        return [by_axis[d] for d in self.order]

    def parent_shape(self, shape: Sequence[Any]) -> list[Any]:
        """The lengths may be expressions in N."""
        lengths = self.in_memory(shape)
        found = [n if abs(s) == 1 else abs(s) * n for n, s in zip(lengths, self.steps, strict=True)]
        return [n + more if more else n for n, more in zip(found, self.padding, strict=True)]

    def _slices(self) -> list[slice]:
        return [
            slice(None, -more or None, step if step != 1 else None)
            if step > 0
            else slice(-more - 1 if more else None, None, step)
            for step, more in zip(self.steps, self.padding, strict=True)
        ]

    def _inverse(self) -> tuple[int, ...]:
        return tuple(self.order.index(d) for d in range(len(self.order)))

    @property
    def view_source(self) -> str:
        """What follows an expression for the parent."""
        keys = [
            ":".join("" if each is None else str(each) for each in (s.start, s.stop, s.step))
            for s in self._slices()
        ]
        text = f"[{', '.join(key.removesuffix(':') for key in keys)}]" if self.is_slice else ""
        is_moved = self.order != tuple(sorted(self.order))
        return f"{text}.transpose{self._inverse()}" if is_moved else text

    def view(self, parent: Array) -> Array:
        key: Any = (*self._slices(), ...)
        return parent[key].transpose(self._inverse())

    def parent_of(self, values: Array) -> Array:
        parent = np.zeros(self.parent_shape(values.shape), values.dtype)
        self.view(parent)[...] = values
        return parent
