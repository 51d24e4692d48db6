"""Makes each call that a stand-in passes on, and keeps those that are outermost and new."""

from __future__ import annotations

import contextlib
import functools
import os
import sysconfig
import threading
import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from time import perf_counter
from types import FrameType
from typing import Any, NamedTuple

from largetensor.scan.recorder.cutting import batch_cut, fits
from largetensor.scan.recorder.journal import LARGEST_RECORDING, Journal, digest
from largetensor.scan.recorder.members import is_own_module
from largetensor.scan.recorder.signatures import (
    arrays_in,
    as_json,
    shown_arguments,
    signature_of,
)
from largetensor.scan.recorder.stand_ins import StandIn, original_of, uncounted

# Of one function, in one process. After the first few, no test may take all the places left.
_MOST_SIGNATURES, _FREE_SIGNATURES, _SIGNATURES_OF_A_TEST = 128, 32, 4
_MOST_UNUSABLE = 512  # those that raise, or are left out
_LIBRARIES = (sysconfig.get_path("stdlib"), "<", os.path.dirname(__file__))


class _History:
    """Of one function."""

    def __init__(self) -> None:
        self.seen: set[Any] = set()
        self.kept = 0
        self.by_test: Counter[str] = Counter()
        self.is_full = False


class _NewCall(NamedTuple):
    name: str
    entry: dict[str, Any]
    arguments: bytes
    signature: Any


class _Thread(threading.local):
    is_inside = False


def _running_test() -> str:
    return os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" ")[0]


def _line_of(frame: FrameType | None) -> str:
    """The nearest one of the user's own, if there is any."""
    nearest = frame
    while frame is not None:
        file = frame.f_code.co_filename
        if not file.startswith(_LIBRARIES) and "-packages" + os.sep not in file:
            break
        frame = frame.f_back
    frame = frame or nearest
    if frame is None:
        return ""
    file = frame.f_code.co_filename.removeprefix(os.getcwd() + os.sep)
    line, function = f"{file}:{frame.f_lineno}", frame.f_code.co_name
    return line if function.startswith("<") else f"{line}, in {function}"


class Recorder:
    def __init__(self, folder: str, packages: Sequence[str]) -> None:
        self.packages, self.journal = packages, Journal(folder)
        # PyTorch has a hook of its own, and is also what calls another package's `forward`.
        watched = [each for each in packages if each != "torch"]
        self.is_own = functools.lru_cache(4096)(functools.partial(is_own_module, packages=watched))
        self.thread = _Thread()
        self._histories: dict[str, _History] = defaultdict(_History)

    @uncounted
    def call(self, place: str, fn: Any, caller: FrameType | None, args: Any, kwargs: Any) -> Any:
        __tracebackhide__ = True
        # The package may compare a function that it is given with one of its own.
        if StandIn in map(type, args):
            args = tuple(map(original_of, args))
        if kwargs and StandIn in map(type, kwargs.values()):
            kwargs = {name: original_of(value) for name, value in kwargs.items()}
        if self.thread.is_inside or (caller and self.is_own(str(caller.f_globals.get("__name__")))):
            return fn(*args, **kwargs)
        return self.outermost_call(place, fn, caller, args, kwargs)

    @uncounted
    def outermost_call(
        self, place: str, fn: Any, caller: FrameType | None, args: Any, kwargs: Any
    ) -> Any:
        __tracebackhide__ = True
        self.thread.is_inside = True
        try:
            history, new = self._histories[place], None
            if not history.is_full:
                try:
                    signature = signature_of(args, kwargs)
                    if signature not in history.seen:
                        new = self._begin(place, fn, caller, args, kwargs, signature)
                except Exception as error:  # no trouble of the recorder's may reach the command
                    self._leave_out(place, caller, f"recording it raised {type(error).__name__}")
            if new is None:
                return fn(*args, **kwargs)
            started = perf_counter()
            try:
                result = fn(*args, **kwargs)
            except Exception:
                self._leave_out(place, caller, "it raised an exception", is_minor=True)
                # Other values may be accepted, but a loop of refusals must not be saved each time.
                if (new.signature, "raised") not in history.seen:
                    history.seen.remove(new.signature)
                    history.seen.add((new.signature, "raised"))
                raise
            self._keep(place, new, perf_counter() - started)
            return result
        finally:
            self.thread.is_inside = False

    def _leave_out(
        self, place: str, caller: FrameType | None, reason: str, is_minor: bool = False
    ) -> None:
        """A minor reason is told only of a function that has no case at all."""
        with contextlib.suppress(Exception):
            name = digest([place, reason[:40]])
            if not self.journal.has(name):
                entry = {"place": place, "caller": _running_test() or _line_of(caller)}
                self.journal.add(name, {**entry, "reason": reason[:300], "is_minor": is_minor})

    def _has_place_for(self, history: _History, test: str, signature: Any) -> bool:
        is_crowding = history.by_test[test] >= _SIGNATURES_OF_A_TEST
        if test and is_crowding and history.kept >= _FREE_SIGNATURES:
            return False
        history.seen.add(signature)
        history.is_full = len(history.seen) >= _MOST_SIGNATURES + _MOST_UNUSABLE
        return True

    def _begin(
        self, place: str, fn: Any, caller: FrameType | None, args: Any, kwargs: Any, signature: Any
    ) -> _NewCall | None:
        """Saves the arguments before the call, which may change them."""
        history, test = self._histories[place], _running_test()
        if not self._has_place_for(history, test.partition("[")[0], signature):
            return None
        stored = as_json(signature)
        arrays = [each for each in arrays_in(stored) if each["shape"]]
        if not arrays:
            self._leave_out(place, caller, "it takes no array", is_minor=True)
            return None
        if 0 in arrays[0]["shape"]:
            self._leave_out(place, caller, "its array is empty", is_minor=True)
            return None
        if not fits(stored, batch_cut(stored)):
            self._leave_out(place, caller, "its arrays take more than 256 MiB: use a smaller batch")
            return None
        name = digest([place, stored])
        if self.journal.has(name):
            self._count(history, test)
            return None
        # Half of the room is kept for the first call of each function.
        if self.journal.used_bytes() > LARGEST_RECORDING // (2 if history.kept else 1):
            self._leave_out(place, caller, "the recording was full", is_minor=bool(history.kept))
            return None

        from largetensor.scan.recorder import saving

        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                names = saving.parameter_names(fn, len(args))
                saving.require_no_path_among(names, args, kwargs)
                arguments = saving.saved(args, kwargs)
        except saving.LeftOut as reason:
            self._leave_out(place, caller, str(reason))
            return None
        entry = {"place": place, "caller": test or _line_of(caller), "signature": stored}
        has_receiver = names[:1] in (["self"], ["cls"]) and not arrays_in(stored[0][:1])
        entry["shown"] = shown_arguments(args[1:] if has_receiver else args, kwargs)
        return _NewCall(name, entry, arguments, signature)

    def _count(self, history: _History, test: str) -> None:
        history.kept += 1
        history.by_test[test.partition("[")[0]] += 1
        history.is_full |= history.kept >= _MOST_SIGNATURES

    def _keep(self, place: str, new: _NewCall, seconds: float) -> None:
        with contextlib.suppress(Exception):
            self._count(self._histories[place], _running_test())
            self.journal.add(new.name, {**new.entry, "seconds": seconds}, new.arguments)
