"""Sets of addresses, as arrays of [start, stop) rows that are in order and do not touch."""

from collections.abc import Iterator, Sequence

import numpy as np

from largetensor.model.dtypes import Array

NONE = np.empty((0, 2), np.int64)
_BLOCK = 2**17


def span(array: Array) -> tuple[int, int]:
    """The addresses from the lowest element to the end of the highest."""
    reaches = [(n - 1) * s for n, s in zip(array.shape, array.strides, strict=True)]
    start = array.ctypes.data
    if not array.size:
        return start, start
    low, high = sum(min(0, r) for r in reaches), sum(max(0, r) for r in reaches)
    return start + low, start + high + array.itemsize


def union(sets: Sequence[Array]) -> Array:
    """Of rows that may be in any order, and overlap."""
    rows = np.concatenate([NONE, *sets])
    rows = rows[np.argsort(rows[:, 0], kind="stable")]
    if not len(rows):
        return rows
    reach = np.maximum.accumulate(rows[:, 1])
    breaks = np.flatnonzero(rows[1:, 0] > reach[:-1])
    return np.stack([rows[np.append(0, breaks + 1), 0], reach[np.append(breaks, -1)]], axis=1)


def of_elements(addresses: Array, itemsize: int) -> Array:
    """Rows for `union`, of at least one element."""
    breaks = np.flatnonzero(np.diff(addresses) != itemsize)
    starts, lasts = addresses[np.append(0, breaks + 1)], addresses[np.append(breaks, -1)]
    return np.stack([starts, lasts + itemsize], axis=1)


def contains(ranges: Array, addresses: Array) -> Array:
    return np.searchsorted(ranges.reshape(-1), addresses, "right") % 2 == 1


def covers(ranges: Array, start: int, stop: int) -> bool:
    """Whether one of them holds all from `start` to `stop`."""
    row = np.searchsorted(ranges[:, 1], start, "right")
    return bool(row < len(ranges) and ranges[row, 0] <= start < stop <= ranges[row, 1])


def without(ranges: Array, others: Array) -> Array:
    edges = np.union1d(ranges, others)
    pieces = np.stack([edges[:-1], edges[1:]], axis=1)
    return union([pieces[contains(ranges, edges[:-1]) & ~contains(others, edges[:-1])]])


def common(ranges: Array, others: Array) -> Array:
    return without(ranges, without(ranges, others))


def overlap(ranges: Array, others: Array) -> bool:
    return bool(contains(ranges, others[:, 0]).any() or contains(others, ranges[:, 0]).any())


def within(ranges: Array, start: int, stop: int) -> Array:
    clipped = np.clip(ranges, start, stop)
    return clipped[clipped[:, 0] < clipped[:, 1]]


def spread(ranges: Array, itemsize: int) -> Iterator[Array]:
    """The address of each element that they touch, in blocks."""
    firsts = ranges[:, 0] // itemsize
    counts = -(-ranges[:, 1] // itemsize) - firsts
    ends = np.cumsum(counts)
    for start in range(0, int(counts.sum()), _BLOCK):
        places = np.arange(start, min(start + _BLOCK, ends[-1]))
        row = np.searchsorted(ends, places, "right")
        yield (firsts[row] + places - (ends[row] - counts[row])) * itemsize
