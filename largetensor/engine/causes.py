"""Names what went wrong, when a known fault reproduces the damaged output at every sample."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from largetensor.backends import viewed
from largetensor.engine.comparison import Comparison, holds_only
from largetensor.model import faults
from largetensor.model.dtypes import Array, is_integer
from largetensor.model.laws import elementwise
from largetensor.model.nesting import leaves, replaced
from largetensor.model.quantities import format_count
from largetensor.model.tensor import Tensor, TooCostly, cell_limit
from largetensor.model.virtual import Virtual

_FLOAT32_INTEGERS = 2**24
_MOST_LOST_WRITES = 4096
_LONGEST_BLOCK = 2**22
_MOST_CELLS = 2**23

Fault = Callable[[Tensor], Tensor]


class Origin(NamedTuple):
    """Where an output came from."""

    inputs: Sequence[Any]
    expect: Callable[[Sequence[Any]], Any]  # this output's expectation, from any inputs
    before: Tensor | None  # what it held, if it was an input


def _bits(limit: int) -> int:
    return limit.bit_length() - 1


def _moduli(limits: Sequence[int], itemsize: int) -> dict[int, str]:
    """Element counts at which an offset in elements, or in bytes, wraps."""
    named = {limit // itemsize: f"{format_count(limit)} bytes" for limit in limits if itemsize > 1}
    for limit in limits:
        in_bytes = f" ({named[limit]})" if limit in named else ""
        named[limit] = f"{format_count(limit)} elements{in_bytes}"
    return named


class _Evidence:
    def __init__(self, comparison: Comparison, limits: Sequence[int], origin: Origin | None) -> None:
        self.comparison, self.limits, self.origin = comparison, limits, origin
        self.expected = expected = comparison.expected
        self.size, self.first = expected.size, comparison.damage.edges[0]
        self.row = self.size // expected.shape[0] if expected.ndim > 1 else 1
        self.moduli = _moduli(limits, comparison.layout.array.itemsize)
        near = [edge + step for edge in (0, self.first, self.size, *self.moduli) for step in range(-8, 8)]
        spread = np.random.default_rng(0).integers(0, self.size, 256)
        places = np.unique([*comparison.damage.samples, *comparison.damage.edges, *near, *spread])
        self.places = places[(places >= 0) & (places < self.size)]
        self.got, self.wanted = comparison.layout.at(self.places), expected.at_flat(self.places)
        self.damaged = ~comparison.accepts(self.got, self.wanted)
        if origin and origin.before:
            self.untouched = self.got == comparison.layout.aligned(origin.before).at_flat(self.places)
        else:
            self.untouched = holds_only(self.got, comparison.blank) | (self.got == 0)

    def shows(self, values: Array) -> bool:
        return bool(self.comparison.accepts(self.got, values).all())


def _wrapped_writes(e: _Evidence) -> str | None:
    for modulus, name in sorted(e.moduli.items(), reverse=True):
        head = e.damaged & (e.places < modulus)
        if modulus >= e.size or not head.any() or not e.untouched[e.damaged & ~head].all():
            continue
        explained = np.zeros(head.sum(), bool)
        for shift in range(modulus, e.size, modulus)[-64:]:
            origins = e.places[head] + shift
            wanted = e.expected.at_flat(np.minimum(origins, e.size - 1))
            explained |= (origins < e.size) & e.comparison.accepts(e.got[head], wanted)
        if explained.all() and (e.damaged & ~head).any():
            return f"writes wrap at {name}"
    return None


def _unwritten_tail(e: _Evidence) -> str:
    def starts_at(offset: int) -> bool:
        near = 0 <= e.first - offset < max(e.row, 64)
        return near and bool(e.untouched[e.places >= offset].all())

    for limit in (limit for limit in e.limits[::-1] if limit & (limit - 1) == 0):
        for length, row in ((e.size, 1), (e.size // e.row, e.row)):
            kept = length % limit * row
            if length > limit and 2 * limit not in e.limits and starts_at(kept):
                return (
                    f"length truncated to {_bits(limit)} bits: output never written past "
                    f"{kept:,} elements, which is what {length:,} leaves modulo {format_count(limit)}"
                )
            if limit <= length < 2 * limit and 2 * limit in e.limits and starts_at(0):
                return (
                    f"output never written: its length, {length:,}, is negative when truncated "
                    f"to a signed {_bits(2 * limit)}-bit integer"
                )
    for modulus, name in e.moduli.items():
        if starts_at(modulus) or starts_at(modulus - 1) or starts_at(modulus - modulus % e.row):
            return f"output never written past {name}"
    if e.first and e.size - e.first <= min(_LONGEST_BLOCK, e.size // 8):
        return f"last block dropped: the last {e.size - e.first:,} elements were never written"
    return f"output never written past {e.first:,} elements" if e.first else "output never written"


def _missing_writes(e: _Evidence) -> str | None:
    if not e.untouched[e.damaged].all():
        return None
    count, was_input = e.comparison.damage.count, bool(e.origin and e.origin.before)
    mostly_untouched = 2 * (e.untouched & ~e.damaged).sum() > len(e.places)
    if count <= _MOST_LOST_WRITES and mostly_untouched:
        held = "its old value" if was_input else "zero"
        which = "an element that was" if count == 1 else f"each of {count:,} elements that were"
        return f"lost write: {which} never written still holds {held}"
    is_blank = was_input or e.comparison.damage.unwritten.count == count
    if e.untouched[e.places >= e.first].all() and (is_blank or count > 64):
        return _unwritten_tail(e)
    if e.comparison.blank and e.comparison.damage.unwritten.count == count:
        return f"lost write: {count:,} of the elements never written"
    return None


def _narrow(values: Array, limit: int, signed: bool) -> Array:
    shift = limit // 2 if signed else 0
    return (values.astype(np.int64) + shift) % limit - shift


def _word_sizes(limits: Sequence[int]) -> list[int]:
    return [limit for limit in limits if limit in (2**16, 2**32) or 2 * limit not in limits]


def _narrow_results(e: _Evidence) -> Iterator[str]:
    if not is_integer(e.wanted.dtype):
        return
    for limit in _word_sizes(e.limits):
        if any(e.shows(_narrow(e.wanted, limit, signed)) for signed in (True, False)):
            yield (
                f"returned index or count truncated to {_bits(limit)} bits: it wraps as a "
                f"{_bits(limit)}-bit integer does"
            )
            return
    if e.shows(faults.through_float32(e.wanted)):
        yield "index passed through float32"


def _stalled_total(e: _Evidence, largest_input: int) -> Iterator[str]:
    """A float total stops at the power of two whose spacing its addends no longer reach."""
    if e.got.dtype not in (np.float16, np.float32):
        return
    exact, terms = 2 ** (np.finfo(e.got.dtype).nmant + 1), largest_input // e.size
    got, wanted = (np.abs(each[e.damaged]).astype(np.float64) for each in (e.got, e.wanted))
    if terms > exact and ((got > 0) & (got < wanted)).all():
        for total in (got, got * terms):
            if (np.abs(total / 2 ** np.round(np.log2(total)) - 1) < 4 / exact).all():
                yield (
                    f"{e.got.dtype} total stalls at {format_count(exact)} times its addends: "
                    f"the running sum stopped growing at {total[0]:.6g}"
                )
                return


def _read_faults(e: _Evidence, tensors: Sequence[Tensor]) -> Iterator[tuple[str, str, Fault]]:
    """Each with its family: those of one family explain the same thing in more or less detail."""
    for tensor in tensors:
        row = tensor.size // tensor.shape[0]
        for modulus, name in _moduli(e.limits, tensor.dtype.itemsize).items():
            if modulus >= tensor.size:
                continue
            wrap = f"reads wrap at {name}"
            yield wrap, wrap, lambda t, m=modulus: faults.wrapped(t, m) if t.size > m else t
            if modulus % row:
                by_row = f"{wrap}: the row offset (row * stride) overflows"
                yield wrap, by_row, lambda t, m=modulus, r=row: faults.wrapped(t, m, r) if t.size > m else t
        for limit in (limit for limit in e.limits if limit < tensor.size):
            kept, size = tensor.size % limit, tensor.size
            names = {limit: f"input never read past {format_count(limit)} elements"}
            if limit in _word_sizes(e.limits):
                names[kept] = f"length truncated to {_bits(limit)} bits: only the first {kept:,} elements are read"
            else:
                names[0] = f"input never read: its length is negative when truncated to a signed {_bits(2 * limit)}-bit integer"
            for count, name in names.items():
                yield name, name, lambda t, k=count, s=size: faults.without_tail(t, k) if t.size == s else t
    rounded = "index passed through float32"
    yield rounded, rounded, lambda t: faults.read_through_float32(t) if t.size > _FLOAT32_INTEGERS else t
    longest = max(max(tensor.shape) for tensor in tensors)
    yield rounded, rounded, _on_indices(lambda i: np.minimum(faults.through_float32(i), longest - 1))
    for limit in _word_sizes(e.limits):
        name = f"reads wrap at {format_count(limit)} elements"
        yield name, f"{name}: indices truncated to {_bits(limit)} bits", _on_indices(lambda i, m=limit: i % m)


def _on_indices(change: Callable[[Array], Array]) -> Fault:
    def fault(tensor: Tensor) -> Tensor:
        if tensor.dtype != np.int64 or tensor.size > _FLOAT32_INTEGERS:
            return tensor
        return elementwise.apply(change, tensor)

    return fault


def _faulty_reads(e: _Evidence, origin: Origin, tensors: Sequence[Tensor]) -> Iterator[str]:
    def outcome(fault: Fault, only: Tensor | None) -> Array | None:
        def misread(leaf: Any) -> Any:
            if not isinstance(leaf, Virtual) or only not in (None, leaf.tensor.root):
                return leaf
            return viewed(leaf.tensor, lambda root: Virtual(fault(root)))

        # `expect` is the user's code, and owes nothing to inputs that it was not written for.
        with contextlib.suppress(TooCostly, Exception), cell_limit(_MOST_CELLS):
            expected = origin.expect(replaced(origin.inputs, misread))
            tensor = expected.tensor if isinstance(expected, Virtual) else Tensor.from_array(expected)
            if tensor.shape == e.comparison.shape:
                return e.comparison.layout.aligned(tensor).at_flat(e.places)
        return None

    confirmed = set()
    for family, name, fault in _read_faults(e, tensors):
        for only in (None, *tensors) if len(tensors) > 1 else (None,):
            if family not in confirmed and (values := outcome(fault, only)) is not None:
                if e.shows(values):
                    confirmed.add(family)
                    yield name


def find_cause(comparison: Comparison, limits: Sequence[int], origin: Origin | None = None) -> str:
    """Empty when no known fault fits."""
    e = _Evidence(comparison, limits, origin)
    if cause := _wrapped_writes(e):
        return cause
    missing = _missing_writes(e)
    if missing and comparison.blank and comparison.damage.unwritten.count:
        return missing
    found = list(_narrow_results(e))
    inputs = [each for each in leaves(origin.inputs if origin else ()) if isinstance(each, Virtual)]
    roots = dict.fromkeys(each.tensor.root for each in inputs)
    tensors = [root for root in roots if root.ndim and root.size and not root.uninitialised]
    # Zeros are what a kernel that reads nothing would write too; the simpler story wins.
    if origin and tensors and not missing:
        found += _stalled_total(e, max(math.prod(each.shape) for each in inputs))
        found += _faulty_reads(e, origin, tensors)
    found = list(dict.fromkeys(found)) or ([missing] if missing else [])
    return ("one of: " if len(found) > 1 else "") + "; or ".join(found)
