"""What a case came to."""

from __future__ import annotations

import enum
import unittest
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

# How a cause lists its candidates, when the evidence fits several.
ONE_OF, OR = "one of: ", "; or "


class Verdict(str, enum.Enum):
    """From the most severe to the least."""

    WRONG = "wrong"
    CRASHED = "crashed"
    TIMEOUT = "timeout"
    REFUSED = "refused"
    ERROR = "error"
    UNSUPPORTED = "unsupported"
    NO_ROOM = "no_room"
    NOT_RUN = "not_run"
    PASSED = "passed"

    def __str__(self) -> str:
        return self.value

    @staticmethod
    def most_severe(verdicts: Iterable[Verdict]) -> Verdict:
        return min(verdicts, key=list(Verdict).index)

    @property
    def is_size_bug(self) -> bool:
        return self in (Verdict.WRONG, Verdict.CRASHED, Verdict.TIMEOUT, Verdict.REFUSED)

    def fails(self, strict: bool = False) -> bool:
        lacks_result = self in (Verdict.NO_ROOM, Verdict.NOT_RUN)
        return self.is_size_bug or self is Verdict.ERROR or (strict and lacks_result)


class SizeKind(str, enum.Enum):
    """Why a size is run. Those of one boundary run in this order."""

    CONTROL = "control"  # so small that a failure is no size bug
    PROBE = "probe"  # small too, to learn how the kernel's needs grow
    SMALL = "small"  # of a check that has no large size, such as `gradcheck`
    UNDER = "under"
    RAGGED = "ragged"  # past the boundary, with a partial last block
    ALIGNED = "aligned"  # past it, in whole blocks
    AT = "at"
    GIVEN = "given"  # any other large one

    @property
    def is_large(self) -> bool:
        return self not in (SizeKind.CONTROL, SizeKind.PROBE, SizeKind.SMALL)


class Coverage(NamedTuple):
    """The names of the tensors that a call went all over."""

    arguments: tuple[str, ...] = ()  # read or written throughout, as the pager saw
    outputs: tuple[str, ...] = ()  # written throughout, as their values show

    def with_output(self, name: str) -> Coverage:
        return Coverage(self.arguments, (*self.outputs, name))

    def has(self, name: str) -> bool:
        return name in self.arguments or name in self.outputs

    def shared_with(self, other: Coverage) -> Coverage:
        return Coverage(
            tuple(name for name in self.arguments if name in other.arguments),
            tuple(name for name in self.outputs if name in other.outputs),
        )

    def includes(self, other: Coverage) -> bool:
        return other.shared_with(self) == other


class Failure(NamedTuple):
    """Why a call in the worker gave no answer."""

    verdict: Verdict
    diagnosis: str
    cause: str = ""
    on_any_machine: bool = False  # see SizeOutcome
    stalls_on_reads: bool = False


class ValueChange(NamedTuple):
    """One change to the values of a case's inputs. Results files keep it, for scripts."""

    how: str
    value: str = ""
    source: int | None = None  # among the patterned tensors along N; None for all of them


@dataclass
class SizeOutcome:
    """One run of the kernel. Ranges are [start, stop) flat offsets into the damaged tensor."""

    label: str  # for people; programs read `kind`, `gradient_of` and `variant`
    n: int
    elements: int
    verdict: Verdict = Verdict.NOT_RUN
    call: str = ""
    diagnosis: str = ""
    cause: str = ""
    tensor: str = ""
    wrong: list[tuple[int, int]] = field(default_factory=list)
    unwritten: list[tuple[int, int]] = field(default_factory=list)
    seconds: float = 0.0
    kernel_seconds: float = 0.0
    judging_seconds: float = 0.0  # after the call: comparing, and looking for a cause
    peak_bytes: int = 0
    note: str = ""  # why a pass says little
    largest_allocation: int = 0  # by the kernel, on mocked memory; on a GPU, the one that failed
    need_bytes: int | None = None  # what the run takes, or would take, on physical memory
    dtypes: list[str] = field(default_factory=list)  # of the outputs
    mismatch: dict[str, Any] = field(default_factory=dict)  # values around the first wrong one
    gpu: str = ""  # its name
    device_bytes: int = 0  # of its memory, at the call's peak
    allocated_bytes: int = 0  # the part of that which the call allocated, temporaries included
    programs: int = 0  # in the grids that Triton's interpreter was given
    programs_run: int = 0
    left_out: list[str] = field(default_factory=list)  # values that need the programs not run
    changes: list[ValueChange] = field(default_factory=list)  # to the inputs, so that faults show
    has_changed_rows: bool = False  # whether they were changed for `combine` before that
    covered: Coverage = field(default_factory=Coverage)
    is_threaded: bool = False  # whether other threads did much of the call's work
    on_any_machine: bool = False  # it has no verdict for the call's sake, and not this machine's
    stalls_on_reads: bool = False  # it has no room only since it reads all over a tensor
    kind: SizeKind = SizeKind.GIVEN
    input_dtype: str = ""  # of the first input that has an axis
    gradient_of: list[str] = field(default_factory=list)  # the inputs, in a backward pass
    gradient_pass: int | None = None  # which backward pass, as several may have the same inputs
    variant: str = ""  # its name, in a check of consistency

    @property
    def is_large(self) -> bool:
        return self.kind.is_large

    @property
    def lacks_only_values(self) -> bool:
        """Whether an interpreter checked addresses, and then came to no verdict."""
        return self.verdict is Verdict.UNSUPPORTED and self.programs > 0


@dataclass
class Outcome:
    """What a check found: its `verdict`, the `diagnosis` to read, the likely `cause` if one is
    known, and in `sizes` what happened at each size."""

    verdict: Verdict
    diagnosis: str = ""
    cause: str = ""
    sizes: list[SizeOutcome] = field(default_factory=list)
    seed: int = 0
    seconds: float = 0.0
    boundaries: list[int] = field(default_factory=list)  # the inputs' marks depend on them
    queued_seconds: float = 0.0  # the part of `seconds` in which it waited for room
    on_any_machine: bool = False  # as for a size
    limit: int | None = None  # the smallest N that fails, if a search found it
    limit_meaning: str = ""  # the boundary that it meets
    source: str = ""  # from `check_example`: the `lt.check` lines that it came to

    @property
    def control(self) -> SizeOutcome | None:
        """The small run that the first pass began with, if it got so far."""
        return next((size for size in self.sizes if size.kind is SizeKind.CONTROL), None)

    @property
    def large_sizes(self) -> list[SizeOutcome]:
        return [size for size in self.sizes if size.is_large]

    @property
    def peak_bytes(self) -> int:
        return max((size.peak_bytes for size in self.sizes), default=0)

    @property
    def left_out(self) -> list[str]:
        """What Triton's interpreter could not check, such as the gradient of a weight."""
        return list(dict.fromkeys(each for size in self.sizes for each in size.left_out))

    @property
    def programs(self) -> int:
        return sum(size.programs for size in self.sizes)

    @property
    def programs_run(self) -> int:
        return sum(size.programs_run for size in self.sizes)


class WeakCheckWarning(UserWarning):
    """The check passed, but would have passed a kernel with a known fault too."""


class _CarriesOutcome(Exception):
    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome)
        self.outcome = outcome

    def __str__(self) -> str:
        return self.outcome.diagnosis


class CheckFailed(_CarriesOutcome, AssertionError):
    """The check did not pass. `outcome` has the verdict and the diagnosis."""


class CheckSkipped(_CarriesOutcome, unittest.SkipTest):
    """The check could not be made here. pytest and unittest both report a skip."""
