"""One size in Triton's interpreter, where only some programs run. Runs in the worker."""

import random
from collections.abc import Sequence
from typing import Any

from largetensor.backends import triton
from largetensor.backends.errors import Unsupported, users_frame
from largetensor.backends.triton.sampling import USES, Fault, GridRefused, Sampling
from largetensor.engine.arguments import (
    Arguments,
    KernelOutput,
    NamedBuffer,
    Resolved,
    writable_roots,
)
from largetensor.engine.case import OTHER_WAYS, UNCHECKED
from largetensor.engine.oracle.expectation import Expectation, Expected
from largetensor.engine.targets.interpreter.spots import Spots
from largetensor.engine.targets.interpreter.survey import explain_grid
from largetensor.engine.targets.interpreter.values import Checkable, OutputChoice
from largetensor.engine.targets.trial import Trial
from largetensor.engine.verify.footprints import ArgumentFootprint
from largetensor.engine.verify.verification import Verification
from largetensor.engine.worker import crashes
from largetensor.model.outcome import SizeKind, SizeOutcome, Verdict
from largetensor.model.sources import POISON
from largetensor.model.virtual import Virtual

_MOST_CONFIGS = 4
_AT_ONCE = 12_000  # operations of a call that is simply run
_ALL_ZERO = "every value that was checked is zero, which shows little"
_NO_KERNEL = "the call launches no Triton kernel, so this check says little"


class _NoSamples(Expectation):
    """Whole slices are too slow to guess a cause from."""

    def samples(self, *_: Any) -> Any:
        raise NotImplementedError


class InterpretedTrial(Trial):
    def run(self) -> SizeOutcome:
        outcome = super().run()
        if not self._size.is_verified and outcome.verdict is Verdict.PASSED and outcome.programs:
            self._without_values(["any value, since none could be when small"])
        return outcome

    def _expectations(self) -> tuple[list[Expected] | None, int]:
        """Slices of the kernel itself wait until it is known which of them are needed."""
        follows = self._case.follows
        ways = set(follows) if isinstance(follows, tuple) else {follows}
        moves_rows = ways & set(OTHER_WAYS) - {UNCHECKED}  # so no window of rows gives the answer
        if self._case.expect or self._case.reference or moves_rows:
            return super()._expectations()
        return None, POISON

    def _attempt(self) -> None:
        """Any configuration may win on a GPU, so each is run, or a few where there are many."""
        outcome, expected = self._outcome, self._expected
        self._attempt_with(0)
        count, most = self._sampling.configs, _MOST_CONFIGS if self._is_thorough else 1
        # The same at each size, so that the control vouches for them.
        rng = random.Random(self._case.settings.seed)
        others = rng.sample(range(1, count), min(count, most) - 1)
        for config in sorted(others):
            if not outcome.verdict.fails():
                if self._checkable:  # whose expectations are for those elements alone
                    self._expected = expected
                self._attempt_with(config)
        if outcome.verdict.is_size_bug and count > 1:
            number = self._sampling.config + 1
            outcome.diagnosis += f"\nthis is with autotune configuration {number} of {count}"

    def _attempt_with(self, config: int) -> None:
        outcome, case = self._outcome, self._case
        before = outcome.verdict, outcome.diagnosis
        outcome.verdict, outcome.diagnosis = Verdict.PASSED, ""
        # The other sizes and configurations mostly repeat these, so they are given less.
        self._is_thorough = not config and self._size.kind not in (SizeKind.ALIGNED, SizeKind.AT)
        self._checkable: Checkable | None = None
        sampling = self._sampling = Sampling(
            case.limits,
            case.settings.seed,
            config,
            _AT_ONCE if self._is_thorough or case.verify else 0,
            checks_addresses=True,
        )
        sampling.items_seen = case.learnt.setdefault("items", {})
        super()._attempt()
        outcome.programs += sampling.programs
        outcome.programs_run += sampling.programs_run
        if outcome.verdict is Verdict.WRONG and not sampling.fault:
            self._name_cause()
        elif outcome.verdict is Verdict.PASSED:
            outcome.verdict, outcome.diagnosis = before
        if outcome.verdict is Verdict.PASSED and self._size.is_largest:
            notes = [outcome.note, *sampling.notes, "" if sampling.programs else _NO_KERNEL]
            outcome.note = "; ".join(dict.fromkeys(filter(None, notes)))

    def _name_cause(self) -> None:
        outcome, found = self._outcome, self._sampling.overflows
        lines = (f"{found[use]}, which goes into {use}" for use in USES if use in found)
        shortfall = self._checkable.shortfalls.get(outcome.tensor) if self._checkable else ""
        outcome.cause = "; ".join(filter(None, (next(lines, ""), shortfall or outcome.cause)))

    def _footprints(self, arguments: Arguments) -> list[ArgumentFootprint]:
        return []  # most programs are skipped

    def _function(self, arguments: Arguments) -> Any:
        sampling, writable = self._sampling, writable_roots(self._case, self._resolved)
        self._names, read_only, mutated = dict[int, str](), set[int](), set[int]()
        for argument, buffer in zip(arguments.tensors, arguments.buffers(), strict=True):
            assert buffer.address is not None
            self._names[buffer.address] = buffer.name
            is_written = argument.position in (*self._case.mutates, *self._case.scratch)
            if isinstance(argument.value, Virtual):
                is_written = argument.value.tensor.root in writable
            (mutated if is_written else read_only).add(buffer.address)
        sampling.read_only = read_only - mutated
        return triton.sampled(self._case.fn, sampling)

    def _call(self, arguments: Arguments, given: Resolved) -> list[Any] | None:
        returned = super()._call(arguments, given)
        if fault := self._sampling.fault:  # even if the launcher caught it
            self._report(fault)
            return None
        return returned

    def _raised(self, error: BaseException, is_out_of_memory: bool) -> None:
        outcome = self._outcome
        if self._sampling.guess and not isinstance(error, Unsupported | GridRefused):
            error = Unsupported(self._sampling.guess)
        if isinstance(error, Unsupported):
            outcome.verdict, outcome.on_any_machine = Verdict.UNSUPPORTED, True
            outcome.diagnosis = f"the interpreter cannot check this: {error}"
            return
        super()._raised(error, is_out_of_memory)
        if isinstance(error, GridRefused) and outcome.verdict is Verdict.REFUSED:
            outcome.cause, advice = explain_grid(self._case, self._size, error.grid)
            frame = users_frame(error)
            where = f", at {frame.filename}:{frame.lineno}" if frame else ""
            outcome.diagnosis = f"{error}{where}\n{advice}".strip()

    def _report(self, fault: Fault) -> None:
        outcome, causes, found = self._outcome, [fault.overflow], fault.buffer
        name = self._names.get(found.start if found else 0, f"`{fault.argument}`")
        if found and fault.meant is not None:
            made, meant = (
                (at - found.start) // fault.itemsize for at in (fault.address, fault.meant)
            )
            outcome.verdict = Verdict.WRONG
            outcome.diagnosis = (
                f"program {fault.program} makes {fault.access} of element {made:,} of {name} in "
                f"place of element {meant:,}, at {fault.line}"
            )
        else:
            outcome.verdict = Verdict.CRASHED
            outcome.diagnosis = (
                f"program {fault.program} makes {fault.access} outside its tensor, which is an "
                f"illegal address on a GPU, at {fault.line}"
            )
        if found and fault.meant is None:
            buffer = NamedBuffer(name, found.start, found.stop - found.start, fault.itemsize)
            causes.append(
                crashes.stray_access(buffer, found.start, fault.address, self._case.limits)
            )
        outcome.cause = "; ".join(filter(None, causes))

    def _without_values(self, left_out: Sequence[str]) -> None:
        outcome = self._outcome
        outcome.verdict, outcome.on_any_machine = Verdict.UNSUPPORTED, True
        outcome.left_out = list(left_out)
        outcome.diagnosis = f"its addresses hold. Not checked: {'; '.join(left_out)}"

    def _judge(self, arguments: Arguments, given: Resolved, returned: list[Any]) -> None:
        is_blank = all(each.value is None for each in self._expected or ())
        if is_blank and self._case.expect and not self._case.verify:
            self._without_values(["any value, since `expect` gives none"])
        elif self._sampling.guess:
            self._without_values([f"any value, since {self._sampling.guess}"])
        elif self._sampling.is_complete:
            self._judge_whole(arguments, given, returned)
        elif self._case.verify:
            self._without_values(["any value, since there is no oracle for a part of a tensor"])
        elif found := self._choose(arguments, returned):
            self._checkable, self._expected = found, found.expected
            super()._judge(arguments, given, returned)
            if self._outcome.verdict is Verdict.PASSED and self._is_thorough:
                self._tell_what_is_left(found)

    def _tell_what_is_left(self, found: Checkable) -> None:
        if found.has_gap or not found.has_values:
            self._without_values(found.left_out)
            return
        self._outcome.left_out = found.left_out
        if found.is_all_zero:
            self._sampling.notes.append(_ALL_ZERO)

    def _judge_whole(self, arguments: Arguments, given: Resolved, returned: list[Any]) -> None:
        if self._expected is None:
            poison = self._poison
            self._expected, self._poison = super()._expectations()
            if self._poison != poison:
                self._attempt_with(self._sampling.config)
                return
        super()._judge(arguments, given, returned)

    def _compute_changes_to_inputs(self, arguments: Arguments) -> None:
        """A few, so that a kernel that overwrites an input unannounced is caught."""
        announced = (*self._case.mutates, *self._case.scratch)
        for argument in arguments.tensors:
            array: Any = arguments.array(argument.value)
            spots = Spots(self._sampling, array)
            if not (spots.is_real or argument.is_buffer or argument.position in announced):
                spots.choose(None, is_thorough=False)

    def _choose(self, arguments: Arguments, returned: list[Any]) -> Checkable | None:
        """Only now do most programs run, so they may still fail."""
        case, sampling, expected = self._case, self._sampling, self._expected
        outputs = arguments.outputs(returned, None if expected is None else len(expected))
        choice = OutputChoice(
            case, self._resolved, self._size.n, sampling, self._expectation, self._is_thorough
        )
        try:
            found = choice.choose(outputs, expected)
            self._compute_changes_to_inputs(arguments)
        except (Unsupported, AssertionError) as error:
            self._raised(error, is_out_of_memory=False)
            return None
        except RuntimeError:
            if not sampling.fault:
                raise
            self._report(sampling.fault)
            return None
        places = [each.value for each in outputs if hasattr(each.value, "ctypes")]
        starts = {*self._names, *(each.ctypes.data for each in places)}
        for buffer in filter(None, map(sampling.buffer_at, starts)):
            buffer.commit()
        return found

    def _verification(self, arguments: Arguments, outputs: Sequence[KernelOutput]) -> Verification:
        if not (found := self._checkable):
            return super()._verification(arguments, outputs)
        is_quick = self._case.expect or self._case.reference
        expectation = self._expectation if is_quick else _NoSamples()
        verification = Verification(arguments, expectation, self._size, self._outcome)
        verification.only = found.only
        if found.complaints:
            verification.fail(found.complaints)
        return verification
