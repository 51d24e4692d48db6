"""What the page's script is given: a short row for every result, and more for a failure."""

import math
from typing import Any

from largetensor.model.outcome import Verdict
from largetensor.model.quantities import format_bytes
from largetensor.model.sources import BOUNDARIES
from largetensor.report.overview import Overview, cause_of
from largetensor.report.result import (
    STATES,
    Result,
    SizeResult,
)
from largetensor.report.text import visible

_MOST_ELEMENTS = 10**30


def _length(size: SizeResult) -> int:
    """Of the damaged tensor, which may be far smaller than the largest one."""
    ends = [stop for _, stop in (*size.wrong, *size.unwritten)]
    if ends and size.tensor_shape is not None:
        return max(1, min(math.prod(size.tensor_shape), _MOST_ELEMENTS), *ends)
    return max(1, size.elements, *ends)


def _strip(size: SizeResult) -> dict[str, Any]:
    return {
        "label": visible(size.label or f"{size.elements:,} elements"),
        "verdict": size.verdict.value,
        "tensor": visible(size.tensor),
        "elements": size.elements,
        "length": _length(size),
        "wrong": size.wrong,
        "unwritten": size.unwritten,
    }


def _failure(result: Result) -> dict[str, Any]:
    sizes = [s for s in result.sizes if s.kind.is_large or s.verdict is not Verdict.PASSED]
    return {
        "cause": visible(result.cause or "") or cause_of(result),
        "command": visible(result.command or ""),
        "reproducer": visible(result.reproducer or ""),
        "noReproducer": visible(result.no_reproducer or ""),
        "attempts": result.attempts or 1,
        "boundaries": sorted({*(result.boundaries or ()), *BOUNDARIES}),
        "strips": list(map(_strip, sizes)),
    }


def _facts(result: Result) -> str:
    if not result.seconds:
        return ""
    facts = [f"{result.seconds:.2f} s in all"]
    if result.kernel_seconds is not None:
        facts[0] = f"{result.kernel_seconds:.2f} s in the operator, {facts[0]}"
    if result.peak_bytes:
        facts.append(f"{format_bytes(result.peak_bytes)} used")
    if result.seed is not None:
        facts.append(f"seed {result.seed}")
    if result.host:
        facts.append(f"on {visible(result.host)}")
    return "; ".join(facts)


def page_data(overview: Overview) -> dict[str, Any]:
    """The rows come with the most urgent first. Names that many share are given once."""
    ops: dict[str, int] = {}
    columns: dict[tuple[str, str, str], int] = {}
    rows = []
    for rank, state in enumerate(STATES):
        results = overview.by_state[state]
        if state == "failed":
            results = sorted(results, key=lambda r: (not overview.is_new(r), cause_of(r)))
        for result in results:
            column = result.backend, result.device, result.tier
            rows.append(
                [
                    visible(result.id),
                    ops.setdefault(result.op, len(ops)),
                    columns.setdefault(column, len(columns)),
                    rank,
                    result.label,
                    int(state == "failed" and overview.is_new(result)),
                    _facts(result),
                    visible(result.diagnosis),
                    _failure(result) if state in ("failed", "flaky", "known") else None,
                ]
            )
    return {
        "states": STATES,
        "ops": list(map(visible, ops)),
        "columns": [list(map(visible, column)) for column in columns],
        "rows": rows,
    }
