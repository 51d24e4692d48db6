"""Works out, for each axis of an example, the large check that it stands for."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from largetensor.backends.capabilities.devices import INTERPRETER
from largetensor.engine.case import Case
from largetensor.engine.run_defaults import RUN
from largetensor.engine.targets.choose import parse_settings
from largetensor.engine.worker.job import open_job
from largetensor.growth import experiments
from largetensor.growth.calling import Lab, quietly
from largetensor.growth.corner import corner_of, holds_for_the_whole
from largetensor.growth.domain import (
    PATTERN,
    ROWS,
    SCALED_ROWS,
    Domain,
    in_order,
    sorted_axes,
    widened,
)
from largetensor.growth.example import AxisOf, Example
from largetensor.growth.experiments import Tried
from largetensor.growth.growth import OWN_ORACLE, GrownCall, Left
from largetensor.growth.layout import Strides
from largetensor.growth.pace import Pace, measure_pace
from largetensor.growth.recipe import Recipe
from largetensor.growth.ties import SAME, Relation, Ties, guess_ties, is_bounds_of_another
from largetensor.growth.values import Baseline, choose_domains, own_rows, run_example
from largetensor.model.dtypes import is_inexact
from largetensor.model.outcome import Failure, Verdict
from largetensor.model.quantities import format_bytes
from largetensor.model.sources import BOUNDARIES
from largetensor.model.symbols import N

Answer = TypeVar("Answer")

_SETTINGS = ("backend", "device", "tier", "budget", "max_memory", "timeout", "seed")
_MOST_GUESSES, _MOST_INTERPRETED_GUESSES, _MOST_CRASHES = 40, 12, 6
_LONGEST_KEPT = 256  # floats of an array that does not grow. More are described by a pattern
_SEGMENT_REPEATS = 2**15  # at the first boundary, since their offsets are an ordinary array
_MODEL_ROW, _LEAST_WIDTH, _LEAST_ROWS = 4096, 64, 512
_MOST_BIASES, _ZEROS = 3, Domain(PATTERN, "lt.constant(0)")
_COPIES = 10  # of an example's arrays, at the most, during one experiment
_NEEDS_A_GPU = re.compile(r"active drivers|cannot be accessed from Triton|triton", re.IGNORECASE)


def _line(failure: Failure) -> str:
    return failure.diagnosis.strip().partition("\n")[0]


def _lab(example: Example, options: Mapping[str, Any]) -> Lab:
    given = {"backend": example.backend, "device": example.device, "seed": RUN.seed}
    given |= {name: options[name] for name in _SETTINGS if options.get(name) is not None}
    settings = parse_settings(**given)  # type: ignore[arg-type]
    if not {"budget", "max_memory"} & given.keys():  # the default is for virtual tensors
        budget = max(settings.budget, _COPIES * example.nbytes)
        settings = dataclasses.replace(settings, budget=budget)
    boundaries = options.get("boundaries") or BOUNDARIES
    case = Case(example.fn, (N,), boundaries=boundaries, settings=settings)
    return Lab(example, settings, case.boundaries, case.limits[0])


class _OutOfTime(Exception):
    """The run ended during an experiment, which therefore shows nothing."""


class _AxisSearch:
    def __init__(self, lab: Lab, baseline: Baseline) -> None:
        self._lab, self._example, self._baseline = lab, lab.example, baseline
        with self.in_a_worker():
            domains = self._job.call(quietly, choose_domains, baseline)
        self._domains = own_rows(lab) if isinstance(domains, Failure) else domains
        self._crashes = 0
        self._checks_no_shapes = False
        self._known_ties: list[Ties] = []  # those of the axes that have an oracle

    @contextlib.contextmanager
    def in_a_worker(self) -> Iterator[None]:
        """The worker is given back between axes, so that their checks find it warm."""
        with open_job(self._lab, self._lab.settings) as self._job:
            yield

    def _call(self, fn: Callable[..., Answer], *args: Any) -> Answer | Failure:
        answer = self._job.call(quietly, fn, *args)
        if isinstance(answer, Failure) and answer.verdict is Verdict.NOT_RUN:
            raise _OutOfTime(answer)
        return answer

    def _is_described(self, index: int, own: Domain) -> bool:
        """Of an array that does not grow: many values are clutter, and zeros hide the others."""
        values = self._example.arrays[index].values
        if own.kind != PATTERN or not is_inexact(values.dtype) or sorted_axes(values):
            return False
        is_blank = values.size > 1 and not values.any() and index not in self._baseline.changed
        return is_blank or values.size > _LONGEST_KEPT

    def _recipe(self, ties: Ties, domains: Mapping[int, Domain]) -> Recipe:
        used = {i: d for i, d in domains.items() if i in ties.axes or self._is_described(i, d)}
        length = self._example.arrays[next(iter(ties.axes))].shape[
            next(iter(ties.axes.values()))[0]
        ]
        step = length * ties.stretch if ties.offsets else ties.least_step
        return Recipe(dataclasses.replace(ties, step=step), used)

    def _try(self, recipes: Sequence[Recipe], is_long: bool = False) -> list[Tried]:
        """A wrong guess may crash a compiled kernel, and then each is tried by itself."""
        found = self._call(experiments.try_recipes, recipes, is_long)
        if not isinstance(found, Failure):
            self._checks_no_shapes |= any(each.has_overrun for each in found)
            wrong = found[:-1] if found[-1].is_settled else found
            # One that ran may have written past a slice, and no guard lies behind those.
            has_written = any(each.laws and each.recipe.written for each in found[:-1])
            if has_written or (self._checks_no_shapes and wrong):
                self._job.worker.retire()  # a damaged heap would crash a later, right call
            return found
        self._checks_no_shapes |= found.verdict.fails()
        if len(recipes) == 1:
            self._crashes += 1
            return [Tried(recipes[0], None, f"{found.verdict}: {_line(found)}")]
        found = []
        for recipe in recipes:
            found += self._try([recipe], is_long)
            if found[-1].is_settled or self._crashes >= _MOST_CRASHES:
                break
        return found

    def _other_domains(self) -> list[dict[int, Domain]]:
        """For when the first give no oracle: in order, without special values, or as they are."""
        arrays, first = self._example.arrays, self._domains
        ordered = {i: in_order(own, arrays[i].values) for i, own in first.items()}
        usual = {i: own._replace(special="") for i, own in first.items()}
        rows = {
            i: Domain(SCALED_ROWS if is_inexact(arrays[i].values.dtype) else ROWS) for i in first
        }
        return [ordered, usual, rows]

    def _other_lengths(self, axis: AxisOf) -> set[int]:
        index = self._example.index_of(axis)
        own = (ties for ties in self._known_ties if index in ties.axes)
        others = (ties for ties in own if ties.axes[index][0] != axis.axis)
        return {i for ties in others for i, relation in ties.numbers.items() if relation == SAME}

    def _search(self, axis: AxisOf) -> list[Tried]:
        is_slow = self._lab.settings.target.samples_programs
        most = _MOST_INTERPRETED_GUESSES if is_slow else _MOST_GUESSES
        least_elements = self._lab.limit // _SEGMENT_REPEATS
        guesses = guess_ties(self._example, axis, least_elements, most, self._other_lengths(axis))
        self._crashes = 0
        found = self._try([self._recipe(each, self._domains) for each in guesses])
        best = experiments.best_of(found)
        if best.laws and (best.recipe.has_oracle or best.laws.is_random) and best.laws.is_reached:
            return found
        if any(each.is_super_linear for each in found) and not best.laws:
            return found
        ordered, usual, rows = self._other_domains()
        others = [each for each in (ordered, usual) if each != self._domains]
        kept = [each.recipe.ties for each in found if each.laws][:2] or guesses
        retries = [(self._domains, True), *((each, False) for each in others)]
        retries += [] if best.laws else [(rows, True), (own_rows(self._lab), True)]
        for domains, is_long in retries:
            if self._crashes >= _MOST_CRASHES or experiments.best_of(found).merit[1:] > (True, 0):
                break
            again = self._try([self._recipe(each, domains) for each in kept], is_long)
            # Without an oracle, the example's order is the safer one.
            found = [*again, *found] if domains is ordered else [*found, *again]
        return [*found, *self._without_a_bias(found)]

    def _without_a_bias(self, found: Sequence[Tried]) -> list[Tried]:
        """A sum plus a bias is a sum once the bias is zero."""
        reducing = (each for each in found if each.laws and not any(each.laws.growing))
        recipe = next((each.recipe for each in reducing if each.is_reached), None)
        if recipe is None or experiments.best_of(found).recipe.has_oracle:
            return []
        floats = (i for i, each in enumerate(self._example.arrays) if is_inexact(each.values.dtype))
        fixed = [i for i in floats if i not in recipe.ties.axes][:_MOST_BIASES]
        recipes = [Recipe(recipe.ties, {**recipe.domains, i: _ZEROS}) for i in fixed]
        return [each for each in self._try(recipes) if "sum" in each.recipe.ways] if recipes else []

    def _with_a_hidden_total(self, best: Tried) -> Tried:
        """A count of zero looks constant. Only values that it counts show it to be a sum."""
        domains = widened(self._example, best.recipe.domains)
        if not (best.laws and best.laws.is_constant) or domains == best.recipe.domains:
            return best
        (wider,) = self._try([Recipe(best.recipe.ties, domains)])
        totals = [sum(how in ("sum", "mean") for how in each.recipe.ways) for each in (best, wider)]
        return wider if totals[1] > totals[0] and wider.merit >= best.merit else best

    def _left(self, axis: AxisOf, reason: str) -> Left:
        return Left(axis, self._example.label(axis), reason)

    def _why_not(self, axis: AxisOf, found: Sequence[Tried]) -> str:
        if faster := next((each for each in found if each.is_super_linear), None):
            return f"its cost grows faster than its length: {faster.refusal}"
        square = self._call(experiments.why_square, self._example.index_of(axis), axis.axis)
        if square and isinstance(square, str):
            return f"its cost grows faster than its length: {square}"
        return f"no call was found in which it is longer: {found[0].refusal}"

    def _confirmed(self, tried: Tried) -> Recipe | str:
        recipe = self._call(experiments.confirm, tried)
        return _line(recipe) if isinstance(recipe, Failure) else recipe

    def grow(self, axis: AxisOf) -> GrownCall | Left:
        try:
            return self._grow(axis)
        except _OutOfTime as ended:
            return Left(axis, self._example.label(axis), _line(ended.args[0]), ended.args[0])

    def _grow(self, axis: AxisOf) -> GrownCall | Left:
        if not self._example.arrays[self._example.index_of(axis)].values.size:
            return self._left(axis, "the array is empty, so it shows no values to keep to")
        found = self._search(axis)
        best = experiments.best_of(found)
        if not best.laws:
            return self._left(axis, self._why_not(axis, found))
        why = "its rows are not independent, and no known way merges them"
        if not best.is_settled and self._example.numbers:
            far = self._call(experiments.with_far_indices, best)
            best = best if isinstance(far, Failure) else far
        best = self._with_a_hidden_total(best)
        recipe = self._confirmed(best)
        if isinstance(recipe, str) and best.recipe.has_oracle:
            why = f"its slices do not give the whole ({recipe})"
            best = experiments.best_of([each.without_oracle() for each in found])
            recipe = self._confirmed(best)
        assert best.laws
        if best.laws.is_random:
            why = "two runs of it differ"
        elif not best.laws.ways:
            why = "it returns no dense array and writes none"
        if isinstance(recipe, str):
            return self._left(axis, f"the call takes only some lengths for it: {recipe}")
        pace = self._pace(recipe, -(-best.rows * best.recipe.ties.step // recipe.ties.step))
        if pace.why_super_linear:
            return self._left(
                axis, f"its cost grows faster than its length: {pace.why_super_linear}"
            )
        if recipe.has_oracle:
            self._known_ties.append(recipe.ties)
        grown = GrownCall(self._example, axis, recipe, self._example.label(axis), why, pace[0])
        return self._with_gradients(grown, best.laws.has_floats)

    def _pace(self, recipe: Recipe, n: int) -> Pace:
        if not self._lab.settings.target.learns_from_small_runs:
            return Pace()
        pace = self._call(measure_pace, recipe, n)
        return Pace() if isinstance(pace, Failure) else pace

    def _with_gradients(self, grown: GrownCall, can_be_checked: bool) -> GrownCall:
        arrays = self._example.arrays
        wanted = tuple(i for i, each in enumerate(arrays) if each.requires_grad)
        if not (wanted and self._baseline.has_floats):
            return grown
        if not can_be_checked:
            return grown.noted("its gradients have no oracle along this axis")
        return grown.amended(gradients=wanted)

    def with_model_rows(self, grown: GrownCall, others: Mapping[AxisOf, Any]) -> Example | None:
        """The example with its contiguous axis as wide as a model's, if it is far narrower."""
        example = self._example
        array = example.arrays[example.index_of(grown.axis)]
        inner = grown.axis._replace(axis=array.strides.order[-1])
        width = array.shape[inner.axis]
        row = array.values.size // array.shape[grown.axis.axis]
        wanted = min(_MODEL_ROW, self._lab.limit // _LEAST_ROWS) * width // row
        wanted = max(_LEAST_WIDTH, 1 << max(0, wanted.bit_length() - 1))
        is_too_wide = row // width * wanted * _LEAST_ROWS // 8 > self._lab.limit
        if inner == grown.axis or 4 * width > wanted or is_too_wide:
            return None
        across = others.get(inner) or self.grow(inner)
        if isinstance(across, Left) or across.recipe.ties.offsets:
            return None
        ties = across.recipe.ties
        n = math.lcm(ties.step, _LEAST_WIDTH) // ties.step
        n *= -(-wanted // (n * ties.step))
        values = self._job.call(Lab.dense, dataclasses.replace(across.recipe, written={}), n)
        return None if isinstance(values, Failure) else _resized(example, ties, n, values)


def _resized(example: Example, ties: Ties, n: int, values: Sequence[Any]) -> Example:
    def at(relation: Relation) -> int:
        return int(relation.scale * ties.step * n) + relation.extra

    def aligned(strides: Strides) -> Strides:
        return strides._replace(padding=tuple(-(-p // 16) * 16 for p in strides.padding))

    arrays = list(example.arrays)
    for i in (*ties.axes, *ties.pointers, *ties.shapes):
        arrays[i] = dataclasses.replace(
            arrays[i], values=values[i], strides=aligned(arrays[i].strides)
        )
    numbers = [
        at(ties.numbers[i]) if i in ties.numbers else v for i, v in enumerate(example.numbers)
    ]
    return dataclasses.replace(example, arrays=tuple(arrays), numbers=tuple(numbers))


def _together(example: Example, grown: GrownCall) -> Iterator[AxisOf]:
    """The axes that grow in this call."""
    ties = grown.recipe.ties
    for i, axis in (*((i, d) for i, (d, _) in ties.axes.items()), *((i, 0) for i in ties.offsets)):
        yield AxisOf(example.arrays[i].argument, example.arrays[i].member, axis)


def _may_need_the_interpreter(example: Example, options: Mapping[str, Any]) -> bool:
    is_free = example.device is None and options.get("device") is None
    return (
        is_free and options.get("backend", example.backend) == "torch" and "triton" in sys.modules
    )


def _unless_too_large(lab: Lab, failure: Failure) -> Failure:
    """The usual advice, to keep inputs virtual, is of no use where the example's are the cause."""
    size, budget = lab.example.nbytes, lab.settings.budget
    is_over_budget = failure.verdict is Verdict.NO_ROOM and failure.on_any_machine
    if not is_over_budget or _COPIES * size <= budget:
        return failure
    return failure._replace(
        diagnosis=f"several copies of its {format_bytes(size)} of arrays do not fit the budget of "
        f"{format_bytes(budget)}. Give it smaller arrays, or pass a larger budget=",
    )


def _started(example: Example, options: Mapping[str, Any]) -> tuple[Lab, Baseline | Failure]:
    """A Triton launcher on the host's tensors runs only in the interpreter."""
    interpreted = dataclasses.replace(example, device=INTERPRETER)
    is_open = _may_need_the_interpreter(example, options)
    if is_open and os.environ.get("TRITON_INTERPRET") == "1":
        return _started(interpreted, options)
    lab = _lab(example, options)
    try:
        with open_job(lab, lab.settings) as job:
            baseline = job.call(quietly, run_example)
    except TypeError as error:  # it cannot be pickled
        return lab, Failure(Verdict.ERROR, str(error))
    if is_open and isinstance(baseline, Failure) and _NEEDS_A_GPU.search(baseline.diagnosis):
        return _started(interpreted, options)
    return lab, _unless_too_large(lab, baseline) if isinstance(baseline, Failure) else baseline


def _with_given(found: GrownCall | Left, options: Mapping[str, Any]) -> GrownCall | Left:
    if isinstance(found, Left):
        return found
    if any(options.get(name) for name in OWN_ORACLE):
        found = found.amended(ways=(None,), halo=0)
    return found.with_options(**options)


def _grow_each(
    example: Example, axes: Iterable[AxisOf], options: Mapping[str, Any], widens: bool
) -> Iterator[GrownCall | Left]:
    lab, baseline = _started(example, options)
    example = lab.example
    if isinstance(baseline, Failure):
        reason = f"the example itself does not run: {_line(baseline)}"
        yield from (Left(axis, example.label(axis), reason, baseline) for axis in axes)
        return

    search = _AxisSearch(lab, baseline)
    found: dict[AxisOf, GrownCall | Left] = {}
    for axis in axes:
        if axis in found:
            continue
        with search.in_a_worker():
            found[axis] = own = search.grow(axis)
        if isinstance(own, GrownCall):
            found |= {each: own for each in _together(example, own) if each not in found}
        yield _with_given(own, options)

    checked = (each for each in found.values() if isinstance(each, GrownCall))
    if not (widens and (first := next((c for c in checked if c.recipe.has_oracle), None))):
        return
    with search.in_a_worker():
        wide = search.with_model_rows(first, found)
    if wide is None:
        return
    shape = wide.arrays[wide.index_of(first.axis)].shape
    text = ", ".join("N" if d == first.axis.axis else str(n) for d, n in enumerate(shape))
    for own in _grow_each(wide, [first.axis], options, widens=False):
        if isinstance(own, GrownCall) and own.recipe.has_oracle:
            yield dataclasses.replace(own, label=f"{first.label}, at the shape ({text})")


def _grow_corner_first(
    example: Example, axes: Sequence[AxisOf], options: Mapping[str, Any], widens: bool
) -> Iterator[GrownCall | Left]:
    """The example itself is tried only along the axes that its corner does not settle."""
    settled: set[AxisOf] = set()
    if corner := corner_of(example):
        for found in _grow_each(corner, axes, options, widens):
            if isinstance(found, Left):
                continue
            if found.example.arrays is not corner.arrays:  # it has a model's rows
                yield found
            elif holds_for_the_whole(found.recipe):
                settled.update(_together(example, found))
                whole = dataclasses.replace(found.example, arrays=example.arrays)
                yield dataclasses.replace(found, example=whole)
    if rest := [axis for axis in axes if axis not in settled]:
        yield from _grow_each(example, rest, options, widens and not settled)


def find_growths(
    example: Example, axes: Iterable[Any] | None = None, **options: Any
) -> Iterator[GrownCall | Left]:
    """One for each axis, or for those that grow together, and last one with a model's rows.

    The experiments run in the worker, as each is asked for. `options` are those of `lt.check`.
    """
    chosen = example.axes if axes is None else [example.axis_named(each) for each in axes]
    # Offsets grow with the axis that they split, and an axis of one is the least likely to be long.
    chosen.sort(key=lambda axis: (is_bounds_of_another(example, axis), example.length(axis) == 1))
    given = {name: value for name, value in options.items() if value is not None}
    return _grow_corner_first(example, chosen, given, widens="expect" not in given)
