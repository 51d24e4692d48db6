"""One small call of a grown example, and what it did. Runs in the worker."""

from __future__ import annotations

import dataclasses
import numbers
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from largetensor.backends.conversion import as_array
from largetensor.engine.arguments import Arguments
from largetensor.engine.case import Case, is_tensor
from largetensor.engine.settings import Settings
from largetensor.engine.worker.inside import small_call
from largetensor.growth.example import Example
from largetensor.growth.lines import CheckLines
from largetensor.growth.recipe import Recipe
from largetensor.memory.physical import owner_of
from largetensor.model.dtypes import Array, is_numeric
from largetensor.model.errors import UsageError
from largetensor.model.quantities import MIB
from largetensor.model.resolution import Resolution
from largetensor.model.sources import POISON
from largetensor.model.symbols import N, Under

Answer = TypeVar("Answer")

_CASE_FIELDS = ("kwargs", "combine", "halo", "mutates")
_MOST_OUTPUTS, _DEEPEST = 256, 4
_GUARD_BYTES, _GUARD_TIMES = 2 * MIB, 512


class Overrun(UsageError):
    """It went past the end of an array, so it checks no shapes."""


class Observed(NamedTuple):
    outputs: list[Array]  # what it returned, then the arrays that it changed
    parts: tuple[str, ...] | None  # as in a recipe
    changed: list[int]  # the indices of those arrays
    is_idle: bool  # it changed nothing, and returned nothing but its inputs


def _is_numeric(value: Any) -> bool:
    if is_tensor(array := as_array(value)) or isinstance(array, np.generic):
        return is_numeric(array.dtype)
    return isinstance(value, numbers.Number) and is_numeric(np.asarray(value).dtype)


def _parts(value: Any, path: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """The arrays and numbers in a result, each with the source that leads to it."""
    inside: list[tuple[str, Any]] = []
    if _is_numeric(value):
        yield path, value
    elif isinstance(value, Mapping):
        inside = [(f"[{key!r}]", each) for key, each in value.items() if type(key) in (str, int)]
    elif isinstance(value, tuple | list):
        inside = [(f"[{i}]", each) for i, each in enumerate(value[: _MOST_OUTPUTS + 1])]
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        inside = [(f".{f.name}", getattr(value, f.name)) for f in dataclasses.fields(value)]
    for step, each in inside if depth < _DEEPEST else ():
        yield from _parts(each, path + step, depth + 1)


def _is_flat(result: Any) -> bool:
    """Whether `lt.check` takes it as it is."""
    if isinstance(result, tuple | list):
        return all(map(_is_numeric, result))
    return result is None or _is_numeric(result)


def _guarded(array: Array, guard: int) -> Array:
    """With room behind it. A compiled kernel writes past an array that should have grown."""
    room = min(_GUARD_BYTES, _GUARD_TIMES * array.nbytes) // array.itemsize
    whole = np.full((array.size + room) * array.itemsize, guard, np.uint8).view(array.dtype)
    whole[: array.size] = array.ravel()
    return whole[: array.size].reshape(array.shape)


def _is_overrun(array: Any, guard: int) -> bool:
    """Of the copy of a guarded array, which has the room too unless it is very large."""
    whole = owner_of(array) if isinstance(array, np.ndarray) else None
    if whole is None:
        return False
    end = array.ctypes.data + array.nbytes - whole.ctypes.data
    behind = whole.reshape(-1).view(np.uint8)[end:][: min(_GUARD_BYTES, array.nbytes)]
    return len(behind) >= min(_GUARD_BYTES, array.nbytes) and bool((behind != guard).any())


@dataclasses.dataclass(frozen=True)
class Lab:
    """An example, with all else that its experiments share. It is the subject of their job."""

    example: Example
    settings: Settings
    boundaries: Sequence[int | Under]
    limit: int  # the first boundary, below which every experiment stays

    def case(self, recipe: Recipe) -> Case:
        fn, inputs, options = CheckLines(self.example, recipe).evaluated().call
        fields = {name: options[name] for name in _CASE_FIELDS if name in options}
        return Case(fn, inputs, **fields, boundaries=self.boundaries, settings=self.settings)

    def _arguments(
        self, recipe: Recipe, n: int, guard: int = POISON
    ) -> tuple[Any, Arguments, list[Any]]:
        lines = CheckLines(self.example, recipe)
        kept = (each for each in lines.objects.values() if type(each) is np.ndarray)
        guarded = {id(each): _guarded(each, guard) for each in kept if is_numeric(each.dtype)}
        (fn, inputs, options), arrays = lines.evaluated(guarded)
        wanted = (inputs, options.get("kwargs", {}), arrays)
        *resolved, arrays = Resolution(wanted, n, self.settings.seed, [self.limit]).arguments
        holder = Case(fn, (N,), boundaries=self.boundaries, settings=self.settings)
        return fn, Arguments(holder, tuple(resolved), POISON, is_small=True), arrays

    def observe(self, recipe: Recipe, n: int = 1, guard: int = POISON) -> Observed:
        """Raises UsageError for what the function raises. `guard` is the byte behind the arrays
        that keep the example's values."""
        fn, arguments, arrays = self._arguments(recipe, n, guard)
        before = [np.array(arguments.array(each)) for each in arrays]
        results: list[Any] = []

        def call(*inputs: Any, **keywords: Any) -> tuple[Any, ...]:
            results.append(fn(*inputs, **keywords))
            return tuple(each for _, each in _parts(results[0]))

        given = arguments.for_kernel()
        with small_call("it"):
            returned = [as_array(each) for each in arguments.call(call, given)]
        if len(returned) > _MOST_OUTPUTS:
            raise UsageError(f"it returns over {_MOST_OUTPUTS} values")
        for i, value in enumerate(arrays):
            is_derived = i in recipe.ties.offsets or i in recipe.ties.shapes
            is_kept = isinstance(value, np.ndarray) and value.size and not is_derived
            is_whole = is_kept and not self.example.arrays[i].strides.view_source
            if is_whole and _is_overrun(arguments.array(value), guard):
                raise Overrun(f"it writes past the end of {self.example.label_of_array(i)}")
        after = [arguments.after_call(each) for each in arrays]
        changed = [i for i, a in enumerate(after) if np.array(a).tobytes() != before[i].tobytes()]
        hosted = [each for each in after if isinstance(each, np.ndarray)]
        is_idle = not changed and all(
            isinstance(each, np.ndarray) and any(np.may_share_memory(each, a) for a in hosted)
            for each in returned
        )
        parts = None if _is_flat(results[0]) else tuple(path for path, _ in _parts(results[0]))
        outputs = [np.array(each) for each in (*returned, *(after[i] for i in changed))]
        return Observed(outputs, parts, changed, is_idle)

    def seconds(self, recipe: Recipe, n: int) -> tuple[float, int]:
        """That a call takes, and the elements of its largest tensor."""
        fn, arguments, arrays = self._arguments(recipe, n)
        given = arguments.for_kernel()
        with small_call("it"):
            wall, processor = time.perf_counter(), time.process_time()
            returned = arguments.call(fn, given)
            # Other processes lengthen the one, and the call's own threads the other.
            seconds = min(time.perf_counter() - wall, time.process_time() - processor)
        tensors = [each for each in (*arrays, *map(as_array, returned)) if is_tensor(each)]
        return seconds, max(each.size for each in tensors)

    def dense(self, recipe: Recipe, n: int) -> list[Array]:
        """The example's arrays at this N."""
        _, arguments, arrays = self._arguments(recipe, n)
        return [np.array(arguments.array(each)) for each in arrays]


def quietly(lab: Lab, experiment: Callable[..., Answer], *args: Any) -> Answer:
    """What a function warns of in an experiment is no concern of its caller's."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return experiment(lab, *args)
