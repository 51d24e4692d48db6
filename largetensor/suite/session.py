"""The hooks that collect and run catalog cases. They run in each xdist worker too."""

from __future__ import annotations

import contextlib
import fnmatch
import functools
import re
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from largetensor.backends import get_backend
from largetensor.catalog import operators
from largetensor.engine.case import TIERS
from largetensor.engine.supervisor import retire_idle_workers
from largetensor.engine.switch import reason_to_skip
from largetensor.memory.reservations import Gate
from largetensor.model.outcome import Outcome, Verdict
from largetensor.report.results import Result, result_of
from largetensor.suite import known_failures
from largetensor.suite.choices import Choice
from largetensor.suite.options import OPTIONS, PREFIX
from largetensor.suite.selection import Selection

SESSION = pytest.StashKey["Session"]()
_RESULT = pytest.StashKey[Result]()


class Session:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self.options = {name: config.getoption(PREFIX + name) for name in OPTIONS}
        # The controller's seed, so that every worker runs the same cases.
        self.options["seed"] = getattr(config, "workerinput", {}).get(
            "lt_seed", self.options["seed"]
        )
        self.selection = Selection(self.options)
        self.backend = get_backend(self.selection.settings.backend)
        self._known = known_failures.load(
            self.backend.library, self.options["known-failures"] or ()
        )
        self.gate = Gate(self.selection.settings.max_memory)
        for tier in TIERS:
            config.addinivalue_line("markers", f"{tier}: largetensor's catalog on {tier} memory")

    def unmatched_known_failures(self) -> list[known_failures.KnownFailure]:
        ids_of = functools.cache(self.selection.every_id)

        def matches(entry: known_failures.KnownFailure) -> bool:
            # Listing every case takes seconds, so the operators that it starts with come alone.
            start = entry.cases.partition("-")[0]
            ops = (op for op in operators() if "*" in start or fnmatch.fnmatchcase(op, start))
            return any(entry.names(each) for op in ops for each in ids_of(op))

        return [entry for entry in self._known if not matches(entry)]

    @property
    def asks_for_physical(self) -> bool:
        expression = re.sub(r"\bnot\s+physical\b", "", self._config.getoption("markexpr"))
        return self.options["tier"] == "physical" or bool(re.search(r"\bphysical\b", expression))

    def result(self, choice: Choice, tier: str, outcome: Outcome) -> Result:
        settings = self.selection.settings_of(choice, tier)
        return result_of(choice.id, choice.entry.op, choice.dtype, settings, outcome)

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if "catalog_case" in metafunc.fixturenames:
            metafunc.parametrize("catalog_case", self.selection.choices, ids=lambda each: each.id)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        """Physical cases allocate gigabytes, so they run only when asked for by name."""
        folder = self._config.invocation_params.dir
        named = {Path(folder, arg.partition("::")[0]).resolve() for arg in self._config.args}
        by_name = self._config.args_source == pytest.Config.ArgsSource.ARGS

        def is_wanted(item: pytest.Item) -> bool:
            tier = next((tier for tier in TIERS if item.get_closest_marker(tier)), None)
            if tier is None or self.options["tier"]:
                return tier in (None, self.options["tier"])
            is_named = by_name and not named.isdisjoint((item.path, item.path.parent))
            return tier == "mocked" or self.asks_for_physical or is_named

        self._config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
        items[:] = filter(is_wanted, items)

    def _show_progress(self, step: str) -> None:
        reporter, capture = map(
            self._config.pluginmanager.getplugin, ("terminalreporter", "capturemanager")
        )
        if reporter and capture and self._config.get_verbosity() > 0 and reporter.isatty:
            with capture.global_and_fixture_disabled():
                reporter.write(f"{step}... ", flush=True)

    def run(self, item: pytest.Item, choice: Choice, tier: str) -> None:
        __tracebackhide__ = True
        if reason := reason_to_skip():
            outcome = Outcome(Verdict.NOT_RUN, reason)
        else:
            outcome = self.selection.run(choice, tier, self._show_progress)
        result = item.stash[_RESULT] = self.result(choice, tier, outcome)

        where = (choice.id, self.backend.version, result["device"], tier)
        listed = [entry for entry in self._known if entry.applies(*where)]
        for entry in (each for each in listed if each.expects(outcome.verdict)):
            result["known"] = True
            pytest.xfail(f"{entry.reason} {entry.link}".strip())
        # At other boundaries, a pass says nothing about the listed bug.
        if listed and outcome.verdict is Verdict.PASSED and not self.selection.boundaries:
            result["diagnosis"] = (
                f"{choice.id} passed on {choice.backend} {self.backend.version}, but is listed as "
                f"a known failure in {listed[0].place}: {listed[0].reason}\nIf it is fixed, end "
                f"the entry's version range.\nseed: {outcome.seed}"
            )
            pytest.fail(result["diagnosis"], pytrace=False)
        if outcome.verdict.fails(self.options["strict"]):
            pytest.fail(outcome.diagnosis, pytrace=False)
        if outcome.verdict is not Verdict.PASSED:
            pytest.skip(outcome.diagnosis)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, Any]:
        report = yield
        with contextlib.suppress(KeyError):
            if report.when == "call":
                report.largetensor = item.stash[_RESULT]
        return report

    def pytest_unconfigure(self) -> None:
        retire_idle_workers()
