"""The hooks that collect and run catalog cases. They run in each xdist worker too."""

from __future__ import annotations

import contextlib
import fnmatch
import functools
import json
import re
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import pytest

from largetensor.backends import get_backend
from largetensor.catalog import known_failures, operators
from largetensor.catalog.cases import CatalogCase
from largetensor.catalog.known_failures import KnownFailure, Library
from largetensor.catalog.selection import Selection
from largetensor.catalog.shards import dealt, likely_seconds
from largetensor.config.options import OPTIONS, PREFIX
from largetensor.engine.repro.reproduction import reproduction
from largetensor.engine.settings import TIERS
from largetensor.engine.worker.pool import retire_idle_workers
from largetensor.memory.cuda.driver import is_gpu
from largetensor.memory.reservations import Gate
from largetensor.model.outcome import Outcome, Verdict
from largetensor.model.switches import reason_to_skip
from largetensor.plugin import default_gpu
from largetensor.plugin.default_gpu import DefaultGpu
from largetensor.plugin.nightly.schedule import SEED
from largetensor.plugin.node_ids import case_of_node
from largetensor.report.results import Result
from largetensor.report.text import visible

SESSION = pytest.StashKey["CatalogSession"]()
_RESULT = pytest.StashKey[Result]()


def asks_for_physical(config: pytest.Config) -> bool:
    expression = re.sub(r"\bnot\s+physical\b", "", config.getoption("markexpr"))
    is_marked = bool(re.search(r"\bphysical\b", expression))
    return config.getoption(PREFIX + "tier") == "physical" or is_marked


def _pass_of_listed(result: Result, outcome: Outcome, listed: Sequence[KnownFailure]) -> None:
    __tracebackhide__ = True
    most = max(size.elements for size in outcome.sizes)
    reached = [entry for entry in listed if entry.least_elements <= most]
    for entry in reached:
        if entry.was_seen_on(result["version"], outcome.sizes[-1].gpu):
            advice = "If it is fixed, end the entry's version range."
            if not entry.names_library_of(result["id"]):
                advice += " If it is another library's, give the entry a `library`."
            result["diagnosis"] = (
                f"{result['id']} passed on {result['operator_set']} {result['version']}, but is "
                f"listed as a known failure in {entry.place}: {entry.reason}\n{advice}\n"
                f"seed: {result['seed']}"
            )
            pytest.fail(result["diagnosis"], pytrace=False)
    if reached:
        result["fixed"] = reached[0].reason


def _failure_of_listed(result: Result, outcome: Outcome, listed: Sequence[KnownFailure]) -> None:
    """It is expected only if some entry covers each size that failed."""
    __tracebackhide__ = True
    is_guarded = result["tier"] == "mocked" and not is_gpu(result["device"])
    covering, news = [], []
    for size in known_failures.failed_sizes(outcome):
        if entry := next((each for each in listed if each.covers(size, is_guarded)), None):
            covering.append(entry)
        else:
            news.append(f"{size.verdict} {size.label}")
    if not news:
        result["known"] = True
        pytest.xfail(" ".join(dict.fromkeys(entry.description for entry in covering)))
    lines = [result["diagnosis"], f"no known failure covers: {'; '.join(news)}"]
    lines += [f"  the one in {entry.place} covers {entry.extent}" for entry in listed]
    result["diagnosis"] = "\n".join(lines)
    pytest.fail(visible(result["diagnosis"]), pytrace=False)


class CatalogSession:
    def __init__(
        self,
        config: pytest.Config,
        durations: dict[str, float],
        configured: Sequence[str],
        gpu: DefaultGpu | None = None,
    ) -> None:
        """`durations` are the baseline's, and `configured` names the settings in pyproject.toml."""
        self._config, self.durations, self.gpu = config, durations, gpu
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
        return [each for each in self._known if each.applies(case.id, tier, own, self._libraries)]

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
        if "catalog_case" in metafunc.fixturenames:
            cases = self.selection.cases  # an old pytest would ask a placeholder for its id
            metafunc.parametrize("catalog_case", cases, ids=[each.id for each in cases])

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        """Physical cases allocate gigabytes, so they run only when asked for by name."""
        folder = self._config.invocation_params.dir
        named = {Path(folder, arg.partition("::")[0]).resolve() for arg in self._config.args}
        by_name = self._config.args_source == pytest.Config.ArgsSource.ARGS

        def is_wanted(item: pytest.Item) -> bool:
            if item.name == "test_default_gpu" and not (self.gpu and self.gpu.why_unusable):
                return False
            tier = next((tier for tier in TIERS if item.get_closest_marker(tier)), None)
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
        ids = {item: case[0] for item in items if (case := case_of_node(item.nodeid))}
        seconds = likely_seconds(list(ids.values()), self.durations)
        ordered = sorted(items, key=lambda item: -seconds[ids[item]] if item in ids else 0)
        items[:] = dealt(ordered, getattr(self._config, "workerinput", {}).get("workercount", 1))

    def run(self, item: pytest.Item, case: CatalogCase, tier: str) -> None:
        __tracebackhide__ = True
        selection = self.selection.with_seed(item.stash.get(SEED, self.selection.settings.seed))
        if reason := reason_to_skip():
            outcome = Outcome(Verdict.NOT_RUN, reason)
        else:
            outcome = selection.run(case, tier)
        result = self.selection.result(case, tier, outcome)
        result["seed"] = selection.settings.seed
        if outcome.verdict.fails() and self.options["json"]:
            result |= reproduction(selection.engine_case(case, tier), outcome)
        if self.options["strict"]:
            result["strict"] = True
        item.stash[_RESULT] = result

        listed = self._listed(case, tier)
        if listed and outcome.verdict.fails():
            _failure_of_listed(result, outcome, listed)
        # At other boundaries, a pass says nothing about the listed bug.
        if listed and outcome.verdict is Verdict.PASSED and not self.selection.boundaries:
            _pass_of_listed(result, outcome, listed)
        if outcome.verdict.fails(self.options["strict"]):
            pytest.fail(visible(outcome.diagnosis), pytrace=False)
        if outcome.verdict is not Verdict.PASSED:
            pytest.skip(visible(outcome.diagnosis))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, Any]:
        report = yield
        with contextlib.suppress(KeyError):
            if report.when == "call":
                # As text, since xdist cannot carry every string.
                report.largetensor = json.dumps(item.stash[_RESULT])
        return report

    def pytest_unconfigure(self) -> None:
        retire_idle_workers()
