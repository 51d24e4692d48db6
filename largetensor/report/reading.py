"""Reads results files, and says why one cannot be read."""

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import fastjsonschema

from largetensor.model.errors import UsageError
from largetensor.model.quantities import GIB
from largetensor.report.json_format import FORMAT, file_from_json
from largetensor.report.result import (
    ResultsFile,
)

SCHEMA = Path(__file__).with_name("results.schema.json")
RESULTS_NAME = "results.json"
_LARGEST_FILE = GIB


@functools.cache
def _validator() -> Callable[[Any], Any]:
    """Compiled: jsonschema takes longer on 20,000 results than a whole report may."""
    text = SCHEMA.read_text("utf-8")
    # Following a reference costs more than the checks behind it.
    for name in ("size", "ranges", "verdict"):
        definition = json.dumps(json.loads(text)["definitions"][name])
        text = text.replace(json.dumps({"$ref": f"#/definitions/{name}"}), definition)
    return fastjsonschema.compile(json.loads(text))


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON number")


def _parsed(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            is_too_large = path.stat().st_size > _LARGEST_FILE
            data = b"" if is_too_large else file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    if is_too_large or len(data) > _LARGEST_FILE:
        raise UsageError(f"{path} is larger than the limit of 1 GiB for a results file")
    if not data:
        raise UsageError(f"{path} is empty: it was cut short, or never written")
    try:
        return json.loads(data, parse_constant=_no_constant)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is cut short, or is not JSON: {error}") from error


def _objection(error: Any) -> str:
    place = error.name.removeprefix("data").lstrip(".") or "it"
    if error.rule == "required":
        lacking = next(name for name in error.rule_definition if name not in error.value)
        return f"{place} lacks {lacking!r}"
    return f"{place}{error.message.removeprefix(error.name)}, and is {error.value!r:.60}"


def results_file(path: Path) -> Path:
    """The folder that `nightly` leaves stands for the results in it."""
    return path / RESULTS_NAME if path.is_dir() else path


def read_results(path: Path) -> ResultsFile:
    path = results_file(path)
    content = _parsed(path)
    given = content.get("format") if isinstance(content, dict) else None
    if type(given) is int and given > FORMAT:
        raise UsageError(
            f"{path} comes from a newer largetensor: its format is {given}, and this version "
            f"reads {FORMAT}. Upgrade largetensor"
        )
    try:
        _validator()(content)
        return file_from_json(content)
    except fastjsonschema.JsonSchemaValueException as error:
        raise UsageError(f"{path} is not a results file: {_objection(error)}") from error
    except RecursionError as error:
        raise UsageError(f"{path} is not a results file: it is nested too deeply") from error


def read_baseline(given: str | Path | None) -> ResultsFile | None:
    """None where there is no file yet, so that the first night has the command of all others."""
    if given is None:
        return None
    path = results_file(Path(given).expanduser())
    return read_results(path) if path.exists() else None
