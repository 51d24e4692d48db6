"""What a run puts on record: a result for each outcome, and the environment."""

import dataclasses
import datetime
import os
import platform
from collections.abc import Mapping

import numpy as np
import psutil

import largetensor
from largetensor.backends import get_backend
from largetensor.engine.settings import Settings
from largetensor.memory.system import is_portable
from largetensor.model.outcome import Outcome, SizeOutcome, Verdict
from largetensor.model.palette import PATTERN_VERSION
from largetensor.report.json_format import size_results
from largetensor.report.result import Environment, Result


def _seconds_in_operator(size: SizeOutcome) -> float:
    """A call that was stopped never read its clock, and had nearly all of its size's time."""
    return size.seconds if size.verdict is Verdict.TIMEOUT else size.kernel_seconds


def result_of(case_id: str, op: str, dtype: str, settings: Settings, outcome: Outcome) -> Result:
    backend = get_backend(settings.backend)
    needs = [size.need_bytes for size in outcome.sizes if size.seconds and size.need_bytes]
    return Result(
        id=case_id,
        op=op,
        backend=backend.library,
        version=backend.version,
        operator_set=settings.backend,
        device=settings.device or "cpu",
        tier=settings.tier,
        dtype=dtype,
        host=platform.node(),
        verdict=outcome.verdict,
        diagnosis="" if outcome.verdict is Verdict.PASSED else outcome.diagnosis,
        cause=outcome.cause,
        seed=settings.seed,
        boundaries=outcome.boundaries,
        seconds=round(outcome.seconds, 3),
        kernel_seconds=round(sum(map(_seconds_in_operator, outcome.sizes)), 3),
        queued_seconds=round(outcome.queued_seconds, 3),
        peak_bytes=outcome.peak_bytes,
        predicted_bytes=max(needs, default=None),
        sizes=size_results(outcome.sizes),
        other_fields={} if needs else {"predicted_bytes": None},
    )


def with_reproduction(result: Result, reproduction: Mapping[str, str]) -> Result:
    return dataclasses.replace(
        result,
        command=reproduction.get("command"),
        reproducer=reproduction.get("reproducer"),
        no_reproducer=reproduction.get("no_reproducer"),
    )


def environment(backend_versions: Mapping[str, str], seed: int) -> Environment:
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
