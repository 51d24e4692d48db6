"""Tries guesses of what grows with an axis, and has the engine confirm one. Runs in the worker."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from largetensor.engine.case import COMBINATIONS, PICKED, UNCHECKED
from largetensor.engine.oracle.picking import KEPT_AT_EACH_END, PICKING
from largetensor.engine.oracle.tolerances import alike
from largetensor.engine.planning.sizer import Sizer
from largetensor.engine.targets.runner import RunnableTarget
from largetensor.growth.calling import Lab, Observed, Overrun
from largetensor.growth.domain import RAMP, SORTED
from largetensor.growth.laws import Laws, LawSearch, SuperLinear, varies
from largetensor.growth.recipe import BUFFER, MUTATED, Recipe
from largetensor.growth.ties import SAME, Relation, Ties
from largetensor.model.dtypes import is_integer
from largetensor.model.errors import UsageError
from largetensor.model.outcome import Verdict
from largetensor.model.tensor import TooCostly

# What the function raises arrives as a UsageError. The others are from building inputs.
_REFUSALS = (UsageError, TooCostly, ValueError, IndexError, ArithmeticError)
_PART_ROWS = (24, 12, 6, 4, 2)  # whole numbers of the usual strides
_LONG_PART, _BLOCK, _LONGEST_BLOCK = 192, 64, 1024
_INTERPRETED_ROWS, _MOST_ELEMENTS = 4, 2**21
_WITH_A_HALO, _PLAINEST = 2, 3
_MOST_STEPS, _MOST_NUMBERS = 8, 6


class Tried(NamedTuple):
    recipe: Recipe
    laws: Laws | None = None  # None if the call could not be made
    refusal: str = ""
    is_super_linear: bool = False
    rows: int = 0  # an N at which it ran
    has_overrun: bool = False
    is_blank: bool = False  # its output is one value, which any oracle fits

    @property
    def merit(self) -> tuple[bool, bool, int]:
        """A halo, or picked rows, can also be how a length that should have grown looks."""
        if self.laws is None:
            return False, False, 0
        if self.is_blank:
            return True, self.laws.is_reached, -1
        checked = [how for how in self.laws.ways if how != UNCHECKED]
        is_picked = not self.recipe.ties.pointers and any(how in PICKING for how in checked)
        is_partial = len(checked) < len(self.laws.ways)
        plainness = _WITH_A_HALO if self.laws.halo else _PLAINEST
        plainness = 1 if is_picked or is_partial else plainness
        return True, self.laws.is_reached, plainness if checked else 0

    def without_oracle(self) -> Tried:
        unchecked = (UNCHECKED,) * len(self.recipe.ways)
        recipe = dataclasses.replace(self.recipe, ways=unchecked, halo=0)
        return self._replace(recipe=recipe, laws=self.laws and self.laws._replace(ways=unchecked))

    @property
    def is_reached(self) -> bool:
        return bool(self.laws and self.laws.is_reached)

    @property
    def is_settled(self) -> bool:
        return self.merit == (True, True, _PLAINEST)


def _first_line(error: BaseException | str) -> str:
    return str(error).strip().partition("\n")[0]


def _axis(lab: Lab, ties: Ties) -> tuple[int, int]:
    """The length that the axis has in the example, and the most elements that grow with it."""
    arrays = lab.example.arrays
    index, (axis, _) = next(iter(ties.axes.items()))
    return arrays[index].shape[axis], max(arrays[i].values.size for i in ties.axes)


def _needed_length(lab: Lab, ties: Ties) -> int:
    """Below which a number that stays as it is may send a compiled kernel outside the arrays."""
    example, (length, _) = lab.example, _axis(lab, ties)
    kept = [int(n) for i, n in enumerate(example.numbers) if i not in ties.numbers]
    for i, array in enumerate(example.arrays):
        follows = i in ties.pointers or i in ties.offsets or i in ties.shapes
        if is_integer(array.values.dtype) and array.values.itemsize >= 4 and not follows:
            kept.append(int(array.values.max(initial=0)) + 1)
    return max(
        (min(n, length) for n in kept if n > 0 and (n <= length or n % length == 0)), default=1
    )


def _part_rows(lab: Lab, ties: Ties, is_long: bool) -> int:
    """The N of each half of an experiment. A long one is whole examples, and whole blocks."""
    length, elements = _axis(lab, ties)
    step = ties.step
    most = min(_MOST_ELEMENTS, lab.limit // 4) * length // max(1, 3 * elements * step)
    if lab.settings.target.samples_programs:  # it runs each program in Python
        most = min(most, max(_INTERPRETED_ROWS, _LONG_PART * length // elements))
    if is_long and not ties.offsets:
        whole = length // step
        blocks = math.lcm(length, _BLOCK) // step
        whole = blocks if blocks <= min(most, _LONGEST_BLOCK) else whole
        return whole * max(1, min(-(-_LONG_PART // whole), most // whole))
    rows = next((each for each in _PART_ROWS if each <= most), _PART_ROWS[-1])
    return rows * -(-_needed_length(lab, ties) // (rows * step))


def _is_same(first: Observed, second: Observed) -> bool:
    is_like = first.changed == second.changed and len(first.outputs) == len(second.outputs)
    return is_like and all(map(alike, first.outputs, second.outputs))


def _with_written(lab: Lab, recipe: Recipe, n: int) -> Recipe:
    """An array whose old values make no difference is a buffer, which can be poisoned."""
    own = {i: each for i, each in recipe.domains.items() if i in recipe.ties.axes}
    guarded = dataclasses.replace(recipe, domains=own)  # only the arrays that it keeps have guards
    seen = lab.observe(guarded, n)
    keeps_any = len(own) < len(lab.example.arrays)
    differs = keeps_any and not _is_same(seen, lab.observe(guarded, n, guard=0))
    if differs and _is_same(seen, lab.observe(guarded, n)):
        raise Overrun("it reads past the end of an array that did not grow")
    written = dict.fromkeys(seen.changed, MUTATED)
    if any(i in recipe.ties.pointers or i in recipe.ties.offsets for i in written):
        raise UsageError("it writes to what was taken for indices")
    for i in seen.changed:
        with contextlib.suppress(UsageError):
            other = lab.observe(dataclasses.replace(guarded, written={i: BUFFER}), n)
            if _is_same(seen, other):
                written[i] = BUFFER
    return dataclasses.replace(recipe, written=written, parts=seen.parts)


def _points_into_the_axis(lab: Lab, recipe: Recipe) -> bool:
    """Indices that reach past the example's length are refused unless the axis grows too."""
    length, _ = _axis(lab, recipe.ties)
    for i in recipe.ties.pointers:
        far = Ties(pointers={i: recipe.ties.pointers[i]})
        with contextlib.suppress(UsageError):
            lab.observe(Recipe(far), max(2 * length, lab.example.arrays[i].values.size))
            return False
    return True


def _would_repeat_indices(lab: Lab, ties: Ties) -> bool:
    """More indices than a scatter has places would leave it to its threads which write wins."""
    arrays = lab.example.arrays
    others = [each.values.size for i, each in enumerate(arrays) if i not in ties.axes]
    return any(
        is_integer(values.dtype) and values.itemsize >= 4 and values.max() < max(others, default=0)
        for values in (arrays[i].values for i in ties.axes)
        if values.size
    )


def _tried(lab: Lab, recipe: Recipe, is_long: bool) -> Tried:
    rows = _part_rows(lab, recipe.ties, is_long)
    indices = max((lab.example.arrays[i].values.size for i in recipe.ties.pointers), default=0)
    n = rows * max(2, -(-indices // rows))
    try:
        recipe = _with_written(lab, recipe, n)
        keeps_order = any(each.kind in (SORTED, RAMP) for each in recipe.domains.values())
        is_brief = lab.settings.target.samples_programs
        case = lab.case(dataclasses.replace(recipe, ways=(None,)))
        laws = LawSearch(case, rows, keeps_order, is_brief).find()
    except _REFUSALS as error:
        refused = Tried(recipe, None, _first_line(error), isinstance(error, SuperLinear))
        return refused._replace(has_overrun=isinstance(error, Overrun))
    if _would_repeat_indices(lab, recipe.ties):
        laws = laws._replace(ways=tuple(UNCHECKED if w == PICKED else w for w in laws.ways))
    if laws.halo > max((abs(each.extra) for each in recipe.ties.numbers.values()), default=0) > 0:
        # A resize from N to N - 1 is nearly row by row, but depends on the position.
        laws = laws._replace(ways=(UNCHECKED,) * len(laws.ways), halo=0)
    recipe = dataclasses.replace(recipe, ways=laws.ways, halo=laws.halo)
    if recipe.ties.pointers and not recipe.has_oracle and not _points_into_the_axis(lab, recipe):
        return Tried(recipe, None, "what was taken for indices does not point into it")
    # As when a window or a threshold grows with the image.
    is_blank = laws.is_uniform and bool(recipe.ties.numbers or len(recipe.ties.axes) > 1)
    is_blank = is_blank and any(map(varies, lab.observe(Recipe()).outputs))
    return Tried(recipe, laws, rows=n, is_blank=is_blank)


def best_of(found: Sequence[Tried]) -> Tried:
    """A kernel that checks no shapes also runs with too few arrays grown, and may then seem to
    pick rows. So a doubtful oracle is not preferred to a likelier call that has none."""

    def merit(place: int) -> tuple[bool, bool, int, bool]:
        tried = found[place]
        runs, is_reached, plainness = tried.merit
        ties = tried.recipe.ties
        fuller = (each for each in found[:place] if each.merit[:2] == (True, True))
        is_short = any(each.recipe.ties.axes.keys() > ties.axes.keys() for each in fuller)
        if is_short and plainness < _WITH_A_HALO and not ties.pointers:
            plainness = 0
        if not is_reached:  # then no further tie has done any good
            plainness = min(plainness, 1)
        return runs, is_reached, plainness, not (tried.laws and tried.laws.is_random)

    best = max(range(len(found)), key=merit)
    ties = found[best].recipe.ties
    if not ties.numbers:
        return found[best]
    # Where a width is passed as a number, an equal number is likely to be the rows' stride.
    fuller = [
        each
        for place, each in enumerate(found)
        if merit(place) == merit(best)
        and each.recipe.ties.axes == ties.axes
        and each.recipe.ties.numbers.items() >= ties.numbers.items()
        and set(each.recipe.ties.numbers.values()) == set(ties.numbers.values())
    ]
    return max(fuller, key=lambda each: len(each.recipe.ties.numbers))


def try_recipes(lab: Lab, recipes: Sequence[Recipe], is_long: bool) -> list[Tried]:
    """Until one leaves nothing to look for."""
    found: list[Tried] = []
    for recipe in recipes:
        found.append(_tried(lab, recipe, is_long))
        if found[-1].is_settled:
            break
    return found


def _is_refused_beyond(lab: Lab, number: int, length: int) -> bool:
    with contextlib.suppress(UsageError):
        lab.observe(Recipe(Ties(numbers={number: SAME})), 2 * length)
        return False
    return True


def with_far_indices(lab: Lab, best: Tried) -> Tried:
    """A number that points into the axis is moved to its far end, where an offset overflows."""
    length, _ = _axis(lab, best.recipe.ties)
    for i, number in list(enumerate(lab.example.numbers))[:_MOST_NUMBERS]:
        ties = best.recipe.ties
        if i in ties.numbers or not 0 <= number < length:
            continue
        is_near = max(2, length - KEPT_AT_EACH_END // 2) <= number
        far = Relation(extra=int(number) - length if is_near else -1)
        tied = dataclasses.replace(ties, numbers={**ties.numbers, i: far})
        (other,) = try_recipes(lab, [Recipe(tied, best.recipe.domains)], is_long=False)
        # A count, such as that of a top k, makes an output grow.
        if not (other.laws and best.laws and other.laws.growing == best.laws.growing):
            continue
        if best.recipe.has_oracle:
            best = other if other.merit > best.merit and other.recipe.has_oracle else best
        elif is_near and _is_refused_beyond(lab, i, length):
            best = other
    return best


def _takes_doubled(lab: Lab, index: int, axes: Sequence[int]) -> bool:
    """With two axes doubled, a matrix is repeated along the diagonal, and keeps its rank."""
    arrays = list(lab.example.arrays)
    values = arrays[index].values
    shape = [2 if d in axes else 1 for d in range(values.ndim)]
    blocks = (np.eye(2) if len(axes) == 2 else np.ones(2)).reshape(shape).astype(values.dtype)
    arrays[index] = dataclasses.replace(arrays[index], values=np.kron(blocks, values))
    example = dataclasses.replace(lab.example, arrays=tuple(arrays))
    try:
        dataclasses.replace(lab, example=example).observe(Recipe())
    except _REFUSALS:
        return False
    return True


def why_square(lab: Lab, index: int, axis: int) -> str:
    """For an axis that could not grow: it may need another of its own array to grow too."""
    others = (d for d in range(len(lab.example.arrays[index].shape)) if d != axis)
    partner = next((d for d in others if _takes_doubled(lab, index, [axis, d])), None)
    if partner is None or _takes_doubled(lab, index, [axis]):
        return ""
    return f"axis {partner} of the same array must grow with it"


def _steps(lab: Lab, tried: Tried) -> list[int]:
    """Each a multiple of the recipe's own: for a kernel that has blocks, or a least length."""
    ties = tried.recipe.ties
    if ties.offsets:
        return [ties.step]
    length, _ = _axis(lab, ties)
    whole = tried.rows * ties.step
    powers = [ties.step << bits for bits in range(whole.bit_length()) if 2 << bits <= tried.rows]
    own = [d for d in range(ties.step, min(length, _BLOCK) + 1, ties.step) if length % d == 0]
    steps = sorted({*own[:3], *(each for each in powers if each <= max(length, _BLOCK))})
    return sorted({*steps[: _MOST_STEPS - 1], length, ties.step})


def _at_step(recipe: Recipe, step: int) -> Recipe:
    halo = -(-recipe.halo * recipe.ties.step // step)
    return dataclasses.replace(recipe, ties=dataclasses.replace(recipe.ties, step=step), halo=halo)


def _ever_weaker(recipe: Recipe) -> Iterator[Recipe]:
    yield recipe
    for doubted in (COMBINATIONS, PICKING):
        ways = tuple(UNCHECKED if how in doubted else how for how in recipe.ways)
        weaker = dataclasses.replace(recipe, ways=ways)
        if ways != recipe.ways and weaker.has_oracle:
            yield weaker


def _complaint(lab: Lab, recipe: Recipe) -> str:
    """Of the engine, at its control size."""
    target = lab.settings.target
    assert isinstance(target, RunnableTarget)
    try:
        case = lab.case(recipe)
        outcome = target.trial(case, Sizer(case).control()).run()
    except _REFUSALS as error:
        return _first_line(error)
    is_fine = outcome.verdict in (Verdict.PASSED, Verdict.UNSUPPORTED)
    return "" if is_fine else _first_line(outcome.diagnosis) or str(outcome.verdict)


def confirm(lab: Lab, tried: Tried) -> Recipe | str:
    """The recipe at the least step at which the engine agrees with it, or else why it does not."""
    complaints = []
    for recipe in _ever_weaker(tried.recipe):
        for step in _steps(lab, tried):
            if not (complaint := _complaint(lab, _at_step(recipe, step))):
                return _at_step(recipe, step)
            complaints.append(complaint)
    return complaints[0]
