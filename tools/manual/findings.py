"""The tables of the findings page, from the built-in known failures."""

from collections.abc import Iterable

from largetensor.backends.registry import LIBRARIES
from largetensor.catalog import known_failures
from largetensor.catalog.known_failures import KnownFailure
from largetensor.model.versions import SUPPORTED

from .markdown import joined, notice, table

_START = notice("The rest of this page is", "the files of known failures")
_HEADINGS = ["Seen in", "Operators", "Symptom", "Cases", "Confirmed"]


def _listed(words: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(words))


def _seen_in(failure: KnownFailure) -> str:
    # A set of specifiers has no order.
    versions = ", ".join(sorted(str(clause).removeprefix("==") for clause in failure.versions))
    place = failure.gpu.upper() or failure.device
    return f"`{versions}`, {place}" if place else f"`{versions}`"


def _row(alike: list[KnownFailure]) -> list[str]:
    first = alike[0]
    links = dict.fromkeys(f" [Report]({each.link})" for each in alike if each.link)
    return [
        _seen_in(first),
        _listed(f"`{each.cases.split('-')[0]}`" for each in alike),
        first.reason + "".join(links),
        _listed(f"`{each.cases}`" for each in alike),
        first.confirmed,
    ]


def page(current: str) -> str:
    """What people wrote above the notice stays."""
    blocks = [current.partition(_START)[0].rstrip(), _START]
    for library in LIBRARIES:
        groups: dict[tuple[str, ...], list[KnownFailure]] = {}
        for failure in known_failures.load(library):
            key = (_seen_in(failure), failure.reason, failure.confirmed)
            groups.setdefault(key, []).append(failure)
        blocks += [f"## {SUPPORTED[library].title}", table(_HEADINGS, map(_row, groups.values()))]
    return joined(blocks)
