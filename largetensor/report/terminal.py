"""What a run prints."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from largetensor.model.outcome import Verdict
from largetensor.model.quantities import GIB, format_bytes
from largetensor.report.overview import Overview, by_cause, name_of
from largetensor.report.result import Result
from largetensor.report.text import counted, one_line

_WITH_MARGIN = 1.1
_LISTED, _LISTED_SKIPS = 20, 5
_HEADINGS = {"known": "known", "flaky": "flaky", "failed": "FAILED"}  # the worst last, in sight
NOTHING_RAN = "NOTHING RAN: every case was skipped, so no kernel was checked at a large size"
HOW_TO_RESUME = "It holds the earlier results: make room, and run the same command with --resume"


def status_word(result: Result) -> str:
    verdict = f"{result.verdict}{' (known)' if result.known else ''}"
    if not result.ran_large:
        return verdict
    elements = max((s.elements for s in result.sizes if s.seconds), default=0)
    cost = f"{result.seconds:.1f} s, {format_bytes(result.peak_bytes)}"
    return f"{verdict}: {elements:,} elements, {cost}"


def costs(results: Sequence[Result]) -> str:
    """Those of one test, in columns. Nothing if it came to no large size."""
    ran = [result for result in results if result.ran_large]
    if not ran:
        return ""
    elements = [size.elements for result in ran for size in result.sizes if size.seconds]
    seconds = f"{sum(result.seconds for result in ran):5.1f} s"
    if not elements:
        return f"{'':14} {seconds}"
    digits, _, exponent = f"{max(elements):.1e}".partition("e")
    peak = format_bytes(max(result.peak_bytes for result in ran))
    return f"{digits}e{int(exponent)} elements {seconds} {peak:>8}"


def _listed(lines: Sequence[str], most: int = _LISTED) -> Iterator[str]:
    yield from (f"  {line}" for line in lines[:most])
    if len(lines) > most:
        yield f"  and {len(lines) - most:,} more"


def _lacking_room(results: Sequence[Result]) -> Iterator[str]:
    needs, lines = [], []
    for result in (each for each in results if each.verdict is Verdict.NO_ROOM):
        sizes = result.large_sizes
        passed = [size.label for size in sizes if size.verdict is Verdict.PASSED]
        lacking = [size for size in result.sizes if size.verdict is Verdict.NO_ROOM]
        reason = result.diagnosis
        if lacking:
            reason = f"{lacking[-1].label}: {lacking[-1].diagnosis or reason}"
        lines.append(
            f"no room: {one_line(name_of(result))} {one_line(reason)}"
            + (one_line(f"; passed {', '.join(passed)}") if passed else "")
        )
        if result.tier == "physical":
            needs += [size.need_bytes for size in lacking if size.need_bytes]
    yield from (line.lstrip() for line in _listed(lines))
    if needs:
        enough = math.ceil(max(needs) * _WITH_MARGIN / GIB)
        yield f"a machine with {enough} GiB of free memory would run them all"


def _named(result: Result) -> str:
    return f"{result.label}: {one_line(name_of(result))}"


def _failures(overview: Overview) -> Iterator[str]:
    for state, heading in _HEADINGS.items():
        for cause, results in by_cause(overview.by_state[state]):
            yield f"{heading}, {counted(len(results), 'case')}: {cause}"
            new = [f"new {_named(each)}" for each in results if overview.is_new(each)]
            old = [_named(each) for each in results if not overview.is_new(each)]
            yield from _listed(new + old)


def _changes(overview: Overview) -> Iterator[str]:
    if not (changes := overview.changes):
        return
    for kind, found in changes.kinds.items():
        if found and found is not changes.new_failures:  # those are marked under their causes
            yield f"{kind.lower()}, {counted(len(found), 'case')}:"
            yield from _listed([f"- {one_line(name_of(c.result))}: {c.detail}" for c in found])
    yield from filter(None, [changes.pace_note])
    counts = (f"{kind.lower()} {len(found):,}" for kind, found in changes.kinds.items())
    yield f"since the baseline: {', '.join(counts)}"


def summary(overview: Overview) -> Iterator[str]:
    """No line starts with foreign text, which a CI system might take for a command."""
    yield from _lacking_room(overview.results)
    if unreached := overview.by_state["not_run"]:
        yield f"not run, {counted(len(unreached), 'case')}:"
        yield from _listed([f"- {one_line(name_of(each))}" for each in unreached], _LISTED_SKIPS)
    if fixed := overview.fixed:
        yield f"known failures that are fixed here, {counted(len(fixed), 'case')}:"
        yield from _listed([f"- {one_line(name_of(r))}: {one_line(r.fixed or '')}" for r in fixed])
    yield from _failures(overview)
    yield from _changes(overview)
    yield from (f"INCOMPLETE: {one_line(problem)}" for problem in overview.problems)
    if not overview.has_run:
        reasons = (r.diagnosis.partition("\n")[0] for r in overview.by_state["unsupported"])
        yield from _listed([f"- {one_line(r)}" for r in dict.fromkeys(reasons)], _LISTED_SKIPS)
        yield NOTHING_RAN
    about, totals = overview.environment, [overview.totals]
    if "seed" in about:
        totals.append(f"seed {about['seed']}")
    if "peak_bytes" in about:
        totals.append(f"peak real memory of the whole run {format_bytes(about['peak_bytes'])}")
    yield "; ".join(totals)


def write_summary(reporter: Any, overview: Overview) -> None:
    """To pytest's terminal."""
    reporter.ensure_newline()
    reporter.section("largetensor")
    for line in summary(overview):
        if line == NOTHING_RAN:
            reporter.write_sep("!", line, red=True, bold=True)
        else:
            reporter.write_line(line)
