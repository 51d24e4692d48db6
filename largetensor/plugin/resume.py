"""`--resume`: takes over an earlier run's results, and leaves out the cases that they cover."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pytest

from largetensor.catalog.shards import parse_shard
from largetensor.config.options import PREFIX
from largetensor.model.errors import UsageError
from largetensor.model.outcome import Verdict
from largetensor.model.palette import PATTERN_VERSIONS
from largetensor.plugin.catalog_session import CatalogSession
from largetensor.plugin.node_ids import case_of_node
from largetensor.report.files import is_stream
from largetensor.report.reading import read_results
from largetensor.report.results import Key, key_of


def results_path(config: pytest.Config) -> Path | None:
    given = config.getoption(PREFIX + "json")
    path = "/dev/stdout" if given == "-" else given
    return Path(config.invocation_params.dir, Path(path).expanduser()) if path else None


def run_settings(session: CatalogSession) -> dict[str, Any]:
    """Those that decide what a result means. Which operators run is not among them."""
    options, settings = session.options, session.selection.settings
    return {
        "backend": session.backend.library,
        "device": settings.device or "cpu",
        "tier": "physical" if session.asks_for_physical else "mocked",
        "profile": options["profile"],
        "shard": "{}/{}".format(*parse_shard(options["shard"])),
        "boundaries": options["boundaries"] and list(session.selection.boundaries),
        "budget": settings.budget,
        "timeout": settings.timeout,
    }


def _terms(environment: Mapping[str, Any]) -> dict[str, Any]:
    pattern = environment["pattern_version"]
    return {
        **environment["settings"],
        **{f"the version of {name}": v for name, v in environment["libraries"].items()},
        "the version of largetensor": environment["largetensor"],
        "the pattern version": None if pattern in PATTERN_VERSIONS else pattern,
        "the mode": "portable" if environment.get("portable") else None,
        "seed": environment["seed"],
    }


class Earlier:
    """What the results file held when this run started."""

    def __init__(self, path: Path, content: Mapping[str, Any]) -> None:
        self._path, self._terms = path, _terms(content["environment"])
        self.seed = int(self._terms["seed"])
        self.peak_bytes = int(content["environment"]["peak_bytes"])
        self.results = {key_of(each): each for each in content["results"]}
        self.done = [key for key, r in self.results.items() if r["verdict"] != Verdict.NOT_RUN]

    @staticmethod
    def load(config: pytest.Config) -> Earlier | None:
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
            return Earlier(path, content)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise UsageError(
                f"cannot resume from {path}: it does not record the settings of its run"
            ) from error

    def require_same(self, environment: Mapping[str, Any]) -> None:
        differing = [
            f"{name} was {self._terms[name] or 'the default'}, and is now {now or 'the default'}"
            if name != "seed"
            else f"the seed was {self.seed}, and is now {now}"
            for name, now in _terms(environment).items()
            if self._terms.get(name, now) != now
        ]
        if differing:
            raise UsageError(
                f"cannot resume from {self._path}, which comes from other settings: "
                f"{'; '.join(differing)}. Use the same ones, or another file"
            )


class SkipDone:
    """The hook that leaves them out, wherever tests are collected."""

    def __init__(self, done: list[Key]) -> None:
        self._done = {(case_id, tier) for case_id, tier, _ in done}

    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        done = [item for item in items if case_of_node(item.nodeid) in self._done]
        config.hook.pytest_deselected(items=done)
        items[:] = [item for item in items if case_of_node(item.nodeid) not in self._done]
