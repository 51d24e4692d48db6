"""What a kernel template says: its C, its tensors, and what it should compute.

In the C, every integer that grows with the tensors is an `int64_t` that passes through its role,
as in `start = product(r * width)`. The twin drops the roles. A mutant narrows one of them and
widens the result again, so C's promotions play no part.

The C may use the names of `prelude.h`, the inputs by name, `out`, the first input's `size` and
`axes`, `thread` and `threads`, and these types: `T` for the elements, `F` for arithmetic on floats,
and `A` for a total.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

N = -1  # the large axis
Shape = tuple[int, ...]


def resolved(shape: Shape, n: Any) -> tuple[Any, ...]:
    return tuple(n if length == N else length for length in shape)


def total_dtype(dtype: np.dtype) -> np.dtype:
    """That of NumPy's sum, but for float16, which would overflow."""
    return np.dtype("float32") if dtype == "float16" else np.zeros(1, dtype).sum().dtype


def total(x: Any, axis: Any = None) -> Any:
    """The sum of an array or a virtual tensor, as a kernel with a total in `A` gives it."""
    if x.dtype.kind != "f":
        return x.sum(axis=axis)
    return x.astype("float64").sum(axis=axis).astype(total_dtype(x.dtype))


def widened(x: Any) -> Any:
    """As `F`."""
    return x.astype("float32") if x.dtype == "float16" else x


@dataclass(frozen=True)
class Input:
    shape: Shape = (N,)
    dtype: str | None = None  # None is the kernel's
    labels: int | None = None  # the values are below this
    is_index: bool = False  # the values are distinct places along N


@dataclass(frozen=True)
class Output:
    shape: Shape | None = None  # None is the first input's
    dtype: str | None = None  # None is the kernel's, and "total" that of its sum
    is_zeroed: bool = False  # the kernel adds to it
    is_passed: bool = False  # the caller allocates it
    is_trimmed: bool = False  # the kernel returns how much of it counts


@dataclass(frozen=True)
class Template:
    name: str
    dtypes: str
    body: str
    numpy: Callable[..., Any]
    inputs: dict[str, Input] = field(default_factory=lambda: {"x": Input()})
    output: Output | None = Output()  # None: the first input is changed in place
    axes: str = ""
    threads: int = 1
    reads_nan: bool = False
    most_bits: int = 32
    # The ways in which an author could have it judged. "expect" passes `closed_form`, or else
    # `numpy`; "rows" passes nothing; any other word is for `combine`.
    judges: str = "expect rows"
    closed_form: Callable[..., Any] | None = None
