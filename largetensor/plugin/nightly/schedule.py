"""Runs the tests that `largetensor nightly` lists, by its order, its seeds and its deadline.

The hooks work in each xdist worker too.
"""

import json
import time
from collections.abc import Generator
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from largetensor.catalog.shards import spread_over_workers
from largetensor.config.options import PREFIX
from largetensor.engine.run_defaults import RUN
from largetensor.plugin.catalog_items import FIXTURE, case_of

SEED = pytest.StashKey[int]()


class Schedule(NamedTuple):
    paths: list[str]  # of the user's own tests; with none, the tests are the catalog's cases
    seeds: list[tuple[str, int]] | None = None  # of the tests, in order; None only lists them
    deadline: float = float("inf")  # by time.monotonic(), which the processes of a host share

    @staticmethod
    def load(config: pytest.Config) -> "Schedule":
        """Workers get it from the controller, since they may not see its files."""
        if sent := getattr(config, "workerinput", {}).get("lt_schedule"):
            paths, seeds, seconds_left = json.loads(sent)
            return Schedule(paths, seeds, time.monotonic() + seconds_left)
        return Schedule(*json.loads(Path(config.getoption(PREFIX + "schedule")).read_bytes()))


class FollowSchedule:
    def __init__(self, schedule: Schedule, config: pytest.Config) -> None:
        self._schedule = schedule
        self._changes = pytest.MonkeyPatch()
        self._changes.setattr(RUN, "deadline", schedule.deadline)
        config.add_cleanup(self._changes.undo)
        if schedule.paths:
            config.args = list(schedule.paths)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        paths, seeds, deadline = self._schedule
        node.workerinput["lt_schedule"] = json.dumps([paths, seeds, deadline - time.monotonic()])

    def _name(self, item: pytest.Item) -> str | None:
        case = case_of(item)
        if self._schedule.paths:  # a user's test may be named as the catalog's are
            return None if FIXTURE in getattr(item, "fixturenames", ()) else item.nodeid
        return case.id if case else None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        yield
        named = {name: item for item in items if (name := self._name(item))}
        chosen = list(named.values())
        if self._schedule.seeds is not None:
            chosen = []
            for name, seed in self._schedule.seeds:
                if name in named:
                    named[name].stash[SEED] = seed
                    chosen.append(named[name])
        kept = set(chosen)
        config.hook.pytest_deselected(items=[item for item in items if item not in kept])
        items[:] = spread_over_workers(
            chosen, getattr(config, "workerinput", {}).get("workercount", 1)
        )

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> bool | None:
        self._changes.setattr(RUN, "seed", item.stash[SEED])
        return RUN.is_out_of_time or None
