"""A kernel at one small size, called on dense values in the widest precision that it allows."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from largetensor.backends import get_backend
from largetensor.engine.adapter import NumpyAdapter
from largetensor.engine.case import Case
from largetensor.engine.gradient_options import Gradients
from largetensor.engine.gradients import calls, points
from largetensor.engine.worker.inside import small_call
from largetensor.model.dtypes import Array, DType, epsilon, is_float
from largetensor.model.errors import UsageError
from largetensor.model.nesting import leaves, replaced
from largetensor.model.tolerance import Tolerance
from largetensor.model.virtual import Virtual

Point = dict[int, Array]  # the values of the operands, by their place
_WIDE = (np.dtype("float64"), np.dtype("float32"))


class SmallKernel:
    def __init__(self, case: Case, options: Gradients, n: int) -> None:
        inputs, kwargs = case.resolved(n).arguments
        self._arguments = (*inputs, kwargs)
        self._fn, self._backend = case.fn, get_backend(case.settings.backend, case.settings.device)
        self.everything = calls.operands_of((inputs, kwargs))
        self._written = calls.written_places(self.everything, case.mutates, case.scratch)
        self.operands = calls.differentiable(self.everything, options)
        self._leaves = leaves(self._arguments)
        found = {each.place: self._leaves[each.place] for each in self.everything}
        self._own = {
            place: value.dense() if isinstance(value, Virtual) else np.asarray(value)
            for place, value in found.items()
        }
        self.widened: DType | None = None  # what all floats are cast to
        self.output_dtypes = [each.dtype for each in self._results(self._own)]
        self.outputs = calls.differentiable_outputs(self.output_dtypes, options)

    def _call(self, fn: Any, point: Point, *more: Any) -> list[Array]:
        # Copies, since a kernel may overwrite its inputs, or return them.
        given = {id(self._leaves[place]): values.copy() for place, values in point.items()}
        arguments = replaced(self._arguments, lambda leaf: given.get(id(leaf), leaf))
        is_double = self.widened is not None and self.widened == np.float64
        settings = self._backend.float64_settings if is_double else {}
        with small_call():
            results = NumpyAdapter(fn, self._backend, settings)(*arguments, *more)
        return [np.array(each) for each in results]

    def _results(self, point: Point) -> list[Array]:
        return self._call(calls.forward_of(self._fn, self._written), point)

    def values(self, point: Point) -> list[Array]:
        results = self._results(point)
        return [results[i] for i in self.outputs]

    def gradients(self, point: Point, weights: Sequence[Array]) -> list[Array]:
        places = [each.place for each in self.operands]
        backward = calls.backward_of(self._fn, self._backend, self._written, places=places)
        given = dict(zip(self.outputs, weights, strict=True))
        cotangents = [
            np.array(given[i], np.float32) if i in given else None
            for i in range(len(self.output_dtypes))
        ]
        return [each.astype(float) for each in self._call(backward, point, cotangents)]

    def _held(self, point: Point) -> Point:
        def held_as(own: DType) -> DType:
            if self.widened is None or not is_float(own):
                return own
            return min(own, self.widened, key=epsilon)

        return {i: values.astype(held_as(self._own[i].dtype)) for i, values in point.items()}

    def point(self, near_one: bool, rng: np.random.Generator) -> Point:
        moved = {
            o.place: points.scattered(self._own[o.place], near_one, rng) for o in self.operands
        }
        return self._held(self._own | moved)

    def widen(self, rng: np.random.Generator) -> DType:
        """Chooses the inputs' dtype, and returns the precision that the kernel then works in.

        A kernel allows a dtype if it gives there what it gives in its own: one that takes raw
        pointers may accept any, and one may have another backward pass for each.
        """
        dtypes = [*(o.dtype for o in self.operands), *(self.output_dtypes[i] for i in self.outputs)]
        own, point = max(dtypes, key=epsilon), self.point(False, rng)
        values = self.values(point)
        weights = [points.projection(each.shape, rng) for each in values]
        usual = [*values, *self.gradients(point, weights)]
        rtol = Tolerance.between_implementations(own).rtol
        for dtype in (each for each in _WIDE if epsilon(each) <= epsilon(own)):
            self.widened = dtype
            with contextlib.suppress(UsageError):
                wide = self._held(point)
                found = [*self.values(wide), *self.gradients(wide, weights)]
                if all(_alike(a, b, rtol) for a, b in zip(usual, found, strict=True)):
                    return self._precision(own, dtype, rng)
        self.widened = None
        return own

    def _precision(self, own: DType, widest: DType, rng: np.random.Generator) -> DType:
        """Results that all fit a narrower type were computed in it, whatever type they have."""
        values = self.values(self.point(False, rng))
        for dtype in (own, np.dtype("float32")):
            with np.errstate(over="ignore"):
                if any(_fits(each, dtype) for each in values):
                    return max(dtype, widest, key=epsilon)
        return widest


def _fits(values: Array, dtype: DType) -> bool:
    wide = values.astype(float)
    wide = wide[np.isfinite(wide) & (wide != np.round(wide))]  # whole numbers fit anyway
    return bool(wide.size and (wide.astype(dtype).astype(float) == wide).all())


def _alike(first: Array, second: Array, rtol: float) -> bool:
    if first.shape != second.shape:
        return False
    a, b = (np.nan_to_num(each.astype(float), posinf=0, neginf=0) for each in (first, second))
    return bool(np.linalg.norm(a - b) <= rtol * np.linalg.norm(a))
