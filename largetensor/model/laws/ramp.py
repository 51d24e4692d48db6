"""The ramp law: periodic, plus a constant step, between cuts."""

import math
from typing import Any

import numpy as np

from largetensor.model.axis import Axis
from largetensor.model.dtypes import Array, parse_dtype, widest
from largetensor.model.runs import flat_runs
from largetensor.model.tensor import Tensor, afford, axis_number, unravel


def arange(start: int, stop: int, step: int = 1, dtype: Any = "int64") -> Tensor:
    axis = Axis(len(range(start, stop, step)), 1, ramps=True)

    def formula(i: Array) -> Array:
        return start + i * step

    tensor = Tensor([axis], parse_dtype(dtype), formula)
    tensor.formula = formula
    return tensor


def cumsum(tensor: Tensor, axis: int = 0, dtype: Any = None) -> Tensor:
    axis = axis_number(axis, tensor.ndim)
    result = np.empty(0, tensor.dtype).cumsum().dtype if dtype is None else parse_dtype(dtype)
    axes = [each.without_ramp() for each in tensor.axes]
    along = axes[axis] = axes[axis].marks_as_cuts(ramps=False)
    core = np.moveaxis(Tensor(axes, tensor.dtype, tensor.at).core(), axis, 0).astype(widest(result))

    first, step = np.empty_like(core), np.empty_like(core)
    carried, done = np.zeros_like(core[:1]), 0
    for start, stop, _ in along.stretches():
        classes = slice(done, done := done + min(along.period, stop - start))
        running = np.cumsum(core[classes], axis=0)
        first[classes] = carried + running
        turns, last = divmod(stop - start - 1, along.period)
        step[classes] = running[-1] if turns else 0
        carried = carried + running[last] + step[classes][:1] * core.dtype.type(turns)

    firsts, steps = (Tensor.from_core(axes, np.moveaxis(each, 0, axis)) for each in (first, step))

    def function(*coords: Array) -> Any:
        turns = (coords[axis] - along.firsts[along.class_of(coords[axis])]) // along.period
        return firsts.at(*coords) + steps.at(*coords) * turns.astype(core.dtype)

    ramped = along.marks_as_cuts(ramps=bool(step.any()))
    if result.kind == "b" and ramped.ramps:
        ramped = ramped.without_ramp()
    return Tensor([*axes[:axis], ramped, *axes[axis + 1 :]], result, function)


def nonzero(tensor: Tensor) -> tuple[Tensor, ...]:
    """For each axis, the coordinates of the elements that are not zero, in row-major order."""
    afford(tensor.cells)
    plain = Tensor([axis.without_ramp() for axis in tensor.axes], tensor.dtype, tensor.at)
    hits, facts, period, found, kept = [np.empty(0, np.int64)], [], 1, 0, 0
    for run in flat_runs(plain):
        places = np.flatnonzero(run.values(0, min(run.length, run.period)))
        turns, rest = divmod(run.length, run.period)
        if count := turns * len(places) + int(np.searchsorted(places, rest)):
            facts.append((found, run.offset, run.period, kept, len(places)))
            hits.append(places)
            found, kept = found + count, kept + len(places)
            period = math.lcm(period, len(places) if count > len(places) else 1)
    starts, offsets, spans, lists, counts = np.array(facts, np.int64).reshape(-1, 5).T
    places = np.concatenate(hits)

    def coordinate(d: int) -> Tensor:
        def function(position: Array) -> Any:
            run = np.searchsorted(starts, position, side="right") - 1
            turn, place = np.divmod(position - starts[run], counts[run])
            flat = offsets[run] + turn * spans[run] + places[lists[run] + place]
            return unravel(flat, tensor.shape)[d]

        return Tensor([axis], np.dtype(np.int64), function)

    # A run that does not repeat may be longer than the period, so each of its hits is a mark.
    ends = [*starts[1:], found]
    once = [np.arange(a, b) for a, b, n in zip(starts, ends, counts, strict=False) if b - a <= n]
    axis = Axis(found, period, np.concatenate([hits[0], *once]), starts, ramps=True)
    return tuple(coordinate(d) for d in range(tensor.ndim))
