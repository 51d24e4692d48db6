"""A scan's cases as pytest tests, so that a night's hooks order, spread and collect them."""

import functools
import time
from collections.abc import Iterator

import pytest

from largetensor.engine.run_defaults import RUN
from largetensor.engine.worker.pool import retire_idle_workers
from largetensor.plugin.catalog_items import FIXTURE
from largetensor.plugin.sender import ResultSender
from largetensor.scan.batch import Batch
from largetensor.scan.cases import ScanCase
from largetensor.scan.checking import CaseChecker
from largetensor.scan.replay import prepare_device
from largetensor.scan.sandbox import Sandbox

_batch = functools.cache(Batch.load)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    metafunc.config.addinivalue_line("markers", _batch().tier)
    mark = getattr(pytest.mark, _batch().tier)
    cases = [pytest.param(each, marks=mark, id=each.id) for each in _batch().cases]
    metafunc.parametrize(FIXTURE, cases)


@pytest.fixture(scope="session")
def sandbox() -> Iterator[Sandbox]:
    entered = Sandbox(_batch().root, _batch().import_path)
    prepare_device(_batch().options.get("device"))
    yield entered
    retire_idle_workers()


def test_case(request: pytest.FixtureRequest, sandbox: Sandbox, catalog_case: ScanCase) -> None:
    """It never fails, or it would be run again. A failure has been confirmed already."""
    config, now = request.config, time.monotonic()
    workers = getattr(config, "workerinput", {}).get("workercount", 1)
    share = _batch().time_for(catalog_case, RUN.deadline - now, workers)
    result, outcome = CaseChecker(_batch(), catalog_case, sandbox, share).check()
    sandbox.empty()
    plugins = config.pluginmanager.get_plugins()
    next(each for each in plugins if isinstance(each, ResultSender)).send(result, outcome)
