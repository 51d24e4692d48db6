"""Several results files as one, and the shards that they lack."""

import itertools
import json
from collections.abc import Iterator, Sequence

from largetensor.model.outcome import Verdict
from largetensor.report.result import (
    Environment,
    Result,
    ResultKey,
    ResultsFile,
)

_LISTED = 8
_OF_A_RUN = ("backend", "device", "tier", "profile")


def _parts(environment: Environment) -> list[Environment]:
    return environment.get("parts") or [environment]


def _weight(result: Result) -> tuple[bool, bool, bool]:
    return result.fails(), result.is_judged, result.verdict is not Verdict.NOT_RUN


def merged(contents: Sequence[ResultsFile]) -> ResultsFile:
    """Where files share a case, a failure counts before a pass, and that before a skip."""
    kept: dict[ResultKey, Result] = {}
    for result in (each for content in contents for each in content.results):
        key = result.key
        if key not in kept or _weight(result) >= _weight(kept[key]):
            kept[key] = result
    parts = [part for content in contents for part in _parts(content.environment)]
    about = parts[0]
    if len(parts) > 1:
        about = {
            name: value
            for name, value in about.items()
            if all(part.get(name) == value for part in parts)
        }
        about["libraries"] = {k: v for part in parts for k, v in part.get("libraries", {}).items()}
        about["peak_bytes"] = max(part.get("peak_bytes", 0) for part in parts)
        problems = (problem for part in parts for problem in part.get("problems", ()))
        about["problems"] = list(dict.fromkeys(problems))
        if starts := [part["started"] for part in parts if "started" in part]:
            about["started"] = min(starts)
        about["parts"] = parts
    return ResultsFile(about, list(kept.values()))


def _shards_are(listed: Sequence[str], more: int) -> str:
    if len(listed) == 1:
        return f"shard {listed[0]} is"
    if more > 0:
        return f"shards {', '.join(listed)} and {more} more are"
    return f"shards {', '.join(listed)} are"


def missing_shards(environment: Environment) -> Iterator[str]:
    runs: dict[tuple[str, int], dict[str, set[int]]] = {}
    for part in _parts(environment):
        settings = part.get("settings", {})
        index, count = map(int, settings.get("shard", "1/1").split("/"))
        values = (settings[name] for name in _OF_A_RUN if settings.get(name))
        name = ", ".join(each if isinstance(each, str) else json.dumps(each) for each in values)
        divisions = runs.setdefault((name, count), {})
        divisions.setdefault(part.get("division", ""), set()).add(index)
    for (name, count), divisions in runs.items():
        for present in divisions.values():
            lacking = (f"{i}/{count}" for i in range(1, count + 1) if i not in present)
            if listed := list(itertools.islice(lacking, _LISTED)):
                what = _shards_are(listed, count - len(present) - len(listed))
                doubt = ", or had other cases or another baseline" if len(divisions) > 1 else ""
                run = f" ({name})" if name else ""
                yield f"{what} missing{run}{doubt}"
