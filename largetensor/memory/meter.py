"""The peak real memory of a process and its descendants together."""

import threading

from largetensor.memory.system import host

_SAMPLE_SECONDS = 0.1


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
        while not self._stopped.wait(_SAMPLE_SECONDS):
            self.peak = max(self.peak, sum(map(real_memory, [self._pid, *descendants.now()])))
