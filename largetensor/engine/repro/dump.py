"""What a failing case leaves on request: its inputs' recipe, the wrong values, and a script."""

import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any

from largetensor.engine.arguments import tensor_arguments
from largetensor.engine.case import Case
from largetensor.engine.repro.arrays import NotPortable
from largetensor.engine.repro.script import script_of, smallest_failure
from largetensor.model.errors import UsageError
from largetensor.model.outcome import Outcome, SizeOutcome
from largetensor.model.palette import PATTERN_VERSION
from largetensor.model.virtual import Source


def dump_folder(given: str | os.PathLike[str] | None) -> Path | None:
    """Checked before the run, so that a failure is not lost after it."""
    if given is None:
        return None
    if not isinstance(given, str | os.PathLike):
        raise UsageError(f"`dump` takes the path of a folder, not {given!r}")
    folder = Path(given).absolute()
    nearest = next(each for each in (folder, *folder.parents) if os.path.exists(each))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise UsageError(f"cannot dump to {given}: {nearest} is a file, or a read-only folder")
    return folder


def _origin(source: Source) -> dict[str, Any]:
    given = (getattr(each, "__name__", each) for each in source.arguments if each is not None)
    return {
        "shape": source.shape,
        "dtype": source.dtype.name,
        "pattern": f"{source.make.__name__}({', '.join(map(str, given))})",
        "seed": source.seed,
    }


def _recipe(case: Case, failure: SizeOutcome) -> dict[str, Any]:
    resolution = case.resolved(failure.n)
    return {
        "case": case.id or case.name,
        "call": failure.call,
        "backend": case.settings.backend,
        "n": failure.n,
        "seed": case.settings.seed,
        "pattern_version": PATTERN_VERSION,
        "changes": [each._asdict() for each in failure.changes],
        "boundaries": case.limits,
        "inputs": [
            {"name": each.name, "shape": each.value.shape, "dtype": each.value.dtype.name}
            for each in tensor_arguments(resolution.arguments)
        ],
        "sources": [_origin(source) for source in resolution.origins],
        "verdict": failure.verdict.value,
        "diagnosis": failure.diagnosis,
        "cause": failure.cause,
        "mismatch": failure.mismatch,
    }


def write_dump(case: Case, outcome: Outcome, folder: Path) -> str:
    """Gives lines for the diagnosis. Trouble in here must not hide the failure itself."""
    failed = [size for size in outcome.sizes if size.verdict.fails()]
    if not failed:
        return ""
    told = ""
    try:
        text = json.dumps(_recipe(case, min(failed, key=lambda size: size.n)), indent=1) + "\n"
        digest = hashlib.sha256(text.encode()).hexdigest()[:8]  # functions may share a name
        stem = case.id or re.sub(r"\W", "", case.name)[:64] + "-" + digest
        folder.mkdir(parents=True, exist_ok=True)
        (path := folder / f"{stem}.json").write_text(text, "utf-8")
        told = f"\ndumped to: {path}"
        script = script_of(case, smallest_failure(failed))
        (path := folder / f"{stem}.py").write_text(script, "utf-8")
    except NotPortable as error:
        return f"{told}\nno stand-alone script: {error}"
    except Exception as error:
        return f"{told}\nthe dump failed: {type(error).__name__}: {error}"
    return f"{told}\nstand-alone script: {path}"
