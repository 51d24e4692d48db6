"""What the engine decides from a worker's answers, which are made up here."""

import dataclasses
import types

import pytest

import largetensor as lt
from largetensor.engine.case import Case
from largetensor.engine.planning.hidden_buffers import HiddenBuffer, find_hidden_buffer
from largetensor.engine.planning.plan import Plan
from largetensor.engine.settings import Settings
from largetensor.engine.size import Size
from largetensor.engine.targets.cuda.runner import CudaRunner
from largetensor.engine.targets.cuda.sharing import CudaJob
from largetensor.engine.targets.cuda.target import CudaTarget
from largetensor.engine.targets.physical import extrapolated
from largetensor.model.outcome import Failure
from largetensor.model.quantities import MIB

RUNGS = [Size("probe", n, n, n, n, 1) for n in (100, 800)]
PLAN = Plan(RUNGS[0], [RUNGS[1]._replace(is_largest=True)], RUNGS, None)


def allocating(amount, verdict=lt.Verdict.PASSED):
    return lambda size: dataclasses.replace(
        size.outcome(verdict), largest_allocation=amount(size.n)
    )


def test_only_a_buffer_that_grows_with_n_is_followed():
    square = find_hidden_buffer(RUNGS, allocating(lambda n: n * n))
    assert square == HiddenBuffer(800, 640_000, 2, 1)
    assert find_hidden_buffer(RUNGS, allocating(lambda n: MIB + n)) is None


def test_a_size_bug_on_the_ladder_is_the_answer_and_a_lack_of_room_is_none():
    crashed = find_hidden_buffer(RUNGS, allocating(abs, lt.Verdict.CRASHED))
    assert (crashed.n, crashed.verdict) == (100, "crashed")
    assert find_hidden_buffer(RUNGS, allocating(abs, lt.Verdict.NO_ROOM)) is None


def test_a_gpu_that_does_not_answer_gives_its_reason():
    gone = Failure(lt.Verdict.UNSUPPORTED, "it is gone")
    worker = types.SimpleNamespace(pack=lambda *_: None, call=lambda *_, **__: gone)
    case = Case(abs, (lt.N,), settings=Settings(CudaTarget("cuda")))
    job = CudaJob(worker, case, case.settings, case.limits)
    outcome = CudaRunner(job, PLAN).run(RUNGS[1])
    assert (outcome.verdict, outcome.diagnosis) == ("unsupported", "it is gone")


@pytest.mark.parametrize(
    ("peaks", "need"), [((30, 50), 210), ((8, 32), 800), ((50, 40), 50)], ids=str
)
def test_a_need_grows_along_a_line_or_as_a_power_and_never_shrinks(peaks, need):
    small, larger = (1000, peaks[0] * MIB), (2000, peaks[1] * MIB)
    assert extrapolated(small, larger, 10_000) == pytest.approx(need * MIB)
