"""A test for GPUs, or a training step, has a large batch. A few rows of it are example enough."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from largetensor.scan.recorder.signatures import arrays_in

_LARGE_ELEMENTS = 2**18
_LEAST_ROWS, _LEAST_ELEMENTS = 3, 2**10
_MOST_BYTES = 2**28  # a call's arrays are made again for the experiments, in real memory


class Cut(NamedTuple):
    length: int  # of the first axis of the first array, and of those that are cut with it
    kept: int
    shapes: list[list[int]]  # of those arrays


def _integers(part: Any) -> Iterator[int]:
    if isinstance(part, int):
        yield part
    elif isinstance(part, list) and part[:1] != ["object"]:
        for each in part:
            yield from _integers(each)


def cut_of(signature: Any) -> Cut | None:
    """Of a signature as JSON. None if the call is small, or may depend on its batch's length."""
    arrays = [each for each in arrays_in(signature) if each["shape"]]
    length, *row = arrays[0]["shape"]
    batched = [each for each in arrays if each["shape"][0] == length]
    if max(math.prod(each["shape"]) for each in batched) < _LARGE_ELEMENTS:
        return None
    kept = max(_LEAST_ROWS, _LEAST_ELEMENTS // math.prod(row))
    # Axes of equal length would seem to belong together.
    while any(kept in each["shape"] for each in arrays):
        kept += 1
    is_named = any(number > 0 and number % length == 0 for number in _integers(signature))
    is_ambiguous = any(length in each["shape"][1:] for each in arrays)
    orders = (each["layout"] for each in batched if each["layout"].startswith("order"))
    is_outermost = all(order.startswith("order 0") for order in orders)
    if 2 * kept > length or is_named or is_ambiguous or not is_outermost:
        return None
    return Cut(length, kept, [each["shape"] for each in batched])


def fits(signature: Any, cut: Cut | None = None) -> bool:
    """In memory. Integers count in full, since they are saved so."""
    total = 0.0
    for each in arrays_in(signature, in_objects=True):
        size = math.prod(each["shape"]) * each["itemsize"]
        is_sampled = "float" in each["dtype"] and each["library"] in ("numpy", "torch")
        if cut and is_sampled and each["shape"] in cut.shapes:
            size *= cut.kept / cut.length
        total += size
    return total <= _MOST_BYTES
