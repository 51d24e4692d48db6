"""Which GPUs there are. A worker asks, since a process that has started CUDA cannot fork safely."""

import functools
import os
from typing import NamedTuple

from largetensor.engine.settings import Settings
from largetensor.engine.targets.physical import PhysicalTarget
from largetensor.engine.worker.job import open_job
from largetensor.memory.core import Unavailable
from largetensor.memory.cuda import driver
from largetensor.model.outcome import Failure

_WHAT_THE_DRIVER_READS = ("CUDA_VISIBLE_DEVICES", "LD_LIBRARY_PATH")


class GpuCount(NamedTuple):
    present: int  # devices, usable or not
    why_unusable: str = ""


def _count(_: None) -> GpuCount:
    present = 0
    try:
        present = driver.device_count()
        driver.bindings()
    except Unavailable as error:
        return GpuCount(present, str(error))
    return GpuCount(present)


@functools.cache
def _count_under(*environment: str | None) -> GpuCount:
    if reason := driver.missing_driver():
        return GpuCount(0, reason)
    with open_job(None, Settings(PhysicalTarget())) as job:
        found = job.call(_count)
    return GpuCount(0, found.diagnosis) if isinstance(found, Failure) else found


def count_gpus() -> GpuCount:
    return _count_under(*map(os.environ.get, _WHAT_THE_DRIVER_READS))


def _describe(_: None) -> list[driver.Description]:
    return [driver.device(i).describe() for i in range(driver.device_count())]


def describe_gpus() -> list[driver.Description] | Failure:
    settings = Settings(PhysicalTarget(), budget=2**60)  # each context takes host memory too
    with open_job(None, settings) as job:
        return job.call(_describe)
