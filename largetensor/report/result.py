"""What a case came to, as the reports and the nightly job see it. `json_format` stores it."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from largetensor.model.outcome import SizeKind, Verdict

UNREACHED = "the run ended before this case did"
# From the most urgent to the least.
STATES = ("failed", "flaky", "known", "not_run", "no_room", "passed", "unsupported")
_FAILURES = frozenset(verdict for verdict in Verdict if verdict.fails())
_STRICT_FAILURES = frozenset(verdict for verdict in Verdict if verdict.fails(strict=True))
_JUDGED = _FAILURES | {Verdict.PASSED}
_LARGE_KINDS = frozenset(kind for kind in SizeKind if kind.is_large)
_NAMES = {verdict: verdict.value for verdict in Verdict}  # quicker than asking the enum
_NOTE, _LEFT_OUT = operator.attrgetter("note"), operator.attrgetter("left_out")
WEAK_PASS = "weakly passed"

Environment = dict[str, Any]  # of a run; tools add fields of their own


class ResultKey(NamedTuple):
    """What makes two results those of one case."""

    id: str
    tier: str
    device: str


@dataclass(slots=True)  # quicker to make than a frozen one, and a file may have a million
class SizeResult:
    """The fields of a `SizeOutcome` that are reported. None where a file does not say."""

    verdict: Verdict
    kind: SizeKind
    label: str
    elements: int
    diagnosis: str
    note: str  # why a pass says little
    left_out: Sequence[str]  # the values that Triton's interpreter did not verify
    call: str
    tensor: str  # the damaged one
    tensor_shape: Sequence[int] | None
    wrong: Sequence[Sequence[int]]
    unwritten: Sequence[Sequence[int]]
    seconds: float
    kernel_seconds: float | None
    judging_seconds: float
    peak_bytes: int | None
    need_bytes: int | None
    gpu: str
    device_bytes: int
    stored: Mapping[str, Any]  # all of its fields, for `json_format` alone

    @property
    def is_judged(self) -> bool:
        return self.verdict in _JUDGED


@dataclass(kw_only=True, slots=True)  # likewise not frozen, but never changed: use `replace`
class Result:
    """`results.schema.json` says what the fields mean. One that is None is not stored."""

    id: str
    op: str
    backend: str
    version: str | None = None
    operator_set: str | None = None
    device: str
    tier: str
    dtype: str
    test: str | None = None
    marker: str | None = None
    host: str | None = None
    verdict: Verdict
    known: bool = False
    diagnosis: str = ""
    cause: str | None = None
    seed: int | None = None
    test_seed: int | None = None
    boundaries: Sequence[int] | None = None
    seconds: float = 0.0
    kernel_seconds: float | None = None
    queued_seconds: float | None = None
    peak_bytes: int = 0
    predicted_bytes: int | None = None
    sizes: Sequence[SizeResult] = ()
    fixed: str | None = None
    strict: bool | None = None
    attempts: int | None = None
    flaky: bool | None = None
    command: str | None = None
    reproducer: str | None = None
    no_reproducer: str | None = None
    call: str | None = None
    caller: str | None = None
    breaks_from: str | None = None
    check_source: str | None = None
    waited: int | None = None
    last_run: Result | None = None
    history: Sequence[Sequence[str]] | None = None
    failing_since: str | None = None
    # Those that are stored as null, and those that this version does not know.
    other_fields: Mapping[str, Any] = field(default_factory=dict)

    @property
    def key(self) -> ResultKey:
        return ResultKey(self.id, self.tier, self.device)

    @property
    def is_of_catalog(self) -> bool:
        return self.test is None

    @property
    def test_file(self) -> str | None:
        """The node id that pytest gives to the file of its test."""
        return self.test and self.test.partition("::")[0]

    @property
    def large_sizes(self) -> list[SizeResult]:
        return [size for size in self.sizes if size.kind in _LARGE_KINDS]

    @property
    def has_failed(self) -> bool:
        """Known and flaky failures too."""
        return self.verdict in _FAILURES

    @property
    def is_judged(self) -> bool:
        return self.verdict in _JUDGED

    @property
    def ran_large(self) -> bool:
        """Whether a large size got a verdict. A marked test has no sizes, and is large itself."""
        if self.marker:
            return self.is_judged
        return any(size.is_judged for size in self.large_sizes)

    @property
    def notes(self) -> list[str]:
        """Why its passes say little."""
        return list(dict.fromkeys([size.note for size in self.sizes if size.note]))

    @property
    def is_weak(self) -> bool:
        if self.verdict is not Verdict.PASSED or self.diagnosis:
            return False
        return any(map(_NOTE, self.sizes))

    @property
    def left_out(self) -> list[str]:
        return list(dict.fromkeys([each for size in self.sizes for each in size.left_out]))

    @property
    def is_partial(self) -> bool:
        """Whether it passed with some values unverified."""
        if self.verdict is not Verdict.PASSED or self.diagnosis:
            return False
        return any(map(_LEFT_OUT, self.sizes))

    def fails(self, strict: bool = False) -> bool:
        """Whether it fails the run."""
        if self.verdict is Verdict.PASSED:
            return bool(self.diagnosis)  # which says that it is listed as a known failure
        if self.known or self.flaky:
            return False
        # A library may lack an operator, but a strict check of one's own must be made.
        if self.strict and not self.is_of_catalog:
            return True
        return self.verdict in (_STRICT_FAILURES if strict or self.strict else _FAILURES)

    @property
    def state(self) -> str:
        """One of `STATES`."""
        if self.fails():
            return "failed"
        if self.has_failed:
            return "flaky" if self.flaky else "known"
        return _NAMES[self.verdict]

    @property
    def label(self) -> str:
        """For people."""
        state, verdict = self.state, _NAMES[self.verdict]
        if state == "failed" and self.verdict is Verdict.PASSED:
            return "unexpectedly passed"
        if self.is_weak:
            return WEAK_PASS
        if self.fixed:
            return "fixed"
        return f"{state} {verdict}" if state in ("flaky", "known") else verdict


class ResultsFile(NamedTuple):
    environment: Environment
    results: list[Result]

    @property
    def date(self) -> str:
        return date_of(self.environment)


def date_of(environment: Environment) -> str:
    """The day on which a run started, in UTC. Empty if its file does not say."""
    return environment.get("started", "").partition("T")[0]
