"""Faults in reading, confirmed by putting the misread inputs through the expectation."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from largetensor.engine.arguments import with_roots
from largetensor.engine.verify.causes.evidence import (
    MOST_SECONDS,
    Evidence,
    Origin,
    bits,
    moduli,
    word_sizes,
)
from largetensor.model import faults
from largetensor.model.dtypes import Array
from largetensor.model.laws import elementwise
from largetensor.model.nesting import leaves
from largetensor.model.quantities import format_count
from largetensor.model.tensor import Tensor, cell_limit
from largetensor.model.virtual import Virtual

_MOST_CELLS = 2**23
_TELLING = 1000
_ROUNDED = "index passed through float32"


class _Misreading(NamedTuple):
    family: str  # those of one family explain the same thing, in more or less detail
    detail: str
    apply: Callable[[Tensor], Tensor]


def _wrapped(modulus: int, row: int, tensor: Tensor) -> Tensor:
    return faults.wrapped(tensor, modulus, row) if tensor.size > modulus else tensor


def _cut_short(kept: int, size: int, tensor: Tensor) -> Tensor:
    return faults.without_tail(tensor, kept) if tensor.size == size else tensor


def _rounded_offsets(tensor: Tensor) -> Tensor:
    return faults.read_through_float32(tensor) if tensor.size > faults.FLOAT32_INTEGERS else tensor


def _changed_indices(change: Callable[..., Array], bound: int, tensor: Tensor) -> Tensor:
    is_indices = tensor.dtype == np.int64 and tensor.size <= faults.FLOAT32_INTEGERS
    return elementwise.apply(change, tensor, bound) if is_indices else tensor


def _rounded_within(indices: Array, length: int) -> Array:
    return np.minimum(faults.through_float32(indices), length - 1)


def _misreadings_of(tensor: Tensor, limits: Sequence[int]) -> Iterator[_Misreading]:
    size, row = tensor.size, tensor.size // tensor.shape[0]
    for modulus, name in sorted(moduli(limits, tensor.dtype.itemsize).items(), reverse=True):
        if modulus < size:
            yield _Misreading(f"reads wrap at {name}", "", partial(_wrapped, modulus, 1))
        if modulus < size and modulus % row:
            detail = ": the row offset (row * stride) overflows"
            yield _Misreading(f"reads wrap at {name}", detail, partial(_wrapped, modulus, row))
    for limit in (limit for limit in limits if limit < size):
        family = f"input never read past {format_count(limit)} elements"
        yield _Misreading(family, "", partial(_cut_short, limit, size))
    for limit in word_sizes(limits):
        family = f"length truncated to {bits(limit)} bits"
        for length, unit in ((size, 1), (tensor.shape[0], row)):
            if length > limit:
                kept = length % limit * unit
                detail = f": only the first {kept:,} elements are read"
                yield _Misreading(family, detail, partial(_cut_short, kept, size))
            if length % limit >= limit // 2:
                detail = ": it is negative, so nothing is read"
                yield _Misreading(family, detail, partial(_cut_short, 0, size))


def _misreadings(tensors: Sequence[Tensor], limits: Sequence[int]) -> Iterator[_Misreading]:
    for tensor in tensors:
        yield from _misreadings_of(tensor, limits)
    longest = max(max(tensor.shape) for tensor in tensors)
    yield _Misreading(_ROUNDED, "", _rounded_offsets)
    yield _Misreading(_ROUNDED, "", partial(_changed_indices, _rounded_within, longest))
    for limit in word_sizes(limits):
        yield _Misreading(
            f"reads wrap at {format_count(limit)} elements",
            f": indices truncated to {bits(limit)} bits",
            partial(_changed_indices, np.remainder, limit),
        )


def _explains(
    e: Evidence, origin: Origin, misreading: _Misreading, suspects: Sequence[Tensor]
) -> bool:
    """Whether the output is just what misreading these inputs would give."""
    # `expect` is the user's code, and owes nothing to inputs that it was not written for.
    with contextlib.suppress(Exception), cell_limit(_MOST_CELLS), np.errstate(all="ignore"):
        misread = {root: misreading.apply(root) for root in suspects}
        return e.would_come_of(with_roots(origin.inputs, misread))
    return False


def faulty_reads(e: Evidence, origin: Origin, tensors: Sequence[Tensor]) -> list[str]:
    roots = (each.tensor.root for each in leaves(origin.inputs) if isinstance(each, Virtual))
    suspects = [list(dict.fromkeys(roots))]  # all of them, and then each alone
    if len(tensors) > 1:
        suspects += [[each] for each in tensors]
    confirmed: dict[str, str] = {}
    deadline = time.monotonic() + MOST_SECONDS
    for each in _misreadings(tensors, e.limits):
        # Two faults can give one number, but hardly the same thousands of them.
        if (confirmed and e.comparison.damage.count > _TELLING) or time.monotonic() > deadline:
            break
        if each.family not in confirmed and any(_explains(e, origin, each, s) for s in suspects):
            confirmed[each.family] = each.family + each.detail
    return list(confirmed.values())
