"""Triton's interpreter, over either kind of the host's memory."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from largetensor.backends import Backend, triton
from largetensor.backends.errors import Unsupported
from largetensor.backends.spelling import Spelling
from largetensor.backends.triton import clock
from largetensor.backends.triton.gpu.limits import need_of_a_gpu
from largetensor.backends.triton.sampling import Sampling
from largetensor.engine.case import Case
from largetensor.engine.planning.plan import Plan
from largetensor.engine.size import Size
from largetensor.engine.target import Target
from largetensor.engine.targets.interpreter.survey import sizes_of_buffers
from largetensor.engine.targets.interpreter.trial import InterpretedTrial
from largetensor.engine.targets.mocked import MockedTarget, MockedTrial
from largetensor.engine.targets.physical import PhysicalTarget
from largetensor.engine.targets.trial import Trial
from largetensor.engine.worker.job import Job
from largetensor.model.dtypes import DType
from largetensor.model.outcome import Failure, Verdict


class _MockedInterpretedTrial(InterpretedTrial, MockedTrial):
    pass


class _Interpreter(Target):
    samples_programs = True

    def environment(self) -> dict[str, str]:
        return {"TRITON_INTERPRET": "1"}

    def failure_of(self, error: Exception) -> Failure | None:
        if reason := error if isinstance(error, Unsupported) else need_of_a_gpu(error):
            return Failure(Verdict.UNSUPPORTED, str(reason), on_any_machine=True)
        return None

    def spelling(self, backend: Backend, dtype: DType | None = None) -> Spelling | None:
        return backend.spelling(dtype)  # for a real GPU

    def calling(self) -> AbstractContextManager[Any]:
        return triton.overriding()

    def limit_time(self, deadline: float) -> None:
        clock.set_deadline(deadline)

    def clean_up(self) -> None:
        clock.set_deadline()

    def hidden_sizes(self, job: Job[Case], plan: Plan) -> list[tuple[str, int]]:
        found = job.call(sizes_of_buffers, plan.control, plan.large)
        return [] if isinstance(found, Failure) else found

    def for_shapes_only(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        return triton.sampled(fn, Sampling())


class MockedInterpreterTarget(_Interpreter, MockedTarget):
    def trial(self, case: Case, size: Size) -> Trial:
        return _MockedInterpretedTrial(case, size)


class PhysicalInterpreterTarget(_Interpreter, PhysicalTarget):
    def trial(self, case: Case, size: Size) -> Trial:
        return InterpretedTrial(case, size)

    def on_mocked_memory(self) -> Target:
        return MockedInterpreterTarget(self.device)
