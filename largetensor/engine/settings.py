"""How a case is run. The supervising process needs these, and never the kernel."""

import math
from dataclasses import dataclass

from largetensor.engine.target import Target
from largetensor.memory.budget import DEFAULT_BUDGET, parse_budget

TIERS = ("mocked", "physical")
DEFAULT_TIMEOUT = 300.0


@dataclass(frozen=True)
class Settings:
    """`targets.choose.parse_settings` makes these from what a user gives."""

    target: Target
    backend: str = "numpy"
    budget: int = parse_budget(DEFAULT_BUDGET)
    max_memory: int | None = None
    timeout: float = DEFAULT_TIMEOUT
    seed: int = 0
    deadline: float = math.inf  # by `time.monotonic`, where the timeout is for the whole check

    @property
    def tier(self) -> str:
        return self.target.tier

    @property
    def device(self) -> str | None:
        return self.target.device

    @property
    def allowance(self) -> int:
        """The host memory at which a small run is stopped."""
        return self.budget + self.target.library_bytes
