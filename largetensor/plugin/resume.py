"""`--resume`: takes over an earlier run's results, and leaves out the cases that they cover."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pytest

from largetensor.config.options import PREFIX
from largetensor.model.errors import UsageError
from largetensor.model.outcome import Verdict
from largetensor.model.palette import PATTERN_VERSIONS
from largetensor.plugin.catalog_items import case_of
from largetensor.report.files import is_stream
from largetensor.report.reading import read_results
from largetensor.report.result import (
    ResultKey,
    ResultsFile,
)


def results_path(config: pytest.Config) -> Path | None:
    given = config.getoption(PREFIX + "json")
    path = "/dev/stdout" if given == "-" else given
    return Path(config.invocation_params.dir, Path(path).expanduser()) if path else None


def _conditions(environment: Mapping[str, Any]) -> dict[str, Any]:
    pattern = environment["pattern_version"]
    return {
        **environment["settings"],
        **{f"the version of {name}": v for name, v in environment["libraries"].items()},
        "the version of largetensor": environment["largetensor"],
        "the pattern version": None if pattern in PATTERN_VERSIONS else pattern,
        "the mode": "portable" if environment.get("portable") else None,
        "seed": environment["seed"],
    }


class ResumedRun:
    """What the results file held when this run started."""

    def __init__(self, path: Path, content: ResultsFile) -> None:
        self.path, self._conditions = path, _conditions(content.environment)
        self.seed = int(self._conditions["seed"])
        self.peak_bytes = int(content.environment["peak_bytes"])
        self.results = {each.key: each for each in content.results}
        self.done = [key for key, r in self.results.items() if r.verdict is not Verdict.NOT_RUN]

    @staticmethod
    def load(config: pytest.Config) -> ResumedRun | None:
        """None where there is no file yet, so that one command serves to start and to restart."""
        if not config.getoption(PREFIX + "resume"):
            return None
        path = results_path(config)
        if path is None or is_stream(path):
            raise UsageError("there is nothing to resume from: name the results file with --json")
        if not path.is_file():
            return None
        content = read_results(path)
        try:
            return ResumedRun(path, content)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise UsageError(
                f"cannot resume from {path}: it does not record the settings of its run"
            ) from error

    def require_same(self, environment: Mapping[str, Any]) -> None:
        differing = []
        for name, now in _conditions(environment).items():
            was = self._conditions.get(name, now)
            if was == now:
                continue
            if name == "seed":
                differing.append(f"the seed was {was}, and is now {now}")
            else:
                was, now = was or "the default", now or "the default"
                differing.append(f"{name} was {was}, and is now {now}")
        if differing:
            raise UsageError(
                f"cannot resume from {self.path}, which comes from other settings: "
                f"{'; '.join(differing)}. Use the same ones, or another file"
            )


class SkipDone:
    """The hook that leaves them out, wherever tests are collected."""

    def __init__(self, done: list[ResultKey]) -> None:
        self._done = {(case_id, tier) for case_id, tier, _ in done}

    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        done = [item for item in items if case_of(item) in self._done]
        config.hook.pytest_deselected(items=done)
        items[:] = [item for item in items if case_of(item) not in self._done]
