"""What the known failures that list a case make of its result."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from largetensor.catalog.cases import CaseName
from largetensor.catalog.known_failures import KnownFailure
from largetensor.memory.cuda.driver import is_gpu
from largetensor.model.outcome import Outcome, SizeOutcome
from largetensor.report.result import Result


class JudgedFailure(NamedTuple):
    result: Result
    excuse: str = ""  # what the entries say, if it was expected


def judge_pass(
    name: CaseName, result: Result, outcome: Outcome, listed: Sequence[KnownFailure]
) -> Result:
    """It gets a diagnosis, and so fails, where an entry says that it cannot pass."""
    most = max(size.elements for size in outcome.sizes)
    reached = [entry for entry in listed if entry.least_elements <= most]
    for entry in reached:
        if entry.was_seen_on(result.version or "", outcome.sizes[-1].gpu):
            advice = "If it is fixed, end the entry's version range."
            if not entry.names_library_of(name):
                advice += " If it is another library's, give the entry a `library`."
            diagnosis = (
                f"{result.id} passed on {result.operator_set} {result.version}, but is "
                f"listed as a known failure in {entry.place}: {entry.reason}\n{advice}\n"
                f"seed: {result.seed}"
            )
            return replace(result, diagnosis=diagnosis)
    return replace(result, fixed=reached[0].reason) if reached else result


def _failed_sizes(outcome: Outcome) -> list[SizeOutcome]:
    failed = [size for size in outcome.sizes if size.verdict.fails()]
    if all(size.verdict is not outcome.verdict for size in failed):
        failed.append(SizeOutcome("outside its large sizes", 0, 0, outcome.verdict))
    return failed


def judge_failure(
    result: Result, outcome: Outcome, listed: Sequence[KnownFailure]
) -> JudgedFailure:
    """It is expected only if some entry covers each size that failed."""
    is_guarded = result.tier == "mocked" and not is_gpu(result.device)
    covering, uncovered = [], []
    for size in _failed_sizes(outcome):
        if entry := next((each for each in listed if each.covers(size, is_guarded)), None):
            covering.append(entry)
        else:
            uncovered.append(f"{size.verdict} {size.label}")
    if not uncovered:
        excuse = " ".join(dict.fromkeys(entry.description for entry in covering))
        return JudgedFailure(replace(result, known=True), excuse)
    lines = [result.diagnosis, f"no known failure covers: {'; '.join(uncovered)}"]
    lines += [f"  the one in {entry.place} covers {entry.extent}" for entry in listed]
    return JudgedFailure(replace(result, diagnosis="\n".join(lines)))
