"""What differs between the places where a kernel can run.

`targets/choose.py` picks one for a case. All other code calls these methods, and never asks which
target it has. The defaults suit real memory on the host.

A case holds its target, so the methods that take a case are added further up: `job` in
`worker/job.py`, and `runner` and `trial` in `targets/runner.py`.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from largetensor.backends import Backend
from largetensor.backends.spelling import Spelling
from largetensor.memory import physical
from largetensor.memory.cuda.arrays import DeviceArray
from largetensor.model.dtypes import Array, DType
from largetensor.model.outcome import Failure
from largetensor.model.quantities import MIB
from largetensor.model.tensor import Tensor

Placed = Array | DeviceArray


@dataclass(frozen=True)
class Target:
    device: str | None = None  # None for the CPU

    tier: ClassVar[str]
    is_paged: ClassVar[bool] = False  # its tensors lie on the host's mocked memory
    falls_back: ClassVar[bool] = False  # to physical memory, for a size that has no room
    aliases_inputs: ClassVar[bool] = False  # those that are only read repeat a few real pages
    poisons_allocations: ClassVar[bool] = False  # so an output that was never written shows
    has_own_memory: ClassVar[bool] = False  # NumPy cannot view its arrays
    samples_programs: ClassVar[bool] = False  # it runs only a part of a kernel
    library_bytes: ClassVar[int] = 0  # of the host's memory, which its drivers take
    most_leaked_bytes: ClassVar[int] = 64 * MIB  # after which a worker is replaced

    @property
    def learns_from_small_runs(self) -> bool:
        """Whether small runs on the host show how a kernel's time and allocations grow."""
        return self.device is None

    def on_mocked_memory(self) -> Target:
        """Where the same call can be rehearsed in little real memory."""
        return self

    def why_unavailable(self) -> str:
        """Empty if a worker can serve it on this machine."""
        return ""

    def environment(self) -> dict[str, str]:
        """The variables that its worker starts with."""
        return {"TRITON_INTERPRET": "0"} if self.device else {}

    def activate(self, backend: Backend) -> None:
        """In the worker, before a case is loaded."""
        return

    def limit_time(self, deadline: float) -> None:
        """In the worker, once a case is loaded. See `Settings.deadline`."""
        return

    def clean_up(self) -> None:
        """In the worker, after each call."""
        return

    def failure_of(self, error: Exception) -> Failure | None:
        """For an error that means something else here than on other targets."""
        return None

    def place(self, root: Tensor, poison: int, is_written: bool) -> Placed:
        """An argument of the call under test."""
        return self.place_small(root, poison)

    def place_small(self, root: Tensor, poison: int) -> Placed:
        """An argument of an oracle's call, in real memory."""
        return physical.place(root, poison)

    def place_expectation(self, blank: Tensor, poison: int) -> Array:
        """Where an oracle gathers its rows, on the host."""
        return physical.place(blank, poison)

    def copies(self, originals: Sequence[Array]) -> Sequence[Placed]:
        """Of ordinary arrays. Those that overlapped still do."""
        return list(physical.copies(originals))

    def capturing(
        self, budget: int, first_limit: int, poison: int
    ) -> contextlib.AbstractContextManager[None]:
        """While open, what a kernel allocates lands on this target's kind of memory."""
        return contextlib.nullcontext()

    def calling(self) -> contextlib.AbstractContextManager[Any]:
        """Open during the kernel's call, and nothing else."""
        return contextlib.nullcontext()

    def synchronize(self) -> None:
        """Waits for a kernel that may still be running."""
        return

    def spelling(self, backend: Backend, dtype: DType | None = None) -> Spelling | None:
        """How a script makes the backend's arrays here. On the host, it has no use for `on_gpu`."""
        spelling = backend.spelling(dtype)
        return None if spelling is None else spelling._replace(on_gpu=None)

    def for_shapes_only(self, fn: Callable[..., Any]) -> Callable[..., Any] | None:
        """A cheaper function whose outputs have the same shapes, if there is one."""
        return None
