"""Results to and from format 1. No other file knows how they are stored."""

import dataclasses
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from largetensor.model.outcome import SizeKind, SizeOutcome, ValueChange, Verdict
from largetensor.report.files import write_text
from largetensor.report.result import Environment, Result, ResultsFile, SizeResult

FORMAT = 1
_FIELDS = dict.fromkeys(f.name for f in dataclasses.fields(Result) if f.name != "other_fields")
_VERDICTS = {verdict.value: verdict for verdict in Verdict}
_KINDS = {kind.value: kind for kind in SizeKind}
_GRADIENT_OF = ", gradient of "

Json = Mapping[str, Any]


def _kind(size: Json, position: int) -> SizeKind:
    if "kind" in size:
        return _KINDS.get(size["kind"], SizeKind.GIVEN)
    # The files of 0.1.0 have no `kind` and no `gradient_of`, and say both in the label.
    label = size.get("label")
    is_control = label.startswith("control") if label else position == 0
    return SizeKind.CONTROL if is_control else SizeKind.GIVEN


def _size_from_json(size: Json, position: int) -> SizeResult:
    mismatch = size.get("mismatch", {})
    is_of_tensor = mismatch.get("tensor") == size.get("tensor")
    return SizeResult(  # by position, since keywords take twice as long
        _VERDICTS[size["verdict"]],
        _kind(size, position),
        size.get("label", ""),
        size["elements"],
        size.get("diagnosis", ""),
        size.get("note", ""),
        size.get("left_out", ()),
        size.get("call", ""),
        size.get("tensor", ""),
        mismatch.get("shape") if is_of_tensor else None,
        size.get("wrong", ()),
        size.get("unwritten", ()),
        size.get("seconds", 0.0),
        size.get("kernel_seconds"),
        size.get("judging_seconds", 0.0),
        size.get("peak_bytes"),
        size.get("need_bytes"),
        size.get("gpu", ""),
        size.get("device_bytes", 0),
        size,
    )


def _sizes_from_json(sizes: Iterable[Json]) -> list[SizeResult]:
    return [_size_from_json(size, position) for position, size in enumerate(sizes)]


def size_results(sizes: Iterable[SizeOutcome]) -> list[SizeResult]:
    """The same as they would be after being stored and read."""
    return _sizes_from_json(json.loads(json.dumps([dataclasses.asdict(size) for size in sizes])))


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


def size_outcome(size: SizeResult) -> SizeOutcome:
    """As the engine had it."""
    known = {each.name for each in dataclasses.fields(SizeOutcome)} - {"covered"}  # the run's own
    outcome = SizeOutcome(**{name: value for name, value in size.stored.items() if name in known})
    outcome.verdict, outcome.kind = size.verdict, size.kind
    outcome.changes = [ValueChange(*each) for each in outcome.changes]
    outcome.mismatch = _typed_mismatch(outcome.mismatch)
    if "kind" not in size.stored and _GRADIENT_OF in size.label:
        outcome.gradient_of = size.label.partition(_GRADIENT_OF)[2].split(", ")
    return outcome


def result_from_json(stored: Json) -> Result:
    fields, others = {}, {}
    for name, value in stored.items():
        if name in _FIELDS and value is not None:
            fields[name] = value
        else:
            others[name] = value
    fields["verdict"] = _VERDICTS[fields["verdict"]]
    fields["sizes"] = _sizes_from_json(fields["sizes"])
    if "last_run" in fields:
        fields["last_run"] = result_from_json(fields["last_run"])
    return Result(**fields, other_fields=others)


def result_to_json(result: Result) -> dict[str, Any]:
    stored = {name: value for name in _FIELDS if (value := getattr(result, name)) is not None}
    stored["verdict"] = result.verdict.value
    stored["sizes"] = [size.stored for size in result.sizes]
    if result.last_run is not None:
        stored["last_run"] = result_to_json(result.last_run)
    for name, value in result.other_fields.items():
        stored.setdefault(name, value)
    return stored


def file_from_json(stored: Json) -> ResultsFile:
    """Of a file that the schema allows."""
    return ResultsFile(stored["environment"], list(map(result_from_json, stored["results"])))


def result_line(result: Result) -> str:
    return json.dumps(result_to_json(result), check_circular=False)


def results_text(about: Environment, results: Iterable[Result]) -> str:
    """A result a line: `diff` and `grep` work on that, and indenting takes five times as long."""
    lines = ",\n".join(map(result_line, results))
    return f'{{"format": {FORMAT}, "environment": {json.dumps(about)}, "results": [\n{lines}\n]}}\n'


def write_results(path: Path, about: Environment, results: Iterable[Result]) -> None:
    write_text(path, results_text(about, results))
