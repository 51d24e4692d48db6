"""The interpreter's own slowness must not pass for a kernel that hangs."""

import math
import time

from largetensor.backends.errors import Unsupported

_deadline = math.inf


class OutOfTime(Unsupported):
    pass


def set_deadline(deadline: float = math.inf) -> None:
    """By `time.monotonic`, which all processes of a machine share."""
    global _deadline
    _deadline = deadline


def require_time() -> None:
    if time.monotonic() > _deadline:
        raise OutOfTime("the check's time is up. Give it a longer timeout, or a GPU")
