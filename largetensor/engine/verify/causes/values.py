"""Faults that hold a result in too narrow a type."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from largetensor.engine.verify.causes.evidence import Evidence, bits, word_sizes
from largetensor.model import faults
from largetensor.model.dtypes import Array, DType, float_info, is_float, is_integer
from largetensor.model.quantities import format_count
from largetensor.model.tensor import Tensor

_ODDS = 2**15  # against another fault's result fitting by chance
_INPUT_SAMPLES = 2**12


def _narrow(values: Array, limit: int, signed: bool) -> Array:
    shift = limit // 2 if signed else 0
    return (values.astype(np.int64) + shift) % limit - shift


def narrow_results(e: Evidence) -> Iterator[str]:
    if not is_integer(e.wanted.dtype):
        return
    for limit in word_sizes(e.limits):
        wrapped = [_narrow(e.wanted, limit, signed) for signed in (True, False)]
        if e.got.dtype == np.float32:
            wrapped += [faults.through_float32(w) for w in wrapped if (w != e.wanted).any()]
        if any(map(e.shows, wrapped)):
            yield (
                f"returned index or count truncated to {bits(limit)} bits: it wraps as a "
                f"{bits(limit)}-bit integer does"
            )
            return
    if e.shows(faults.through_float32(e.wanted)):
        yield "index passed through float32"


def _whole_numbers(values: Array) -> Array | None:
    """As int64, in which a negative number that was widened to uint64 is negative again."""
    if is_integer(values.dtype):
        return values.astype(np.int64)
    if not is_float(values.dtype):
        return None
    wide = values.astype(np.float64)
    is_whole = (np.abs(wide) < 2**62) & (wide == np.round(wide))
    return wide.astype(np.int64) if is_whole.all() else None


def _rounding(values: Array) -> Array:
    """How far each may lie from the whole number that it was made from."""
    if is_integer(values.dtype):
        return np.zeros(values.shape)
    return np.floor(np.abs(values.astype(np.float64)) / exact_count(values.dtype))


def wrapped_counts(e: Evidence) -> Iterator[str]:
    """Narrow counters that were then widened, merged, or added to a starting value. The output
    need not lie in their range, but each wrap has taken the same amount from it."""
    got, wanted = (_whole_numbers(each[e.damaged]) for each in (e.got, e.wanted))
    if got is None or wanted is None or not got.size:
        return
    rounding = _rounding(e.got[e.damaged]) + _rounding(e.wanted[e.damaged])
    if e.origin and e.origin.before:
        before = e.comparison.layout.aligned(e.origin.before).at_flat(e.places[e.damaged])
        if not e.origin.before.uninitialised and (start := _whole_numbers(before)) is not None:
            got, wanted = got - start, wanted - start
    for limit in word_sizes(e.limits):
        lost = np.abs(wanted - got)
        has_wrapped = (lost > limit // 2) & (np.abs(_narrow(lost, limit, True)) <= rounding)
        can_wrap = (np.abs(wanted) >= limit // 2) & (np.abs(got) <= np.abs(wanted))
        # Any fault would fit totals that are multiples themselves, or that are rounded coarsely.
        is_telling = (wanted % limit != 0) & (rounding < limit / _ODDS)
        if has_wrapped.all() and can_wrap.all() and is_telling.any():
            yield (
                f"count or total truncated to {bits(limit)} bits: every wrong value is off by a "
                f"multiple of {format_count(limit)}"
            )
            return


def narrow_total(e: Evidence, inputs: Sequence[Tensor]) -> Iterator[str]:
    """Of a mean of integers."""
    counts = {each.size // e.size for each in inputs if is_integer(each.dtype)}
    if not is_float(e.wanted.dtype) or not np.isfinite(e.wanted).all():
        return
    for terms, limit in itertools.product(counts - {0, 1}, word_sizes(e.limits)):
        totals = np.round(e.wanted.astype(np.float64) * terms)
        if any(e.shows(_narrow(totals, limit, signed) / terms) for signed in (True, False)):
            yield f"total truncated to {bits(limit)} bits: it wraps before it is divided"
            return


def exact_count(dtype: DType) -> int:
    """Up to which this float holds every integer."""
    return 1 << (int(float_info(dtype).nmant) + 1)


def stall_cause(dtype: DType, detail: str) -> str:
    return f"{dtype} total stalls at {format_count(exact_count(dtype))} times its addends: {detail}"


def _is_power_of_two(values: Array, within: float) -> Array:
    return np.asarray(np.abs(values / 2 ** np.round(np.log2(values)) - 1) < within)


def _has_stalled_divisor(e: Evidence, exact: int) -> bool:
    """Of a normalisation, or of its logarithm, in which every value is too large alike. An input
    of 1, or the largest in a softmax, gives the divisor away."""
    if e.got.dtype != np.float32:  # a narrower value is too often near a power of two by chance
        return False
    got, wanted = (each.astype(np.float64) for each in (e.got, e.wanted))
    with np.errstate(all="ignore"):
        for excess, totals in (
            ((got / wanted)[wanted != 0], np.hstack([1 / got, got**-2.0])),
            (np.exp(got - wanted), np.exp(-got)),
        ):
            if excess.size and excess.min() > 1 and excess.max() < excess.min() * (1 + 64 / exact):
                return bool(_is_power_of_two(totals[totals >= exact], 32 / exact).any())
    return False


def _is_selected(values: Array, inputs: Sequence[Tensor]) -> bool:
    """Whether these magnitudes are all elements of an input, as a maximum is and no total."""
    samples = (each.sample(_INPUT_SAMPLES) for each in inputs if is_float(each.dtype))
    return any(np.isin(values, np.abs(each.astype(np.float64))).all() for each in samples)


def stalled_total(e: Evidence, inputs: Sequence[Tensor]) -> Iterator[str]:
    """A float total stops at the power of two whose spacing its addends no longer reach."""
    if not is_float(e.got.dtype) or e.got.itemsize not in (2, 4):
        return
    largest_input = max(each.size for each in inputs)
    exact, terms = exact_count(e.got.dtype), largest_input // e.size
    got, wanted = (np.abs(each[e.damaged]).astype(np.float64) for each in (e.got, e.wanted))
    if terms <= exact < largest_input and (got == exact).all() and (wanted > exact).all():
        yield f"{e.got.dtype} count stalls at {format_count(exact)}, where adding 1 changes nothing"
    elif terms > exact and ((got > 0) & (got < wanted)).all():
        if _is_selected(got, inputs):
            return
        for total in (got, got * terms, got**2, got**2 * terms):  # the last two are under a root
            if _is_power_of_two(total, 4 / exact).all():
                yield stall_cause(e.got.dtype, f"the running sum stopped growing at {total[0]:.6g}")
                return
    elif max(e.expected.shape, default=0) > exact and _has_stalled_divisor(e, exact):
        yield stall_cause(e.got.dtype, "every value is divided by a sum that stopped growing")


def stalled_moments(e: Evidence, inputs: Sequence[Tensor]) -> Iterator[str]:
    """A standardised output is a line through its input, whose slope gives away the sum of the
    squares that it was divided by."""
    terms, exact = max(e.expected.shape, default=0), faults.FLOAT32_INTEGERS
    if e.got.dtype != np.float32 or terms <= exact or not np.isfinite(e.got).all():
        return
    for tensor in inputs:
        if tensor.shape != e.comparison.shape or not is_float(tensor.dtype):
            continue
        x = e.comparison.layout.aligned(tensor).at_flat(e.places).astype(np.float64)
        if not np.isfinite(x).all() or np.unique(x).size < 3:  # a line fits any two values
            continue
        slope, offset = np.polyfit(x, e.got.astype(np.float64), 1)
        fits = slope > 0 and e.shows((slope * x + offset).astype(np.float32))
        # Loosely, for the epsilon that libraries add to a variance.
        if fits and _is_power_of_two(terms / slope**2, 1e-4):
            yield stall_cause(
                e.got.dtype, "every value is standardised by a sum of squares that stopped growing"
            )
            return
