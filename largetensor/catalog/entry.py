"""The record that declares a case once, for every backend, tier, dtype and boundary."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from largetensor.backends.operator_call import OperatorCall
from largetensor.model.dtypes import DTYPES

NUMBERS = tuple(name for name in DTYPES if name != "bool")
REALS = tuple(name for name in DTYPES if "complex" not in name)
INTEGERS = tuple(name for name in DTYPES if "int" in name)


@dataclass(frozen=True)
class Entry:
    op: str
    variant: str
    inputs: Callable[[str], tuple[Any, ...]]  # from a dtype; they hold N
    call: Callable[..., Any]  # takes the backend's operators, then the inputs
    expect: Callable[..., Any]
    dtype: str = "int8"
    dtypes: Sequence[str] = DTYPES
    rounds: bool = False  # it does float arithmetic, so the dtype's tolerance applies
    mutates: Sequence[int] = ()
    classic_n: int | None = None  # a well-known size past 2^32, run in place of that boundary

    def kernel(self, backend: str) -> Callable[..., Any]:
        return OperatorCall(self.call, backend)
