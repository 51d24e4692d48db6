"""The results file."""

import dataclasses
import datetime
import json
import os
import platform
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import largetensor
from largetensor.backends import get_backend
from largetensor.engine.settings import Settings
from largetensor.memory.system import is_portable
from largetensor.model.outcome import Outcome, SizeKind, SizeOutcome, ValueChange, Verdict
from largetensor.model.palette import PATTERN_VERSION
from largetensor.report.files import write_text

FORMAT = 1
UNREACHED = "the run ended before this case did"
_FAILURES = frozenset(verdict.value for verdict in Verdict if verdict.fails())
_STRICT_FAILURES = frozenset(verdict.value for verdict in Verdict if verdict.fails(strict=True))
_SMALL_KINDS = frozenset(kind.value for kind in SizeKind if not kind.is_large)

Result = dict[str, Any]
Key = tuple[str, str, str]


def key_of(result: Result) -> Key:
    return result["id"], result["tier"], result["device"]


def _in_operator(sizes: Iterable[dict[str, Any]]) -> float:
    """A call that was stopped never read its clock, and had nearly all of its size's time."""
    return sum(
        s.get("seconds" if s["verdict"] == "timeout" else "kernel_seconds", 0) for s in sizes
    )


def _typed_fields(size: dict[str, Any], position: int) -> dict[str, Any]:
    """For a file from before sizes had a `kind`. At most it has their labels."""
    if "kind" in size:
        return {}
    label, _, gradient_of = size.get("label", "").partition(", gradient of ")
    is_control = label.startswith("control") if label else position == 0
    return {
        "kind": (SizeKind.CONTROL if is_control else SizeKind.GIVEN).value,
        "gradient_of": gradient_of.split(", ") if gradient_of else [],
    }


def _typed_mismatch(mismatch: dict[str, Any]) -> dict[str, Any]:
    """For a file that names the wrong tensor only by its label."""
    if "tensor" not in mismatch or mismatch.keys() & {"returned", "argument"}:
        return mismatch
    label = mismatch["tensor"]
    if output := re.fullmatch(r"output (\d+)(?: \((.+)\))?", label):
        if output[2] is None:
            return mismatch | {"returned": int(output[1])}
        label = output[2]
    argument = label.removeprefix("the parent of ")
    return mismatch | {"argument": argument, "is_parent": argument != label}


def large_sizes(result: Result) -> list[dict[str, Any]]:
    return [
        size
        for position, size in enumerate(result["sizes"])
        if (size | _typed_fields(size, position))["kind"] not in _SMALL_KINDS
    ]


def size_outcomes(result: Result) -> list[SizeOutcome]:
    """The sizes of a stored result, as the engine had them."""
    known = {each.name for each in dataclasses.fields(SizeOutcome)} - {"covered"}  # the run's own
    found = []
    for position, stored in enumerate(result["sizes"]):
        fields = stored | _typed_fields(stored, position)
        size = SizeOutcome(**{name: value for name, value in fields.items() if name in known})
        size.verdict, size.kind = Verdict(size.verdict), SizeKind(size.kind)
        size.changes = [ValueChange(*each) for each in size.changes]
        size.mismatch = _typed_mismatch(size.mismatch)
        found.append(size)
    return found


def result_of(case_id: str, op: str, dtype: str, settings: Settings, outcome: Outcome) -> Result:
    """Of plain JSON types."""
    ran = [size for size in outcome.sizes if size.seconds]
    backend = get_backend(settings.backend)
    sizes = json.loads(json.dumps([dataclasses.asdict(size) for size in outcome.sizes]))
    return {
        "id": case_id,
        "op": op,
        "backend": backend.library,
        "version": backend.version,
        "operator_set": settings.backend,
        "device": settings.device or "cpu",
        "tier": settings.tier,
        "dtype": dtype,
        "host": platform.node(),
        "verdict": outcome.verdict.value,
        "known": False,
        "diagnosis": "" if outcome.verdict is Verdict.PASSED else outcome.diagnosis,
        "cause": outcome.cause,
        "seed": settings.seed,
        "boundaries": outcome.boundaries,
        "seconds": round(outcome.seconds, 3),
        "kernel_seconds": round(_in_operator(sizes), 3),
        "queued_seconds": round(outcome.queued_seconds, 3),
        "peak_bytes": outcome.peak_bytes,
        "predicted_bytes": max((size.need_bytes or 0 for size in ran), default=0) or None,
        "sizes": sizes,
    }


def ran_large(result: Result) -> bool:
    """Whether a kernel was judged at all."""
    return is_judged(result) or any(size["verdict"] == "passed" for size in large_sizes(result))


def has_failed(result: Result) -> bool:
    """Known and flaky failures too."""
    return result["verdict"] in _FAILURES


def is_judged(result: Result) -> bool:
    return result["verdict"] == "passed" or has_failed(result)


def fails(result: Result, strict: bool = False) -> bool:
    """Whether it fails the run. A pass has a diagnosis only if it is listed as a known failure."""
    if result["verdict"] == "passed":
        return bool(result["diagnosis"])
    failures = _STRICT_FAILURES if strict or result.get("strict") else _FAILURES
    # A library may lack an operator of the catalog, but a strict check of one's own must be made.
    is_failure = result["verdict"] in failures or bool(result.get("strict") and "test" in result)
    return is_failure and not (result["known"] or result.get("flaky"))


def state_of(result: Result) -> str:
    if fails(result):
        return "failed"
    if has_failed(result):
        return "flaky" if result.get("flaky") else "known"
    return result["verdict"]


def label_of(result: Result) -> str:
    state, verdict = state_of(result), result["verdict"]
    if state == "failed" and verdict == "passed":
        return "unexpectedly passed"
    if result.get("fixed"):
        return "fixed"
    return f"{state} {verdict}" if state in ("flaky", "known") else verdict


def kernel_seconds(result: Result) -> float:
    """Early files have it only for each size."""
    return result["kernel_seconds"] if "kernel_seconds" in result else _in_operator(result["sizes"])


def environment(backend_versions: dict[str, str], seed: int) -> dict[str, Any]:
    return {
        "largetensor": largetensor.__version__,
        "pattern_version": PATTERN_VERSION,
        "seed": seed,
        "started": datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds"),
        "python": platform.python_version(),
        "platform": platform.platform(),
        "portable": is_portable(),
        "libraries": {"numpy": np.__version__, **backend_versions},
        "cpus": os.cpu_count(),
        "memory_bytes": psutil.virtual_memory().total,
    }


def results_text(about: dict[str, Any], results: Iterable[Result]) -> str:
    """A result a line: `diff` and `grep` work on that, and indenting takes five times as long."""
    lines = ",\n".join(map(json.dumps, results))
    return f'{{"format": {FORMAT}, "environment": {json.dumps(about)}, "results": [\n{lines}\n]}}\n'


def write_results(path: Path, about: dict[str, Any], results: list[Result]) -> None:
    write_text(path, results_text(about, results))
