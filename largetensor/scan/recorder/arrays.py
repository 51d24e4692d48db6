"""Saves an array with its layout, but without its parent, its graph, or most of a large one."""

from __future__ import annotations

import math
import os
import sys
from typing import Any

from largetensor.scan.recorder.start import INTERPRETER_VARIABLE

# Floats are only ever a sample of a range. Integers may be offsets or a permutation, and stay.
_MOST_FLOATS = 2**14
_LARGEST_LIKELY = 2**15  # of a float that a kernel has really computed
_WIDEST_SPAN = 2**24  # in elements, of a view of a larger parent


def _sampled_positions(size: int) -> slice:
    return slice(None, None, math.ceil(size / _MOST_FLOATS) | 1)


def _kept_strides(shape: Any, strides: Any) -> tuple[int, ...] | None:
    """In elements. None where the gaps between them would take too much memory."""
    span = sum(abs(stride) * (length - 1) for length, stride in zip(shape, strides, strict=True))
    return tuple(strides) if span < max(_WIDEST_SPAN, 4 * math.prod(shape)) else None


def _laid_out(values: Any, shape: Any, strides: Any) -> tuple[Any, int]:
    """The memory under an array of that layout, and the offset of its first element."""
    import numpy as np

    reaches = [stride * (length - 1) for length, stride in zip(shape, strides, strict=True)]
    offset = -sum(reach for reach in reaches if reach < 0)
    memory = np.zeros(1 + sum(map(abs, reaches)), values.dtype)
    in_bytes = [stride * values.itemsize for stride in strides]
    view = np.ndarray(shape, values.dtype, memory, offset * values.itemsize, in_bytes)
    view[...] = np.resize(values, shape)
    return memory, offset


def load_numpy(data: bytes, dtype: Any, shape: Any, strides: Any) -> Any:
    import numpy as np

    values = np.frombuffer(data, dtype)
    if strides is None:
        return np.resize(values, shape)
    memory, offset = _laid_out(values, shape, strides)
    in_bytes = [stride * values.itemsize for stride in strides]
    return np.ndarray(shape, dtype, memory, offset * values.itemsize, in_bytes)


def load_torch(
    data: bytes, dtype: Any, shape: Any, strides: Any, device: str, is_trained: bool, kind: Any
) -> Any:
    import numpy as np
    import torch

    values = np.frombuffer(data, f"V{dtype.itemsize}")
    memory = _laid_out(values, shape, strides)[0] if strides else np.resize(values, shape).ravel()
    flat = torch.from_numpy(memory.view(np.uint8)).to(device, copy=True).view(dtype)
    tensor = (flat.as_strided(shape, strides) if strides else flat.reshape(shape)).detach()
    return kind(tensor, is_trained) if kind else tensor.requires_grad_(is_trained)


def _reduce_numpy(array: Any) -> Any:
    if array.dtype.hasobject or not array.size or not array.itemsize:
        return None
    is_sampled = array.dtype.kind in "fc" and array.size > _MOST_FLOATS
    values = array.flat[_sampled_positions(array.size)] if is_sampled else array
    strides = None
    if all(stride % array.itemsize == 0 for stride in array.strides):
        strides = _kept_strides(array.shape, [step // array.itemsize for step in array.strides])
    return load_numpy, (values.tobytes(), array.dtype, array.shape, strides)


def _reduce_torch(tensor: Any, torch: Any) -> Any:
    is_dense = tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_quantized)
    if not is_dense or tensor.is_meta or not tensor.numel():
        return None
    is_sampled = tensor.is_floating_point() or tensor.is_complex()
    values = tensor.detach()
    if is_sampled and values.numel() > _WIDEST_SPAN:  # flattening a view copies it
        values = values[: max(1, _WIDEST_SPAN * len(values) // values.numel())]
    values = values.resolve_conj().resolve_neg().reshape(-1)
    if is_sampled:
        values = values[_sampled_positions(values.numel())]
        if INTERPRETER_VARIABLE in os.environ and values.element_size() > 1:
            # Where a skipped program would have written, the tensor may hold anything.
            is_number = (values.abs() < _LARGEST_LIKELY) | values.isinf()
            values = values[is_number] if is_number.any() else torch.ones_like(values[:1])
    dense = torch.empty(values.shape, dtype=values.dtype, device="cpu").copy_(values)
    data = dense.view(torch.uint8).numpy().tobytes()
    device = "cpu" if INTERPRETER_VARIABLE in os.environ else tensor.device.type
    is_trained = tensor.requires_grad and torch.is_grad_enabled()
    kind = torch.nn.Parameter if type(tensor) is torch.nn.Parameter else None
    shape = tuple(tensor.shape)
    strides = _kept_strides(shape, tensor.stride())
    return load_torch, (data, tensor.dtype, shape, strides, device, is_trained, kind)


def reduce(value: Any) -> Any:
    """How to pickle it, or None for anything but a plain dense array."""
    numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
    if numpy and type(value) is numpy.ndarray:
        return _reduce_numpy(value)
    if torch and type(value) in (torch.Tensor, torch.nn.Parameter):
        with torch._C.DisableTorchFunction():
            return _reduce_torch(value, torch)
    return None
