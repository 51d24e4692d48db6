"""What was learned of each mutant and twin, as a summary and as JSON."""

import json
import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .brute_force import Truth
from .checking import Check
from .mutation import Mutant

LEAST_EXPOSABLE = 1000
LEAST_SHARE, LEAST_SHARE_BY_EXAMPLE = 0.99, 0.95
# They count against the share. A sample is too small for a share, and is held to these instead.
SURVIVING_KINDS = {
    "planes counter signed",
    "planes length signed",
    "planes length float",
    "threaded length unsigned",
}


def kind_of(mutant: Mutant) -> str:
    return f"{mutant.kernel.family} {mutant.site.role} {mutant.narrowing}"


def _target(is_met: bool, text: str) -> bool:
    print("met   " if is_met else "MISSED", text)
    return is_met


def _first_line(text: str) -> str:
    return text.partition("\n")[0]


@dataclass
class Results:
    bits: int
    by_example: bool = False
    truths: dict[Mutant, Truth] = field(default_factory=dict)
    wrong_twins: list[str] = field(default_factory=list)  # by brute force
    mutants: dict[Mutant, Check] = field(default_factory=dict)
    twins: dict[str, Check] = field(default_factory=dict)

    def is_exposable(self, mutant: Mutant) -> bool:
        return mutant in self.truths and self.truths[mutant].status == "exposed"

    def _record(self, mutant: Mutant) -> dict[str, Any]:
        check = self.mutants.get(mutant)
        return {
            "kind": kind_of(mutant),
            "judge": mutant.judge,
            "truth": self.truths[mutant]._asdict(),
            "check": check and {**check._asdict(), "is_caught": check.is_caught},
        }

    def save(self, path: Path) -> None:
        records = {
            "bits": self.bits,
            "mutants": {str(mutant): self._record(mutant) for mutant in self.truths},
            "twins": {name: check._asdict() for name, check in self.twins.items()},
            "wrong_twins": self.wrong_twins,
        }
        path.write_text(json.dumps(records, indent=1))

    def print_findings(self) -> None:
        survivors = defaultdict(list)
        for mutant, check in self.mutants.items():
            if not check.is_caught:
                survivors[kind_of(mutant)].append(mutant)
        for kind, mutants in sorted(survivors.items()):
            print(f"survived: {kind} ({len(mutants)})")
            for mutant in sorted(mutants, key=str):
                truth, check = self.truths[mutant], self.mutants[mutant]
                print(
                    f"  {mutant} by {mutant.judge}: {check.verdict}"
                    f"{' with a warning' if check.warnings else ''}; {truth.how} at {truth.shape},"
                    f" {math.prod(truth.shape) / 2**16:.3g} * 2^16 elements, values: {truth.draw}"
                )
        for name, check in sorted(self.twins.items()):
            if check.verdict != "passed":
                print(f"twin {name}: {check.verdict}: {_first_line(check.diagnosis)}")
            for warning in check.warnings:
                print(f"twin {name} warns: {_first_line(warning)}")
        for line in self.wrong_twins:
            print(line)
        print("brute force:", dict(Counter(each.status for each in self.truths.values())))
        if self.mutants:
            print("lt.check:", dict(Counter(each.verdict for each in self.mutants.values())))

    def meets_targets(self, is_whole: bool) -> bool:
        """Prints each one that this run can judge."""
        met = [_target(not self.wrong_twins, f"twins unlike NumPy: {len(self.wrong_twins)}")]
        exposable = sum(map(self.is_exposable, self.truths))
        least = LEAST_EXPOSABLE if is_whole else 1
        met.append(_target(exposable >= least, f"exposable: {exposable} (at least {least})"))
        if count := len(self.mutants):
            caught = sum(each.is_caught for each in self.mutants.values())
            text = f"caught at {self.bits} bits: {caught} of {count}, {caught / count:.1%}"
            if is_whole or self.by_example:
                share = LEAST_SHARE_BY_EXAMPLE if self.by_example else LEAST_SHARE
                is_met, target = caught >= share * count, f"at least {share:.0%}"
            else:
                kinds = {
                    kind_of(each) for each, check in self.mutants.items() if not check.is_caught
                }
                is_met, target = kinds <= SURVIVING_KINDS, "all but the kinds known to survive"
            met.append(_target(is_met, f"{text} ({target})"))
            failed = sum(each.verdict != "passed" for each in self.twins.values())
            warned = sum(bool(each.warnings) for each in self.twins.values())
            text = f"twins that fail or skip: {failed} of {len(self.twins)}; {warned} warn"
            if self.by_example:  # a kernel that has no oracle is neither passed nor blamed
                bare = sum(each.verdict == "unsupported" for each in self.twins.values())
                failed -= bare
                text = f"twins that fail: {failed} of {len(self.twins)}; {bare} have no oracle"
                text += f"; {warned} warn"
            met.append(_target(not failed, text))
        return all(met)
