"""What a test run sets for the checks inside it. Every pytest suite imports this file."""

import math
import time

OUT_OF_TIME = "the time budget ran out"


class RunDefaults:
    seed: int | None = None  # for checks that have none of their own
    max_memory: str | None = None  # likewise
    deadline = math.inf  # by time.monotonic()

    @property
    def is_out_of_time(self) -> bool:
        return time.monotonic() >= self.deadline


RUN = RunDefaults()
