"""One run of a kernel on a GPU. Runs in the worker."""

import re
from typing import Any

from largetensor.backends import Backend
from largetensor.engine.arguments import Arguments, Resolved
from largetensor.engine.case import Case, is_tensor
from largetensor.engine.size import Size
from largetensor.engine.targets.trial import Trial
from largetensor.memory.cuda.driver import Device, DeviceFault
from largetensor.memory.cuda.filling import fill_bytes
from largetensor.model.outcome import Verdict
from largetensor.model.quantities import KIB

_SMALL_BUFFER = 512 * KIB  # libraries keep a pool of their own for these
_ILLEGAL_ADDRESS = "ILLEGAL_ADDRESS"
_REQUEST = re.compile(r"allocat(?:e|ing) (?:more than )?([0-9][0-9,.]*) ?(?:bytes|([KMGTPE])i?B)")


def requested_bytes(error: BaseException) -> int:
    """What a library says that it could not allocate, or zero."""
    if not (match := _REQUEST.search(str(error))):
        return 0
    return int(float(match[1].replace(",", "")) * 1024 ** " KMGTPE".index(match[2] or " "))


class CudaTrial(Trial):
    def __init__(self, case: Case, size: Size, gpu: Device) -> None:
        super().__init__(case, size)
        self._gpu = gpu

    def _poison_pool(self, backend: Backend, given: int) -> None:
        """Leaves poisoned buffers of the outputs' sizes free, for the library to hand out next."""
        expected = [each.value for each in self._expected or ()]
        returned = expected[: max(0, len(expected) - given)]
        sizes = [each.nbytes for each in returned if is_tensor(each)]
        held = []
        for size in filter(None, (*sizes, _SMALL_BUFFER)):
            try:
                buffer = backend.to_device(backend.device_bytes(size))
            except Exception as error:
                if not backend.is_out_of_memory(error):
                    raise
                break  # the output may be a view; if not, the call will say so
            assert buffer
            fill_bytes(self._gpu, buffer.address, buffer.nbytes, self._poison)
            held.append(buffer)
        self._gpu.synchronize()

    def _pool_peak(self, backend: Backend) -> int:
        return max(backend.pool_peak(), self._gpu.pool_peak())

    def _call(self, arguments: Arguments, given: Resolved) -> list[Any] | None:
        backend, outcome = arguments.backend, self._outcome
        backend.empty_pools()  # of the oracle's small calls
        self._gpu.empty_pool()
        before = self._pool_peak(backend)
        if self._size.is_verified:
            self._poison_pool(backend, len(arguments.written))
        returned = super()._call(arguments, given)
        if outcome.verdict is not Verdict.CRASHED:
            outcome.allocated_bytes = max(0, self._pool_peak(backend) - before)
            outcome.device_bytes = self._gpu.placed_bytes + outcome.allocated_bytes
        if outcome.verdict is Verdict.NO_ROOM:
            outcome.need_bytes = outcome.device_bytes + outcome.largest_allocation
        return returned

    def _raised(self, error: BaseException, is_out_of_memory: bool) -> None:
        """Each library has its own words for a fault, but the driver keeps saying it."""
        outcome = self._outcome
        try:
            self._gpu.synchronize()
        except DeviceFault as fault:
            name = str(fault).partition(" from ")[0]
            outcome.verdict, outcome.diagnosis = Verdict.CRASHED, f"the GPU faulted: {name}"
            if not isinstance(error, DeviceFault):
                outcome.diagnosis += f"\nthe call raised {type(error).__name__}: {error}"
            if _ILLEGAL_ADDRESS in name:
                outcome.cause = "an illegal address: an access outside every tensor"
            return
        super()._raised(error, is_out_of_memory)
        if is_out_of_memory and outcome.verdict in (Verdict.REFUSED, Verdict.NO_ROOM):
            outcome.verdict, outcome.largest_allocation = Verdict.NO_ROOM, requested_bytes(error)
