"""The results file."""

import dataclasses
import errno
import json
import os
import platform
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import largetensor
from largetensor.backends import get_backend
from largetensor.engine.case import Settings
from largetensor.model.errors import UsageError
from largetensor.model.outcome import Outcome, Verdict
from largetensor.model.palette import PATTERN_VERSION

FORMAT = 1
_FIELDS = ("id", "tier", "verdict", "known", "diagnosis", "cause", "peak_bytes", "sizes")

Result = dict[str, Any]


def result_of(case_id: str, op: str, dtype: str, settings: Settings, outcome: Outcome) -> Result:
    """Of plain JSON types, which is also what xdist can carry."""
    ran = [size for size in outcome.sizes if size.seconds]
    return {
        "id": case_id,
        "op": op,
        "backend": get_backend(settings.backend).library,
        "operator_set": settings.backend,
        "device": settings.device or "cpu",
        "tier": settings.tier,
        "dtype": dtype,
        "verdict": outcome.verdict.value,
        "known": False,
        "diagnosis": outcome.diagnosis,
        "cause": outcome.cause,
        "seed": settings.seed,
        "boundaries": outcome.boundaries,
        "seconds": round(outcome.seconds, 3),
        "peak_bytes": outcome.peak_bytes,
        "predicted_bytes": max((size.need_bytes or 0 for size in ran), default=0) or None,
        "sizes": json.loads(json.dumps([dataclasses.asdict(size) for size in outcome.sizes])),
    }


def ran_large(result: Result) -> bool:
    """Whether a kernel was judged at all."""
    verdicts = [Verdict(size["verdict"]) for size in result["sizes"][1:]]
    return Verdict(result["verdict"]).fails() or Verdict.PASSED in verdicts


def fails(result: Result, strict: bool) -> bool:
    """A pass has a diagnosis only where the case is listed as a known failure."""
    verdict = Verdict(result["verdict"])
    is_fixed = verdict is Verdict.PASSED and bool(result["diagnosis"])
    return is_fixed or (verdict.fails(strict) and not result["known"])


def environment(backend_versions: dict[str, str], seed: int) -> dict[str, Any]:
    return {
        "largetensor": largetensor.__version__,
        "pattern_version": PATTERN_VERSION,
        "seed": seed,
        "python": platform.python_version(),
        "platform": platform.platform(),
        "libraries": {"numpy": np.__version__, **backend_versions},
        "cpus": os.cpu_count(),
        "memory_bytes": psutil.virtual_memory().total,
    }


def require_writable(path: Path) -> None:
    """Before the run, so that its results are not lost after it."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error}") from error
    if path.is_dir() or not os.access(path if is_stream(path) else path.parent, os.W_OK):
        raise UsageError(f"cannot write {path}: it is a folder, or its folder is read-only")


def cannot_write(path: Path | None, error: OSError) -> str:
    is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    return f"cannot write {path}: {'the disk is full: ' * is_full}{error.strerror or error}"


def hidden_beside(path: Path) -> Path:
    return path.with_name(f".{path.name}.{os.getpid()}")


def is_stream(path: Path) -> bool:
    return path == Path("/dev/stdout") or (path.exists() and not path.is_file())


def write_json(path: Path, content: Any) -> None:
    """A reader finds the old file or the new one, never half of one."""
    text = json.dumps(content, indent=1) + "\n"
    if is_stream(path):
        with path.open("a", encoding="utf-8") as stream:
            stream.write(text)
        return
    path = path.resolve()
    partial = hidden_beside(path)
    try:
        with partial.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())  # some file systems find only now that they are full
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read_results(path: Path) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is cut short, or is not JSON: {error}") from error
    try:
        if content["format"] != FORMAT:
            raise ValueError(f"its format is {content['format']!r}, and not {FORMAT}")
        for result in content["results"]:
            if lacking := [name for name in _FIELDS if name not in result]:
                raise KeyError(lacking[0])
            for each in (result, *result["sizes"]):
                Verdict(each["verdict"])
    except KeyError as error:
        raise UsageError(f"{path} is not a results file: it lacks {error}") from error
    except (TypeError, ValueError) as error:
        raise UsageError(f"{path} is not a results file: {error}") from error
    return content


def write_results(path: Path, about: dict[str, Any], results: list[Result]) -> None:
    write_json(path, {"format": FORMAT, "environment": about, "results": results})
