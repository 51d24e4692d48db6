"""What a report says of a scan: where each function breaks, and what was not checked."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from largetensor.model.outcome import Verdict
from largetensor.report.harm import urgency
from largetensor.report.overview import Overview
from largetensor.report.result import Result
from largetensor.report.text import counted

BROKEN = "Where functions break"


class NotGrown(NamedTuple):
    op: str
    reason: str
    caller: str


def scan_of(overview: Overview) -> dict[str, Any] | None:
    """What the scans among the merged files recorded, as one. Shards each record the same."""
    parts = [overview.environment, *overview.environment.get("parts", ())]
    if not (scans := [part["scan"] for part in parts if "scan" in part]):
        return None
    left_out = [call for each in scans for call in each["left_out"]]
    called = {each.op for each in overview.results} | {call["op"] for call in left_out}
    return {
        "packages": list(dict.fromkeys(name for each in scans for name in each["packages"])),
        "commands": list(dict.fromkeys(each["command"] for each in scans)),
        "left_out": left_out,
        "never_called": sorted({op for each in scans for op in each["never_called"]} - called),
    }


def broken_functions(overview: Overview) -> list[Result]:
    """A failure of each, known or not, for each shape from which it breaks. The worst first."""
    found: dict[tuple[str, str | None], Result] = {}
    failures = (each for each in overview.results if each.breaks_from)
    for result in sorted(failures, key=lambda each: (urgency(each), each.op)):
        found.setdefault((result.op, result.breaks_from), result)
    return list(found.values())


def not_grown(overview: Overview) -> list[NotGrown]:
    """A call of each function, for each reason. Private functions come last."""
    calls = [
        NotGrown(each.op, each.diagnosis.partition("\n")[0], each.caller or "")
        for each in overview.by_state[Verdict.UNSUPPORTED.value]
        if each.call  # and not a case of the catalog, in merged results
    ]
    for each in (scan_of(overview) or {}).get("left_out", ()):
        calls.append(NotGrown(each["op"], each["reason"], each["caller"]))
    distinct = {call[:2]: call for call in reversed(calls)}.values()
    return sorted(distinct, key=lambda call: ("._" in call.op, call))


def function_counts(overview: Overview) -> str:
    ops, results = overview.scanned.keys(), [each for each in overview.results if each.call]
    judged = {each.op for each in results if each.is_judged}
    begun = {each.op for each in results if each.ran_large} - judged
    broken = {each.op for each in results if each.has_failed}
    counts = [f"{len(broken):,} broken", f"{len(judged - broken):,} passed"]
    if begun:
        counts.append(f"{len(begun):,} clean as far as they were checked")
    counts.append(f"{len(ops - judged - begun):,} without a verdict")
    return f"{counted(len(ops), 'function')} with cases: {', '.join(counts)}"


def sections(overview: Overview) -> Iterator[tuple[str, list[str]]]:
    """Headings and their lines, the most urgent last. The lines hold users' text."""
    if not (scan := scan_of(overview)):
        return
    spare = sorted(scan.get("spare_calls", {}).items())
    yield "Functions with more calls than cases", [f"{op}: {n:,} more" for op, n in spare]
    yield "Public functions never called", scan["never_called"]
    lines = [f"{op}: {reason} (called by {caller})" for op, reason, caller in not_grown(overview)]
    yield "Calls that could not be grown", lines
    lines = [
        f"{each.op}: {'known to be ' if each.known else ''}{each.breaks_from} "
        f"(called by {each.caller})"
        for each in broken_functions(overview)
    ]
    yield BROKEN, lines
