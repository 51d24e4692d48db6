"""What a scan tells the pytest that checks its cases."""

import enum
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
_MOST_SPARE_SECONDS = 30
COSTLY_ELEMENTS = 2**28  # below this, a whole check takes no longer than finding how a call grows


class Depth(enum.Enum):
    """How far a batch takes its cases. A large call may take minutes, so the cheap come first."""

    QUICK_LOOK = "a quick look"  # the main axes past 2^24, and briefly past the first boundary
    FIRST_SIZE = "one whole size"  # one axis past the first boundary
    ALL_SIZES = "all sizes"


class TimeShare(NamedTuple):
    seconds: float  # for a case's checks, and as many again to find where they fail
    spare_seconds: float = 0.0  # a quick look goes on to all sizes if they will take no longer


class Batch(NamedTuple):
    cases: list[ScanCase]  # in order
    options: dict[str, Any]  # of `lt.check`
    versions: dict[str, str]  # by top-level package
    known_failures: list[str]
    import_path: list[str]
    root: Path  # of the sandbox
    time_budget: float
    command: tuple[list[str], list[str]]  # the scan's own words, and those after its --
    depth: Depth = Depth.ALL_SIZES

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

    def time_for(self, case: ScanCase, seconds_left: float, workers: int) -> TimeShare:
        """At most twice its share of what is left, so that a slow one cannot starve the others."""
        is_whole = self.depth is Depth.ALL_SIZES
        later = self.cases[self.cases.index(case) :]
        waiting = sum(not is_whole or each.turn <= case.turn for each in later)
        even = workers * seconds_left / waiting
        share, most = _FOR_ALL_SIZES if is_whole else _FOR_A_FIRST_SIZE
        least = min(share * self.time_budget, most)
        if self.depth is Depth.QUICK_LOOK:
            return TimeShare(least, min(even / 2, _MOST_SPARE_SECONDS))
        return TimeShare(max(2 * even, least))
