"""The peak real memory of a process and its descendants together."""

import threading
import time

from largetensor.memory.system import host

_SAMPLE_SECONDS = 0.1
# The slower figure walks every page table, and the pager waits for it.
_PAUSE_OVER_COST = 100


def real_memory(pid: int) -> int:
    usage = host().usage(pid)
    # A frame is mapped twice, and only the slower figure counts it once.
    return host().proportional_usage(pid) if usage.shared else usage.private


class PeakMeter:
    def __init__(self, pid: int) -> None:
        self.peak = 0
        self._pid = pid
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def start(self) -> None:
        if self._thread.ident is None:
            self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        if self.is_running:
            self._thread.join()

    def _watch(self) -> None:
        descendants = host().descendants(self._pid)
        cost = 0.0
        while not self._stopped.wait(max(_SAMPLE_SECONDS, _PAUSE_OVER_COST * cost)):
            start, processes = time.thread_time(), [self._pid, *descendants.now()]
            self.peak = max(self.peak, sum(map(real_memory, processes)))
            cost = (time.thread_time() - start) / len(processes)
