"""Runs a case on both tiers. Where one passes and the other fails, largetensor is at fault."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import NamedTuple

from largetensor.engine.case import Case
from largetensor.engine.pipeline import run_case
from largetensor.model.outcome import Outcome, Verdict


class Agreement(NamedTuple):
    mocked: Outcome
    physical: Outcome

    @property
    def pairs(self) -> list[tuple[str, Verdict, Verdict]]:
        """The sizes at which both tiers came to a result, the control size first."""
        physical = {size.label: size.verdict for size in self.physical.sizes}
        pairs = [
            (size.label, size.verdict, physical[size.label])
            for size in self.mocked.sizes
            if size.label in physical
        ]
        return [p for p in pairs if all(v is Verdict.PASSED or v.fails() for v in p[1:])]

    @property
    def differences(self) -> list[tuple[str, Verdict, Verdict]]:
        return [pair for pair in self.pairs if pair[1].fails() != pair[2].fails()]

    @property
    def large_sizes(self) -> int:
        return max(0, len(self.pairs) - 1)

    def __str__(self) -> str:
        if self.differences:
            shown = (f"{label} {a} on mocked, {b} on physical" for label, a, b in self.differences)
            return "DIFFERS: " + "; ".join(shown)
        if not self.large_sizes:
            return f"not compared: mocked {self.mocked.verdict}, physical {self.physical.verdict}"
        shown = (f"{label} {a}" + (f"/{b}" if a is not b else "") for label, a, b in self.pairs[1:])
        return "agrees: " + ", ".join(shown)


def compare_tiers(case: Case) -> Agreement:
    def run_on(tier: str) -> Outcome:
        settings = dataclasses.replace(case.settings, tier=tier)
        return run_case(dataclasses.replace(case, settings=settings))

    physical = run_on("physical")
    fits = any(size.verdict is not Verdict.NO_ROOM for size in physical.sizes[1:])
    return Agreement(
        run_on("mocked") if fits or physical.verdict.fails() else Outcome(Verdict.NOT_RUN), physical
    )


def compare_all(cases: Mapping[str, Case], say: Callable[[str], None]) -> tuple[int, int]:
    """How many of the cases were compared at a large size, and how many differ."""
    agreements = {}
    for name, case in cases.items():
        agreements[name] = compare_tiers(case)
        say(f"{name} {agreements[name]}")
    differing = [name for name, each in agreements.items() if each.differences]
    for outcome in (each for name in differing for each in agreements[name]):
        say(outcome.diagnosis)
    sizes = [each.large_sizes for each in agreements.values() if each.large_sizes]
    say(
        f"{len(sizes)} of {len(cases)} cases compared, at {sum(sizes)} large sizes; "
        f"{len(differing)} differ" + "".join(f"\n  {name}" for name in differing)
    )
    return len(sizes), len(differing)
