"""Chooses the kind of process that this operating system has."""

import sys

from largetensor.engine.worker.forked import ForkedProcess
from largetensor.engine.worker.process import Process
from largetensor.memory.system import is_portable


def process_class() -> type[Process]:
    if sys.platform == "win32":
        from largetensor.engine.worker.windows import WindowsProcess

        return WindowsProcess
    return Process if is_portable() else ForkedProcess
