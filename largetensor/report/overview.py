"""What a set of results comes to. Every kind of report tells this."""

import collections
import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from largetensor.model.outcome import ONE_OF, OR, Verdict
from largetensor.model.statuses import AS_EXPECTED, FAILED, NOTHING_RAN
from largetensor.report.changes import Changes
from largetensor.report.result import (
    STATES,
    Environment,
    Result,
    ResultKey,
)
from largetensor.report.text import counted, one_line


def name_of(result: Result) -> str:
    """The id, and where it ran unless that is the usual place."""
    place = [each for each in (result.tier, result.device) if each not in ("mocked", "cpu")]
    return result.id + (f" [{', '.join(place)}]" if place else "")


def cause_of(result: Result) -> str:
    """Without the details after its colon, in which cases of one bug differ."""
    if cause := result.cause:
        candidates = cause.removeprefix(ONE_OF).split(OR)
        return one_line(OR.join(each.partition(": ")[0] for each in candidates))
    if result.verdict is Verdict.PASSED:
        return "listed as a known failure, but passes"
    for size in result.sizes:
        if size.verdict is Verdict.REFUSED and size.diagnosis:
            return one_line(size.diagnosis.partition("\n")[0].partition(": ")[0])
    return f"{result.verdict}, with no cause found" if result.has_failed else result.verdict.value


def by_cause(results: Iterable[Result]) -> list[tuple[str, list[Result]]]:
    """The commonest first."""
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(cause_of(result), []).append(result)
    return sorted(groups.items(), key=lambda group: -len(group[1]))


@dataclass
class Overview:
    environment: Environment
    results: Sequence[Result]
    changes: Changes | None = None  # None without a baseline
    missing: list[str] = field(default_factory=list)  # shards

    @property
    def problems(self) -> list[str]:
        return [*self.missing, *self.environment.get("problems", ())]

    @functools.cached_property
    def by_state(self) -> dict[str, list[Result]]:
        states: dict[str, list[Result]] = {state: [] for state in STATES}
        for result in self.results:
            states[result.state].append(result)
        return states

    @property
    def fixed(self) -> list[Result]:
        """Known failures that pass on this release or card."""
        return [result for result in self.by_state["passed"] if result.fixed]

    @functools.cached_property
    def _new_keys(self) -> set[ResultKey]:
        return {c.result.key for c in self.changes.new_failures} if self.changes else set()

    def is_new(self, result: Result) -> bool:
        return result.key in self._new_keys

    @functools.cached_property
    def unrun(self) -> dict[str, int]:
        verdicts = collections.Counter(result.verdict.value for result in self.results)
        return {verdict: verdicts[verdict] for verdict in ("not_run", "no_room")}

    @functools.cached_property
    def has_run(self) -> bool:
        return any(each.ran_large for each in self.results)

    @property
    def headline(self) -> str:
        broken = len(self.by_state["failed"])
        if not broken:
            is_clean = not (self.by_state["known"] or self.by_state["flaky"])
            answer = "Nothing is broken" if is_clean else "Only known or flaky failures"
            answer = answer if self.has_run else "Nothing ran"
        else:
            answer = f"{counted(broken, 'case')} {'is' if broken == 1 else 'are'} broken"
            answer += f", {len(self._new_keys):,} new" if self.changes else ""
        return answer + (", but the run is incomplete" if self.problems else "")

    @property
    def coverage(self) -> str:
        unreached, lacking = self.unrun.values()
        total = counted(len(self.results), "case")
        return (
            f"{unreached + lacking:,} of {total} did not run in full: {unreached:,} not reached, "
            f"{lacking:,} without room"
        )

    @property
    def totals(self) -> str:
        counts = collections.Counter(each.label for each in self.results)
        return ", ".join(f"{n} {label}" for label, n in counts.most_common()) or "no results"

    def status(self, fail_on: str) -> int:
        """The exit status. Without a baseline, every failure is new."""
        failures = self.by_state["failed"]
        if fail_on == "new" and self.changes:
            failures = [change.result for change in self.changes.new_failures]
        if self.problems or (failures and fail_on != "never"):
            return FAILED
        return AS_EXPECTED if self.has_run or fail_on == "never" else NOTHING_RAN
