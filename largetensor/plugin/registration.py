"""Registers the hooks that a pytest run needs, and imports no others."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from largetensor.config import pyproject
from largetensor.config.options import ACTIVE_INI, OPTIONS, PREFIX, resolved
from largetensor.model.errors import UsageError
from largetensor.model.switches import PORTABLE_VARIABLE
from largetensor.plugin.sender import ResultSender, has_results

if TYPE_CHECKING:
    from largetensor.plugin.catalog_controller import CatalogController
    from largetensor.plugin.collector import ResultCollector
    from largetensor.report.result import ResultsFile


def switch_on(config: pytest.Config, variable: str) -> None:
    """For this run, and for every process that it starts."""
    environment = pytest.MonkeyPatch()
    environment.setenv(variable, "1")
    config.add_cleanup(environment.undo)


def _apply_settings(config: pytest.Config) -> list[str]:
    """Gives the names of those that the project sets."""
    path = pyproject.nearest(config.rootpath)
    settings = pyproject.settings_in(path) if path and pyproject.mentions_largetensor(path) else {}
    given = {name: config.getoption(PREFIX + name) for name in OPTIONS}
    # The nightly job has applied them already, with its own table over them.
    applied = {} if config.option.lt_schedule else settings
    for name, value in resolved(given, applied, OPTIONS).items():
        setattr(config.option, f"lt_{name.replace('-', '_')}", value)
    return list(settings)


def _catalog_in_worker(config: pytest.Config, sender: ResultSender, configured: list[str]) -> None:
    from largetensor.plugin.catalog_session import SESSION, CatalogSession
    from largetensor.plugin.default_gpu import DefaultGpu
    from largetensor.plugin.resume import SkipDone

    sent = vars(config)["workerinput"]
    gpu = DefaultGpu(*sent["lt_gpu"]) if sent["lt_gpu"] else None
    durations = json.loads(sent["lt_durations"])
    config.stash[SESSION] = CatalogSession(config, sender, durations, configured, gpu)
    config.pluginmanager.register(config.stash[SESSION])
    if sent["lt_done"]:
        config.pluginmanager.register(SkipDone(sent["lt_done"]))


def _catalog_in_controller(
    config: pytest.Config,
    sender: ResultSender,
    configured: list[str],
    names_backend: bool,
    baseline: ResultsFile | None,
) -> CatalogController:
    from largetensor.plugin.catalog_controller import CatalogController
    from largetensor.plugin.catalog_session import SESSION, CatalogSession, asks_for_physical
    from largetensor.plugin.default_gpu import DefaultGpu
    from largetensor.plugin.resume import ResumedRun, SkipDone
    from largetensor.report.history import durations_of

    is_physical, resumed = asks_for_physical(config), ResumedRun.load(config)
    gpu = DefaultGpu.find() if is_physical and not names_backend else None
    durations = durations_of(baseline, "physical" if is_physical else "mocked")
    if resumed and config.option.lt_seed is None:
        config.option.lt_seed = resumed.seed
    config.stash[SESSION] = CatalogSession(config, sender, durations, configured, gpu)
    controller = CatalogController(config.stash[SESSION], resumed)
    config.pluginmanager.register(config.stash[SESSION])
    config.pluginmanager.register(controller)
    if resumed and resumed.done:
        config.pluginmanager.register(SkipDone(resumed.done))
    return controller


class _LateCollector:
    """For a run that asks for no results. It loads the collector only if a test makes a check."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._collector: ResultCollector | None = None
        self._tests_with_checks: set[str] = set()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if has_results(report):
            self._tests_with_checks.add(report.nodeid)
        if report.nodeid in self._tests_with_checks:
            from largetensor.plugin.collector import ResultCollector

            self._collector = self._collector or ResultCollector(self._config)
            self._collector.pytest_runtest_logreport(report)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None, None, None]:
        yield
        if self._collector:
            self._collector.print_summary(terminalreporter)


def _for_night(config: pytest.Config, is_controller: bool) -> bool:
    """Gives whether the tests are the user's own."""
    from largetensor.memory.system import host
    from largetensor.plugin.nightly.retries import Retries
    from largetensor.plugin.nightly.schedule import FollowSchedule, Schedule
    from largetensor.plugin.nightly.serializing import SafeSerializing

    if is_controller:  # left behind, it would write into the next night's folder
        host().die_with_parent()
    schedule = Schedule.load(config)
    # The last is asked first.
    for hooks in (SafeSerializing(), Retries(), FollowSchedule(schedule, config)):
        config.pluginmanager.register(hooks)
    return bool(schedule.paths)


def _shows_progress(config: pytest.Config) -> bool:
    """Under a command, and for the catalog alone unless -v or -q asks for pytest's own lines."""
    if config.option.collectonly or not config.pluginmanager.has_plugin("terminal"):
        return False
    if config.option.lt_command:
        return True
    markers = {name.strip() for name in config.option.markexpr.split(" or ")}
    is_catalog_alone = config.getini(ACTIVE_INI) and markers <= {"mocked", "physical"}
    return is_catalog_alone and config.option.verbose == 0


def _lock_results(config: pytest.Config) -> None:
    """Before `--resume` reads them. A night has a lock on its whole folder."""
    from largetensor.plugin.resume import results_path
    from largetensor.report.locks import writing_results

    path = results_path(config)
    if path and not (config.option.collectonly or config.option.lt_schedule):
        held = contextlib.ExitStack()
        held.enter_context(writing_results(path))
        config.add_cleanup(held.close)


def _register_collector(
    config: pytest.Config,
    baseline: ResultsFile | None,
    catalog: CatalogController | None,
    has_own_tests: bool,
) -> None:
    from largetensor.plugin.catalog_items import case_id_in
    from largetensor.plugin.collector import ResultCollector
    from largetensor.plugin.progress import Progress
    from largetensor.plugin.resume import results_path
    from largetensor.report.recording import environment

    progress = None
    if _shows_progress(config):
        if catalog:
            progress = Progress(config, catalog.pytest_report_header(), catalog.name_of)
        else:
            progress = Progress(config, [], str if has_own_tests else case_id_in)
        config.pluginmanager.register(progress)
    about = catalog.environment if catalog else environment({}, int(config.option.lt_seed or 0))
    path = results_path(config)
    collector = ResultCollector(config, about, path, baseline, catalog, has_own_tests, progress)
    config.pluginmanager.register(collector)


def register_hooks(config: pytest.Config) -> None:
    options, register = config.option, config.pluginmanager.register
    is_catalog, is_controller = config.getini(ACTIVE_INI), not hasattr(config, "workerinput")
    names_backend = bool(options.lt_backend or options.lt_device)  # before the defaults
    configured = _apply_settings(config)
    names_backend |= "backend" in configured or "device" in configured
    if options.lt_portable:
        switch_on(config, PORTABLE_VARIABLE)
    # Beside the catalog are the tests of largetensor or of a backend, with faults made on purpose.
    has_own_tests = _for_night(config, is_controller) if options.lt_schedule else not is_catalog
    sender = ResultSender(config)
    register(sender)
    if has_own_tests:
        sender.listen_to_checks()

    if not is_controller:
        options.verbose = vars(config)["workerinput"].get("lt_verbosity", options.verbose)
        if is_catalog:
            _catalog_in_worker(config, sender, configured)
        return
    if options.lt_resume and not is_catalog:
        raise UsageError("--lt-resume is for the catalog: `largetensor nightly` resumes own tests")
    if is_catalog or options.lt_json or options.lt_baseline or options.lt_fail_on != "any":
        from largetensor.report.reading import read_baseline

        _lock_results(config)
        baseline, catalog = read_baseline(options.lt_baseline), None
        if is_catalog:
            catalog = _catalog_in_controller(config, sender, configured, names_backend, baseline)
        _register_collector(config, baseline, catalog, has_own_tests)
    else:
        register(_LateCollector(config))
    if options.lt_remote:
        from largetensor.plugin.remote_workers import RemoteWorkers

        register(RemoteWorkers())
