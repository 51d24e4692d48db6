"""Merges the slices' results of a kernel that reduces over N."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from largetensor.engine.oracle.expectation import Expected
from largetensor.engine.oracle.slices import SliceOutput
from largetensor.engine.oracle.tolerances import slice_tolerance
from largetensor.model.dtypes import Array, is_inexact, widest
from largetensor.model.tensor import Tensor
from largetensor.model.virtual import Virtual

# Terms of this many bits leave float32 room to add a period of them without rounding.
_EXACT_BITS = 16


class Share(NamedTuple):
    results: list[SliceOutput]  # one for each output
    first: int
    units: float  # that give these results
    rows: int  # in each of them


def _are_short(terms: Array, top: float) -> bool:
    steps = terms * 2.0 ** (_EXACT_BITS - np.frexp(top)[1])
    return bool((steps == np.round(steps)).all())


def combined(how: str, output: int, shares: Iterable[Share], n: int) -> tuple[Array, float]:
    """The merged result, and the size of the terms whose rounding it inherits, if they round."""
    total: Any = None
    magnitude, top, is_exact = 0.0, 0.0, True
    for results, _, count, rows in shares:
        values, before = results[output]
        if how in ("min", "max"):
            total = values if total is None else getattr(np, f"{how}imum")(total, values)
            continue
        wide = (
            widest(values.dtype)
            if how == "sum"
            else widest(np.result_type(widest(values.dtype), float))
        )
        terms, weight = values.astype(wide), wide.type(count if how == "sum" else count * rows / n)
        if total is None:
            total = before.astype(wide) if how == "sum" and before is not None else 0
        if how == "sum" and before is not None:  # an accumulator starts from its value only once
            terms = terms - before.astype(wide)
        with np.errstate(over="ignore"):  # a total of 64-bit integers wraps, as the kernel's does
            total = total + terms * weight
        if is_inexact(wide) and terms.size:
            top = max(top, float(np.abs(terms).max()))
            magnitude += float(np.abs(terms * weight).mean())
            is_exact = is_exact and _are_short(terms * (rows if how == "mean" else 1), top)
    total = np.asarray(total)
    if is_inexact(values.dtype) and np.isfinite(total.astype(values.dtype)).all():
        total = total.astype(values.dtype)
    return total, 0.0 if is_exact else magnitude


def merged(
    how: str,
    output: int,
    shares: Iterable[Share],
    n: int,
    unfolded: Callable[[Array], Tensor] = Tensor.from_array,
) -> Expected:
    total, rounded = combined(how, output, shares, n)
    tensor = unfolded(total)
    return Expected(Virtual(tensor), slice_tolerance(tensor, rounded, is_merged=True))
