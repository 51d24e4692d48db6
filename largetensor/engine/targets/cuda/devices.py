"""Which GPUs there are. A worker asks, since a process that has started CUDA cannot fork safely."""

import functools
import os
from typing import NamedTuple

from largetensor.engine.case import Settings
from largetensor.engine.worker.inside import Announce, in_worker
from largetensor.engine.worker.protocol import Failure
from largetensor.memory.core import Unavailable
from largetensor.memory.cuda import driver

_WHAT_THE_DRIVER_READS = ("CUDA_VISIBLE_DEVICES", "LD_LIBRARY_PATH")


class GpuCount(NamedTuple):
    present: int  # devices, usable or not
    obstacle: str = ""  # why none can be used


def _count(_: Announce) -> GpuCount:
    present = 0
    try:
        present = driver.device_count()
        driver.bindings()
    except Unavailable as error:
        return GpuCount(present, str(error))
    return GpuCount(present)


@functools.cache
def _census(*_: str | None) -> GpuCount:
    if obstacle := driver.missing_driver():
        return GpuCount(0, obstacle)
    found = in_worker(_count, Settings())
    return GpuCount(0, found.diagnosis) if isinstance(found, Failure) else found


def census() -> GpuCount:
    return _census(*map(os.environ.get, _WHAT_THE_DRIVER_READS))


def descriptions() -> list[driver.Description] | Failure:
    def describe(_: Announce) -> list[driver.Description]:
        return [driver.device(i).describe() for i in range(driver.device_count())]

    return in_worker(describe, Settings(budget=2**60))  # each context takes host memory too
