"""The limits on one request's time and memory, as seen from outside the worker."""

import math
import re
import threading
import time
from collections.abc import Sequence

from largetensor.engine.arguments import NamedBuffer
from largetensor.engine.reach import boundary_reached
from largetensor.engine.run_defaults import OUT_OF_TIME, RUN
from largetensor.engine.worker.protocol import Calling, Preparing, Resumed
from largetensor.memory import core, room
from largetensor.memory.budget import USE_PHYSICAL_MEMORY, escaped
from largetensor.memory.system import host
from largetensor.model.outcome import Failure, SizeOutcome, Verdict
from largetensor.model.quantities import MIB, format_bytes

PATIENCE = 10  # a call may take this many times what its earlier work predicts
# Time in the pager is not the kernel's. It may be this many times the limit.
_PAGING_ALLOWANCE = 4
_OVERDUE = 20
_LEAST_ENDLESS_SECONDS = 30
_LEAST_OWN_SECONDS = 900
# A buffer may be filled only in part, so data that does not repeat is kept for this long, even if
# a whole buffer of it would not fit.
_STORING_SECONDS = 6
_TIME_TO_STOP = 1  # seconds
_FAMILY_REFRESH_SECONDS = 0.2
_ROOM_CHECK_SECONDS = 0.02
_FASTEST_GROWTH = 16_000 * MIB  # a second
_LONGEST_PAUSE = 0.025
_WORTH_STOPPING = 64 * MIB
# What a just-in-time compiler starts belongs to the library, and does not grow with the tensors.
_COMPILER = re.compile(r"cc1|cc1plus|lto1|as|ld(\.\w+)?|clang(\+\+)?(-\d+)?")


class SharedMemory:
    """One limit for workers that run side by side. The guests leave when it is reached."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.guests_leave = threading.Event()
        self._used: dict[int, int] = {}  # by the thread that watches each

    def count(self, used: int) -> None:
        self._used[threading.get_ident()] = used
        if sum(list(self._used.values())) > self.limit:
            self.guests_leave.set()


class Watchdog:
    def __init__(
        self,
        timeout: float,
        allowed: int,
        is_mocked: bool,
        limits: Sequence[int] = (),
        likely_seconds: float = math.inf,
        longest_advance: float = 0,
        deadline: float = math.inf,
    ) -> None:
        """`likely_seconds` is what the call should take, by a smaller size that passed. For its
        first `longest_advance` seconds, the timeout runs from when it last reached new memory.
        A `deadline` takes the place of all that: see `Settings.deadline`."""
        self.limits, self._deadline = limits, deadline
        self._likely_seconds, self._longest_advance = likely_seconds, longest_advance
        self._timeout, self._allowed, self._is_mocked = timeout, allowed, is_mocked
        self._host, self._room = host(), room.MemoryMonitor()
        self._status = core.Status()  # there may be no worker to attach
        self.call = ""
        self.shared: SharedMemory | None = None
        self.is_guest = False
        self.expects_no_room = False  # as a smaller size had none
        self.damaged: SizeOutcome | None = None
        self.peak = self.peak_outside_pager = self.left_behind = 0

    def attach(self, pid: int, status: core.Status) -> None:
        self._pid, self._status = pid, status
        self._oom_kills = self._host.oom_kills()
        self._phase: Preparing | Calling | Resumed | None = None
        self._phase_start = self._family_time = self._room_check_time = time.monotonic()
        self._descendants = self._host.descendants(pid)
        self._children: list[int] = []
        self._baseline, self._library, self._resident_baseline = 0, 0, math.inf
        self._next_look = 0.0
        status.peak_touched_bytes = self._touched_before = status.touched_bytes
        status.refused_bytes = status.crash_access = 0
        status.gives_up_storing = status.expects_no_room = False

    @property
    def saw_oom_kill(self) -> bool:
        return self._host.oom_kills() > self._oom_kills

    @property
    def physical_need(self) -> int:
        """What this mocked run would have taken on physical memory."""
        return int(self._status.peak_touched_bytes) + self.peak_outside_pager

    @property
    def idle_seconds(self) -> float:
        """Until it next looks."""
        return self._next_look - time.monotonic()

    def enter(self, phase: Preparing | Calling | Resumed) -> None:
        self._phase, self._phase_start, self._next_look = phase, time.monotonic(), 0.0
        self._paging_start, self._status.lap_base = self._status.paging_ns, 0
        self._reached, self._reached_after = self._status.peak_touched_bytes, 0.0
        self._status.gives_up_storing = self._status.expects_no_room = self.expects_no_room
        if isinstance(phase, Calling):
            self.call = phase.call or self.call
        if isinstance(phase, Preparing):
            self._baseline = phase.memory
            if self.is_guest:  # a forked one has most of its library in common with the others
                self._library = min(phase.memory, self._host.proportional_usage(self._pid))
            if not self._is_mocked and self._host.reset_peak(self._pid):
                self._resident_baseline = phase.resident

    def _measure(self) -> int:
        if time.monotonic() - self._family_time > _FAMILY_REFRESH_SECONDS:
            self._children, self._family_time = self._descendants.now(), time.monotonic()
        status = self._status
        # Frames show twice: in the pool, and where a region maps them. The worker
        # may take or free some while the system is asked.
        before, own = status.frame_bytes + status.mapped_bytes, self._host.usage(self._pid)
        frames = max(before, status.frame_bytes + status.mapped_bytes)
        children = sum(
            self._host.proportional_usage(child)
            for child in self._children
            if not _COMPILER.fullmatch(self._host.program_name(child))
        )
        worker = self._host.outside_frames(own, frames)
        if children:  # a fork shares the worker's pages, which must count once
            worker = min(worker, self._host.proportional_usage(self._pid) - status.frame_bytes)
        outside = max(0, worker + children - self._baseline)
        used = outside + int(status.frame_bytes)
        if self._phase is not None:
            self.peak = max(
                self.peak, used, int(max(0, own.peak_resident - self._resident_baseline))
            )
            self.peak_outside_pager = max(self.peak_outside_pager, outside)
        return used

    def finish(self) -> None:
        """Mocked memory that stays in use costs little, but would count in later cases' needs."""
        kept = max(0, self._status.touched_bytes - self._touched_before)
        self.left_behind = max(self._measure(), kept) if self._phase is not None else 0

    def objection(self) -> Failure | None:
        """Why the worker must be stopped now, if it must."""
        if time.monotonic() < self._next_look:
            return None
        if RUN.is_out_of_time:
            return Failure(Verdict.NOT_RUN, OUT_OF_TIME)
        used, seconds = self._measure(), time.monotonic() - self._phase_start
        if isinstance(self._phase, Calling) and seconds > _STORING_SECONDS:
            self._status.gives_up_storing = True
        if self.shared:  # a guest's copy of the library counts too
            self.shared.count(used + self._library)
            if self.is_guest and self.shared.guests_leave.is_set():
                return Failure(Verdict.NOT_RUN, "it made way for the case's own worker")
        if self._is_mocked:  # looking takes from the kernel's processor, and its peak is flat
            pause = min((self._allowed - used) / _FASTEST_GROWTH, _LONGEST_PAUSE)
            self._next_look = time.monotonic() + pause
        if self._phase is not None and used > self._allowed:
            # A budget is the same everywhere, unlike a reservation.
            return Failure(Verdict.NO_ROOM, self._overdrawn(used), on_any_machine=self._is_mocked)
        if used > _WORTH_STOPPING and (limit := self._running_short()):
            return Failure(
                Verdict.NO_ROOM,
                f"stopped at {format_bytes(used)} because memory ran short: "
                f"{format_bytes(limit.free)} was left of {limit.source}",
            )
        return self._overtime(seconds)

    def _running_short(self) -> room.MemoryLimit | None:
        if time.monotonic() - self._room_check_time < _ROOM_CHECK_SECONDS:
            return None
        self._room_check_time = time.monotonic()
        return self._room.running_short()

    def _overdrawn(self, used: int) -> str:
        reached = f"stopped at {format_bytes(used)} of real memory"
        if not self._is_mocked:
            return f"{reached}: it outgrew its reservation of {format_bytes(self._allowed)}"
        reached += f", with a budget of {format_bytes(self._allowed)}"
        if not isinstance(self._phase, Calling):
            return f"{reached}, while evaluating the inputs or the expectation: keep those virtual"
        return f"{reached}: {escaped('a subprocess')}. {USE_PHYSICAL_MEMORY}"

    def _is_advancing(self, seconds: float) -> bool:
        if self._status.peak_touched_bytes > self._reached:
            self._reached, self._reached_after = self._status.peak_touched_bytes, seconds
        # Later passes over its memory reach nothing new, and may be slower than the first.
        grace = max(self._timeout, PATIENCE * self._reached_after)
        return seconds < min(self._reached_after + grace, self._longest_advance)

    def endless_loop(self) -> Failure | None:
        """Of a call that only pages. So does a walk down columns, but that reaches the last row."""
        status, phase = self._status, self._phase
        if not isinstance(phase, Calling) or not status.lap_base:
            return None
        known = (each for each in phase.buffers if each.address in (status.lap_base, None))
        unknown = NamedBuffer("a buffer", None, status.lap_size, 1)
        buffer = next((each for each in known if each.size == status.lap_size), unknown)
        where = boundary_reached(status.lap_reach, buffer.itemsize, self.limits)
        stops_short = status.lap_reach < status.lap_size * 255 // 256
        seconds = time.monotonic() - self._phase_start
        if not where or not (stops_short or seconds > _OVERDUE * self._likely_seconds):
            return None
        return Failure(
            Verdict.TIMEOUT,
            f"the call was stopped after {seconds:.0f} s, in which it went over the first {where} "
            f"of {buffer.name} again and again",
            f"a loop that never ends: its offset wraps at {where}",
        )

    def _past_the_deadline(self) -> Failure | None:
        """Interpreted loops stop by themselves, so this is other work, and no kernel's hang."""
        if time.monotonic() < self._deadline + _TIME_TO_STOP:
            return None
        reason = f"the check's time is up after {self._timeout:g} s. Give it a longer timeout"
        return Failure(Verdict.UNSUPPORTED, reason, on_any_machine=True)

    def _overtime(self, seconds: float) -> Failure | None:
        if self._deadline < math.inf:
            return self._past_the_deadline()
        if not isinstance(self._phase, Calling):
            limit = max(_LEAST_OWN_SECONDS, _PAGING_ALLOWANCE * self._timeout)
            message = (
                f"loading, preparing or verifying took over {limit:g} s, apart from the kernel"
            )
            return Failure(Verdict.ERROR, message) if seconds > limit else None
        paging = (self._status.paging_ns - self._paging_start) / 1e9
        # A loop that strides through its tensors for good spends nearly all its time paging.
        is_overdue = seconds > max(self._timeout, _OVERDUE * self._likely_seconds)
        # The time that a fault takes to reach the pager looks like the kernel's. Under gVisor that
        # is a fifth of all, so a call that mostly pages is left to the allowance for paging.
        is_late = seconds - paging > max(self._timeout, paging / 2)
        # A loop over a region that is mapped whole takes no faults, so the pager cannot stop it.
        is_suspect = is_late or seconds > max(
            _LEAST_ENDLESS_SECONDS, _OVERDUE * self._likely_seconds
        )
        if self._status.aliased_bytes and is_suspect and (endless := self.endless_loop()):
            return endless
        if not self._is_advancing(seconds) and (is_late or is_overdue):
            call = "a small call" if self._phase.is_slice else "the call"
            late = f"{call} did not return within the time limit of {self._timeout:g} s"
            if self._longest_advance and self._is_mocked:
                late += (
                    f", and was stopped after {seconds:.0f} s: "
                    f"it last reached new memory after {self._reached_after:.0f} s"
                )
            return Failure(
                Verdict.ERROR if self._phase.is_slice else Verdict.TIMEOUT,
                late,
                "a loop that never ends, unless the kernel needs a longer timeout",
            )
        if paging > _PAGING_ALLOWANCE * self._timeout:
            return self.endless_loop() or Failure(
                Verdict.NO_ROOM,
                f"paging took {paging:.0f} s of the call's {seconds:.0f} s: this access pattern "
                "needs the physical tier, or a longer timeout",
                on_any_machine=True,
            )
        return None
