"""`largetensor find-limit`."""

import dataclasses
import textwrap

from largetensor.engine.limit_search import search_limit
from largetensor.model.outcome import Verdict
from largetensor.suite.selection import Selection


def print_limits(selection: Selection, strict: bool) -> tuple[int, int]:
    """Gives how many searches ended, and how many cases fail."""
    print(f"seed {selection.settings.seed}", flush=True)
    searched = failing = 0
    for choice in selection.choices:
        if choice.obstacle:
            print(f"{choice.id}: unsupported; {choice.obstacle}")
            continue
        case = selection.case(choice, selection.settings.tier)
        outcome = search_limit(dataclasses.replace(case, gradcheck=None))
        if outcome.limit is not None:
            heading = f"limit N = {outcome.limit:,}, after {len(outcome.large_sizes)} large runs"
        elif outcome.verdict is Verdict.PASSED:
            top = max(outcome.sizes, key=lambda size: size.n)
            heading = f"no limit up to N = {top.n:,} ({top.elements:,} elements)"
        else:
            heading = outcome.verdict.value
        print(
            f"{choice.id}: {heading}\n{textwrap.indent(outcome.diagnosis, '  ')}".strip(),
            flush=True,
        )
        searched += outcome.verdict is Verdict.PASSED or outcome.verdict.is_size_bug
        failing += outcome.verdict.fails(strict)
    return searched, failing
