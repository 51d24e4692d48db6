"""What became of one axis of an example: a call to check, or the reason why there is none."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

from largetensor.engine.case import UNCHECKED
from largetensor.growth.example import AxisOf, Example, digest
from largetensor.growth.lines import CheckCall, CheckLines
from largetensor.growth.recipe import Recipe
from largetensor.growth.source import CheckSource, source_of_check
from largetensor.model.outcome import Failure

# With one of these, the caller has said how the values are to be judged.
OWN_ORACLE = ("expect", "combine", "halo")


@dataclass(frozen=True)
class Left:
    axis: AxisOf
    label: str
    reason: str
    failure: Failure | None = None  # of the example itself, or `not_run` if time ran out


@dataclass(frozen=True)
class GrownCall:
    example: Example
    axis: AxisOf
    recipe: Recipe
    label: str
    why_no_oracle: str = ""
    seconds_per_element: float = 0.0
    notes: tuple[str, ...] = ()  # what is left unchecked

    @property
    def checks_values(self) -> bool:
        options = self.recipe.options
        is_given = options.get("expect") or options.get("verify") or options.get("halo")
        return bool(is_given) or options.get("combine", self.recipe.combine) != UNCHECKED

    @property
    def follows(self) -> str:
        if not self.checks_values:
            return f"no oracle: {self.why_no_oracle}"
        is_given = any(name in self.recipe.options for name in OWN_ORACLE)
        return self.recipe.words if self.recipe.has_oracle and not is_given else "as you said"

    @property
    def key(self) -> str:
        """Equal for calls that differ only in their values, or in the length that grows."""
        ties = self.recipe.ties
        axes = {i: axis for i, (axis, _) in ties.axes.items()}
        axes |= dict.fromkeys(ties.offsets, 0)
        numbers = {i: str(relation) for i, relation in ties.numbers.items()}
        return digest(self.example.text(self.axis, axes, numbers))

    def length_at(self, n: int) -> int:
        return n * self.recipe.ties.step

    def call(self) -> CheckCall:
        return CheckLines(self.example, self.recipe).evaluated().call

    def source(self, name: str | None = None) -> CheckSource:
        """`name` is the function's dotted name, where the function does not know it itself."""
        comment = f"{self.label}: {self.follows}"
        return source_of_check(self.example, self.recipe, name, comment)

    def amended(self, **changes: Any) -> GrownCall:
        """With other fields in its recipe."""
        return dataclasses.replace(self, recipe=dataclasses.replace(self.recipe, **changes))

    def with_options(self, **options: Any) -> GrownCall:
        """Those of `lt.check`."""
        return self.amended(options={**self.recipe.options, **options})

    def without_oracle(self, why: str) -> GrownCall:
        unchecked = self.amended(ways=(UNCHECKED,) * len(self.recipe.ways), halo=0)
        return dataclasses.replace(unchecked, why_no_oracle=why)

    def noted(self, note: str) -> GrownCall:
        return dataclasses.replace(self, notes=(*self.notes, note))
