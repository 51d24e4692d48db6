"""What the page's scripts are given: a short row for every result, and more where there is more."""

import collections
import math
from collections.abc import Hashable
from typing import Any

from largetensor.backends.operators.names import aliases
from largetensor.model.outcome import Verdict
from largetensor.model.quantities import format_bytes
from largetensor.model.sources import BOUNDARIES
from largetensor.report.harm import urgency
from largetensor.report.history import is_failing, stopped_failure
from largetensor.report.memory_use import lack_of_room, memory_use
from largetensor.report.overview import Overview, cause_of, place_of
from largetensor.report.page.terms import CHANGES, STATUSES, VERDICTS
from largetensor.report.result import Result, ResultKey, SizeResult, date_of
from largetensor.report.text import one_line, visible

_MOST_ELEMENTS = 10**30


class _Table(dict[Hashable, int]):
    """Numbers what many rows share, so that it is given once."""

    def __missing__(self, value: Hashable) -> int:
        self[value] = len(self)
        return self[value]


def _all_visible(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_all_visible, value))
    return visible(value) if isinstance(value, str) else value


def _length(size: SizeResult) -> int:
    """Of the damaged tensor, which may be far smaller than the largest one."""
    ends = [stop for _, stop in (*size.wrong, *size.unwritten)]
    if size.tensor_shape is not None:
        return max(1, min(math.prod(size.tensor_shape), _MOST_ELEMENTS), *ends)
    return max(1, size.elements, *ends)


def _strip(size: SizeResult) -> dict[str, Any]:
    return {
        "label": visible(size.label or f"{size.elements:,} elements"),
        "tensor": visible(size.tensor),
        "elements": size.elements,
        "length": _length(size),
        "wrong": size.wrong,
        "unwritten": size.unwritten,
    }


def _gist(result: Result) -> str:
    """Where it fails and why. With no cause found, what happened tells the most."""
    if not result.has_failed:
        return cause_of(result)
    failed = next((size for size in result.sizes if size.verdict is result.verdict), None)
    where = result.breaks_from or (failed.label if failed else "")
    happened = (failed.diagnosis if failed else "") or result.diagnosis
    why = result.cause or happened.strip().partition("\n")[0] or cause_of(result)
    return ": ".join(map(one_line, filter(None, [where, why])))


def _failure(result: Result) -> dict[str, Any]:
    return {
        "group": cause_of(result),
        "gist": _gist(result),
        "diagnosis": visible(result.diagnosis),
        "command": visible(result.command or ""),
        "reproducer": visible(result.reproducer or ""),
        "noReproducer": visible(result.no_reproducer or ""),
        "attempts": result.attempts or 1,
        "boundaries": sorted({*(result.boundaries or ()), *BOUNDARIES}),
        "strips": [_strip(size) for size in result.sizes if size.wrong or size.unwritten],
    }


def _facts(result: Result) -> str:
    if not result.seconds:
        return ""
    facts, use = [f"{result.seconds:.2f} s in all"], memory_use(result)
    if result.kernel_seconds is not None:
        facts[0] = f"{result.kernel_seconds:.2f} s in the operator, {facts[0]}"
    if use.host:
        facts.append(f"{format_bytes(use.host)} of host memory")
    if use.gpu:
        facts.append(f"{format_bytes(use.gpu)} of GPU memory")
    if result.seed is not None:
        facts.append(f"seed {result.seed}")
    if result.host:
        facts.append(f"on {visible(result.host)}")
    return "; ".join(facts)


def _more(result: Result, tags: list[str], changed: list[str]) -> dict[str, Any]:
    """What most results lack."""
    more: dict[str, Any] = {}
    if result.verdict is Verdict.PASSED and not (tags or result.call):
        return more
    if failure := result if result.has_failed or "unexpected" in tags else stopped_failure(result):
        more["failure"] = _failure(failure)
        if failure is not result:
            more["was"] = failure.label
    if result.diagnosis and failure is not result:
        more["diagnosis"] = visible(result.diagnosis)
    if result.verdict is Verdict.NO_ROOM:
        more["reason"] = lack_of_room(result)
    if result.history and is_failing(result):
        more["since"] = _all_visible(result.failing_since)
    texts = {
        "notes": result.notes,
        "leftOut": result.left_out,
        "changed": changed,
        "fixed": result.fixed,
        "call": result.call,
        "caller": result.caller,
        "source": result.check_source,
    }
    return more | {name: _all_visible(text) for name, text in texts.items() if text}


def _tags(overview: Overview) -> dict[ResultKey, list[str]]:
    states, changes = overview.by_state, overview.changes
    tagged = {
        "broken": states["failed"],
        "stale": overview.stopped_failures,
        "unexpected": [each for each in states["failed"] if each.verdict is Verdict.PASSED],
        "strict": [each for each in states["failed"] if not each.is_judged],
        "new": [each.result for each in changes.new_failures] if changes else [],
        "flaky": states["flaky"],
        "known": states["known"],
        "weak": overview.weak,
        "partial": overview.partial,
        "outdated": overview.fixed,
    }
    if changes:
        for tag, found in zip(CHANGES, changes.kinds.values(), strict=True):
            tagged[tag] = [each.result for each in found]
    tags = collections.defaultdict(list)
    for tag, results in tagged.items():
        for result in results:
            tags[result.key].append(tag)
    return tags


def _changed(overview: Overview) -> dict[ResultKey, list[str]]:
    details = collections.defaultdict(list)
    if overview.changes:
        for term, found in zip(CHANGES.values(), overview.changes.kinds.values(), strict=True):
            for result, detail in found:
                details[result.key].append(f"{term.name}: {detail}")
    return details


def _by_rank(overview: Overview) -> list[list[Result]]:
    """The most harmful first. Among equals, new failures lead, and those of one cause follow on."""
    ranks = collections.defaultdict(list)
    for result in [*overview.results, *overview.absent]:
        ranks[urgency(result)].append(result)
    for results in ranks.values():
        if results[0].has_failed:
            results.sort(key=lambda each: (not overview.is_new(each), cause_of(each), each.id))
        else:
            results.sort(key=lambda each: each.id)
    return [ranks[rank] for rank in sorted(ranks)]


def page_data(overview: Overview) -> dict[str, Any]:
    ops, columns, shared = _Table(), _Table(), _Table()
    tags, changed, rows = _tags(overview), _changed(overview), []
    for rank, results in enumerate(_by_rank(overview)):
        for result in results:
            key = result.key
            own_tags = tags.get(key, [])
            sizes = [(s.label, s.elements, s.verdict, s.kind.is_large) for s in result.sizes]
            rows.append(
                [
                    visible(result.id),
                    ops[result.op],
                    columns[result.backend, result.device, result.tier, place_of(result)],
                    rank,
                    shared[(result.verdict, result.label, *own_tags)],
                    shared[tuple(sizes)],
                    shared[tuple(map(tuple, result.history or ()))],
                    _facts(result),
                    _more(result, own_tags, changed.get(key, [])),
                ]
            )
    return {
        "date": visible(date_of(overview.environment)),
        "verdicts": {name: term._asdict() for name, term in VERDICTS.items()},
        "tags": {name: term._asdict() for name, term in (STATUSES | CHANGES).items()},
        "ops": _all_visible([[op, *aliases(str(op))] for op in ops]),
        "columns": _all_visible(list(columns)),
        "shared": _all_visible(list(shared)),
        "rows": rows,
    }
