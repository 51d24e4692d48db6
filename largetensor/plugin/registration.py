"""Registers the hooks that a pytest run needs, and imports no others."""

import json

import pytest

from largetensor.config import pyproject
from largetensor.config.options import ACTIVE_INI, OPTIONS, PREFIX, resolved
from largetensor.model.errors import UsageError
from largetensor.model.switches import PORTABLE_VARIABLE
from largetensor.plugin.sender import OwnChecks, OwnSummary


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
    for name, value in resolved(
        given, {} if config.option.lt_schedule else settings, OPTIONS
    ).items():
        setattr(config.option, f"lt_{name.replace('-', '_')}", value)
    return list(settings)


def _for_catalog(
    config: pytest.Config, configured: list[str], has_own_tests: bool, is_unnamed: bool
) -> list[str]:
    from largetensor.plugin.catalog_controller import CatalogRecorder
    from largetensor.plugin.catalog_session import SESSION, CatalogSession, asks_for_physical
    from largetensor.plugin.default_gpu import DefaultGpu
    from largetensor.plugin.resume import Earlier, SkipDone
    from largetensor.report.history import durations_of
    from largetensor.report.reading import read_baseline

    register, earlier, baseline = config.pluginmanager.register, None, None
    if from_controller := getattr(config, "workerinput", None):
        durations = json.loads(from_controller["lt_durations"])
        gpu = from_controller["lt_gpu"] and DefaultGpu(*from_controller["lt_gpu"])
    else:
        gpu = DefaultGpu.find() if is_unnamed and asks_for_physical(config) else None
        earlier, baseline = Earlier.load(config), read_baseline(config.option.lt_baseline)
        durations = durations_of(baseline, "physical" if asks_for_physical(config) else "mocked")
    if earlier and config.option.lt_seed is None:
        config.option.lt_seed = earlier.seed
    session = CatalogSession(config, durations, configured, gpu)
    register(config.stash.setdefault(SESSION, session))
    header = []
    if not from_controller:
        recorder = CatalogRecorder(session, config, earlier, baseline, has_own_tests)
        register(recorder)
        header = recorder.pytest_report_header()
    if done := earlier.done if earlier else (from_controller or {}).get("lt_done"):
        register(SkipDone(done))
    return header


def _recorder_of_own_tests(config: pytest.Config) -> object:
    if config.option.lt_resume:
        raise UsageError("--lt-resume is for the catalog: `largetensor nightly` resumes own tests")
    if not (
        config.option.lt_json or config.option.lt_baseline or config.option.lt_fail_on != "any"
    ):
        return OwnSummary()
    from largetensor.plugin.collector import Recorder
    from largetensor.report.reading import read_baseline
    from largetensor.report.results import environment

    about = environment({}, int(config.option.lt_seed or 0))
    return Recorder(config, about, read_baseline(config.option.lt_baseline))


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


def register_hooks(config: pytest.Config) -> None:
    register, is_catalog = config.pluginmanager.register, config.getini(ACTIVE_INI)
    named = [name for name in ("backend", "device") if config.getoption(PREFIX + name)]
    configured, is_controller = _apply_settings(config), not hasattr(config, "workerinput")
    if config.option.lt_portable:
        switch_on(config, PORTABLE_VARIABLE)
    # Beside the catalog are the tests of largetensor or of a backend, with faults made on purpose.
    has_own_tests = not is_catalog
    if config.option.lt_schedule:
        has_own_tests = _for_night(config, is_controller)
    if has_own_tests:
        register(OwnChecks(config))
    header = []
    if is_catalog:
        is_unnamed = {"backend", "device"}.isdisjoint([*named, *configured])
        header = _for_catalog(config, configured, has_own_tests, is_unnamed)
    elif is_controller:
        register(_recorder_of_own_tests(config))
    if not is_controller:
        sent = vars(config)["workerinput"]
        config.option.verbose = sent.get("lt_verbosity", config.option.verbose)
    elif _shows_progress(config):
        from largetensor.plugin.progress import Progress

        register(Progress(config, header, config.option.lt_command))
    if is_controller and config.option.lt_remote:
        from largetensor.plugin.remote_workers import RemoteWorkers

        register(RemoteWorkers())
