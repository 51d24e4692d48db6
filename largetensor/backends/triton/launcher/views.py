"""A PyTorch tensor as addresses, which stay valid whatever becomes of the tensor."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from largetensor.backends.triton.buffers import Buffer, array_at, bounds_of, gather
from largetensor.backends.triton.sampling import Sampling
from largetensor.model.dtypes import Array, parse_dtype


def bits_of(tensor: Any) -> Array:
    flat = tensor.resolve_conj().resolve_neg().reshape(-1).contiguous()
    return flat.view(torch.uint8).numpy().view(f"V{tensor.element_size()}")


@dataclass(frozen=True)
class View:
    buffer: Buffer
    start: int
    stop: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    dtype: Any

    @staticmethod
    def of(tensor: Any, sampling: Sampling) -> View:
        buffer = sampling.buffer_of(tensor.untyped_storage())
        return View(buffer, *bounds_of(tensor), tuple(tensor.shape), tensor.stride(), tensor.dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def is_real(self, before: float) -> bool:
        return self.buffer.is_real_at(self.start, self.stop, before)

    def real(self) -> Any:
        offset = (self.start - self.buffer.start) // self.dtype.itemsize
        tensor = torch.empty(0, dtype=self.dtype)
        return tensor.set_(self.buffer.storage, offset, self.shape, self.strides)

    def array(self) -> Array:
        strides = [each * self.dtype.itemsize for each in self.strides]
        return array_at(self.start, self.shape, strides, parse_dtype(self.dtype))

    def addresses(self, fixed: dict[int, Array]) -> Array:
        """A row for each of the places that `fixed` gives on some axes, with all of the others.
        An axis of length 1 is broadcast."""
        rows: Array = np.zeros(max(map(len, fixed.values()), default=1), np.int64)
        within: Array = np.zeros(1, np.int64)
        for axis, (length, stride) in enumerate(zip(self.shape, self.strides, strict=True)):
            if axis not in fixed:
                within = (within[:, None] + np.arange(length) * stride).reshape(-1)
            elif length > 1:
                rows = rows + fixed[axis] * stride
        return self.start + (rows[:, None] + within) * self.dtype.itemsize

    def coordinates(self, addresses: Array) -> tuple[list[Array], Array]:
        """Of the elements at these addresses, and which of them it has."""
        rest = (addresses - self.start) // self.dtype.itemsize
        found, is_inside = [np.zeros_like(rest)] * len(self.shape), rest >= 0
        for axis in np.argsort(self.strides)[::-1]:
            if self.shape[axis] > 1 and self.strides[axis]:
                found[axis], rest = np.divmod(rest, self.strides[axis])
                is_inside &= found[axis] < self.shape[axis]
        return found, is_inside & (rest == 0)

    def gathered(self, places: Array, axes: tuple[int, ...]) -> Any:
        """A tensor from rows of addresses, which lie along the first of the fixed axes."""
        bits = gather(places.reshape(-1), np.dtype(f"V{self.dtype.itemsize}"))
        tensor = torch.from_numpy(bits.view(np.uint8)).view(self.dtype)
        if not axes:
            return tensor.view(self.shape)
        others = [n for axis, n in enumerate(self.shape) if axis not in axes]
        tensor = tensor.view(len(places), *[1] * (len(axes) - 1), *others)
        return tensor.movedim(tuple(range(len(axes))), axes)
