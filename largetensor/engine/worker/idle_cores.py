"""How many more workers the machine could keep busy."""

import os
import time

import psutil

from largetensor.memory.cpus import usable_cpus
from largetensor.model.switches import ONE_WORKER_VARIABLE, is_switched_on

SECONDS_TO_TELL = 0.1  # the system counts in hundredths
_NEARLY = 0.3  # of a core, which the supervisor and the system may take


def may_be_used() -> bool:
    """xdist's workers each have a core of their own, and one that waits soon needs it again."""
    is_alone = "PYTEST_XDIST_WORKER" not in os.environ and usable_cpus() > 1
    return is_alone and not is_switched_on(ONE_WORKER_VARIABLE)


def _idle_seconds() -> float:
    times = psutil.cpu_times(percpu=True)
    own = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(times))
    return sum(times[cpu].idle for cpu in own if cpu < len(times))


class IdleCores:
    """Watches the cores while one worker runs."""

    def __init__(self) -> None:
        self._started, self._idle = time.monotonic(), _idle_seconds() if may_be_used() else None

    def count(self) -> int:
        seconds = time.monotonic() - self._started
        if self._idle is None or seconds < SECONDS_TO_TELL:
            return 0
        return min(int((_idle_seconds() - self._idle) / seconds + _NEARLY), usable_cpus() - 1)
