"""A test for GPUs, or a training step, has a large batch. A corner of it is example enough."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from largetensor.scan.recorder.signatures import arrays_in

_LARGE_ELEMENTS = 2**18
_LEAST_ROWS, _LEAST_ELEMENTS = 3, 2**10
_MOST_BYTES = 2**28  # a call's arrays are made again for the experiments, in real memory


class Cut(NamedTuple):
    lengths: dict[int, int]  # what becomes of each
    shapes: list[list[int]]  # of the call's own arrays, the first one first. A layer's stay.

    def of(self, shape: Sequence[int]) -> tuple[int, ...]:
        is_own = list(shape) in self.shapes
        return tuple(self.lengths.get(each, each) if is_own else each for each in shape)


def _integers(part: Any) -> Iterator[int]:
    if isinstance(part, int):
        yield part
    elif isinstance(part, list) and part[:1] != ["object"]:
        for each in part:
            yield from _integers(each)


def _shapes(signature: Any) -> list[list[int]]:
    return [each["shape"] for each in arrays_in(signature) if each["shape"]]


def _cut(signature: Any, lengths: Sequence[int], least: int) -> Cut | None:
    """It spares a length that a number may refer to, and one that is also a row's."""
    shapes, numbers = _shapes(signature), [each for each in _integers(signature) if each > 0]
    taken, kept = {each for shape in shapes for each in shape}, {}
    for length in dict.fromkeys(lengths):
        # Axes of equal length would seem to belong together.
        short = next((each for each in range(least, length // 2 + 1) if each not in taken), None)
        is_width = len(shapes[0]) > 1 and length == shapes[0][-1]
        if short and not is_width and all(number % length for number in numbers):
            kept[length] = short
            taken.add(short)
    return Cut(kept, shapes) if kept else None


def batch_cut(signature: Any) -> Cut | None:
    """Of a large call's first axis. The signature is JSON."""
    shapes = _shapes(signature)
    length, *row = shapes[0]
    is_large = any(math.prod(each) >= _LARGE_ELEMENTS for each in shapes if each[0] == length)
    if not is_large or any(length in each[1:] for each in shapes):
        return None
    return _cut(signature, [length], max(_LEAST_ROWS, _LEAST_ELEMENTS // math.prod(row)))


def rows_cut(signature: Any) -> Cut | None:
    """Of all axes but the last, for an interpreter: it takes milliseconds for each row."""
    return _cut(signature, _shapes(signature)[0][:-1], 2)


def fits(signature: Any, cut: Cut | None = None) -> bool:
    """In memory. Integers count in full, since they are saved so."""
    total = 0
    for each in arrays_in(signature, in_objects=True):
        is_sampled = "float" in each["dtype"] and each["library"] in ("numpy", "torch")
        shape = cut.of(each["shape"]) if cut and is_sampled else each["shape"]
        total += math.prod(shape) * each["itemsize"]
    return total <= _MOST_BYTES
