"""Finds the programs and iterations in which something happens, by splitting ranges of them."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from largetensor.backends.triton.addresses.intervals import Conditions, Evaluation, Interval
from largetensor.backends.triton.addresses.symbols import Symbol, variable
from largetensor.model import ranges
from largetensor.model.dtypes import Array

Index = tuple[int, ...]  # of a program in its grid
Iterations = dict[int, set[int]]  # by the loop's number
Point = Mapping[Symbol, int]

PROGRAM_IDS = tuple(variable("program", axis) for axis in range(3))
_LEAST_PARTS, _PER_ROUND = 8, 512  # few boxes cost as much to evaluate as hundreds
_BATCH = 256  # boxes that are split at once
_MOST_ROUNDS = 48
_MOST_BOXES = 2**15
_LONGEST_LOOP = 2**40


@dataclass(frozen=True)
class KernelEvent:
    """An access, or another use of an integer, in every lane for which the conditions hold."""

    kind: str  # "read", "write", "atomic" or "use"
    formula: Symbol  # the address, or the integer
    conditions: tuple[Symbol, ...]
    loops: tuple[tuple[Symbol, Symbol], ...]  # each one's variable and count, outermost first
    argument: str = ""  # that it points into, if that is known
    itemsize: int = 0

    @property
    def is_write(self) -> bool:
        return self.kind in ("write", "atomic")


class Writers(NamedTuple):
    programs: dict[Index, Iterations]
    touched: Array  # ranges that hold all that they may write of what was asked for


class SearchResult(NamedTuple):
    point: Point | None
    is_decided: bool = True  # or else the search gave up


def place_of(point: Point) -> tuple[Index, Iterations]:
    loops = {v.value[1]: {at} for v, at in point.items() if v.value[0] == "iteration"}
    return tuple(point[each] for each in PROGRAM_IDS), loops


def whole_box(
    grid: Index, loops: tuple[tuple[Symbol, Symbol], ...], formulas: list[Symbol]
) -> dict[Symbol, Interval]:
    """In an order that does not change between runs."""
    box: dict[Symbol, Interval] = {
        each: (0.0, length - 1.0) for each, length in zip(PROGRAM_IDS, grid, strict=True)
    }
    for each, count in loops:
        box[each] = 0.0, min(float(Evaluation(box)(count)[1]), _LONGEST_LOOP) - 1
    lanes = {v for formula in formulas for v in formula.variables if v.value[0] == "lane"}
    for each in sorted(lanes, key=lambda lane: lane.value):
        box[each] = 0.0, each.value[2] - 1.0
    return box


class Space:
    """The values that an event's variables take. Boxes are an array of (2, variables, boxes)."""

    def __init__(self, event: KernelEvent, grid: Index, only: Index | None = None) -> None:
        self._event = event
        formulas = [event.formula, *event.conditions]
        box = whole_box(grid, event.loops, formulas)
        used = frozenset().union(*(each.leaves for each in formulas))
        for axis, each in enumerate(PROGRAM_IDS):
            if only:
                box[each] = float(only[axis]), float(only[axis])
            elif each not in used and event.kind != "atomic":  # one stands for the others
                box[each] = box[each][1], box[each][1]
        self._variables = list(box)
        whole = np.array(list(box.values())).T[:, :, None]
        self._whole = whole if (whole[0] <= whole[1]).all() else whole[:, :, :0]
        self._weights: Array | None = None

    def _named(self, boxes: Array) -> dict[Symbol, Interval]:
        return dict(zip(self._variables, zip(*boxes, strict=True), strict=True))

    def _evaluated(self, boxes: Array) -> tuple[Conditions, Interval, Any]:
        conditions = Conditions(self._event.conditions, self._named(boxes))
        evaluate = conditions.evaluation()
        low, high = (np.broadcast_to(x, boxes.shape[2]) for x in evaluate(self._event.formula))
        return conditions, (low, high), evaluate.may_overflow

    def hull(self) -> Interval | None:
        """Of the formula, or None if the event never happens."""
        conditions, (low, high), _ = self._evaluated(self._whole)
        return (low[0], high[0]) if low.size and np.all(conditions.may_hold) else None

    def _strides(self) -> Array:
        """How far the formula moves with each variable. The farthest is split first."""
        if self._weights is None:
            count = len(self._variables)
            boxes = np.repeat(self._whole[1:], count, 2).repeat(2, 0)
            boxes[0, range(count), range(count)] = self._whole[0, :, 0]
            low, high = Evaluation(self._named(boxes), wraps=False)(self._event.formula)
            widths = self._whole[1, :, 0] - self._whole[0, :, 0]
            self._weights = np.maximum(1, (high - low) / np.maximum(1, widths))
        return self._weights

    def _split(self, boxes: Array) -> Array:
        widths = boxes[1] - boxes[0]
        axes = (widths * self._strides()[:, None]).argmax(0)
        lengths = widths[axes, np.arange(axes.size)] + 1
        steps = np.ceil(lengths / max(_LEAST_PARTS, _PER_ROUND // axes.size))
        counts = np.ceil(lengths / steps).astype(np.int64)
        owners = np.repeat(np.arange(axes.size), counts)
        parts, places = boxes[:, :, owners], np.arange(owners.size)
        axis, step = axes[owners], steps[owners]
        parts[0, axis, places] += (places - (np.cumsum(counts) - counts)[owners]) * step
        parts[1, axis, places] = np.minimum(
            parts[1, axis, places], parts[0, axis, places] + step - 1
        )
        return parts

    def find(self, may_be: Callable[[Interval, Any], Any]) -> SearchResult:
        """A point at which `may_be(the formula's value, whether it overflows)` is true."""
        rng, boxes, waiting = np.random.default_rng(0), self._whole, self._whole[:, :, :0]
        for _ in range(_MOST_ROUNDS):
            conditions, *values = self._evaluated(boxes)
            is_open = np.broadcast_to(conditions.may_hold & may_be(*values), boxes.shape[2])
            boxes = boxes[:, :, is_open]
            if boxes.size:
                inside = np.floor(rng.uniform(boxes[0], boxes[1] + 1)).clip(boxes[0], boxes[1])
                points = np.concatenate([boxes[0], boxes[1], inside], 1)
                conditions, *values = self._evaluated(np.stack([points, points]))
                is_found = np.broadcast_to(conditions.may_hold & may_be(*values), points.shape[1])
                if is_found.any():
                    found = map(int, points[:, is_found.argmax()])
                    return SearchResult(dict(zip(self._variables, found, strict=True)))
            waiting = np.concatenate([waiting, boxes], 2)
            if not waiting.size:
                return SearchResult(None)
            boxes, waiting = self._split(waiting[:, :, -_BATCH:]), waiting[:, :, :-_BATCH]
        return SearchResult(None, is_decided=False)

    def writers(self, wanted: Array) -> Writers | None:
        """Of these ranges of addresses. None if they are too many to list."""
        is_lane = np.array([each.value[0] == "lane" for each in self._variables])
        edges, itemsize = wanted.reshape(-1), self._event.itemsize
        boxes, ends, touched = self._whole, [], []
        while boxes.size:
            if boxes.shape[2] > _MOST_BOXES:
                return None
            conditions, (low, high), _ = self._evaluated(boxes)
            before = np.searchsorted(edges, low, "right")
            after = np.searchsorted(edges, high + itemsize, "left")
            is_open = conditions.may_hold & ((before % 2 == 1) | (before < after))
            is_fixed = boxes[0] == boxes[1]
            is_inside = (before == after) & is_fixed[~is_lane].all(0)
            is_end = is_open & (is_inside | is_fixed.all(0))
            ends.append(boxes[0][~is_lane][:, is_end])
            touched.append(np.stack([low[is_end], high[is_end] + itemsize], 1))
            boxes = boxes[:, :, is_open & ~is_end]
            boxes = self._split(boxes) if boxes.size else boxes
        programs: dict[Index, Iterations] = defaultdict(lambda: defaultdict(set))
        for point in (
            np.unique(np.concatenate(ends, 1), axis=1).T.astype(int).tolist() if ends else ()
        ):
            iterations = programs[tuple(point[:3])]
            for (each, _), at in zip(self._event.loops, point[3:], strict=False):
                iterations[each.value[1]].add(at)
        spans = [np.clip(each, 0, 2**62).astype(np.int64) for each in touched]
        return Writers(dict(programs), ranges.union(spans))


def value_at(formula: Symbol, point: Point, wraps: bool = True) -> int | None:
    """None if it depends on something that is unknown."""
    box = {each: (float(at), float(at)) for each, at in point.items()}
    low, high = Evaluation(box, wraps=wraps)(formula)
    return int(low) if low == high else None
