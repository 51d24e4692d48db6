"""A twin of the worker that calls functions in this process.

It is quick, and a debugger can step into the kernel. Nothing limits time or memory, and a crash
ends the process, so it is for kernels that are small and harmless.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

from largetensor.engine.case import Case
from largetensor.engine.settings import Settings
from largetensor.engine.target import Target
from largetensor.engine.worker.client import Answer, Worker
from largetensor.engine.worker.failures import failure_of
from largetensor.engine.worker.watchdog import Watchdog
from largetensor.model.outcome import Failure


class InProcessWorker(Worker):
    """Use it with `pool.substituted`. It runs every case on `target`, in place of its own."""

    has_own_process = False

    def __init__(self, target: Target) -> None:
        super().__init__()
        self._target = target

    def _retargeted(self, value: Any) -> Any:
        if isinstance(value, Settings):
            return dataclasses.replace(value, target=self._target)
        return value

    def pack(self, subject: Any, settings: Settings) -> Any:
        if isinstance(subject, Case):
            return dataclasses.replace(subject, settings=self._retargeted(settings))
        return subject

    def call(
        self, fn: Callable[..., Answer], *args: Any, target: Target, watchdog: Watchdog
    ) -> Answer | Failure:
        try:
            return fn(*map(self._retargeted, args))
        except Exception as error:
            return failure_of(error, self._target)
