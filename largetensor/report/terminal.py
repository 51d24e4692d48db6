"""What a run prints."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from largetensor.model.outcome import Verdict
from largetensor.model.quantities import GIB, format_bytes
from largetensor.report import scan
from largetensor.report.memory_use import lack_of_room, sizes_that_ran
from largetensor.report.overview import Overview, by_cause, last_verdict, name_of, values_left_out
from largetensor.report.result import Result, SizeResult
from largetensor.report.text import counted, one_line

_WITH_MARGIN = 1.1
_LISTED, _LISTED_SKIPS = 20, 5
_HEADINGS = {"known": "known", "flaky": "flaky", "failed": "FAILED"}  # the worst last, in sight
NOTHING_RAN = "NOTHING RAN: no kernel was checked at a large size"
HOW_TO_RESUME = "It holds the earlier results: make room, and run the same command with --resume"


def _on_gpu(sizes: Sequence[SizeResult]) -> str:
    most = max((size.device_bytes for size in sizes), default=0)
    return f", and {format_bytes(most)} on the GPU" if most else ""


def status_word(result: Result) -> str:
    verdict = f"{result.verdict}{' (known)' if result.known else ''}"
    if not result.ran_large:
        return verdict
    sizes = sizes_that_ran(result)
    elements = max((size.elements for size in sizes), default=0)
    cost = f"{result.seconds:.1f} s, {format_bytes(result.peak_bytes)}{_on_gpu(sizes)}"
    verdict = result.label if result.is_weak else verdict
    return f"{verdict}: {elements:,} elements, {cost}"


def costs(results: Sequence[Result]) -> str:
    """Those of one test, in columns. Nothing if it was skipped."""
    ran = [result for result in results if result.is_judged or result.ran_large]
    if not ran:
        return ""
    sizes = [size for result in ran for size in result.sizes if size.is_judged]
    elements = [size.elements for size in sizes]
    seconds = f"{sum(result.seconds for result in ran):5.1f} s"
    if not elements:
        return f"{'':14} {seconds}"
    digits, _, exponent = f"{max(elements):.1e}".partition("e")
    peak = format_bytes(max(result.peak_bytes for result in ran))
    return f"{digits}e{int(exponent)} elements {seconds} {peak:>8}{_on_gpu(sizes)}"


def _listed(lines: Sequence[str], most: int = _LISTED) -> Iterator[str]:
    yield from (f"  {line}" for line in lines[:most])
    if len(lines) > most:
        yield f"  and {len(lines) - most:,} more"


def _lacking_room(results: Sequence[Result]) -> Iterator[str]:
    needs, lines = [], []
    for result in (each for each in results if each.verdict is Verdict.NO_ROOM):
        sizes = result.large_sizes
        passed = [size.label for size in sizes if size.verdict is Verdict.PASSED]
        lacking = [s.need_bytes for s in result.sizes if s.verdict is Verdict.NO_ROOM]
        lines.append(
            f"no room: {one_line(name_of(result))} {lack_of_room(result)}"
            + (one_line(f"; passed {', '.join(passed)}") if passed else "")
        )
        # Of a mocked size, or one that ran out on a GPU, the need is no measure of what is enough.
        if result.tier == "physical" and result.device == "cpu" and any(lacking):
            needs.append(max(filter(None, lacking)))
    yield from (line.lstrip() for line in _listed(lines))
    if needs:
        enough = math.ceil(max(needs) * _WITH_MARGIN / GIB)
        which = "them all" if len(needs) == len(lines) else f"{len(needs):,} of them"
        yield f"a machine with {enough} GiB of free memory would run {which}"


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
        if found:
            yield f"{kind.lower()}, {counted(len(found), 'case')}:"
            yield from _listed([f"- {one_line(name_of(c.result))}: {c.detail}" for c in found])
    yield from filter(None, [changes.pace_note])
    yield f"the baseline is {changes.baseline}"
    regressions, _, *others = (f"{kind.lower()} {len(c):,}" for kind, c in changes.kinds.items())
    new = f"new failures {len(changes.new_failures):,} ({regressions})"
    yield f"since the baseline: {', '.join([new, *others])}"


def _scan(overview: Overview) -> Iterator[str]:
    for heading, lines in scan.sections(overview):
        if lines:
            yield f"{heading.lower()}, {len(lines):,}:"
            most = len(lines) if heading == scan.BROKEN else _LISTED
            yield from _listed([f"- {one_line(line)}" for line in lines], most)
    if scan.scan_of(overview):
        yield scan.function_counts(overview)


def summary(overview: Overview) -> Iterator[str]:
    """No line starts with foreign text, which a CI system might take for a command."""
    yield from _lacking_room(overview.results)
    if unreached := overview.by_state["not_run"]:
        yield f"not run, {counted(len(unreached), 'case')}:"
        yield from _listed([f"- {one_line(name_of(each))}" for each in unreached], _LISTED_SKIPS)
    if fixed := overview.fixed:
        yield f"known failures that are fixed here, {counted(len(fixed), 'case')}:"
        yield from _listed([f"- {one_line(name_of(r))}: {one_line(r.fixed or '')}" for r in fixed])
    if weak := overview.weak:
        yield f"weak passes, {counted(len(weak), 'case')}:"
        yield from _listed([f"- {one_line(name_of(r))}: {one_line(r.notes[0])}" for r in weak])
    if partial := overview.partial:
        yield f"passed with values left out, {counted(len(partial), 'case')}:"
        lines = [f"- {one_line(name_of(r))}: {one_line(values_left_out(r))}" for r in partial]
        yield from _listed(lines)
    if stopped := overview.stopped_failures:
        yield f"broken when they last ran, {counted(len(stopped), 'case')}:"
        yield from _listed([f"- {one_line(name_of(r))}: {last_verdict(r)}" for r in stopped])
    yield from _failures(overview)
    yield from _scan(overview)
    yield from _changes(overview)
    yield from (f"INCOMPLETE: {one_line(problem)}" for problem in overview.problems)
    if not overview.has_run:
        skipped = (r for r in overview.results if not r.is_judged and r.state != "no_room")
        reasons = (r.diagnosis.partition("\n")[0] for r in skipped)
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
        if line != NOTHING_RAN:
            reporter.write_line(line)
        elif not any(each.is_judged for each in overview.results):  # small checks are no mishap
            reporter.write_sep("!", line, red=True, bold=True)
