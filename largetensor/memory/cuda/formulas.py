"""Computes a tensor that never repeats on the GPU. On the host, 2^32 values take a minute."""

from __future__ import annotations

import numpy as np

from largetensor.memory.cuda import kernels
from largetensor.memory.cuda.arrays import Allocation, download
from largetensor.memory.cuda.driver import Device
from largetensor.memory.cuda.tracing import C_TYPES, PRELUDE, Trace, Traced
from largetensor.model.dtypes import epsilon, is_inexact
from largetensor.model.tensor import Tensor

LEAST_CELLS = 2**20  # fewer take the host less time than compiling does
_SPOT_CHECKS, _ULPS = 1024, 4
_SOURCE = """
extern "C" __global__ void formula({type} *out, long long start, long long step, long long count) {{
    const long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count) return;
    {statements}
    out[i] = {result};
}}
"""


def never_repeats(tensor: Tensor) -> bool:
    """Integer ramps do, in the sense of a run with a step."""
    is_float_ramp = tensor.ramps and is_inexact(tensor.dtype)
    cells = tensor.size if is_float_ramp else tensor.cells
    return cells == tensor.size >= LEAST_CELLS


def source_of(tensor: Tensor, trace: Trace) -> str:
    """Empty if its formula does more than the arithmetic that can be traced."""
    offset = Traced(trace, "start + i * step", np.dtype(np.int64))
    coords, rest = [], offset
    for length in reversed(tensor.shape[1:]):
        coords.append(rest % length)
        rest = rest // length
    try:
        with np.errstate(all="ignore"):
            result = tensor.by_formula(rest, *reversed(coords))
    except Exception:  # a formula is the user's code, and owes nothing to these stand-ins
        return ""
    if not isinstance(result, Traced):
        return ""
    statements, c_type = "\n    ".join(trace.statements), C_TYPES[tensor.dtype.name]
    return PRELUDE + _SOURCE.format(type=c_type, statements=statements, result=result.name)


class Formula:
    def __init__(self, tensor: Tensor, device: Device, source: str) -> None:
        self._tensor, self._device, self._source = tensor, device, source
        self.dtype = tensor.dtype

    @staticmethod
    def of(tensor: Tensor, device: Device, exactly: bool = False) -> Formula | None:
        """None where the host is quicker, or has to do it. An input is needed `exactly`, since
        expectations are worked out from the host's values."""
        if not (tensor.formula and never_repeats(tensor)):
            return None
        source = source_of(tensor, trace := Trace())
        if not source or (exactly and not trace.is_exact):
            return None
        formula = Formula(tensor, device, source)
        return formula if formula._agrees_with_the_host(trace.is_exact) else None

    def write(self, address: int, start: int, count: int, step: int = 1) -> None:
        """The values at `count` flat offsets."""
        arguments = address, start, step, count
        kernels.launch(self._device, "formula", count, 1, *arguments, source=self._source)

    def _agrees_with_the_host(self, exactly: bool) -> bool:
        size, dtype = self._tensor.size, self.dtype
        step = (size - 1) // _SPOT_CHECKS - 1 | 1
        offsets = size - 1 - step * np.arange(_SPOT_CHECKS)[::-1]
        values = Allocation(self._device, offsets.size * dtype.itemsize)
        self.write(values.address, int(offsets[0]), offsets.size, step)
        got = download(self._device, values.address, offsets.size, dtype)
        wanted = self._tensor.at_flat(offsets)
        if exactly or not is_inexact(dtype):
            return got.tobytes() == wanted.tobytes()
        slack = _ULPS * epsilon(dtype)
        scale = self._tensor.typical_magnitude()
        return bool(np.allclose(got, wanted, slack, slack * scale, equal_nan=True))
