"""The counts under the headline. Each is a link to just the cases that it counts."""

import collections
from typing import NamedTuple

from largetensor.report.overview import Overview
from largetensor.report.page.links import link
from largetensor.report.page.terms import STATUSES, VERDICTS, Term

_FAILURES = ("wrong", "crashed", "timeout", "refused", "error")


class Tile(NamedTuple):
    cases: int
    term: Term
    look: str
    address: str


def tiles(overview: Overview) -> list[Tile]:
    """In the order of harm, and without those that count nothing."""
    states = overview.by_state
    broken = collections.Counter(each.verdict.value for each in states["failed"])
    every = collections.Counter(each.verdict for each in [*overview.results, *overview.absent])
    counts = {verdict.value: count for verdict, count in every.items()}

    def of_status(tag: str, count: int, look: str) -> Tile:
        return Tile(count, STATUSES[tag], look, link(show=tag))

    def of_verdict(verdict: str, look: str) -> Tile:
        return Tile(counts.get(verdict, 0), VERDICTS[verdict], look, link(verdict=verdict))

    found = [Tile(broken[v], VERDICTS[v], v, link(verdict=v, show="broken")) for v in _FAILURES]
    found += [
        of_status("stale", len(overview.stopped_failures), "stale"),
        of_status("unexpected", broken["passed"], "error"),
        of_status("strict", broken["no_room"] + broken["not_run"] + broken["unsupported"], "error"),
        of_status("new", len(overview.changes.new_failures) if overview.changes else 0, "stale"),
        of_status("flaky", len(states["flaky"]), "flaky"),
        of_status("known", len(states["known"]), "known"),
        of_verdict("no_room", "no_room"),
        of_verdict("not_run", "not_run"),
        of_status("weak", len(overview.weak), "weak"),
        of_status("partial", len(overview.partial), "weak"),
        of_verdict("passed", "passed" if overview.has_run else "unsupported"),
        of_verdict("unsupported", "unsupported"),
    ]
    return [tile for tile in found if tile.cases]


def tone(overview: Overview) -> str:
    """The headline's colour. It is green only if there is nothing to look into."""
    if overview.by_state["failed"] or overview.stopped_failures:
        return "bad"
    has_gaps = overview.problems or overview.weak or any(overview.unrun.values())
    is_whole = overview.has_run and all(overview.scanned.values())
    return "good" if is_whole and not has_gaps else "doubtful"
