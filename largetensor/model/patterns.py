"""Patterns: the values of a virtual tensor, kept inside a domain."""

from __future__ import annotations

import abc
import math
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from largetensor.model.dtypes import DType, float_info, is_inexact, is_integer
from largetensor.model.errors import UsageError
from largetensor.model.palette import (
    PLAIN,
    Palette,
    between,
    float8_palette,
    generator,
    integer_palette,
    with_fractions,
)
from largetensor.model.symbols import SizeExpression

_FLOAT_UNIT = 2**-5
_UNIFORM_SPREAD = 6


class Pattern(abc.ABC):
    def palette(self, dtype: DType, period: int, seed: int) -> Palette:
        if dtype.kind != "c":
            return self._real_palette(dtype, period, seed, "real")
        part = np.empty(0, dtype).real.dtype
        real, imag = (self._real_palette(part, period, seed, name) for name in ("real", "imag"))
        return Palette(*((a + 1j * b).astype(dtype) for a, b in zip(real, imag, strict=True)))

    @abc.abstractmethod
    def _real_palette(self, dtype: DType, period: int, seed: int, purpose: str) -> Palette: ...


def _cast(palette: Palette, dtype: DType) -> Palette:
    return Palette(*(each.astype(dtype) for each in palette))


@dataclass(frozen=True)
class ZeroSum(Pattern):
    """The default: small, exact values whose period sums to zero, where the dtype has signs."""

    def _real_palette(self, dtype: DType, period: int, seed: int, purpose: str) -> Palette:
        if is_inexact(dtype) and dtype.itemsize == 1:
            return _cast(float8_palette(period, seed, purpose, float_info(dtype).nmant), dtype)
        palette, factor = integer_palette(period, seed, purpose), 1
        if dtype.itemsize >= 4 and dtype.kind != "u":
            palette, factor = with_fractions(palette)
        if is_inexact(dtype):
            return _cast(Palette(*(each * (_FLOAT_UNIT / factor) for each in palette)), dtype)
        limits = np.iinfo(dtype)
        if limits.min <= palette.ends[0] and palette.ends[1] <= limits.max:
            return _cast(palette, dtype)
        low, high = (1, min(limits.max + 1, 2**12)) if dtype.kind == "u" else (-127, 128)
        return Integers(low, high)._real_palette(dtype, period, seed, purpose)


@dataclass(frozen=True)
class Integers(Pattern):
    low: Any
    high: Any

    def _require_fit(self, dtype: DType) -> None:
        if is_inexact(dtype):
            most = 2 ** (float_info(dtype).nmant + 1)
            least = -most
        else:
            least, most = (
                (np.iinfo(dtype).min, np.iinfo(dtype).max) if is_integer(dtype) else (0, 1)
            )
        if self.low >= self.high:
            raise UsageError(f"integers({self.low}, {self.high}) is empty: high is excluded")
        if self.low < least or self.high - 1 > most:
            raise UsageError(
                f"integers({self.low}, {self.high}) does not fit {dtype}, which holds the "
                f"integers from {least} to {most}"
            )

    def _real_palette(self, dtype: DType, period: int, seed: int, purpose: str) -> Palette:
        """Keeps the order of the zero-sum palette, and as many of its distinctions as fit."""
        self._require_fit(dtype)
        palette, rng = integer_palette(period, seed, purpose), generator(seed, purpose + " domain")
        skips_zero = self.low < 0 < self.high - 1 and self.high - self.low > 4
        count = self.high - self.low - skips_zero
        body, marks = np.unique(palette.table[0]), np.unique(palette.table[1:])
        ends = int(count >= 4)
        inner = count - 2 * ends
        side = max(inner // 8, min(len(marks) // 2, (inner - min(period, (inner + 1) // 2)) // 2))
        zones = [
            (marks[marks < 0], ends, ends + side),
            (body, ends + side, count - ends - side),
            (marks[marks > 0], count - ends - max(side, 1), count - ends),
        ]
        place = {int(palette.ends[0]): 0, int(palette.ends[1]): count - 1}
        for values, start, stop in zones:
            edges = [start + (stop - start) * i // len(values) for i in range(len(values) + 1)]
            for i, value in enumerate(values.tolist()):
                place[value] = between(edges[i], edges[i + 1], rng)

        def in_domain(value: int) -> int:
            number = self.low + place[value]
            return int(number + (skips_zero and number >= 0))

        return _cast(Palette(*map(np.vectorize(in_domain, otypes=[object]), palette)), dtype)


@dataclass(frozen=True)
class Uniform(Pattern):
    low: Any
    high: Any

    def _real_palette(self, dtype: DType, period: int, seed: int, purpose: str) -> Palette:
        """Scales the zero-sum palette by a short binary fraction, so that its sums stay exact."""
        if not is_inexact(dtype):
            raise UsageError(f"uniform() needs a float dtype, not {dtype}: use integers()")
        largest = float(float_info(dtype).max)
        if not -largest <= self.low < self.high <= largest:
            raise UsageError(f"uniform({self.low}, {self.high}) is empty, or does not fit {dtype}")
        palette, bits = integer_palette(period, seed, purpose, _UNIFORM_SPREAD), 1
        if dtype.itemsize >= 4:
            palette, bits = with_fractions(palette)[0], 3
        fraction, exponent = math.frexp((self.high / 2 - self.low / 2) / (palette.ends[1] + 1))
        grain = math.ldexp(1, exponent - bits)
        middle = round((self.high / 2 + self.low / 2) / grain) * grain
        scale = math.floor(fraction * 2**bits) * grain

        least, most = dtype.type(self.low), dtype.type(self.high)
        if float(least) < self.low:
            least = np.nextafter(least, dtype.type(largest))
        if float(most) >= self.high:
            most = np.nextafter(most, dtype.type(-largest))
        if least > most:
            raise UsageError(f"{dtype} has no value in uniform({self.low}, {self.high})")
        scaled = (np.clip(middle + each * scale, float(least), float(most)) for each in palette)
        return _cast(Palette(*scaled), dtype)


@dataclass(frozen=True)
class Mask(Pattern):
    share: float

    def palette(self, dtype: DType, period: int, seed: int) -> Palette:
        return self._real_palette(dtype, period, seed, "real")

    def _real_palette(self, dtype: DType, period: int, seed: int, purpose: str) -> Palette:
        palette = integer_palette(period, seed, purpose)
        body = np.argsort(np.argsort(palette.table[0, PLAIN])) < round(self.share * period)
        mark = self.share == 1 if self.share in (0, 1) else self.share <= 0.5
        table = np.full(palette.table.shape, mark)
        table[0] = body
        return _cast(Palette(table, np.array([mark, mark])), dtype)


@dataclass(frozen=True)
class Constant:
    value: Any


def _require(name: str, kind: type, *values: Any) -> None:
    for value in values:
        if not isinstance(value, (kind, SizeExpression)):
            what = "whole numbers" if kind is numbers.Integral else "numbers"
            raise UsageError(f"{name}() takes {what} or expressions in N, not {value!r}")


def integers(low: int | SizeExpression, high: int | SizeExpression) -> Integers:
    """Whole numbers from `low` up to but not including `high`.

    >>> import largetensor as lt
    >>> labels = lt.virtual((2**33,), "int32", lt.integers(0, 10))
    >>> int(labels.max())
    9
    """
    _require("integers", numbers.Integral, low, high)
    return Integers(
        *(each if isinstance(each, SizeExpression) else int(each) for each in (low, high))
    )


def uniform(low: float | SizeExpression, high: float | SizeExpression) -> Uniform:
    """Floats from `low` up to but not including `high`.

    >>> import largetensor as lt
    >>> x = lt.virtual((1000,), "float32", lt.uniform(1, 2)).dense()
    >>> bool(1 <= x.min() < x.max() < 2)
    True
    """
    _require("uniform", numbers.Real, low, high)
    return Uniform(
        *(each if isinstance(each, SizeExpression) else float(each) for each in (low, high))
    )


def mask(share: float) -> Mask:
    """True in about this share of the elements. The marks have the rarer value.

    >>> import largetensor as lt
    >>> kept = lt.virtual((10_000,), "bool", lt.mask(0.3)).dense()
    >>> round(float(kept.mean()), 1)
    0.3
    """
    if not isinstance(share, numbers.Real) or not 0 <= share <= 1:
        raise UsageError(f"mask() takes a share from 0 to 1, not {share!r}")
    return Mask(float(share))


def constant(value: Any) -> Constant:
    """One value everywhere. It has no marks, so by itself it shows no wrap.

    >>> import largetensor as lt
    >>> lt.virtual((3,), "int8", lt.constant(7)).dense().tolist()
    [7, 7, 7]
    """
    _require("constant", numbers.Number, int(value) if isinstance(value, np.bool_) else value)
    return Constant(value)
