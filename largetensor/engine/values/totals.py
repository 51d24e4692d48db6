"""The counts and totals in a case's outputs, which must pass the boundary themselves."""

from typing import NamedTuple

import numpy as np

from largetensor.engine.values.forecast import Forecast
from largetensor.model.dtypes import is_float, is_inexact, is_integer

LENGTH, VALUE, DIVIDEND = "length", "value", "dividend"  # the last is the total behind a mean
_SAMPLES = 2**12


class Total(NamedTuple):
    output: int
    kind: str


def magnitude(forecast: Forecast, output: int) -> float:
    tensor = forecast.outputs[output]
    if not tensor.size:
        return 0.0
    values = np.append(tensor.sample(_SAMPLES), tensor.at_flat(np.array([tensor.size - 1])))
    return float(np.nan_to_num(np.abs(values.astype(np.float64)), posinf=0).max())


def _wraps_by_design(forecast: Forecast, output: int, total: float) -> bool:
    """A sum in the inputs' own type is modular arithmetic. A count never is."""
    dtype, inputs = forecast.dtype_of(output), forecast.roots
    is_count = total <= max(each.size for each in inputs) and dtype.itemsize > 1
    is_narrow = is_integer(dtype) and total > np.iinfo(dtype).max
    return is_narrow and not is_count and dtype.itemsize <= max(x.dtype.itemsize for x in inputs)


def totals(forecast: Forecast, limit: int) -> dict[Total, float]:
    """Those that might pass the limit, under other values."""
    found: dict[Total, float] = {}
    terms = max(each.size for each in forecast.roots)
    adds_integers = not any(is_inexact(each.dtype) for each in forecast.roots)
    for i, tensor in forecast.outputs.items():
        if not forecast.is_whole(i):
            continue
        is_summary = i in forecast.summaries
        if tensor.ndim and not is_summary:
            found[Total(i, LENGTH)] = tensor.size
        holds_totals = is_integer(tensor.dtype) and np.iinfo(tensor.dtype).max > limit // 4
        # A narrower float would show its rounding, which is no fault of size.
        if holds_totals or (tensor.dtype == np.float64 and is_summary):
            total = magnitude(forecast, i)
            found[Total(i, VALUE)] = 0 if _wraps_by_design(forecast, i, total) else total
        if is_float(tensor.dtype) and is_summary and adds_integers:
            found[Total(i, DIVIDEND)] = magnitude(forecast, i) * terms / tensor.size
    return found
