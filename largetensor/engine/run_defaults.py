"""What a test run tells the checks inside it, and how it hears of them. Every suite imports it."""

import math
import time
from collections.abc import Callable
from typing import Any

OUT_OF_TIME = "the time budget ran out"


class RunDefaults:
    seed: int | None = None  # for checks that have none of their own
    max_memory: str | None = None  # likewise
    deadline = math.inf  # by time.monotonic()

    def on_check(
        self, case: Any, outcome: Any, strict: bool, reproduction: Callable[[], dict[str, str]]
    ) -> None:
        """A run replaces this, to make each check one of its results."""

    @property
    def is_out_of_time(self) -> bool:
        return time.monotonic() >= self.deadline


RUN = RunDefaults()
