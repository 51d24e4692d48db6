"""One run of a kernel at one size: place the inputs, call it, and verify. Runs in the worker."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from largetensor.backends.errors import Unsupported, UnsupportedAnywhere
from largetensor.engine.arguments import (
    Arguments,
    KernelOutput,
    NamedBuffer,
    Resolved,
    described_call,
)
from largetensor.engine.case import Case, is_tensor
from largetensor.engine.oracle.choose import expectation_of
from largetensor.engine.oracle.expectation import ClosedForm, Expectation, Expected
from largetensor.engine.poison import other_poisons
from largetensor.engine.size import Size
from largetensor.engine.values.changes import with_changes
from largetensor.engine.verify.footprints import ArgumentFootprint
from largetensor.engine.verify.unwritten import Suspects
from largetensor.engine.verify.verification import Verification, complaint_of
from largetensor.engine.worker.inside import announce, with_traceback
from largetensor.engine.worker.protocol import Calling, Damaged, Resumed
from largetensor.model.dtypes import is_numeric
from largetensor.model.errors import UsageError, is_shortage
from largetensor.model.outcome import Coverage, SizeOutcome, Verdict

_THREADS_SHARE = 0.1


def _is_among(error: BaseException, classes: Any) -> bool:
    """By name too, since a class that cannot be imported reaches the worker as a copy."""
    names = {(each.__module__, each.__qualname__) for each in type(error).__mro__}
    return isinstance(error, classes) or any(
        (each.__module__, each.__qualname__) in names for each in classes
    )


def _expected_buffers(expected: Sequence[Expected]) -> list[NamedBuffer]:
    return [
        NamedBuffer(f"output {i}", None, each.value.nbytes, each.value.dtype.itemsize)
        for i, each in enumerate(expected)
        if is_tensor(each.value)
    ]


class Trial:
    """On real memory of the host. The other targets extend it."""

    def __init__(self, case: Case, size: Size) -> None:
        self._case, self._size = case, size
        self._outcome = size.outcome(Verdict.PASSED)
        self._suspects: dict[str, Suspects] = {}  # by the output's name

    def run(self) -> SizeOutcome:
        case = self._case
        self._resolved = with_changes(case, self._size.changes).resolved(self._size.n).arguments
        self._outcome.call = described_call(case.name, self._resolved)
        self._expectation = expectation_of(case) if self._size.is_verified else Expectation()
        self._expected, self._poison = self._expectations()
        self._attempt()
        is_wrong = self._outcome.verdict is Verdict.WRONG
        if is_wrong and self._expectation.has_guessed and not self._is_still_wrong():
            self._expectation.guess_no_more()
            announce(Damaged(None))
            self._outcome, self._suspects = self._size.outcome(Verdict.PASSED), {}
            return self.run()
        if self._outcome.verdict is Verdict.PASSED:
            self._confirm_unwritten()
        return self._outcome

    def _expectations(self) -> tuple[list[Expected] | None, int]:
        return self._expectation.with_poison(self._resolved, self._size.n)

    def _is_still_wrong(self) -> bool:
        """Whether the expectation without its guesses is the same where the call was wrong."""
        mismatch = self._outcome.mismatch
        index, elements = mismatch.get("returned"), mismatch.get("elements")
        if index is None or not elements:
            return False
        elements = sorted(elements, key=lambda each: not each["wrong"])
        places = list(np.array([each["at"] for each in elements]).T)
        guessed, shape = np.array([each["expected"] for each in elements]), tuple(mismatch["shape"])
        samples = self._expectation.samples(self._resolved, self._size.n, index, shape, places)
        return all(
            [str(each.item()) for each in values] == list(guessed[at]) for at, values in samples
        )

    def _is_unwritten(self, name: str) -> bool:
        """An output that has room to spare when small may have it when large."""
        suspects = self._suspects[name]
        if suspects.is_everything and self._expected is None:
            return True
        return suspects.offsets.size > 0 and name in self._size.covered.outputs

    def _confirm_unwritten(self) -> None:
        """In outputs that only `verify` judges."""
        outcome, poisons = self._outcome, iter(other_poisons(self._poison))
        while not all(each.is_settled for each in self._suspects.values()):
            self._poison = next(poisons)
            self._attempt()
            if outcome.verdict is not Verdict.PASSED:
                return
        for name, suspects in self._suspects.items():
            if not suspects.offsets.size:
                outcome.covered = outcome.covered.with_output(name)
            elif self._is_unwritten(name):
                outcome.verdict, outcome.tensor = Verdict.WRONG, name
                outcome.cause = suspects.cause(name)
                outcome.diagnosis = (
                    f"{name} still holds what its memory held before the call, at flat offset "
                    f"{int(suspects.offsets[0]):,} and {suspects.offsets.size - 1:,} more of those "
                    "that were sampled. If that is meant, list it in `scratch`, or give it None in "
                    "`expect`"
                )
                return

    def _attempt(self) -> None:
        arguments = Arguments(self._case, self._resolved, self._poison)
        given = arguments.for_kernel()
        buffers = [*arguments.buffers(), *_expected_buffers(self._expected or ())]
        announce(Calling(buffers, self._outcome.call))
        returned = self._call(arguments, given)
        announce(Resumed())
        if returned is not None and self._size.is_verified:
            started = time.perf_counter()
            self._judge(arguments, given, returned)
            self._outcome.judging_seconds = time.perf_counter() - started

    def _verification(self, arguments: Arguments, outputs: Sequence[KernelOutput]) -> Verification:
        return Verification(arguments, self._expectation, self._size, self._outcome)

    def _judge(self, arguments: Arguments, given: Resolved, returned: list[Any]) -> None:
        case, outcome, resolved = self._case, self._outcome, self._resolved
        expectation, expected = self._expectation, self._expected
        touched = self._footprints(arguments)
        whole = tuple(each.argument.name for each in touched if not each.has_gap)
        outcome.covered = Coverage(arguments=whole)
        outputs = arguments.outputs(returned, None if expected is None else len(expected))
        outcome.dtypes = [str(getattr(each.value, "dtype", "")) for each in outputs]
        if case.dtypes is not None and isinstance(expectation, ClosedForm):
            expectation.dtypes = case.dtypes or self._size.dtypes or outcome.dtypes
            expected = expectation.values(resolved, self._size.n)
        verification = self._verification(arguments, outputs)
        if expected is not None:
            spared = self._size.spared
            expected = [Expected(None) if i in spared else each for i, each in enumerate(expected)]
            verification.outputs(outputs, expected)
        if outcome.verdict is Verdict.WRONG and self._size.is_control:
            verification.fail([expectation.advice])
        if outcome.verdict is Verdict.PASSED:
            verification.within_tolerance(outputs, expected or ())
        if case.verify:  # before it, since it may write
            self._look_for_poison(outputs, expected)
        is_in_doubt = outcome.verdict is Verdict.PASSED and self._size.may_hide_faults
        if is_in_doubt and not any(map(self._is_unwritten, self._suspects)):
            verification.footprints(touched, outputs)
        if case.verify and (complaint := self._property(arguments, given, returned, outputs)):
            verification.fail([complaint])
        verification.edges(outputs)
        verification.inputs()

    def _footprints(self, arguments: Arguments) -> list[ArgumentFootprint]:
        """What the call touched, where that is known."""
        return []

    def _look_for_poison(
        self, outputs: Sequence[KernelOutput], expected: list[Expected] | None
    ) -> None:
        for i, (name, value, argument) in enumerate(outputs):
            is_compared = (
                expected is not None and i < len(expected) and expected[i].value is not None
            )
            if is_compared or (argument and not argument.is_buffer):
                continue
            if name in self._suspects:
                self._suspects[name].narrow(value, self._poison)
            elif is_tensor(value) and is_numeric(value.dtype) and value.ndim:
                self._suspects[name] = Suspects(value, self._poison)

    def _function(self, arguments: Arguments) -> Callable[..., Any]:
        return self._case.fn

    def _call(self, arguments: Arguments, given: Resolved) -> list[Any] | None:
        arguments.backend.poison_pool(arguments.poison)
        started = time.perf_counter()
        # This thread's span encloses the process's, or reading the clocks would count as another
        # thread's work, which outweighs a short call.
        thread_time, process_time = time.thread_time(), time.process_time()
        try:
            return arguments.call(self._function(arguments), given)
        except BaseException as error:  # a Rust panic is no Exception
            self._raised(error, arguments.backend.is_out_of_memory(error))
            return None
        finally:
            self._outcome.kernel_seconds = time.perf_counter() - started
            by_all = time.process_time() - process_time
            by_this_thread = time.thread_time() - thread_time
            self._outcome.is_threaded = by_all - by_this_thread > _THREADS_SHARE * by_all

    def _raised(self, error: BaseException, is_out_of_memory: bool) -> None:
        outcome = self._outcome
        if _is_among(error, self._case.raises) and not self._size.is_control:
            outcome.diagnosis = f"refused as it is meant to: {type(error).__name__}: {error}"
            return
        outcome.verdict, outcome.diagnosis = (
            Verdict.REFUSED,
            f"the call raised {with_traceback(error)}",
        )
        if isinstance(error, Unsupported) and self._size.is_control:
            outcome.verdict, outcome.diagnosis = Verdict.UNSUPPORTED, str(error)
            outcome.on_any_machine = isinstance(error, UnsupportedAnywhere)
        else:
            self._explain_refusal(error, is_out_of_memory)

    def _explain_refusal(self, error: BaseException, is_out_of_memory: bool) -> None:
        """It may be the machine that refused, and not the kernel."""
        if is_shortage(error) or is_out_of_memory:
            self._outcome.verdict = Verdict.NO_ROOM

    def _property(
        self,
        arguments: Arguments,
        given: Resolved,
        returned: list[Any],
        outputs: Sequence[KernelOutput],
    ) -> str:
        """What `verify` objects to. It sees the library's own arrays, and may allocate freely."""
        assert self._case.verify
        written = [arguments.backend.shared(each.value) for each in outputs if each.argument]
        kept = returned
        if len(returned) + len(written) != len(outputs):  # it returned a buffer that it was given
            fresh = [each.value for each in outputs if not each.argument]
            kept = [arguments.backend.shared(each) if is_tensor(each) else each for each in fresh]
        try:
            with arguments.capturing():
                answer = self._case.verify((*kept, *written), tuple(given[0]))
        except AssertionError as error:
            return f"`verify` failed: {with_traceback(error)}"
        except MemoryError:
            raise
        except BaseException as error:
            raise UsageError(f"`verify` raised {with_traceback(error)}") from error
        return complaint_of(answer)
