"""`largetensor exec`: any command, with its large allocations on mocked memory."""

from largetensor.memory.system import is_portable


def why_unavailable() -> str:
    """Asked first, since the modules here import what only Linux has."""
    if is_portable():
        return "mocking a whole program needs Linux, and is not part of portable mode"
    from largetensor.memory import core

    return core.why_unavailable()
