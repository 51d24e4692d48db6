"""What a report says of a scan: where each function breaks, and what was not checked."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from largetensor.model.outcome import Verdict
from largetensor.report.overview import Overview
from largetensor.report.result import Result
from largetensor.report.text import counted

BROKEN = "Where functions break"


class NotGrown(NamedTuple):
    op: str
    reason: str
    caller: str


def scan_of(overview: Overview) -> dict[str, Any] | None:
    """Each shard has recorded the whole command."""
    parts = [overview.environment, *overview.environment.get("parts", ())]
    return next((part["scan"] for part in parts if "scan" in part), None)


def broken_functions(overview: Overview) -> list[Result]:
    """A failure of each, known or not, for each shape from which it breaks."""
    found = {(r.op, r.breaks_from): r for r in reversed(overview.results) if r.breaks_from}
    return sorted(found.values(), key=lambda result: result.op)


def not_grown(overview: Overview) -> list[NotGrown]:
    """A call of each function, for each reason."""
    calls = [
        NotGrown(each.op, each.diagnosis.partition("\n")[0], each.caller or "")
        for each in overview.by_state[Verdict.UNSUPPORTED.value]
    ]
    for each in (scan_of(overview) or {}).get("left_out", ()):
        calls.append(NotGrown(each["op"], each["reason"], each["caller"]))
    return sorted({call[:2]: call for call in reversed(calls)}.values())


def function_counts(overview: Overview) -> str:
    ops = {each.op for each in overview.results}
    judged = {each.op for each in overview.results if each.is_judged}
    begun = {each.op for each in overview.results if each.ran_large} - judged
    broken = {each.op for each in overview.results if each.has_failed}
    counts = [f"{len(broken):,} broken", f"{len(judged - broken):,} passed"]
    if begun:
        counts.append(f"{len(begun):,} clean as far as they were checked")
    counts.append(f"{len(ops - judged - begun):,} without a verdict")
    return f"{counted(len(ops), 'function')} with cases: {', '.join(counts)}"


def sections(overview: Overview) -> Iterator[tuple[str, list[str]]]:
    """Headings and their lines, the most urgent last. The lines hold users' text."""
    if not (scan := scan_of(overview)):
        return
    yield "Public functions never called", scan["never_called"]
    lines = [f"{op}: {reason} (called by {caller})" for op, reason, caller in not_grown(overview)]
    yield "Calls that could not be grown", lines
    lines = [
        f"{each.op}: {'known to be ' if each.known else ''}{each.breaks_from} "
        f"(called by {each.caller})"
        for each in broken_functions(overview)
    ]
    yield BROKEN, lines
