"""`N`, the large axis, and whatever else waits for it to be chosen."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from largetensor.model.errors import UsageError

_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv}


def _arithmetic(
    sign: str, reflected: bool = False
) -> Callable[[SizeExpression, Any], SizeExpression]:
    def method(self: SizeExpression, other: Any) -> SizeExpression:
        if not isinstance(other, SizeExpression | numbers.Integral):
            return NotImplemented
        other = other if isinstance(other, SizeExpression) else int(other)
        return SizeExpression((other, sign, self) if reflected else (self, sign, other))

    return method


@dataclass(frozen=True, repr=False)
class SizeExpression:
    """An integer expression in N."""

    expression: tuple[SizeExpression | int, str, SizeExpression | int] | None = None

    __add__, __radd__ = _arithmetic("+"), _arithmetic("+", reflected=True)
    __sub__, __rsub__ = _arithmetic("-"), _arithmetic("-", reflected=True)
    __mul__, __rmul__ = _arithmetic("*"), _arithmetic("*", reflected=True)
    __floordiv__, __rfloordiv__ = _arithmetic("//"), _arithmetic("//", reflected=True)

    def __neg__(self) -> SizeExpression:
        return 0 - self

    def __index__(self) -> NoReturn:
        raise TypeError(
            f"{self!r} has no value yet: lt.check chooses N. Pass it as an argument, or compute "
            "with it inside lt.derived(lambda n: ...)"
        )

    def at(self, n: int) -> int:
        if self.expression is None:
            return n
        left, sign, right = self.expression
        operands = (
            each.at(n) if isinstance(each, SizeExpression) else each for each in (left, right)
        )
        return int(_OPERATORS[sign](*operands))

    def __repr__(self) -> str:
        return "N" if self.expression is None else "({} {} {})".format(*self.expression)


N = SizeExpression()


@dataclass(frozen=True)
class Derived:
    function: Callable[[int], Any]


def derived(fn: Callable[[int], Any]) -> Derived:
    """An argument that is computed from the chosen size, as `fn(n)`.

    >>> import largetensor as lt
    >>> x, half = lt.virtual((lt.N,), "int8"), lt.derived(lambda n: n // 2)
    >>> def tail(x, start):
    ...     return x[start:]
    >>> print(lt.check(tail, x, half, expect=tail, boundaries=[2**12]).verdict)
    passed
    """
    if not callable(fn):
        raise TypeError(f"lt.derived takes a function of n, not {fn!r}")
    return Derived(fn)


@dataclass(frozen=True)
class Under:
    elements: int


def under(elements: int) -> Under:
    """The boundary at which every tensor stays just below this many elements.

    >>> import largetensor as lt
    >>> outcome = lt.check(abs, lt.virtual((lt.N,), "int8"), boundaries=[lt.under(2**12)])
    >>> [size.n for size in outcome.large_sizes]
    [4095]
    """
    return Under(positive_integer(elements, "a boundary"))


def positive_integer(value: Any, what: str) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        raise UsageError(f"{what} must be a whole number above zero, not {value!r}")
    return int(value)
