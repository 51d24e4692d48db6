"""What a run prints."""

import collections
import math
from collections.abc import Iterator, Sequence

from largetensor.model.outcome import Verdict
from largetensor.model.quantities import GIB, format_bytes
from largetensor.report.results import Result, ran_large

_WITH_MARGIN = 1.1
NOTHING_RAN = "NOTHING RAN: every case was skipped, so no kernel was checked at a large size"
HOW_TO_RESUME = "It holds the earlier results: make room, and run the same command with --resume"


def status_word(result: Result) -> str:
    verdict = f"{result['verdict']}{' (known)' if result['known'] else ''}"
    if not ran_large(result):
        return verdict
    elements = max((s["elements"] for s in result["sizes"] if s["seconds"]), default=0)
    cost = f"{result['seconds']:.1f} s, {format_bytes(result['peak_bytes'])}"
    return f"{verdict}: {elements:,} elements, {cost}"


def _lacking_room(results: Sequence[Result]) -> Iterator[str]:
    needs = []
    for result in (each for each in results if each["verdict"] == Verdict.NO_ROOM):
        sizes = result["sizes"][1:]
        passed = [size["label"] for size in sizes if size["verdict"] == Verdict.PASSED]
        lacking = [size for size in result["sizes"] if size["verdict"] == Verdict.NO_ROOM]
        reason = (
            f"{lacking[-1]['label']}: {lacking[-1]['diagnosis']}"
            if lacking
            else result["diagnosis"]
        )
        yield f"no room: {result['id']} {reason}" + (
            f"; passed {', '.join(passed)}" if passed else ""
        )
        if result["tier"] == "physical":
            needs += [size["need_bytes"] for size in lacking if size["need_bytes"]]
    if needs:
        enough = math.ceil(max(needs) * _WITH_MARGIN / GIB)
        yield f"a machine with {enough} GiB of free memory would run them all"


def summary(results: Sequence[Result], seed: int, peak_bytes: int) -> Iterator[str]:
    yield from _lacking_room(results)
    for result in results:
        if result["known"] or Verdict(result["verdict"]).fails():
            state = "known failure" if result["known"] else result["verdict"]
            yield f"{state}: {result['id']}" + (f": {result['cause']}" if result["cause"] else "")
    counts = collections.Counter(
        f"known {each['verdict']}" if each["known"] else each["verdict"] for each in results
    )
    totals = ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())
    yield f"{totals}; seed {seed}; peak real memory of the whole run {format_bytes(peak_bytes)}"
