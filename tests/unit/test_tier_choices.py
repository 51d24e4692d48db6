"""What the engine decides from a worker's answers, which are made up here."""

import types

import pytest

import largetensor as lt
from largetensor.engine.case import Settings
from largetensor.engine.planning.hidden_buffers import HiddenBuffer, find_hidden_buffer
from largetensor.engine.planning.sizer import Plan
from largetensor.engine.targets.cuda.runner import GpuTier
from largetensor.engine.targets.cuda.sharing import SharedGpu
from largetensor.engine.targets.physical import extrapolated
from largetensor.engine.worker.protocol import Failure, Size
from largetensor.model.outcome import SizeOutcome
from largetensor.model.quantities import MIB

RUNGS = [Size("probe", n, n, n, n, 1) for n in (100, 800)]
PLAN = Plan(RUNGS[0], [], [], RUNGS, None)


def job_that(**answers):
    return types.SimpleNamespace(
        case=types.SimpleNamespace(settings=Settings(), is_paced=False), **answers
    )


def allocating(amount, verdict=lt.Verdict.PASSED):
    def run(size, *_):
        return SizeOutcome(*size[:3], verdict, largest_allocation=amount(size.n))

    return job_that(run=run)


def test_only_a_buffer_that_grows_with_n_is_followed():
    square = find_hidden_buffer(allocating(lambda n: n * n), PLAN)
    assert square == HiddenBuffer(800, 640_000, 2, 1)
    assert find_hidden_buffer(allocating(lambda n: MIB + n), PLAN) is None


def test_a_size_bug_on_the_ladder_is_the_answer_and_a_lack_of_room_is_none():
    crashed = find_hidden_buffer(allocating(abs, lt.Verdict.CRASHED), PLAN)
    assert (crashed.n, crashed.verdict) == (100, "crashed")
    assert find_hidden_buffer(allocating(abs, lt.Verdict.NO_ROOM), PLAN) is None


def test_a_gpu_that_does_not_answer_gives_its_reason():
    worker = types.SimpleNamespace(ask=lambda *_: Failure(lt.Verdict.UNSUPPORTED, "it is gone"))
    job = job_that(gpu=SharedGpu(worker, Settings()), is_warm=True)
    outcome = GpuTier(job, PLAN, print).run(RUNGS[1])
    assert (outcome.verdict, outcome.diagnosis) == ("unsupported", "it is gone")


@pytest.mark.parametrize(
    ("peaks", "need"), [((30, 50), 210), ((8, 32), 800), ((50, 40), 50)], ids=str
)
def test_a_need_grows_along_a_line_or_as_a_power_and_never_shrinks(peaks, need):
    small, larger = (1000, peaks[0] * MIB), (2000, peaks[1] * MIB)
    assert extrapolated(small, larger, 10_000) == pytest.approx(need * MIB)
