"""The seeded integers behind every pattern, laid out so that no wrap or lost tail can hide.

With t the flat offset modulo the period, an ordinary element holds `body[t]`. The body's values
are distinct, so offsets a power of two apart never agree. A marked element takes its value from a
band of larger magnitudes instead. Body and bands each sum to zero, and so does every period of
every lane. The last two indices of an axis have opposite signs and magnitudes that differ from
lane to lane, which gives each row its own maximum, minimum and sum.
"""

import functools
import itertools
import random
from collections.abc import Iterable
from typing import NamedTuple, TypeVar

import numpy as np

from largetensor.model.dtypes import Array

# From 2, a size may change the values, and says how. Without changes they are those of 1.
PATTERN_VERSION = 2
PATTERN_VERSIONS = (1, PATTERN_VERSION)  # whose inputs can be built again
LEVELS = 4  # the body and three bands
PLAIN, LAST, BEFORE_LAST = range(3)

_T = TypeVar("_T")


class Palette(NamedTuple):
    table: Array  # by level, by place in the tail, by t
    ends: Array  # the last two elements of the tensor: its minimum, then its maximum


def generator(seed: int, purpose: str) -> random.Random:
    """Only its `random()` is used, since Python keeps that sequence the same in every version."""
    return random.Random(f"largetensor 1 {purpose} {seed}")


def shuffled(values: Iterable[_T], rng: random.Random) -> list[_T]:
    return sorted(values, key=lambda _: rng.random())


def between(low: int, high: int, rng: random.Random) -> int:
    return low + (int(rng.random() * 2**53) * (high - low) >> 53)


def _body(period: int, rng: random.Random) -> list[int]:
    top = (period + 3) // 2
    small = between(1, (top + 1) // 2, rng)
    triple = [small, top - small, -top]
    pairs = [m * sign for m in range(1, top) if m not in triple for sign in (1, -1)]
    return shuffled(triple + pairs, rng)


def _band(period: int, low: int, rng: random.Random) -> list[int]:
    """Values that sum to zero, with distinct magnitudes among the `period + 2` from `low`."""
    magnitudes = np.arange(low, low + period + 2)
    while True:
        signs = np.array(shuffled([0, 0, *itertools.islice(itertools.cycle((1, -1)), period)], rng))
        while imbalance := int(signs @ magnitudes):
            changes = (signs[None, :] - signs[:, None]) * (
                magnitudes[:, None] - magnitudes[None, :]
            )
            i, j = divmod(int(np.abs(imbalance + changes).argmin()), len(signs))
            if abs(imbalance + changes[i, j]) >= abs(imbalance):
                break
            signs[[i, j]] = signs[[j, i]]
        else:
            return shuffled((signs * magnitudes)[signs != 0].tolist(), rng)


def _opposites(band: list[int]) -> list[int]:
    """For each value, the negative of another one with its sign."""
    partner: dict[int, int] = {}
    for group in ([v for v in band if v > 0], [v for v in band if v < 0]):
        partner.update(zip(group, group[1:] + group[:1], strict=True))
    return [-partner[value] for value in band]


@functools.lru_cache(maxsize=256)
def integer_palette(period: int, seed: int, purpose: str, spread: int = 1) -> Palette:
    """`spread` widens the body against the bands."""
    rng = generator(seed, purpose)
    body = [value * spread for value in _body(period, rng)]
    table, low = [[body] * 3], max(map(abs, body)) + 1
    for _ in range(1, LEVELS):
        band = _band(period, low, rng)
        table.append([band, band, _opposites(band)])
        low += period + 2
    return Palette(np.array(table), np.array([-low, low + 7]))


def float8_palette(period: int, seed: int, purpose: str, fraction_bits: int) -> Palette:
    """The integer palette's order, in values that so few bits hold and that still sum to zero."""
    rng, steps = generator(seed, purpose + " float8"), 2**fraction_bits

    def balanced(low: float, octaves: int) -> Array:
        triple = [low, 1.5 * low, -2.5 * low]
        held = (low * 2**e * (1 + i / steps) for e in range(octaves) for i in range(steps))
        others = shuffled((m for m in held if m not in map(abs, triple)), rng)
        pairs = list(itertools.islice(itertools.cycle(others), (period - 3) // 2))
        return np.sort([*triple, *pairs, *(-m for m in pairs)])

    ranks = integer_palette(period, seed, purpose).table.argsort().argsort()
    levels = [balanced(2**-5, 5), *(balanced(1, 3) for _ in range(1, LEVELS))]
    table = [values[each] for values, each in zip(levels, ranks, strict=True)]
    return Palette(np.array(table), np.array([-10.0, 12.0]))


def with_fractions(palette: Palette) -> tuple[Palette, int]:
    """The palette times a factor, with low bits in each lane's last value that no other has.

    Then no tail of a lane sums to zero, and no two rows of a period have the same sum.
    """
    ranks = np.argsort(np.argsort(palette.table[0, PLAIN]))
    period = len(ranks)
    offsets = np.sort(_body(period, generator(0, "fractions")))[ranks]
    factor = 1 << (period + 2).bit_length()
    table = palette.table * factor
    table[1:, LAST] += offsets
    return Palette(table, palette.ends * factor + [0, 1]), factor
