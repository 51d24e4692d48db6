"""What the user's known failures make of a scan's result."""

from dataclasses import replace

from largetensor.catalog import known_failures
from largetensor.catalog.judging import judge_failure, judge_pass
from largetensor.catalog.known_failures import KnownFailure, Library
from largetensor.model.outcome import Outcome, Verdict
from largetensor.report.result import Result
from largetensor.scan.batch import Batch
from largetensor.scan.cases import ScanCase


def judged(batch: Batch, case: ScanCase, result: Result, outcome: Outcome) -> Result:
    """An entry's `library` and `versions` are the package's. Its `cases` may name a function."""
    package = case.name.op.partition(".")[0]
    library = Library(package, batch.versions.get(package) or "0", result.device)
    listed: list[KnownFailure] = []
    by_id: list[KnownFailure] = []
    for entry in known_failures.load("", batch.known_failures):
        names_function = entry.names(case.name.op)
        own = replace(entry, cases="*" if names_function else entry.cases)
        own = replace(own, library=entry.library or package.lower())
        if own.applies(case.name, batch.tier, library, [library]):
            listed.append(own)
            by_id += [own] if entry.cases == case.id.lower() else []
    if listed and result.has_failed:
        return judge_failure(result, outcome, listed).result
    # A function's other calls may well pass, and so may this one at other boundaries.
    if by_id and result.verdict is Verdict.PASSED and "boundaries" not in batch.options:
        of_package = replace(result, operator_set=package, version=library.version)
        found = judge_pass(case.name, of_package, outcome, by_id)
        return replace(result, diagnosis=found.diagnosis, fixed=found.fixed)
    return result
