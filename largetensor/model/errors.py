"""Errors that several layers raise."""

import errno
from collections.abc import Iterable

_LISTED = 30
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN, errno.ENOSPC, errno.EDQUOT)


class UsageError(ValueError):
    """The request itself is at fault, whatever the kernel does."""


class NoRoom(MemoryError):
    """The machine, or the budget, cannot hold what was asked for."""


class NoRoomAnywhere(NoRoom):
    """It is past a limit of largetensor's own, so the call itself must change."""


def is_shortage(error: BaseException | None) -> bool:
    """Whether the machine ran out of descriptors, processes, mappings or disk."""
    return isinstance(error, OSError) and error.errno in _SHORTAGES


def unknown_choice(what: str, given: object, choices: Iterable[str]) -> UsageError:
    import difflib  # `largetensor exec` would wait for it at every launch

    names = list(choices)
    close = difflib.get_close_matches(str(given).lower(), names, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    listed = ", ".join(names[:_LISTED]) + more
    return UsageError(f"unknown {what} {given!r}.{hint} The choices are: {listed}")


def safe_repr(value: object) -> str:
    """Of a user's object, whose own `repr` may raise."""
    try:
        return repr(value)
    except Exception:
        return f"<{type(value).__name__}>"
