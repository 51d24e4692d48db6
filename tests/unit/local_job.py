"""The engine without its worker, for kernels that are small and harm no process."""

import dataclasses

import pytest

import largetensor as lt
from largetensor.engine import pipeline
from largetensor.engine.oracle.choose import expectation_of
from largetensor.engine.planning import sizer
from largetensor.engine.targets.trial import Trial
from largetensor.engine.worker import inside
from largetensor.engine.worker.protocol import Failure
from largetensor.model.outcome import SizeOutcome

SMALL = [2**12]


def _unheard(message):
    pass


def _answer(work):
    try:
        return work()
    except lt.UsageError as error:
        return Failure(lt.Verdict.ERROR, str(error))


class LocalJob:
    def __init__(self, case, worker):
        self.case = case
        settings = dataclasses.replace(case.settings, tier="physical")
        self._local = dataclasses.replace(case, settings=settings)

    def ask(self, question):
        return _answer(lambda: question(self._local, expectation_of(self._local)))

    def plan(self):
        return self.ask(lambda _, expectation: sizer.plan(self.case, expectation))

    def run_errand(self):
        return _answer(lambda: self.case.fn(_unheard))

    def run(self, size, tier, allowed):
        found = _answer(Trial(self._local, size, _unheard).run)
        if isinstance(found, Failure):
            return SizeOutcome(*size[:3], found.verdict, diagnosis=found.diagnosis)
        return found


@pytest.fixture(autouse=True)
def no_worker(monkeypatch):
    """Holds for every test of a module that imports it."""
    for module in (inside, pipeline):
        monkeypatch.setattr(module, "Job", LocalJob)


def outcome_of(*arguments, check=lt.check, **options):
    try:
        return check(*arguments, **options)
    except (lt.CheckFailed, lt.CheckSkipped) as error:
        return error.outcome
