"""`largetensor find-limit`."""

import textwrap

from largetensor.engine.limit_search import Limit, search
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
        found = search(case, backward=choice.gradients)
        outcome = found.outcome if isinstance(found, Limit) else found
        if isinstance(found, Limit):
            heading = f"limit N = {found:,}, after {len(outcome.sizes) - 1} large runs"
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
