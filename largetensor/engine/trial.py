"""One run of a kernel at one size: place the inputs, call it, and verify. Runs in the worker."""

import time
import traceback
from collections.abc import Callable, Sequence
from typing import Any

from largetensor.backends.base import Unsupported
from largetensor.engine.arguments import Arguments, Output, Resolved, described_call
from largetensor.engine.case import Case, is_tensor
from largetensor.engine.expectation import ClosedForm, Expected
from largetensor.engine.oracle import expectation_of
from largetensor.engine.protocol import Buffer, Calling, Resumed, Size
from largetensor.engine.sizing import CONTROL
from largetensor.engine.verification import Verification, complaint_of
from largetensor.memory import core, mocked
from largetensor.model.errors import UsageError
from largetensor.model.outcome import SizeOutcome, Verdict
from largetensor.model.quantities import format_bytes


def _told(error: BaseException) -> str:
    summary = "".join(traceback.format_exception_only(error)).strip()
    frames = [
        f
        for f in traceback.extract_tb(error.__traceback__)
        if "largetensor/engine/" not in f.filename
    ]
    return f"{summary}\n{''.join(traceback.format_list(frames[-3:]))}".strip()


def _expected_buffers(expected: Sequence[Expected]) -> list[Buffer]:
    return [
        Buffer(f"output {i}", None, each.value.nbytes, each.value.dtype.itemsize)
        for i, each in enumerate(expected)
        if is_tensor(each.value)
    ]


class Trial:
    def __init__(self, case: Case, size: Size, announce: Callable[[Any], None]) -> None:
        self._case, self._size, self._announce = case, size, announce
        self._is_mocked = case.settings.tier == "mocked"
        self._outcome = SizeOutcome(size.label, size.n, size.elements, Verdict.PASSED)

    def run(self) -> SizeOutcome:
        case, outcome = self._case, self._outcome
        if self._is_mocked:
            mocked.set_budget(case.settings.budget)
        resolved = case.resolved(self._size.n).arguments
        outcome.call = described_call(case.name, resolved)
        expectation = expectation_of(case, self._announce)
        expected, poison = expectation.with_poison(resolved, self._size.n)
        arguments = Arguments(case, resolved, poison, self._is_mocked)
        given = arguments.for_kernel()

        self._announce(
            Calling([*arguments.buffers(), *_expected_buffers(expected or ())], outcome.call)
        )
        returned = self._call(arguments, given)
        self._announce(Resumed())
        if returned is None:
            return outcome

        outputs = arguments.outputs(returned, None if expected is None else len(expected))
        outcome.dtypes = [str(getattr(each.value, "dtype", "")) for each in outputs]
        if case.dtypes is not None and isinstance(expectation, ClosedForm):
            expectation.dtypes = case.dtypes or self._size.dtypes or outcome.dtypes
            expected = expectation.values(resolved, self._size.n)
        verification = Verification(arguments, expectation, outcome, self._announce)
        if expected is not None:
            verification.outputs(outputs, expected)
        if outcome.verdict is Verdict.WRONG and self._size.label == CONTROL:
            verification.fail([expectation.advice])
        if (
            outcome.verdict is Verdict.PASSED
            and expected
            and self._size.is_largest
            and not case.verify
        ):
            verification.sensitivity(outputs, expected)
        if case.verify and (complaint := self._property(arguments, given, returned, outputs)):
            verification.fail([complaint])
        verification.edges(outputs)
        verification.inputs()
        return outcome

    def _call(self, arguments: Arguments, given: Resolved) -> list[Any] | None:
        if self._is_mocked:
            core.status().largest_allocation = 0
        arguments.backend.poison_pool(arguments.poison)
        started = time.perf_counter()
        try:
            return arguments.call(self._case.fn, given)
        except (Exception, SystemExit) as error:
            self._raised(error, arguments.backend.is_out_of_memory(error))
            return None
        finally:
            self._outcome.kernel_seconds = time.perf_counter() - started
            if self._is_mocked:
                self._outcome.largest_allocation = core.status().largest_allocation

    def _raised(self, error: BaseException, is_out_of_memory: bool) -> None:
        outcome = self._outcome
        if isinstance(error, self._case.raises) and self._size.label != CONTROL:
            outcome.diagnosis = f"refused as it is meant to: {type(error).__name__}: {error}"
            return
        outcome.verdict, outcome.diagnosis = Verdict.REFUSED, f"the call raised {_told(error)}"
        request = core.status().refused_bytes if self._is_mocked else 0
        if isinstance(error, Unsupported) and self._size.label == CONTROL:
            outcome.verdict, outcome.diagnosis = Verdict.UNSUPPORTED, str(error)
        elif request > max(mocked.LARGEST_TENSOR, 64 * self._size.tensor_bytes):
            outcome.cause = f"absurd allocation of {format_bytes(request)}: a size overflowed"
        elif is_out_of_memory and (request or not self._is_mocked):
            outcome.verdict = Verdict.NO_ROOM

    def _property(
        self, arguments: Arguments, given: Resolved, returned: list[Any], outputs: Sequence[Output]
    ) -> str:
        """What `verify` objects to. It sees the library's own arrays, and may allocate freely."""
        assert self._case.verify
        written = [arguments.backend.from_numpy(each.value) for each in outputs if each.argument]
        kept = (
            returned
            if len(returned) + len(written) == len(outputs)
            else [
                arguments.backend.from_numpy(each.value) if is_tensor(each.value) else each.value
                for each in outputs
                if not each.argument
            ]
        )
        try:
            with arguments.capturing():
                answer = self._case.verify((*kept, *written), tuple(given[0]))
        except AssertionError as error:
            return f"`verify` failed: {_told(error)}"
        except MemoryError:
            raise
        except Exception as error:
            raise UsageError(f"`verify` raised {_told(error)}") from error
        return complaint_of(answer)
