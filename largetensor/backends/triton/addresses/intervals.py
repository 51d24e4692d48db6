"""The least and the greatest value of a formula, over many boxes of its variables at once.

Numbers are float64, which holds every address exactly and cannot wrap.
"""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from largetensor.backends.triton.addresses.symbols import WIDEST, Symbol
from largetensor.model.dtypes import Array

Interval = tuple[Any, Any]  # numbers, or arrays with one for each box
Boxes = Mapping[Symbol, Interval]

_EXACT = 2.0**53


class Table:
    """Integers in memory, such as labels or the starts of sequences."""

    def __init__(self, values: Array) -> None:
        self._values = values

    @functools.cached_property
    def _extremes(self) -> tuple[Array, Array]:
        """The least from each place on, and the greatest up to it: exact for sorted values."""
        least = np.minimum.accumulate(self._values[::-1])[::-1]
        return least, np.maximum.accumulate(self._values)

    def at(self, addresses: Interval) -> Interval:
        values, (least, greatest) = self._values, self._extremes
        places = ((each - values.ctypes.data) // values.itemsize for each in addresses)
        first, last = (np.clip(each, 0, values.size - 1).astype(np.int64) for each in places)
        low = np.where(first == last, values[first], least[first])
        return low.astype(float), np.where(first == last, values[last], greatest[last]).astype(
            float
        )


def _corners(function: Callable[[Any, Any], Any], a: Interval, b: Interval) -> Interval:
    values = [function(x, y) for x in a for y in (b[:1] if b[0] is b[1] else b)]
    return functools.reduce(np.minimum, values), functools.reduce(np.maximum, values)


def _where(condition: Any, a: Interval, b: Interval) -> Interval:
    return np.where(condition, a[0], b[0]), np.where(condition, a[1], b[1])


def _quotient(x: Any, y: Any) -> Any:
    return (x - np.fmod(x, y)) / y


def _div(a: Interval, b: Interval) -> Interval:
    most = np.maximum(-a[0], a[1])
    return _where((b[0] > 0) | (b[1] < 0), _corners(_quotient, a, b), (-most, most))


def _rem(a: Interval, b: Interval) -> Interval:
    low, high = _div(a, b)
    most = np.maximum(np.maximum(-b[0], b[1]) - 1, 0)
    wide = np.clip(a[0], -most, 0), np.clip(a[1], 0, most)
    return _where((low == high) & (b[0] == b[1]), (a[0] - low * b[0], a[1] - low * b[0]), wide)


def _bitwise(function: Callable[[Any, Any], Any], a: Interval, b: Interval) -> Interval:
    top = 2 ** np.ceil(np.log2(np.maximum(np.maximum(a[1], b[1]), np.maximum(-a[0], -b[0])) + 1))
    wide = np.where((a[0] < 0) | (b[0] < 0), -top, 0), top - 1
    if function is np.bitwise_and:
        wide = _where(b[0] >= 0, (0, b[1]), _where(a[0] >= 0, (0, a[1]), wide))
        # A mask such as ~15 only rounds down.
        rounds = (b[0] == b[1]) & (b[0] < 0) & (np.log2(np.abs(b[0])) % 1 == 0)
        wide = _where(rounds, (a[0] - a[0] % -b[0], a[1] - a[1] % -b[0]), wide)
    exact = function(*(np.asarray(each[0]).astype(np.int64) for each in (a, b))).astype(float)
    return _where((a[0] == a[1]) & (b[0] == b[1]), (exact, exact), wide)


def _select(condition: Interval, a: Interval, b: Interval) -> Interval:
    either = np.minimum(a[0], b[0]), np.maximum(a[1], b[1])
    return _where(condition[0] > 0, a, _where(condition[1] > 0, either, b))


def _least(a: Interval, b: Interval) -> Interval:
    return np.minimum(a[0], b[0]), np.minimum(a[1], b[1])


def _greatest(a: Interval, b: Interval) -> Interval:
    return np.maximum(a[0], b[0]), np.maximum(a[1], b[1])


_OPERATIONS: dict[str, Callable[..., Interval]] = {
    "add": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "sub": lambda a, b: (a[0] - b[1], a[1] - b[0]),
    "mul": functools.partial(_corners, np.multiply),
    "div": _div,
    "rem": _rem,
    "shl": functools.partial(_corners, lambda x, y: x * 2.0 ** np.clip(y, 0, 64)),
    "shr": functools.partial(_corners, lambda x, y: np.floor(x / 2.0 ** np.clip(y, 0, 64))),
    "and": functools.partial(_bitwise, np.bitwise_and),
    "or": functools.partial(_bitwise, np.bitwise_or),
    "xor": functools.partial(_bitwise, np.bitwise_xor),
    "min": _least,
    "max": _greatest,
    "both": _least,
    "either": _greatest,
    "less": lambda a, b: (1.0 * (a[1] < b[0]), 1.0 * (a[0] < b[1])),
    "equal": lambda a, b: (
        1.0 * ((a[0] == b[1]) & (a[1] == b[0])),
        1.0 * ((a[0] <= b[1]) & (a[1] >= b[0])),
    ),
    "select": _select,
    "cast": lambda a: a,
}


class Evaluation:
    def __init__(self, boxes: Boxes, clamps: Boxes | None = None, wraps: bool = True) -> None:
        """`clamps` are ranges that some formulas are known to lie in. Without `wraps`, integers
        are as wide as they need to be."""
        self._found: dict[Symbol, Interval] = {}
        self._boxes, self._clamps, self._wraps = boxes, clamps or {}, wraps
        self.may_overflow: Any = False  # in each box, in anything that was evaluated so far

    def __call__(self, formula: Symbol) -> Interval:
        with np.errstate(all="ignore"):
            return self._of(formula)

    def _of(self, formula: Symbol) -> Interval:
        if formula not in self._found:
            self._found[formula] = self._clamped(formula, self._computed(formula))
        return self._found[formula]

    def _computed(self, formula: Symbol) -> Interval:
        operation = formula.operation
        if operation == "constant":
            number = np.float64(formula.value)
            return number, number
        if operation == "variable":
            low, high = self._boxes[formula]
            return np.asarray(low), np.asarray(high)  # Python's own floats raise on a zero divisor
        if not formula.operands:
            low, high = formula.value if operation == "unknown" else WIDEST
            return np.float64(low), np.float64(high)
        operands = [self._of(each) for each in formula.operands]
        if operation == "load":
            return formula.value.at(*operands)
        low, high = _OPERATIONS[operation](*operands)
        if formula.fits and self._wraps:
            return self._wrapped(formula, low, high)
        if operation in ("mul", "shl"):
            return _where((low > -_EXACT) & (high < _EXACT), (low, high), (-(2.0**63), 2.0**63))
        return low, high

    def _wrapped(self, formula: Symbol, low: Any, high: Any) -> Interval:
        assert formula.fits
        least, most = formula.fits
        overflows = (low < least) | (high > most)
        if not np.any(overflows):
            return low, high
        self.may_overflow = self.may_overflow | overflows
        span = most - least + 1
        turns = (low - least) // span
        is_one_turn = (turns == (high - least) // span) & (low > -_EXACT) & (high < _EXACT)
        return _where(is_one_turn, (low - turns * span, high - turns * span), (least, most))

    def _clamped(self, formula: Symbol, interval: Interval) -> Interval:
        if formula not in self._clamps:
            return interval
        low, high = self._clamps[formula]
        # Where the two have nothing in common, the box is ruled out in any case.
        return np.clip(low, *interval), np.clip(high, *interval)


class Conditions:
    """What holds of several conditions together, in each box."""

    def __init__(self, conditions: Iterable[Symbol], boxes: Boxes) -> None:
        self._boxes, self._clamps = boxes, dict[Symbol, Interval]()
        self.may_hold: Any = True
        self.must_hold: Any = True
        evaluate = Evaluation(boxes)
        for condition in conditions:
            low, high = evaluate(condition)
            self.may_hold, self.must_hold = self.may_hold & (high > 0), self.must_hold & (low > 0)
            if condition.operation == "less":
                a, b = condition.operands
                self._clamp(a, -np.inf, evaluate(b)[1] - 1)
                self._clamp(b, evaluate(a)[0] + 1, np.inf)

    def _clamp(self, formula: Symbol, low: Any, high: Any) -> None:
        # One unknown stands for all of its range, so what holds of it here need not elsewhere.
        if not formula.leaves or formula.has("unknown"):
            return
        before = self._clamps.get(formula, (low, high))
        self._clamps[formula] = np.maximum(before[0], low), np.minimum(before[1], high)
        if formula.operation == "add" and not formula.fits:  # as `a <= b` is `a < b + 1`
            other = formula.operands[1]
            if other.operation == "constant":
                self._clamp(formula.operands[0], low - other.value, high - other.value)

    def evaluation(self) -> Evaluation:
        """Of formulas where the conditions hold."""
        return Evaluation(self._boxes, self._clamps)
