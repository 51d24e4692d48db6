"""A GPU, on which the inputs that are only read may be mocked."""

import contextlib
from collections.abc import Sequence

from largetensor.backends import Backend, imported_backends
from largetensor.backends.spelling import Spelling
from largetensor.engine.case import Case
from largetensor.engine.planning.plan import Plan
from largetensor.engine.settings import Settings
from largetensor.engine.size import Size
from largetensor.engine.target import Placed
from largetensor.engine.targets.cuda.runner import CudaRunner
from largetensor.engine.targets.cuda.sharing import CudaJob
from largetensor.engine.targets.cuda.trial import CudaTrial
from largetensor.engine.targets.runner import RunnableTarget, Runner
from largetensor.engine.targets.trial import Trial
from largetensor.engine.worker.client import Worker
from largetensor.engine.worker.job import Job, Subject
from largetensor.memory import core, physical
from largetensor.memory.budget import CUDA_LIBRARIES
from largetensor.memory.cuda import arrays, driver, placing
from largetensor.memory.cuda.driver import Device
from largetensor.model.dtypes import Array, DType
from largetensor.model.errors import NoRoom
from largetensor.model.outcome import Failure, Verdict
from largetensor.model.quantities import MIB
from largetensor.model.tensor import Tensor


class CudaTarget(RunnableTarget):
    tier = "physical"
    poisons_allocations = True
    has_own_memory = True
    library_bytes = CUDA_LIBRARIES
    most_leaked_bytes = 512 * MIB  # its libraries and compilers load kernels at any size

    def job(
        self, worker: Worker, subject: Subject, settings: Settings, limits: Sequence[int]
    ) -> Job[Subject]:
        return CudaJob(worker, subject, settings, limits)

    def runner(self, job: Job[Case], plan: Plan) -> Runner:
        assert isinstance(job, CudaJob)
        return CudaRunner(job, plan)

    def trial(self, case: Case, size: Size) -> Trial:
        return CudaTrial(case, size, self._gpu)

    @property
    def _gpu(self) -> Device:
        """Only the worker may ask, since a process that has started CUDA cannot fork safely."""
        return driver.device_named(str(self.device))

    def activate(self, backend: Backend) -> None:
        self._gpu.make_current()
        backend.select(self._gpu)

    def clean_up(self) -> None:
        # There may be no device, a full one or a faulted one.
        with contextlib.suppress(core.Unavailable, NoRoom, RuntimeError):
            for backend in imported_backends():
                backend.empty_pools()
            self._gpu.empty_pool()

    def failure_of(self, error: Exception) -> Failure | None:
        """A library may find a GPU full anywhere, as in starting up or in a call of the oracle."""
        cause = error.__cause__ or error
        if any(backend.is_out_of_memory(cause) for backend in imported_backends()):
            return Failure(Verdict.NO_ROOM, str(error) or "the system refused an allocation")
        return None

    def place_small(self, root: Tensor, poison: int) -> Placed:
        return placing.physical(self._gpu, root, poison)

    def copies(self, originals: Sequence[Array]) -> Sequence[Placed]:
        return list(arrays.copies(self._gpu, list(physical.copies(originals))))

    def synchronize(self) -> None:
        self._gpu.synchronize()

    def spelling(self, backend: Backend, dtype: DType | None = None) -> Spelling | None:
        return backend.spelling(dtype)


class MockedCudaTarget(CudaTarget):
    tier = "mocked"
    aliases_inputs = True

    def place(self, root: Tensor, poison: int, is_written: bool) -> Placed:
        return placing.mocked(self._gpu, root, poison, is_written)
