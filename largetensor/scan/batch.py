"""What a scan tells the pytest that checks its cases."""

import os
import pickle
import shlex
from pathlib import Path
from typing import Any, NamedTuple

from largetensor.model.outcome import Verdict
from largetensor.report.result import UNREACHED, Result
from largetensor.scan.cases import ScanCase

BATCH_VARIABLE = "LARGETENSOR_SCAN_BATCH"
# The least time that a case gets: as a share of the whole budget, up to so many seconds.
_FOR_A_FIRST_SIZE, _FOR_ALL_SIZES = (1 / 4, 60), (1 / 2, 600)


class Batch(NamedTuple):
    cases: list[ScanCase]  # in order
    options: dict[str, Any]  # of `lt.check`
    versions: dict[str, str]  # by top-level package
    known_failures: list[str]
    import_path: list[str]
    root: Path  # of the sandbox
    time_budget: float
    command: tuple[list[str], list[str]]  # the scan's own words, and those after its --
    is_first_size: bool = False

    @staticmethod
    def load() -> "Batch":
        return pickle.loads(Path(os.environ[BATCH_VARIABLE]).read_bytes())

    @property
    def tier(self) -> str:
        return self.options.get("tier", "mocked")

    def command_for(self, case: ScanCase, seed: int | None) -> str:
        own, recorded = self.command
        return shlex.join([*own, f"--op={case.id}", f"--seed={seed}", "--", *recorded])

    def unreached(self, case: ScanCase) -> Result:
        return Result(
            id=case.id,
            op=case.name.op,
            backend=case.name.backend,
            device=self.options.get("device") or case.device,
            tier=self.tier,
            dtype=case.name.dtype,
            verdict=Verdict.NOT_RUN,
            diagnosis=UNREACHED,
            cause="",
            call=case.call,
            caller=case.recorded.caller,
        )

    def seconds_for(self, case: ScanCase, seconds_left: float, workers: int) -> float:
        """Twice its share of what is left, so that a slow function cannot starve the others."""
        later = self.cases[self.cases.index(case) :]
        waiting = sum(self.is_first_size or each.turn <= case.turn for each in later)
        share, most = _FOR_A_FIRST_SIZE if self.is_first_size else _FOR_ALL_SIZES
        return max(2 * workers * seconds_left / waiting, min(share * self.time_budget, most))
