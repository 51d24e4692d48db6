"""Runs a case on both tiers. Where one passes and the other fails, largetensor is at fault."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import NamedTuple

from largetensor.engine.case import Case
from largetensor.engine.pipeline import run_case
from largetensor.engine.targets.choose import choose_target
from largetensor.model.outcome import Outcome, SizeOutcome, Verdict


class SizePair(NamedTuple):
    mocked: SizeOutcome
    physical: SizeOutcome

    @property
    def is_judged(self) -> bool:
        return all(each.verdict is Verdict.PASSED or each.verdict.fails() for each in self)

    @property
    def differs(self) -> bool:
        return self.mocked.verdict.fails() != self.physical.verdict.fails()

    def __str__(self) -> str:
        label, mocked, physical = self.mocked.label, self.mocked.verdict, self.physical.verdict
        if self.differs:
            return f"{label} {mocked} on mocked, {physical} on physical"
        return f"{label} {mocked}" if mocked is physical else f"{label} {mocked}/{physical}"


class Agreement(NamedTuple):
    mocked: Outcome
    physical: Outcome

    @property
    def pairs(self) -> list[SizePair]:
        """The sizes at which both tiers came to a result."""
        physical = {(size.kind, size.n): size for size in self.physical.sizes}
        pairs = [
            SizePair(size, physical[size.kind, size.n])
            for size in self.mocked.sizes
            if (size.kind, size.n) in physical
        ]
        return [pair for pair in pairs if pair.is_judged]

    @property
    def differences(self) -> list[SizePair]:
        return [pair for pair in self.pairs if pair.differs]

    @property
    def large_pairs(self) -> list[SizePair]:
        return [pair for pair in self.pairs if pair.mocked.is_large]

    def __str__(self) -> str:
        if self.differences:
            return "DIFFERS: " + "; ".join(map(str, self.differences))
        if not self.large_pairs:
            return f"not compared: mocked {self.mocked.verdict}, physical {self.physical.verdict}"
        return "agrees: " + ", ".join(map(str, self.large_pairs))


def compare_tiers(case: Case) -> Agreement:
    """Of its forward pass."""

    def run_on(tier: str) -> Outcome:
        target = choose_target(tier, case.settings.device)
        settings = dataclasses.replace(case.settings, target=target)
        return run_case(dataclasses.replace(case, settings=settings, backward=None, gradcheck=None))

    physical = run_on("physical")
    fits = any(size.verdict is not Verdict.NO_ROOM for size in physical.large_sizes)
    if fits or physical.verdict.fails():
        return Agreement(run_on("mocked"), physical)
    return Agreement(Outcome(Verdict.NOT_RUN), physical)


def compare_all(cases: Mapping[str, Case], say: Callable[[str], None]) -> tuple[int, int]:
    """How many of the cases were compared at a large size, and how many differ."""
    agreements = {}
    for name, case in cases.items():
        agreements[name] = compare_tiers(case)
        say(f"{name} {agreements[name]}")
    differing = [name for name, each in agreements.items() if each.differences]
    for outcome in (each for name in differing for each in agreements[name]):
        say(outcome.diagnosis)
    sizes = [len(each.large_pairs) for each in agreements.values() if each.large_pairs]
    say(
        f"{len(sizes)} of {len(cases)} cases compared, at {sum(sizes)} large sizes; "
        f"{len(differing)} differ" + "".join(f"\n  {name}" for name in differing)
    )
    return len(sizes), len(differing)
