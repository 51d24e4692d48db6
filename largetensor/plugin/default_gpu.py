"""With no backend named, the physical tier runs CuPy too, or says why it cannot."""

from collections.abc import Iterable
from typing import NamedTuple

from largetensor.backends import get_backend
from largetensor.engine.targets.cuda.devices import count_gpus
from largetensor.memory.cuda.driver import is_gpu
from largetensor.model.errors import UsageError
from largetensor.report.result import Result

BACKEND = "cupy"


class DefaultGpu(NamedTuple):
    is_present: bool
    why_unusable: str

    @staticmethod
    def find() -> "DefaultGpu":
        found = count_gpus()
        reasons = [found.why_unusable]
        try:
            get_backend(BACKEND)
        except UsageError as error:
            reasons.insert(0, str(error))
        return DefaultGpu(found.present > 0, "; and ".join(filter(None, reasons)))

    def complaint(self, results: Iterable[Result]) -> str:
        """For a strict run."""
        if not self.is_present or any(is_gpu(r.device) and r.ran_large for r in results):
            return ""
        why = self.why_unusable or "its cases were skipped or left out"
        return f"a GPU is present, and nothing ran on it: {why}"
