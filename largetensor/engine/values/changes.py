"""What each `ValueChange` does to a case's inputs. None leaves a domain that the user declared."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from largetensor.engine.case import Case
from largetensor.engine.values.sources import Patterned, patterned_along_n, with_sources
from largetensor.model import flat_period
from largetensor.model.dtypes import Array, DType, float_info, is_inexact, is_integer
from largetensor.model.laws import other_values
from largetensor.model.outcome import ValueChange
from largetensor.model.patterns import Integers, Uniform
from largetensor.model.tensor import Tensor
from largetensor.model.virtual import Operation, Virtual

# The values of `ValueChange.how`. Results files hold them, so none may change its meaning.
INWARD, SCALED, LATE_SCALED = "inward", "scaled", "late scaled"
HEAD, LONE, APART, EVERYWHERE = "head", "lone", "apart", "everywhere"
FLAT = "flat"  # it is made to all patterns, before any other change
HALVES = tuple(f"half {seed}" for seed in range(4))
# Besides numbers, `ValueChange.value` may be an end of the tensor's own values, or of its dtype.
LOW, HIGH, LEAST, MOST = "lowest value", "highest value", "least number", "largest number"

ENDS = (HIGH, LOW)

Changes = tuple[ValueChange, ...]
MOVED_INWARD, FLAT_PERIOD = ValueChange(INWARD), ValueChange(FLAT)

_WORDS = {
    INWARD: "the extremes were moved from the ends to where a main loop reads",
    FLAT: "the ends of most rows were left unmarked",
    SCALED: "{who} scaled by 2^{value}",
    LATE_SCALED: "{who} scaled by 2^{value} near the end",
    HEAD: "{who} set to {value}, except near the end",
    LONE: "{who} set to {value} in one place, and constant elsewhere",
    APART: "{who} set to {value} in one place, and all large tensors were constant elsewhere",
    **dict.fromkeys(HALVES, "{who} set to {value} in half of the places"),
}
_SAMPLES = 2**12


def even(changes: Changes) -> Changes:
    """Without those that make most of a tensor matter little, which may hide another fault."""
    uneven = (LATE_SCALED, HEAD, LONE, APART)
    return tuple(change for change in changes if change.how not in uneven)


def is_one_signed(change: ValueChange) -> bool:
    """Whether a tensor that sums to zero would no longer do so."""
    return change.how in (HEAD, LONE, APART, EVERYWHERE, *HALVES)


def described(changes: Sequence[ValueChange]) -> str:
    def words(change: ValueChange) -> str:
        who = "values were" if change.source is None else f"large tensor {change.source} was"
        value = f"the {change.value}" if " " in change.value else change.value
        return _WORDS[change.how].format(who=who, value=value)

    return ", and ".join(map(words, changes))


def extremes(tensor: Tensor) -> tuple[Array, Array]:
    ends = tensor.at_flat(np.arange(max(0, tensor.size - 2), tensor.size))
    values = np.concatenate((tensor.sample(_SAMPLES), ends))
    return np.asarray(values.min()), np.asarray(values.max())


def _range_of(dtype: DType) -> tuple[float, float]:
    if is_inexact(dtype):
        most = float(float_info(np.empty(0, dtype).real.dtype).max)
        return -most, most
    return (np.iinfo(dtype).min, np.iinfo(dtype).max) if is_integer(dtype) else (0, 1)


def _number(text: str, dtype: DType) -> Array | None:
    """None if the dtype does not hold it."""
    least, most = _range_of(dtype)
    if text in (LEAST, MOST):
        return np.array(least if text == LEAST else most).astype(dtype)
    number = int(text) if text.lstrip("-").isdigit() else float(text)
    if is_inexact(dtype):
        with np.errstate(all="ignore"):
            held = np.array(float(number)).astype(dtype)
        return held if np.isfinite(held) == math.isfinite(number) else None
    is_held = least <= number <= most and number == int(number)
    return np.array(int(number)).astype(dtype) if is_held else None


def _value(text: str, tensor: Tensor, is_free: bool, is_declared: bool) -> Array | None:
    """None if the tensor may not hold it."""
    low, high = extremes(tensor)
    if text in (LOW, HIGH):
        return low if text == LOW else high
    value = _number(text, tensor.dtype)
    is_allowed = value is not None and (is_free or (is_declared and low <= value <= high))
    return value if is_allowed else None


def _scaled(tensor: Tensor, change: ValueChange) -> Tensor:
    octaves = int(change.value)
    top = max(abs(complex(each)) for each in extremes(tensor)) * 2.0**octaves
    if top > _range_of(tensor.dtype)[1] or (octaves < 0 and not is_inexact(tensor.dtype)):
        return tensor
    return (other_values.scaled if change.how == SCALED else other_values.late_scaled)(
        tensor, octaves
    )


def _changed(tensor: Tensor, change: ValueChange, is_free: bool, is_declared: bool) -> Tensor:
    if not tensor.size:
        return tensor
    if change.how == INWARD:
        return flat_period.inward(tensor) if tensor.same_stream else other_values.inward(tensor)
    changed = _with_other_values(tensor, change, is_free, is_declared)
    return flat_period.still_flat(changed, tensor) if tensor.same_stream else changed


def _with_other_values(
    tensor: Tensor, change: ValueChange, is_free: bool, is_declared: bool
) -> Tensor:
    if change.how in (SCALED, LATE_SCALED):
        return _scaled(tensor, change) if is_free else tensor
    if (value := _value(change.value, tensor, is_free, is_declared)) is None:
        return tensor
    if change.how == EVERYWHERE:
        return Tensor.constant(tensor.shape, value)
    if change.how == HEAD:
        return other_values.head_filled(tensor, value)
    if change.how in (LONE, APART):
        low, high = extremes(tensor)
        return other_values.lone(tensor, value, low if value >= high else high)
    return other_values.half_filled(tensor, value, HALVES.index(change.how))


def _with_change(leaf: Virtual, change: ValueChange, found: Patterned) -> Virtual:
    is_declared = found.is_given_as_it_is and isinstance(found.pattern, Integers | Uniform)
    return Virtual(Operation(_changed, (leaf, change, found.is_free, is_declared), {}))


def with_changes(case: Case, changes: Sequence[ValueChange]) -> Case:
    if FLAT_PERIOD in changes:
        case = dataclasses.replace(case, has_flat_period=True)
        changes = [each for each in changes if each != FLAT_PERIOD]
    if not changes:
        return case
    found = patterned_along_n(case)
    places = {key: place for place, key in enumerate(found)}

    def changed(leaf: Virtual) -> Virtual:
        key = id(leaf)
        for change in changes if key in found else ():
            if change.source in (None, places[key]):
                leaf = _with_change(leaf, change, found[key])
            elif change.how == APART:
                leaf = _with_change(leaf, ValueChange(EVERYWHERE, LOW), found[key])
        return leaf

    return with_sources(case, changed)
