"""What a backend raises when its library cannot take a call, and whose line an error is."""

import traceback

from largetensor.model.errors import UsageError

_LIBRARIES = ("largetensor", "torch", "triton", "numpy", "jax", "cupy", "importlib", "contextlib")


class Unsupported(UsageError):
    """The backend lacks an operator, a dtype or a layout."""


class UnsupportedAnywhere(Unsupported):
    """No release or machine would have it, so the call itself must change."""


class Refused(UsageError):
    """The library raised an error of its own when it was handed an array."""


def users_frame(error: BaseException) -> traceback.FrameSummary | None:
    """The last one that is in no array library."""
    own = [
        (frame, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in _LIBRARIES
    ]
    return traceback.StackSummary.extract(own[-1:])[0] if own else None
