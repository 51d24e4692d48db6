"""What a night that did not run a case hands on to the next."""

import dataclasses

from largetensor.model.outcome import Verdict
from largetensor.report.result import Result, ResultsFile

_NIGHTS_AT_THE_BACK = 7


def last_judged(result: Result | None) -> Result | None:
    """The latest pass or failure of this case, however many nights ago."""
    return result if result is None or result.is_judged else result.last_run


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


def with_history(result: Result, before: Result | None) -> Result:
    """With its last verdict and its wait, so that a night without one forgets nothing."""
    if result.is_judged:
        return result
    if last := last_judged(before):
        result = dataclasses.replace(result, last_run=last)
    if result.verdict is not Verdict.NOT_RUN:
        return result
    # A case that no night can hold would otherwise go first for good, and starve the others.
    went_first = before is not None and was_cut_off(before) and waited(before) > 0
    is_too_long = went_first and was_cut_off(result)
    nights = -_NIGHTS_AT_THE_BACK if is_too_long else waited(before) + 1
    return dataclasses.replace(result, waited=nights)
