"""Says why a worker died."""

import signal
from collections.abc import Sequence
from typing import NamedTuple

from largetensor.engine.arguments import NamedBuffer
from largetensor.engine.worker import native_stack
from largetensor.engine.worker.protocol import Calling
from largetensor.memory import core
from largetensor.memory.budget import USE_PHYSICAL_MEMORY
from largetensor.memory.system import is_portable
from largetensor.model.outcome import Failure, Verdict
from largetensor.model.quantities import format_bytes, format_count

_SIGKILL = 9  # Windows has no name for it
_SHOWN_LINES = 12
_SIGNED_LIMITS = (2**15, 2**31)
_WORD_SIZES = (2, 4, 8, 16, 32, 64)  # that a kernel may read a tensor in
_ACCESSES = ("", "an access", "a read", "a write", "a jump")


class Death(NamedTuple):
    exit_status: int | None
    status: core.Status
    output: str
    saw_oom_kill: bool


def _wrap_below(buffer: NamedBuffer, distance: int, limits: Sequence[int]) -> str:
    """A signed offset first goes wrong by its limit, less the row or block that it is in."""
    units = {unit: f"{unit}-byte word" for unit in _WORD_SIZES}
    units = {**units, 1: "byte", buffer.itemsize: "element"}
    for unit in (buffer.itemsize, 1, *_WORD_SIZES):
        for limit in (each for each in limits if each in _SIGNED_LIMITS):
            if limit * unit * 7 // 8 < distance <= limit * unit:
                return (
                    f"access {format_count(limit)} {units[unit]}s below {buffer.name}: a signed "
                    f"{limit.bit_length()}-bit {units[unit]} offset went negative"
                )
    return ""


def _cause(status: core.Status, buffers: Sequence[NamedBuffer], limits: Sequence[int]) -> str:
    address, base, size = status.crash_address, status.crash_base, status.crash_size
    if not base:  # there are no guard ranges on physical memory, so only a known distance tells
        wraps = (_wrap_below(b, b.address - address, limits) for b in buffers if b.address)
        return next(filter(None, wraps), "")
    candidates = [b for b in buffers if b.address == base]
    candidates += [b for b in buffers if b.address is None and b.size == size]
    if candidates:
        return stray_access(candidates[0], base, address, limits)
    unknown = NamedBuffer(f"a buffer of {format_bytes(size)}", None, size, 1)
    return stray_access(unknown, base, address, limits, "bytes")


def stray_access(
    buffer: NamedBuffer, base: int, address: int, limits: Sequence[int], unit: str = "elements"
) -> str:
    if address < base:
        below = f"access {-((address - base) // buffer.itemsize):,} {unit} below {buffer.name}"
        return _wrap_below(buffer, base - address, limits) or below
    offset = (address - base) // buffer.itemsize
    return (
        f"access past the end of {buffer.name}: at offset {offset:,} of its "
        f"{buffer.size // buffer.itemsize:,} {unit}"
    )


def _last_words(output: str) -> list[str]:
    """Without the frames of the worker itself, or faulthandler's list of modules."""
    lines = output.partition("\nExtension modules:")[0].splitlines()
    own = [i for i, line in enumerate(lines) if "largetensor/engine/arguments.py" in line]
    return [f"| {line}" for line in lines[: own[0] if own else None] if line][-_SHOWN_LINES:]


def explain(death: Death, calling: Calling | None, limits: Sequence[int]) -> Failure:
    status, code = death.status, death.exit_status
    if status.stop_reason:
        advice, is_thrashing = USE_PHYSICAL_MEMORY, status.stop_reason == core.StopReason.THRASHING
        if is_thrashing or status.stop_reason == core.StopReason.INCOMPRESSIBLE:
            advice += f", of which this size takes at least {format_bytes(status.touched_bytes)}"
        if budget := core.sufficient_budget(status):
            advice += f'. On mocked memory, it needs budget="{budget}"'
        return Failure(
            Verdict.NO_ROOM,
            f"{core.stop_message(status)}. {advice}",
            on_any_machine=status.stop_reason != core.StopReason.SYSTEM and not status.stop_errno,
            stalls_on_reads=is_thrashing and bool(status.stalls_on_reads),
        )
    if code == -_SIGKILL:
        killer = "the OOM killer" if death.saw_oom_kill else "SIGKILL, as the OOM killer sends"
        return Failure(
            Verdict.NO_ROOM, f"the worker was killed by {killer}: not the library's crash"
        )
    stack, output = native_stack.split(death.output)
    is_unseen = status.mocked_bytes and not status.crash_access and not stack
    if is_unseen and code in (-signal.SIGSEGV, -signal.SIGBUS):
        advice = "Use the physical tier"
        if is_portable():
            advice = f"In portable mode, that is any such thread or handler. {advice}"
        return Failure(
            Verdict.NO_ROOM, f"{core.UNSEEN_FAULT}. {advice}", on_any_machine=not is_portable()
        )

    if code is None:
        lines = ["the worker closed its connection"]
    elif code < 0:
        names = {each.value: each.name for each in signal.Signals}
        lines = [f"the worker was killed by {names.get(-code, -code)} ({signal.strsignal(-code)})"]
    else:
        lines = [f"the worker exited with status {code if code < 256 else hex(code)}"]
    cause = ""
    if status.crash_access and calling:
        lines[0] += f" on {_ACCESSES[status.crash_access]} at {status.crash_address:#x}"
        cause = _cause(status, calling.buffers, limits)
    if calling is None:
        lines[0] += " before it called the kernel"
    elif calling.is_slice:
        lines[0] += " on a small slice, so this is no size bug"
    verdict = Verdict.CRASHED if calling and not calling.is_slice else Verdict.ERROR
    return Failure(verdict, "\n".join(lines + _last_words(output) + stack), cause)
