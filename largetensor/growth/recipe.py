"""What is known of how one call grows. It is plain data, which passes to the worker and back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from largetensor.engine.case import UNCHECKED
from largetensor.growth.domain import Domain
from largetensor.growth.ties import Ties

MUTATED, BUFFER = "mutated", "buffer"

_WORDS = {
    None: "row by row",
    "sum": "merged by a sum",
    "mean": "merged by a mean",
    "min": "merged by a minimum",
    "max": "merged by a maximum",
    "cumsum": "as a running total",
    "picked": "from a few picked rows",
    "position": "as a position",
    "flat position": "as a position",
}


@dataclass(frozen=True)
class Recipe:
    ties: Ties = field(default_factory=Ties)
    # By an array's index. One that has none keeps the example's values.
    domains: Mapping[int, Domain] = field(default_factory=dict)
    written: Mapping[int, str] = field(default_factory=dict)
    # Where the result must be taken apart: what follows its name, for each array or number in it.
    parts: tuple[str, ...] | None = None
    ways: tuple[str | None, ...] = ()  # for each output, as in `combine`
    halo: int = 0
    gradients: tuple[int, ...] = ()  # the arrays whose gradients are checked
    options: Mapping[str, Any] = field(default_factory=dict)  # further ones for lt.check

    @property
    def has_oracle(self) -> bool:
        return any(how != UNCHECKED for how in self.ways)

    @property
    def combine(self) -> str | tuple[str | None, ...] | None:
        if not self.has_oracle:
            return UNCHECKED
        return self.ways[0] if len(set(self.ways)) == 1 else self.ways

    @property
    def words(self) -> str:
        """How the outputs follow the axis."""
        said = dict.fromkeys(_WORDS.get(how, how or "") for how in self.ways if how != UNCHECKED)
        text = " and ".join(said) + (f", with a halo of {self.halo}" if self.halo else "")
        left = [str(i) for i, how in enumerate(self.ways) if how == UNCHECKED]
        return f"{text}; no oracle for output {', '.join(left)}" if left else text
