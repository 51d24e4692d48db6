"""What a case hands on from night to night."""

import dataclasses
from typing import Any

from largetensor.model.outcome import Verdict
from largetensor.report.result import Result, ResultsFile

_NIGHTS_AT_THE_BACK = 7
VERDICTS_SHOWN = 14  # tonight's is one of them


def last_judged(result: Result | None) -> Result | None:
    """The latest pass or failure of this case, however many nights ago."""
    return result if result is None or result.is_judged else result.last_run


def stopped_failure(result: Result) -> Result | None:
    """The failure that nobody has seen fixed, of a case that now has no verdict."""
    last = result.last_run
    return last if last and not result.is_judged and last.has_failed and last.fails() else None


def recorded_seconds(result: Result) -> float | None:
    """What the case is likely to take. One that was cut off takes at least what it had."""
    if result.verdict is not Verdict.NOT_RUN:
        return result.seconds
    return max(result.seconds, (result.last_run or result).seconds) or None


def is_one_shard(baseline: ResultsFile) -> bool:
    """Shards that each went by their own last results would divide the cases differently."""
    about = baseline.environment
    return "parts" not in about and about.get("settings", {}).get("shard", "1/1") != "1/1"


def durations_of(baseline: ResultsFile | None, tier: str) -> dict[str, float]:
    """By case id."""
    if baseline is None or is_one_shard(baseline):
        return {}
    durations = {}
    for result in baseline.results:
        seconds = recorded_seconds(result)
        if result.tier == tier and seconds is not None:
            durations[result.id] = seconds
    return durations


def not_run(result: Result, reason: str) -> Result:
    """The same case, with nothing to tell."""
    return Result(
        id=result.id,
        op=result.op,
        backend=result.backend,
        operator_set=result.operator_set,
        device=result.device,
        tier=result.tier,
        dtype=result.dtype,
        test=result.test,
        marker=result.marker,
        seed=result.seed,
        verdict=Verdict.NOT_RUN,
        diagnosis=reason,
        cause="",
    )


def was_cut_off(result: Result) -> bool:
    return result.verdict is Verdict.NOT_RUN and result.seconds > 0


def waited(result: Result | None) -> int:
    """The nights in a row that did not run it.

    A case that is too long for any night gets a negative number, and goes last until that is zero.
    """
    if result is None or result.verdict is not Verdict.NOT_RUN:
        return 0
    return 1 if result.waited is None else result.waited


def _wait_of(result: Result, before: Result | None) -> int:
    # A case that no night can hold would otherwise go first for good, and starve the others.
    went_first = before is not None and was_cut_off(before) and waited(before) > 0
    is_too_long = went_first and was_cut_off(result)
    return -_NIGHTS_AT_THE_BACK if is_too_long else waited(before) + 1


def is_failing(result: Result) -> bool:
    """Whether its latest verdict is a failure. A flaky case ended with a pass."""
    last = last_judged(result)
    return last is not None and last.has_failed and not last.flaky


def _failing_since(before: Result, date: str) -> str:
    if before.failing_since is not None:
        return before.failing_since
    return date if before.is_judged else ""  # an old file's `last_run` has no date


def with_history(result: Result, before: Result | None, date: str = "") -> Result:
    """With what it takes over from its result of that date, so that no night forgets anything."""
    fields: dict[str, Any] = {}
    if result.verdict is Verdict.NOT_RUN:
        fields["waited"] = _wait_of(result, before)
    if before is not None:
        fields["history"] = [*(before.history or ()), [date, before.label]][1 - VERDICTS_SHOWN :]
        if not result.is_judged and (last := last_judged(before)):
            fields["last_run"] = dataclasses.replace(last, history=None, failing_since=None)
        if is_failing(before) and (is_failing(result) or not result.is_judged):
            fields["failing_since"] = _failing_since(before, date)
    return dataclasses.replace(result, **fields) if fields else result


def after(baseline: ResultsFile, content: ResultsFile) -> list[Result]:
    """The results, each of which has a history of its own or else takes over the baseline's."""
    started = baseline.environment.get("started"), content.environment.get("started")
    if all(started) and str(started[0]) > str(started[1]):  # a comparison with a later run
        return content.results
    earlier, date = {each.key: each for each in baseline.results}, baseline.date
    may_be_same_run, results = baseline.environment == content.environment, []
    for result in content.results:
        before = earlier.get(result.key) if result.history is None else None
        is_own = before is None or (may_be_same_run and before == result)
        results.append(result if is_own else with_history(result, before, date))
    return results
