"""Where a tensor differs from its expectation, in bounded space."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from largetensor.model.dtypes import Array

_MOST_RANGES = 32
_MOST_SAMPLES = 1024
_SAMPLES_PER_BLOCK = 16
# Wrong data agrees with the right data here and there; that does not end a stretch of damage.
_BRIDGED_GAP = 64
_WORD = 32  # elements; so few that no longer gap lies within two words


@dataclass
class Extent:
    """An exact count of elements, and ranges that enclose them."""

    count: int = 0
    ranges: list[tuple[int, int]] = field(default_factory=list)

    @staticmethod
    def of(places: Array) -> Extent:
        return Extent._enclosing(places.size, places, places)

    @staticmethod
    def of_mask(mask: Array) -> Extent:
        """The same as of its true places, and quicker where those are many."""
        if not (count := np.count_nonzero(mask)):
            return Extent()
        words = np.append(mask, np.zeros(-mask.size % _WORD, bool)).reshape(-1, _WORD)
        is_damaged = np.packbits(words).view(np.uint32) != 0
        edges = np.flatnonzero(np.diff(is_damaged, prepend=False, append=False))
        first, last = edges[::2], edges[1::2] - 1
        firsts = first * _WORD + words[first].argmax(axis=1)
        lasts = (last + 1) * _WORD - 1 - words[last, ::-1].argmax(axis=1)
        return Extent._enclosing(int(count), firsts, lasts)

    @staticmethod
    def _enclosing(count: int, firsts: Array, lasts: Array) -> Extent:
        if not count:
            return Extent()
        gaps = firsts[1:] - lasts[:-1]
        breaks = np.flatnonzero(gaps > _BRIDGED_GAP)
        breaks = np.sort(breaks[np.argsort(gaps[breaks])[-_MOST_RANGES + 1 :]])
        starts, stops = firsts[np.append(0, breaks + 1)], lasts[np.append(breaks, -1)] + 1
        return Extent(count, list(zip(starts.tolist(), stops.tolist(), strict=True)))

    def add(self, later: Extent, shift: int, times: int, period: int) -> None:
        if not later.count:
            return
        self.count += later.count * times
        ranges = later.ranges
        if times > 1:
            ranges = [(ranges[0][0], ranges[-1][1] + (times - 1) * period)]
        for start, stop in ((start + shift, stop + shift) for start, stop in ranges):
            if self.ranges and start - self.ranges[-1][1] < _BRIDGED_GAP:
                start = self.ranges.pop()[0]
            self.ranges.append((start, stop))
            if len(self.ranges) > _MOST_RANGES:
                i = min(
                    range(_MOST_RANGES), key=lambda i: self.ranges[i + 1][0] - self.ranges[i][1]
                )
                self.ranges[i : i + 2] = [(self.ranges[i][0], self.ranges[i + 1][1])]


class Worst(NamedTuple):
    """The element that is furthest beyond its bound. These order by badness."""

    ratio: float  # infinite where the bound is zero
    error: float
    bound: float
    offset: int

    @staticmethod
    def among(offsets: Array, errors: Array, bounds: Array) -> Worst:
        with np.errstate(all="ignore"):
            ratios = np.where(bounds > 0, errors / bounds, np.inf)
        i = np.argmax(np.where(ratios == ratios.max(), errors, -1))
        return Worst(float(ratios[i]), float(errors[i]), float(bounds[i]), int(offsets[i]))


def _samples(places: Array) -> list[int]:
    return list(places[:: max(1, places.size // _SAMPLES_PER_BLOCK)].tolist())


@dataclass
class Damage:
    wrong: Extent = field(default_factory=Extent)
    unwritten: Extent = field(default_factory=Extent)
    samples: list[int] = field(default_factory=list)  # damaged offsets, the first among them
    worst: Worst | None = None  # of the elements that were written
    _sampled_every: int = 1
    _additions: int = 0

    @staticmethod
    def of(places: Array, blank: Array) -> Damage:
        """From the damaged offsets, in order, and which of them were never written."""
        return Damage(Extent.of(places[~blank]), Extent.of(places[blank]), _samples(places))

    @staticmethod
    def of_masks(damaged: Array, blank: Array, some_places: Array) -> Damage:
        wrong, unwritten = Extent.of_mask(damaged & ~blank), Extent.of_mask(damaged & blank)
        return Damage(wrong, unwritten, _samples(some_places))

    @property
    def count(self) -> int:
        return self.wrong.count + self.unwritten.count

    @property
    def edges(self) -> list[int]:
        """The first and the last damaged offset of every range."""
        ranges = self.wrong.ranges + self.unwritten.ranges
        return sorted(edge for start, stop in ranges for edge in (start, stop - 1))

    def add(self, later: Damage, shift: int = 0, times: int = 1, period: int = 0) -> None:
        """Appends damage that lies `shift` further on, and recurs `times` times."""
        if not later.count or times < 1:
            return
        self.wrong.add(later.wrong, shift, times, period)
        self.unwritten.add(later.unwritten, shift, times, period)
        if later.worst and (self.worst is None or later.worst[:2] > self.worst[:2]):
            self.worst = later.worst._replace(offset=later.worst.offset + shift)
        if self._additions % self._sampled_every == 0:
            middle = shift + times // 2 * period
            self.samples += [offset + middle for offset in later.samples]
        self._additions += 1
        if len(self.samples) > _MOST_SAMPLES:
            self.samples = self.samples[::2]
            self._sampled_every *= 2
