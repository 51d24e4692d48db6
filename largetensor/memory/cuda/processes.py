"""What each process holds of a GPU's memory, as NVML tells it."""

import functools
import importlib
import uuid
from typing import Any


@functools.cache
def _nvml() -> Any:
    nvml = importlib.import_module("pynvml")
    nvml.nvmlInit()  # this does not start CUDA, so the process can still fork
    return nvml


def holdings(gpu_uuid: str) -> dict[int, int]:
    """Bytes by process id. A container may hide them, or show them under the host's ids."""
    unanswered = importlib.import_module("pynvml").NVMLError
    for kind in ("GPU", "MIG"):
        try:
            handle = _nvml().nvmlDeviceGetHandleByUUID(f"{kind}-{uuid.UUID(gpu_uuid)}")
            processes = _nvml().nvmlDeviceGetComputeRunningProcesses(handle)
        except unanswered:
            continue
        return {each.pid: each.usedGpuMemory for each in processes if each.usedGpuMemory}
    return {}
