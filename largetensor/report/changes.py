"""What changed since a baseline."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from largetensor.model.outcome import Verdict
from largetensor.model.quantities import GIB, MIB, format_bytes
from largetensor.report.harm import urgency
from largetensor.report.history import last_judged, not_run, stopped_failure, with_history
from largetensor.report.result import Environment, Result, ResultKey, ResultsFile, SizeResult
from largetensor.report.text import moment, one_line

# Growth must pass both a factor and an amount. Times on one machine vary by about a quarter.
_TIME_FACTOR, _TIME_AMOUNT = 1.5, 1.0
_MEMORY_FACTOR, _MEMORY_AMOUNT = 1.25, 32 * MIB
_BEYOND_ANY_COMPILER = GIB
# With this many times that are long enough to compare, their median tells the machine's pace.
_PACE_CASES, _PACE_SECONDS = 10, 0.1
_CORRUPTS = (Verdict.WRONG, Verdict.CRASHED)


class Change(NamedTuple):
    result: Result
    detail: str


@dataclass
class Changes:
    regressions: list[Change] = field(default_factory=list)
    first_failures: list[Change] = field(default_factory=list)
    fixed: list[Change] = field(default_factory=list)
    stopped: list[Change] = field(default_factory=list)
    slower: list[Change] = field(default_factory=list)
    larger: list[Change] = field(default_factory=list)
    pace: float = 1.0  # how many times as long the median operator took, if longer
    absent: list[Result] = field(default_factory=list)  # stand-ins for cases that the run lacks
    baseline: str = ""  # its name

    @property
    def new_failures(self) -> list[Change]:
        return self.regressions + self.first_failures

    @property
    def kinds(self) -> dict[str, list[Change]]:
        return {
            "Regressions": self.regressions,
            "Failed at their first verdict": self.first_failures,
            "Fixed": self.fixed,
            "Stopped running": self.stopped,
            "Slower": self.slower,
            "More memory": self.larger,
        }

    @property
    def pace_note(self) -> str:
        if self.pace < _TIME_FACTOR:
            return ""
        return (
            f"The median operator took {self.pace:.1f} times as long as before: the machine or "
            "the whole library is slower. Only cases that slowed beyond that are listed"
        )


def _baseline_name(source: str | Path | None, before: Environment, now: Environment) -> str:
    """Its file, when it ran, and the versions that were other than now."""
    facts = [f"started {moment(before['started'])}"] if "started" in before else []
    facts += [f"seed {before['seed']}"] if "seed" in before else []
    versions = now.get("libraries", {})
    for library, version in before.get("libraries", {}).items():
        if versions.get(library, version) != version:
            facts.append(f"{library} {version} (now {versions[library]})")
    return one_line(", ".join(filter(None, [str(source or ""), *facts]))) or "an unnamed run"


_SizePairs = list[tuple[SizeResult, SizeResult]]  # before, and now


def _passed_by_both(before: Result, now: Result) -> _SizePairs:
    """Other large sizes are other work."""
    old = {(s.label, s.elements): s for s in before.large_sizes if s.verdict is Verdict.PASSED}
    passed = [size for size in now.large_sizes if size.verdict is Verdict.PASSED]
    return [(old[key], size) for size in passed if (key := (size.label, size.elements)) in old]


def _seconds(before: Result, now: Result, pairs: _SizePairs) -> tuple[float, float]:
    """The operator's own, if each of these sizes has that."""
    was = seconds = 0.0
    for old, new in pairs:
        if old.kernel_seconds is None or new.kernel_seconds is None:
            return before.seconds, now.seconds
        was, seconds = was + old.kernel_seconds, seconds + new.kernel_seconds
    return (was, seconds) if pairs else (before.seconds, now.seconds)


def _has_grown(was: int, now: int) -> bool:
    return now > max(was * _MEMORY_FACTOR, was + _MEMORY_AMOUNT)


def _growth(peaks: Sequence[tuple[int, int]], where: str) -> str:
    was, now = max(peaks, key=lambda pair: pair[1] - pair[0])
    return f"{format_bytes(was)} of {where} memory, now {format_bytes(now)}"


def _control_peak(result: Result) -> int:
    return max((s.peak_bytes or 0 for s in result.sizes if not s.kind.is_large), default=0)


def _more_memory(before: Result, now: Result, pairs: _SizePairs) -> str:
    """Compiling takes host memory too, in whichever case first needs a kernel on that night.

    It shows at one size, or with a cold cache at the small one too. A kernel's need does neither.
    """
    if not pairs:  # a test without checks
        peaks = [(before.peak_bytes, now.peak_bytes)]
        return _growth(peaks, "host") if _has_grown(*peaks[0]) else ""
    on_gpu = [(old.device_bytes, new.device_bytes) for old, new in pairs if old.device_bytes]
    if grown := [each for each in on_gpu if _has_grown(*each)]:
        return _growth(grown, "GPU")
    peaks = [(o.peak_bytes, n.peak_bytes) for o, n in pairs if o.peak_bytes and n.peak_bytes]
    if not (grown := [each for each in peaks if _has_grown(*each)]):
        return ""
    when_small = max(0, _control_peak(now) - _control_peak(before))
    grown = [(was, peak) for was, peak in grown if _has_grown(was, peak - when_small)]
    is_vast = any(peak - was - when_small > _BEYOND_ANY_COMPILER for was, peak in grown)
    is_repeated = len(grown) >= min(2, len(peaks)) and not pairs[0][1].gpu
    return _growth(grown, "host") if is_vast or is_repeated else ""


def _note_costs(changes: Changes, compared: Sequence[tuple[Result, Result]]) -> None:
    times = []
    for before, now in compared:
        pairs = _passed_by_both(before, now)
        both_passed = before.verdict is Verdict.PASSED and now.verdict is Verdict.PASSED
        if pairs or (both_passed and not before.sizes):
            times.append((now, *_seconds(before, now, pairs)))
            if detail := _more_memory(before, now, pairs):
                changes.larger.append(Change(now, detail))
    ratios = [seconds / was for _, was, seconds in times if was >= _PACE_SECONDS]
    if len(ratios) >= _PACE_CASES:
        changes.pace = max(1.0, statistics.median(ratios))
    for result, was, seconds in sorted(times, key=lambda each: each[1] - each[2]):
        due = was * changes.pace
        if seconds > max(due * _TIME_FACTOR, due + _TIME_AMOUNT):
            changes.slower.append(Change(result, f"{was:.1f} s, now {seconds:.1f} s"))


def _is_new_failure(result: Result, before: Result | None) -> bool:
    last = last_judged(before) if result.is_judged else before
    if last is None or not last.fails():
        return True
    # A refusal that turns into silent damage is another bug.
    return result.verdict in _CORRUPTS and last.verdict not in _CORRUPTS


def _stand_in(before: Result, date: str) -> Result:
    return with_history(not_run(before, "it is no longer in the run"), before, date)


def _note_absent(
    changes: Changes, absent: list[Result], results: Sequence[Result], date: str
) -> None:
    if not absent:
        return
    by_test: dict[str, list[Result]] = {}
    for result in results:
        for name in filter(None, {result.test, result.test_file}):
            by_test.setdefault(name, []).append(result)
    for before in absent:
        # A test or a file has a result of its own only while its checks do not speak for it.
        if checks := by_test.get(before.id):
            last = last_judged(before)
            if last and last.has_failed and all(each.is_judged for each in checks):
                changes.fixed.append(Change(before, f"was {last.verdict}"))
        elif before.is_judged:
            changes.absent.append(_stand_in(before, date))
            changes.stopped.append(Change(changes.absent[-1], f"was {before.label}, now absent"))
        elif stopped_failure(before):
            changes.absent.append(_stand_in(before, date))


def compare(baseline: Sequence[Result], results: Sequence[Result], date: str = "") -> Changes:
    """`date` is the baseline's."""
    changes, compared = Changes(), []
    earlier: dict[ResultKey, Result] = {each.key: each for each in baseline}
    for result in results:
        before = earlier.pop(result.key, None)
        last, verdict = last_judged(before), result.verdict
        if result.fails() and _is_new_failure(result, before):
            if last:
                changes.regressions.append(Change(result, f"was {last.label}, now {result.label}"))
            else:
                was = f"was {before.verdict}" if before else "a new case"
                changes.first_failures.append(Change(result, f"{was}, now {result.label}"))
        if last and verdict is Verdict.PASSED and last.has_failed and not last.flaky:
            changes.fixed.append(Change(result, f"was {last.label}"))
        if before and before.is_judged and not result.is_judged:
            changes.stopped.append(Change(result, f"was {before.label}, now {verdict}"))
        if before:
            compared.append((last or before, result))
    _note_absent(changes, list(earlier.values()), results, date)
    _note_costs(changes, compared)
    for found in (changes.regressions, changes.first_failures, changes.stopped):
        found.sort(key=lambda change: urgency(change.result))
    return changes


def changes_since(baseline: ResultsFile, source: str | Path | None, now: ResultsFile) -> Changes:
    """`source` is the file that the baseline came from."""
    changes = compare(baseline.results, now.results, baseline.date)
    changes.baseline = _baseline_name(source, baseline.environment, now.environment)
    return changes
