"""The patterned tensors that a case's inputs are made from, and the case with others for them."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from largetensor.engine.case import Case
from largetensor.model import sources
from largetensor.model.dtypes import is_inexact
from largetensor.model.laws import move
from largetensor.model.nesting import leaves, replaced
from largetensor.model.symbols import SizeExpression
from largetensor.model.tensor import Tensor
from largetensor.model.virtual import Operation, Source, Virtual, with_n

_COMPARED_AT = 2**16


class Repatterned(Operation):
    """Other values for its first argument, a patterned tensor, for which it then stands."""


def _source_of(leaf: Virtual) -> Any:
    recipe = leaf.recipe
    return _source_of(recipe.arguments[0]) if isinstance(recipe, Repatterned) else recipe


class Patterned(NamedTuple):
    source: Source
    is_given_as_it_is: bool  # but for views and casts

    @property
    def pattern(self) -> Any:
        return self.source.arguments[0]

    @property
    def is_free(self) -> bool:
        """Whether nothing says what values it may have."""
        return self.pattern is None and self.is_given_as_it_is

    @property
    def size(self) -> int:
        return math.prod(with_n(self.source.shape, _COMPARED_AT))


def _keeps_values(step: Operation) -> bool:
    """A view or a cast. Any other step is the user's way to state a domain."""
    last = step.arguments[-1]
    return step.law in (move.index, move.transpose, move.reordered) or (
        isinstance(last, np.dtype) and is_inexact(last)
    )


def _find(value: Any, is_plain: bool, found: dict[int, Patterned]) -> None:
    for leaf in (each for each in leaves(value) if isinstance(each, Virtual) and each.pending):
        if isinstance(recipe := _source_of(leaf), Operation):
            _find((recipe.arguments, recipe.options), is_plain and _keeps_values(recipe), found)
        elif isinstance(recipe, Source) and recipe.make is sources.patterned:
            was_plain = id(leaf) not in found or found[id(leaf)].is_given_as_it_is
            if any(isinstance(length, SizeExpression) for length in recipe.shape):
                found[id(leaf)] = Patterned(recipe, is_plain and was_plain)


def patterned_along_n(case: Case) -> dict[int, Patterned]:
    """By their identity, in the order of the arguments."""
    found: dict[int, Patterned] = {}
    _find((case.inputs, case.kwargs), True, found)
    return found


def with_sources(case: Case, change: Callable[[Virtual], Virtual]) -> Case:
    """Views stay views, and what shared a buffer still does."""
    made: dict[int, Virtual] = {}

    def rebuilt(leaf: Any) -> Any:
        if not (isinstance(leaf, Virtual) and leaf.pending):
            return leaf
        if id(leaf) not in made:
            is_step = isinstance(_source_of(leaf), Operation)
            made[id(leaf)] = Virtual(replaced(leaf.recipe, rebuilt)) if is_step else change(leaf)
        return made[id(leaf)]

    inputs, kwargs = replaced((case.inputs, case.kwargs), rebuilt)
    changed = dataclasses.replace(case, inputs=inputs, kwargs=kwargs)
    changed.learnt = case.learnt  # it is all about shapes
    return changed


def last_limit(root: Tensor, limits: Sequence[int]) -> int:
    """In elements: the last boundary that the tensor passes, or else that its bytes do, or 0."""
    for unit in (1, root.dtype.itemsize):
        if passed := [limit // unit for limit in limits if 0 < limit // unit < root.size]:
            return max(passed)
    return 0
