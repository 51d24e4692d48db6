"""What the enclosing Slurm job has on this node. Slurm enforces it only where it is set up to."""

import functools
import os
import re

from largetensor.model.errors import UsageError

_VARIABLES = {unit: f"SLURM_MEM_PER_{unit}" for unit in ("NODE", "CPU", "GPU")}
_SIZE = r"([0-9]+(?:\.[0-9]+)?)([KMGTP]?)B?"
_PATIENCE_SECONDS = 5


def job_id() -> str:
    return os.environ.get("SLURM_JOB_ID", "")


def _count(variable: str) -> int:
    """0 if it is not set. Of a list for several nodes, like `8(x2),4`, it is the first."""
    match = re.match(r"[0-9]+", os.environ.get(variable, ""))
    return int(match[0]) if match else 0


def cpus_on_node() -> int:
    """0 outside a job. Slurm sets this one afresh for each job and step."""
    return _count("SLURM_CPUS_ON_NODE")


def _how_many(unit: str) -> int:
    if unit == "CPU":
        return cpus_on_node() or _count("SLURM_JOB_CPUS_PER_NODE") or _count("SLURM_CPUS_PER_TASK")
    if unit == "GPU":
        listed = re.findall(r"[^,]+", os.environ.get("SLURM_JOB_GPUS", ""))
        return _count("SLURM_GPUS_ON_NODE") or len(listed)
    return 1


def _bytes(number: str, suffix: str) -> int:
    return int(float(number) * 1024 ** ("KMGTP".index(suffix or "M") + 1))


def _requests_in_environment() -> dict[str, int]:
    """Bytes for each node, CPU or GPU."""
    requests = {}
    for unit, variable in _VARIABLES.items():
        if not (text := os.environ.get(variable, "").strip()):
            continue
        if not (match := re.fullmatch(_SIZE, text.upper())):
            raise UsageError(f"cannot read {variable}={text!r}: Slurm gives megabytes, like 16000")
        requests[unit] = _bytes(*match.groups())
    return requests


@functools.cache
def _request_on_record(job: str) -> dict[str, int] | None:
    """What the controller says, if it can be asked. A container often has no `scontrol`."""
    import subprocess  # `largetensor exec` would wait for it at every launch

    command = ["scontrol", "--oneliner", "show", "job", job]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PATIENCE_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    # One task of an array has the array's own id, for which all of the tasks are listed.
    lines = os.fsdecode(done.stdout).splitlines()
    record = next((line for line in lines if line.startswith(f"JobId={job} ")), "")
    if match := re.search(r" MemPerTres=\S*gpu\S*[:=]([0-9]+)(?!\S)", record):
        return {"GPU": _bytes(match[1], "M")}
    if match := re.search(rf" MinMemory(Node|CPU)={_SIZE}(?!\S)", record):
        return {match[1].upper(): _bytes(match[2], match[3])}
    return None


def memory_request() -> int | None:
    """None outside a job, and for one that has the whole node.

    A job that is submitted from another inherits that one's variables, and Slurm unsets none. So
    only the controller knows which is this job's. Without its answer, the least is the safe one.
    """
    requests = _requests_in_environment()
    if requests and job_id().isdigit():
        requests = _request_on_record(job_id()) or requests
    if len(requests) > 1 and not _how_many("GPU"):
        requests.pop("GPU", None)
    totals = [size * max(1, _how_many(unit)) for unit, size in requests.items()]
    return min(filter(None, totals), default=None)  # 0 asks for the whole node
