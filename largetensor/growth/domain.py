"""Values that stay in an example's domain, and still vary enough to show a wrap."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from typing import NamedTuple

import numpy as np

from largetensor.growth.example import Example
from largetensor.model.dtypes import Array, DType, float_info, is_inexact, is_integer

# How the values are made from a domain's pattern, or else from the example's own.
PATTERN, SORTED, RAMP, SCALED_ROWS, ROWS = "pattern", "sorted", "ramp", "scaled rows", "rows"

_WIDENED = 8  # whole numbers in place of a constant
_LEAST_SORTED = 3
_LEAST_SHARE = 0.1
_LOPSIDED = 4


class Domain(NamedTuple):
    kind: str
    pattern: str = ""  # as source; empty for the default one
    special: str = ""  # a value apart from the others, such as an ignored label
    share: float = 0.0  # of the elements that have it
    axis: int = 0  # along which it is sorted


def _share(is_true: Array) -> float:
    return round(min(max(float(is_true.mean()), _LEAST_SHARE), 1 - _LEAST_SHARE), 2)


def _reals(values: Array) -> Array:
    if values.dtype.kind == "c":
        return np.concatenate([values.real.ravel(), values.imag.ravel()]).astype(np.float64)
    return values.ravel().astype(np.float64) if is_inexact(values.dtype) else values.ravel()


def _special(values: Array) -> Array:
    """Which elements hold a value that stands for something: NaN, an infinity or "no label"."""
    nothing = np.zeros(values.shape, bool)
    if not is_integer(values.dtype):
        odd = values[~np.isfinite(values)]
        if not odd.size:
            return nothing
        return np.isnan(values) if np.isnan(odd[0]) else values == odd[0]
    distinct = [int(each) for each in np.unique(values)]
    if len(distinct) > 1 and distinct[0] < -1 and distinct[1] >= 0:
        is_label = distinct[0] == -100 or distinct[0] == np.iinfo(values.dtype).min
        return values == distinct[0] if is_label else nothing
    if len(distinct) > 2 and distinct[0] >= 0 and distinct[-1] > 4 * distinct[-2] + 16:
        is_label = distinct[-1] in (255, np.iinfo(values.dtype).max)
        return values == distinct[-1] if is_label else nothing
    return nothing


def _uniform(low: float, high: float) -> str:
    """With short bounds that lie inside the given ones."""
    for digits in (3, 6, 17):
        short_low = float(Context(digits, ROUND_CEILING).create_decimal(repr(low)))
        short_high = float(Context(digits, ROUND_FLOOR).create_decimal(repr(high)))
        if short_high - short_low >= 0.9 * (high - low):
            break
    return f"lt.uniform({short_low}, {short_high})"


def _balanced(low: float, high: float) -> tuple[float, float]:
    """Values that sum to zero keep a float total exact, however long it is."""
    reach = min(-low, high)
    return (-reach, reach) if _LOPSIDED * reach >= max(-low, high) else (low, high)


def _whole_limits(dtype: DType) -> tuple[int, int]:
    if is_integer(dtype):
        return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    most = 2 ** (float_info(dtype).nmant + 1)
    return -most, most


def _around(value: float, dtype: DType, lengths: Sequence[int]) -> Iterator[str]:
    """Patterns for an example that has one value. They keep its sign, and stay whole if it is."""
    least, most = _whole_limits(dtype)
    if value == math.floor(value) and least <= value <= most:
        whole = int(value)
        # It may be an index, and a compiled kernel would not refuse one that is too large.
        may_point = is_integer(dtype) and dtype.itemsize >= 4
        bound = min((n for n in lengths if n > whole and may_point), default=most + 1)
        low, high = (whole, whole + _WIDENED) if whole >= 0 else (whole - _WIDENED + 1, whole + 1)
        low, high = max(low, least), min(high, bound if whole >= 0 else high, most + 1)
        if high - low > 1:
            yield f"lt.integers({low}, {high})"
        if is_integer(dtype) and whole:
            low, high = (max(0, whole - _WIDENED), whole + 1) if whole > 0 else (whole, 1)
            yield f"lt.integers({low}, {high})"
    if is_inexact(dtype):
        yield _uniform(*sorted((value / 2, value))) if value else _uniform(0.0, 1.0)
        if value:
            yield _uniform(*sorted((value, 1.5 * value)))


def _patterns(values: Array, dtype: DType, lengths: Sequence[int]) -> Iterator[str]:
    if dtype.kind == "b":
        yield f"lt.mask({_share(values)})"
        return
    if not values.size:
        yield ""
        return
    low, high = values.min().item(), values.max().item()
    least, most = _whole_limits(dtype)
    is_whole = is_integer(dtype) or bool((values == np.floor(values)).all())
    if low == high:
        yield from _around(low, dtype, lengths)
    elif is_whole and (low, high) == (0, 1):
        yield f"lt.mask({_share(values != 0)})"
    elif is_whole and least <= low and high <= most:
        yield f"lt.integers({int(low)}, {int(high) + 1})"
    else:
        yield _uniform(*_balanced(low, high))


def sorted_axes(values: Array) -> list[int]:
    """Along which the values rise and never fall."""
    if values.dtype.kind in "bc" or not values.size:
        return []
    reals = _reals(values).reshape(values.shape)

    def rises(d: int) -> bool:
        rows = np.moveaxis(reals, d, 0)
        return bool((rows[1:] >= rows[:-1]).all() and (rows[-1] > rows[0]).any())

    return [d for d, length in enumerate(values.shape) if length >= _LEAST_SORTED and rises(d)]


def _number(value: float) -> str:
    return f"float({str(value)!r})" if not math.isfinite(value) else repr(value)


def domains_of(example: Example, index: int) -> list[Domain]:
    """The first that the function takes is used. The last is the example's own rows."""
    array = example.arrays[index].values
    lengths = [n for i, each in enumerate(example.arrays) if i != index for n in each.shape]
    values = _reals(array)
    is_special = _special(values) if array.dtype.kind not in "bc" else np.zeros(values.shape, bool)
    usual = values[~is_special & np.isfinite(values)]
    patterns = list(dict.fromkeys(_patterns(usual, array.dtype, lengths)))
    found = []
    if is_special.any() and usual.size:
        special, share = _number(values[is_special][0].item()), _share(is_special)
        found += [Domain(PATTERN, each, special, share) for each in patterns[:1]]
    found += [Domain(PATTERN, each) for each in patterns]
    for axis in sorted_axes(array)[-1:]:
        found += [Domain(SORTED, each, axis=axis) for each in patterns[:1]]
        if is_integer(array.dtype) and array.ndim == 1 and array.itemsize == 8:
            found.append(Domain(RAMP))
    if is_inexact(array.dtype) and np.isfinite(values).all():
        found.append(Domain(SCALED_ROWS))
    return [*found, Domain(ROWS)]


def in_order(domain: Domain, values: Array) -> Domain:
    """The same domain, with the order that the example has."""
    axes = sorted_axes(values)
    is_plain = domain.kind == PATTERN and not domain.special
    return domain._replace(kind=SORTED, axis=axes[-1]) if axes and is_plain else domain


def widened(example: Example, domains: Mapping[int, Domain]) -> dict[int, Domain]:
    """With the default pattern for floats, and for integers too narrow to be indices."""
    dtypes = [each.values.dtype for each in example.arrays]
    return {
        i: Domain(PATTERN)
        if own.kind == PATTERN and (is_inexact(dtypes[i]) or dtypes[i].itemsize < 4)
        else own
        for i, own in domains.items()
    }
