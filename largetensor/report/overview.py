"""What a set of results comes to. Every kind of report tells this."""

import collections
import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from largetensor.model.outcome import ONE_OF, OR, Verdict
from largetensor.model.statuses import AS_EXPECTED, FAILED, NOTHING_RAN
from largetensor.report.changes import Changes
from largetensor.report.harm import HARMS, urgency
from largetensor.report.history import stopped_failure
from largetensor.report.result import STATES, Environment, Result, ResultKey
from largetensor.report.text import counted, one_line


def place_of(result: Result) -> str:
    """Where it ran, unless that is the usual place."""
    place = [each for each in (result.tier, result.device) if each not in ("mocked", "cpu")]
    return f" [{', '.join(place)}]" if place else ""


def name_of(result: Result) -> str:
    return result.id + place_of(result)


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


def last_verdict(result: Result) -> str:
    """Of a case that has stopped running."""
    return f"was {(result.last_run or result).verdict}, now {result.verdict}"


def values_left_out(result: Result) -> str:
    return "; ".join(result.left_out)


def by_cause(results: Iterable[Result]) -> list[tuple[str, list[Result]]]:
    """The most harmful first, and among equals the commonest."""
    groups: dict[str, list[Result]] = {}
    for result in sorted(results, key=urgency):
        groups.setdefault(cause_of(result), []).append(result)
    return sorted(groups.items(), key=lambda group: (urgency(group[1][0]), -len(group[1])))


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
    def weak(self) -> list[Result]:
        return [result for result in self.by_state["passed"] if result.is_weak]

    @functools.cached_property
    def partial(self) -> list[Result]:
        return [result for result in self.by_state["passed"] if result.is_partial]

    @property
    def absent(self) -> list[Result]:
        """Stand-ins for the baseline's cases that are no longer in the run."""
        return self.changes.absent if self.changes else []

    @functools.cached_property
    def stopped_failures(self) -> list[Result]:
        """The cases that failed when they last ran, and have no verdict now."""
        return sorted(filter(stopped_failure, [*self.results, *self.absent]), key=urgency)

    @functools.cached_property
    def _new_keys(self) -> set[ResultKey]:
        return {c.result.key for c in self.changes.new_failures} if self.changes else set()

    def is_new(self, result: Result) -> bool:
        return result.key in self._new_keys

    @functools.cached_property
    def unrun(self) -> dict[str, int]:
        verdicts = collections.Counter(result.verdict for result in self.results)
        return {each.value: verdicts[each] for each in (Verdict.NOT_RUN, Verdict.NO_ROOM)}

    @functools.cached_property
    def has_run(self) -> bool:
        """Whether any large size got a verdict."""
        return any(each.ran_large for each in self.results)

    @functools.cached_property
    def scanned(self) -> dict[str, bool]:
        """Whether each function of a scan was checked at any large size."""
        functions: dict[str, bool] = {}
        for result in (each for each in self.results if each.call):
            is_checked = result.is_judged or result.ran_large
            functions[result.op] = functions.get(result.op) or is_checked
        return functions

    def _harms(self) -> list[str]:
        """What fails, and what failed when it last ran, the worst first."""
        now = collections.Counter(each.verdict for each in self.by_state["failed"])
        last = [each.last_run.verdict for each in self.stopped_failures if each.last_run]
        harms = [f"{now[verdict]:,} {words}" for verdict, words in HARMS.items() if now[verdict]]
        if wrong := last.count(Verdict.WRONG):
            stopped = f"{counted(wrong, 'wrong result')} stopped running"
            harms.insert(1 if now[Verdict.WRONG] else 0, stopped)
        if others := len(last) - wrong:
            noun = "other failure" if harms else "failure"
            harms.append(f"{counted(others, noun)} stopped running")
        return harms

    def _answer(self) -> list[str]:
        total, (unreached, lacking) = len(self.results), self.unrun.values()
        reach = []
        is_begun = any(each.ran_large for each in self.by_state[Verdict.NOT_RUN.value])
        reached = "finished" if is_begun else "reached"
        if total / 2 < unreached < total:
            reach.append(f"only {total - unreached:,} of {counted(total, 'case')} {reached}")
        elif unreached:
            reach.append(f"{unreached:,} of {counted(total, 'case')} not {reached}")
        if not self.has_run:
            reach.insert(0, "nothing ran at a large size")
        if harms := self._harms():
            new = [f"{len(self._new_keys):,} new"] if self._new_keys else []
            return [", ".join(harms), *new, *reach]
        if not self.has_run:
            return reach
        is_clean = not (self.by_state["known"] or self.by_state["flaky"])
        answer = "nothing is broken" if is_clean else "only known or flaky failures"
        unchecked = list(self.scanned.values()).count(False)
        clauses = [*reach, f"{answer} in what ran" if unreached or lacking or unchecked else answer]
        if unchecked:
            functions = counted(len(self.scanned), "function")
            clauses.append(f"{unchecked:,} of {functions} got no verdict")
        if lacking:
            clauses.append(f"{lacking:,} of {counted(total, 'case')} lacked room")
        if self.weak:
            clauses.append(f"{len(self.weak):,} passed only weakly")
        if self.partial:
            clauses.append(f"{len(self.partial):,} passed with values left out")
        return clauses

    @functools.cached_property
    def headline(self) -> str:
        clauses = self._answer() + (["the run is incomplete"] if self.problems else [])
        text = "; ".join(clauses)
        return text[0].upper() + text[1:]

    @property
    def breakage(self) -> str:
        broken = len(self.by_state["failed"])
        text = f"{counted(broken, 'case')} {'is' if broken == 1 else 'are'} broken"
        return text + (f", {len(self._new_keys):,} new" if self.changes else "")

    @property
    def coverage(self) -> str:
        unreached, lacking = self.unrun.values()
        total = counted(len(self.results), "case")
        return (
            f"{unreached + lacking:,} of {total} did not run in full: {unreached:,} not reached, "
            f"{lacking:,} without room"
        )

    @functools.cached_property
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
