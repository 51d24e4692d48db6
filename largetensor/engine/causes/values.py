"""Faults that hold a result in too narrow a type."""

from collections.abc import Iterator

import numpy as np

from largetensor.engine.causes.evidence import Evidence, bits, word_sizes
from largetensor.model import faults
from largetensor.model.dtypes import Array, float_info, is_float, is_integer
from largetensor.model.quantities import format_count


def _narrow(values: Array, limit: int, signed: bool) -> Array:
    shift = limit // 2 if signed else 0
    return (values.astype(np.int64) + shift) % limit - shift


def narrow_results(e: Evidence) -> Iterator[str]:
    if not is_integer(e.wanted.dtype):
        return
    for limit in word_sizes(e.limits):
        if any(e.shows(_narrow(e.wanted, limit, signed)) for signed in (True, False)):
            yield (
                f"returned index or count truncated to {bits(limit)} bits: it wraps as a "
                f"{bits(limit)}-bit integer does"
            )
            return
    if e.shows(faults.through_float32(e.wanted)):
        yield "index passed through float32"


def stalled_total(e: Evidence, largest_input: int) -> Iterator[str]:
    """A float total stops at the power of two whose spacing its addends no longer reach."""
    if not is_float(e.got.dtype) or e.got.itemsize not in (2, 4):
        return
    exact, terms = 2 ** (float_info(e.got.dtype).nmant + 1), largest_input // e.size
    got, wanted = (np.abs(each[e.damaged]).astype(np.float64) for each in (e.got, e.wanted))
    if terms <= exact < largest_input and (got == exact).all() and (wanted > exact).all():
        yield f"{e.got.dtype} count stalls at {format_count(exact)}, where adding 1 changes nothing"
    elif terms > exact and ((got > 0) & (got < wanted)).all():
        for total in (got, got * terms):
            if (np.abs(total / 2 ** np.round(np.log2(total)) - 1) < 4 / exact).all():
                yield (
                    f"{e.got.dtype} total stalls at {format_count(exact)} times its addends: "
                    f"the running sum stopped growing at {total[0]:.6g}"
                )
                return
