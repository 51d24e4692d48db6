"""The hooks that collect and run catalog cases. They run in each xdist worker too."""

from __future__ import annotations

import dataclasses
import fnmatch
import functools
import re
from collections.abc import Sequence
from pathlib import Path

import pytest

from largetensor.backends import get_backend
from largetensor.catalog import known_failures, operators
from largetensor.catalog.cases import CatalogCase
from largetensor.catalog.judging import judge_failure, judge_pass
from largetensor.catalog.known_failures import KnownFailure, Library
from largetensor.catalog.selection import Selection
from largetensor.catalog.shards import likely_seconds, spread_over_workers
from largetensor.config.options import OPTIONS, PREFIX
from largetensor.engine.repro.reproduction import reproduction
from largetensor.engine.settings import TIERS
from largetensor.engine.worker.pool import retire_idle_workers
from largetensor.memory.reservations import Gate
from largetensor.model.outcome import Outcome, Verdict
from largetensor.model.switches import reason_to_skip
from largetensor.plugin import default_gpu
from largetensor.plugin.catalog_items import FIXTURE, case_of, tier_of
from largetensor.plugin.default_gpu import DefaultGpu
from largetensor.plugin.nightly.schedule import SEED
from largetensor.plugin.sender import ResultSender
from largetensor.report.recording import with_reproduction
from largetensor.report.result import (
    Result,
)
from largetensor.report.text import visible

SESSION = pytest.StashKey["CatalogSession"]()


def asks_for_physical(config: pytest.Config) -> bool:
    expression = re.sub(r"\bnot\s+physical\b", "", config.getoption("markexpr"))
    is_marked = bool(re.search(r"\bphysical\b", expression))
    return config.getoption(PREFIX + "tier") == "physical" or is_marked


class CatalogSession:
    def __init__(
        self,
        config: pytest.Config,
        sender: ResultSender,
        durations: dict[str, float],
        configured: Sequence[str],
        gpu: DefaultGpu | None = None,
    ) -> None:
        """`durations` are the baseline's, and `configured` names the settings in pyproject.toml."""
        self._config, self.durations, self.gpu = config, durations, gpu
        self._sender = sender
        added = [default_gpu.BACKEND] if gpu and not gpu.why_unusable else []
        self.asks_for_physical = asks_for_physical(config)
        self.options = {name: config.getoption(PREFIX + name) for name in OPTIONS}
        # The controller's seed, so that every worker runs the same cases.
        self.options["seed"] = getattr(config, "workerinput", {}).get(
            "lt_seed", self.options["seed"]
        )
        self.selection = Selection(self.options, durations, configured, added)
        self.backend = get_backend(self.selection.settings.backend)
        self._libraries = [self._library_of(name) for name in (self.backend.name, *added)]
        self.versions = {each.name: each.version for each in self._libraries}
        self._known = known_failures.load(
            self.backend.library, self.options["known-failures"] or ()
        )
        self._known += [entry for name in added for entry in known_failures.load(name)]
        self.gate = Gate(self.selection.settings.max_memory)
        for tier in TIERS:
            config.addinivalue_line("markers", f"{tier}: largetensor's catalog on {tier} memory")

    def _library_of(self, backend_name: str) -> Library:
        backend = get_backend(backend_name)
        device = self.selection.settings.device or backend.device
        return Library(backend.library, backend.version, device)

    def _listed(self, case: CatalogCase, tier: str) -> list[KnownFailure]:
        own = self._library_of(case.backend)
        return [each for each in self._known if each.applies(case.name, tier, own, self._libraries)]

    def unmatched_known_failures(self) -> list[KnownFailure]:
        ids_of = functools.cache(self.selection.every_id)

        def matches(entry: KnownFailure) -> bool:
            if entry.library not in ("", *map(str.lower, self.versions)):
                return False
            # Listing every case takes seconds, so the operators that it starts with come alone.
            start = entry.cases.partition("-")[0]
            ops = (op for op in operators() if "*" in start or fnmatch.fnmatchcase(op, start))
            return any(entry.names(each) for op in ops for each in ids_of(op))

        # A file may be shared with the runs of other libraries.
        return [
            entry
            for entry in self._known
            if not matches(entry) and not entry.is_for_another_than(self._libraries)
        ]

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if FIXTURE in metafunc.fixturenames:
            cases = self.selection.cases  # an old pytest would ask a placeholder for its id
            metafunc.parametrize(FIXTURE, cases, ids=[each.id for each in cases])

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        """Physical cases allocate gigabytes, so they run only when asked for by name."""
        folder = self._config.invocation_params.dir
        named = {Path(folder, arg.partition("::")[0]).resolve() for arg in self._config.args}
        by_name = self._config.args_source == pytest.Config.ArgsSource.ARGS

        def is_wanted(item: pytest.Item) -> bool:
            if item.name == "test_default_gpu" and not (self.gpu and self.gpu.why_unusable):
                return False
            tier = tier_of(item)
            if tier is None or self.options["tier"]:
                return tier in (None, self.options["tier"])
            is_named = by_name and not named.isdisjoint((item.path, item.path.parent))
            return tier == "mocked" or self.asks_for_physical or is_named

        self._config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
        items[:] = filter(is_wanted, items)
        if self.durations:
            self._put_longest_first(items)

    def _put_longest_first(self, items: list[pytest.Item]) -> None:
        """So that no worker is left with a long case when the others have ended."""
        ids = {item: case.id for item in items if (case := case_of(item))}
        seconds = likely_seconds(list(ids.values()), self.durations)
        ordered = sorted(items, key=lambda item: -seconds[ids[item]] if item in ids else 0)
        items[:] = spread_over_workers(
            ordered, getattr(self._config, "workerinput", {}).get("workercount", 1)
        )

    def _outcome_and_result(
        self, case: CatalogCase, tier: str, seed: int
    ) -> tuple[Outcome, Result]:
        selection = self.selection.with_seed(seed)
        if reason := reason_to_skip():
            outcome = Outcome(Verdict.NOT_RUN, reason)
        else:
            outcome = selection.run(case, tier)
        result = selection.result(case, tier, outcome)
        if result.has_failed and self.options["json"]:
            fields = reproduction(selection.engine_case(case, tier), outcome)
            result = with_reproduction(result, fields)
        if self.options["strict"]:
            result = dataclasses.replace(result, strict=True)
        return outcome, result

    def run(self, item: pytest.Item, case: CatalogCase, tier: str) -> None:
        __tracebackhide__ = True
        seed = item.stash.get(SEED, self.selection.settings.seed)
        outcome, result = self._outcome_and_result(case, tier, seed)
        listed, excuse = self._listed(case, tier), ""
        if listed and result.has_failed:
            result, excuse = judge_failure(result, outcome, listed)
        # At other boundaries, a pass says nothing about the listed bug.
        if listed and result.verdict is Verdict.PASSED and not self.selection.boundaries:
            result = judge_pass(case.name, result, outcome, listed)
        self._sender.send(result, outcome)

        if result.known:
            pytest.xfail(excuse)
        if result.fails():
            pytest.fail(visible(result.diagnosis), pytrace=False)
        if result.verdict is not Verdict.PASSED:
            pytest.skip(visible(result.diagnosis))

    def pytest_unconfigure(self) -> None:
        retire_idle_workers()
