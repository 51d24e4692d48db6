"""The short summary, for a CI system's page or a chat."""

import re
from collections.abc import Iterator, Sequence

from largetensor.report import scan
from largetensor.report.overview import Overview, by_cause, last_verdict, name_of, values_left_out
from largetensor.report.text import counted, one_line

_LISTED = 10
_NAMED = 3


def _code(text: str) -> str:
    """Nothing is markup inside a code span whose fence is longer than the backticks in it."""
    line = one_line(text)
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"{fence} {line} {fence}" if "`" in line or not line else f"`{line}`"


def _section(heading: str, count: int, items: Sequence[str]) -> Iterator[str]:
    if items:
        more = [f"and {len(items) - _LISTED:,} more"] if len(items) > _LISTED else []
        yield f"### {heading} ({count:,})"
        yield "\n".join(f"- {item}" for item in [*items[:_LISTED], *more])


def _blocks(overview: Overview) -> Iterator[str]:
    yield f"## largetensor: {overview.headline}"
    seed = overview.environment.get("seed")
    sentences = [overview.breakage] if overview.by_state["failed"] else []
    sentences += [overview.totals, overview.coverage, *([] if seed is None else [f"Seed {seed}"])]
    yield ". ".join(sentences) + "."
    yield from _section("Incomplete", len(overview.problems), list(map(_code, overview.problems)))
    if scan.scan_of(overview):
        yield f"{scan.function_counts(overview)}."
    for heading, lines in reversed(list(scan.sections(overview))):
        yield from _section(heading, len(lines), list(map(_code, lines)))
    if changes := overview.changes:
        yield f"The baseline is {_code(changes.baseline)}."
        for kind, found in changes.kinds.items():
            items = [f"{_code(name_of(each.result))}: {each.detail}" for each in found]
            yield from _section(kind, len(found), items)
        if changes.pace_note:
            yield f"{changes.pace_note}."
        elif not any(changes.kinds.values()):
            yield "Nothing changed since the baseline."
    else:
        yield "There is no baseline to compare with."
    stopped = [f"{_code(name_of(r))}: {last_verdict(r)}" for r in overview.stopped_failures]
    yield from _section("Broken when they last ran", len(stopped), stopped)
    fixed = [f"{_code(name_of(each))}: {_code(each.fixed or '')}" for each in overview.fixed]
    yield from _section("Known failures that are fixed here", len(fixed), fixed)
    for state, heading in (("failed", "Broken, by cause"), ("flaky", "Flaky, by cause")):
        items = []
        for cause, results in by_cause(overview.by_state[state]):
            named = [f"{_code(name_of(each))} ({each.label})" for each in results[:_NAMED]]
            more = ", ..." if len(results) > _NAMED else ""
            items.append(
                f"{_code(cause)}, {counted(len(results), 'case')}: {', '.join(named)}{more}"
            )
        yield from _section(heading, len(overview.by_state[state]), items)
    weak = [f"{_code(name_of(each))}: {_code('; '.join(each.notes))}" for each in overview.weak]
    yield from _section("Weak passes", len(weak), weak)
    partial = [f"{_code(name_of(r))}: {_code(values_left_out(r))}" for r in overview.partial]
    yield from _section("Passed with values left out", len(partial), partial)


def markdown(overview: Overview) -> str:
    return "\n\n".join(_blocks(overview)) + "\n"
