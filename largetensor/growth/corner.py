"""A large example cut down, since experiments copy its arrays many times."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping

import numpy as np

from largetensor.growth.example import Example, ExampleArray
from largetensor.growth.recipe import Recipe
from largetensor.growth.ties import NEAR, SAME
from largetensor.model.dtypes import is_integer
from largetensor.model.quantities import MIB

_LARGE_EXAMPLE = 4 * MIB
_CORNER_ELEMENTS = 2**17
_LEAST_LENGTH, _ALIGNMENT = 32, 16
_WORTH_CUTTING = 4  # times fewer bytes


def _lengths_to_cut(example: Example) -> list[int]:
    """From the longest. Those of rows come last, since a compiled kernel may assume its own."""
    shapes = [each.shape for each in example.arrays if each.shape]
    widths = {shape[-1] for shape in shapes}
    return sorted(set(itertools.chain(*shapes)), key=lambda n: (n in widths, -n))


def _reaches(example: Example) -> Iterator[int]:
    """Numbers, and the largest values of what may be indices."""
    yield from (abs(int(each)) for each in example.numbers)
    for values in (each.values for each in example.arrays):
        if is_integer(values.dtype) and values.itemsize >= 4 and values.size:
            yield int(values.max()) + 1


def _shorter_lengths(example: Example) -> dict[int, int]:
    """Each is as aligned as it was, and like no other. One that a number may refer to stays."""
    lengths, reaches = _lengths_to_cut(example), list(_reaches(example))
    found: dict[int, int] = {}
    for length in lengths:
        shapes = (each.shape for each in example.arrays if length in each.shape)
        size = max(math.prod(found.get(n, n) for n in shape) for shape in shapes)
        least = max(_LEAST_LENGTH, length * _CORNER_ELEMENTS // max(1, size))
        unit, taken = math.gcd(length, _ALIGNMENT), [*lengths, *found.values(), *reaches]
        aligned = itertools.count(unit * (least // unit | 1), 2 * unit)
        short = next(n for n in aligned if all(abs(n - other) > NEAR for other in taken))
        own = (n for n in reaches if n >= short and (n == length or n not in lengths))
        is_meant = any(n <= length + NEAR or n % length == 0 for n in own)
        if 2 * short <= length and not is_meant:
            found[length] = short
    return found


def _cut(array: ExampleArray, lengths: Mapping[int, int]) -> ExampleArray:
    """From all along each axis, so that its values are typical."""
    if not lengths.keys() & set(array.shape):
        return array
    kept = (np.linspace(0, n - 1, lengths.get(n, n), dtype=np.int64) for n in array.shape)
    return dataclasses.replace(array, values=array.values[np.ix_(*kept)])


def corner_of(example: Example) -> Example | None:
    """None if the example is small enough, or cannot be made so."""
    if example.nbytes < _LARGE_EXAMPLE:
        return None
    lengths = _shorter_lengths(example)
    corner = dataclasses.replace(example, arrays=tuple(_cut(a, lengths) for a in example.arrays))
    return corner if _WORTH_CUTTING * corner.nbytes <= example.nbytes else None


def holds_for_the_whole(recipe: Recipe) -> bool:
    """Cutting may have made another relation between lengths, or spoilt an oracle."""
    ties = recipe.ties
    relations = {*(relation for _, relation in ties.axes.values()), *ties.numbers.values()}
    holds_lengths = bool(ties.offsets or ties.shapes or ties.pointers)
    return recipe.has_oracle and relations == {SAME} and not holds_lengths
