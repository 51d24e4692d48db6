"""Faults that put results in the wrong place, or nowhere."""

from collections.abc import Sequence

import numpy as np

from largetensor.engine.verify.causes.evidence import Evidence, bits, word_sizes
from largetensor.model.quantities import format_count

_MOST_LOST_WRITES = 4096
_LONGEST_BLOCK = 2**22


def wrapped_writes(e: Evidence) -> str | None:
    for modulus, name in sorted(e.moduli.items(), reverse=True):
        head = e.damaged & (e.places < modulus)
        if modulus >= e.size or not head.any() or not e.untouched[e.damaged & ~head].all():
            continue
        if not e.untouched[e.places >= modulus + min(e.row, _LONGEST_BLOCK)].all():
            continue  # writes did arrive there
        explained = np.zeros(head.sum(), bool)
        for shift in range(modulus, e.size, modulus)[-64:]:
            origins = e.places[head] + shift
            wanted = e.expected.at_flat(np.minimum(origins, e.size - 1))
            explained |= (origins < e.size) & e.comparison.accepts(e.got[head], wanted)
        if explained.all() and (e.damaged & ~head).any():
            return f"writes wrap at {name}"
    return None


def _unwritten_tail(e: Evidence) -> str:
    def starts_at(offset: int) -> bool:
        near = 0 <= e.first - offset < max(e.row, 64)
        return near and bool(e.untouched[e.places >= offset].all())

    for limit in word_sizes(e.limits):
        for length, row in ((e.size, 1), (e.size // e.row, e.row)):
            kept = length % limit * row
            if length > limit and starts_at(kept):
                return (
                    f"length truncated to {bits(limit)} bits: output never written past "
                    f"{kept:,} elements, since {length:,} wraps at {format_count(limit)}"
                )
            if length % limit >= limit // 2 and starts_at(0):
                return (
                    f"output never written: its length, {length:,}, is negative when truncated "
                    f"to a signed {bits(limit)}-bit integer"
                )
    for modulus, name in e.moduli.items():
        if starts_at(modulus) or starts_at(modulus - 1) or starts_at(modulus - modulus % e.row):
            return f"output never written past {name}"
    if e.first and e.size - e.first <= min(_LONGEST_BLOCK, e.size // 8):
        return f"last block dropped: the last {e.size - e.first:,} elements were never written"
    return f"output never written past {e.first:,} elements" if e.first else "output never written"


def truncated_shape(shape: Sequence[int], expected: Sequence[int], limits: Sequence[int]) -> str:
    for limit in word_sizes(limits):
        for got, wanted in zip(shape, expected, strict=False):
            if wanted > limit and got == wanted % limit:
                return f"length truncated to {bits(limit)} bits: {wanted:,} became {got:,}"
    return ""


def missing_writes(e: Evidence) -> str | None:
    if not e.untouched[e.damaged].all():
        return None
    count, was_input = e.comparison.damage.count, bool(e.origin and e.origin.before)
    mostly_untouched = 2 * (e.untouched & ~e.damaged).sum() > len(e.places)
    if count <= _MOST_LOST_WRITES and mostly_untouched:
        held = "its old value" if was_input else "zero"
        which = "an element that was" if count == 1 else f"each of {count:,} elements that were"
        return f"lost write: {which} never written still holds {held}"
    is_blank = was_input or e.comparison.damage.unwritten.count == count
    if e.untouched[e.places >= e.first].all() and is_blank:
        return _unwritten_tail(e)
    if e.comparison.blank and e.comparison.damage.unwritten.count == count:
        return f"lost write: {count:,} of the elements never written"
    return None
