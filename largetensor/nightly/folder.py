"""The folder that a night leaves."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

from largetensor.report.files import require_writable, save
from largetensor.report.json_format import results_text
from largetensor.report.locks import locked, writing_results
from largetensor.report.outputs import in_folder
from largetensor.report.result import ResultsFile

BASELINE_NAME = "baseline.json"


class OutputFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.outputs = path, in_folder(path)
        self.scratch = path.absolute() / ".running"

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        for path in self.outputs.values():
            require_writable(path)
        if_busy = f"another nightly is writing to {self.path}: give each its own --output"
        with locked(self.path / ".lock", if_busy), writing_results(self.outputs["json"]):
            try:
                yield
            finally:
                shutil.rmtree(self.scratch, ignore_errors=True)

    def begin(self, baseline: ResultsFile | None) -> None:
        """If this night is killed, the last one's report must not pass for its own."""
        if baseline:
            text = results_text(baseline.environment, baseline.results)
            save(self.path / BASELINE_NAME, text)
        else:
            (self.path / BASELINE_NAME).unlink(missing_ok=True)
        for kind, path in self.outputs.items():
            if kind != "json":
                path.unlink(missing_ok=True)
