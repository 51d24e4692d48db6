"""One size in Triton's interpreter, where only some programs run. Runs in the worker."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from largetensor.backends import triton
from largetensor.backends.errors import Unsupported
from largetensor.backends.triton.buffers import Buffer, span_of
from largetensor.backends.triton.sampling import Fault, Sampling, Wanted
from largetensor.engine.arguments import (
    Arguments,
    KernelOutput,
    NamedBuffer,
    Resolved,
    writable_roots,
)
from largetensor.engine.oracle.expectation import Expected
from largetensor.engine.targets.trial import Trial
from largetensor.engine.verify.comparison import Comparison, Rules, Unlike
from largetensor.engine.verify.footprints import ArgumentFootprint
from largetensor.engine.verify.verification import Verification
from largetensor.engine.worker import crashes
from largetensor.memory.cuda.arrays import address_of
from largetensor.model import ranges
from largetensor.model.dtypes import Array
from largetensor.model.outcome import Verdict
from largetensor.model.quantities import format_count
from largetensor.model.virtual import Virtual

_MOST_CONFIGS = 4
_MOST_ROUNDS = 4
_USES = ("an address or a mask", "a condition", "a stored value")


class InterpretedTrial(Trial):
    def _attempt(self) -> None:
        """Any configuration may win on a GPU, so each is run, or a few where there are many."""
        self._rounds(0, 1.0)
        count = self._sampling.configs
        rng = random.Random(f"{self._size.n} {self._case.settings.seed}")
        others = rng.sample(range(1, count), min(count, _MOST_CONFIGS) - 1)
        for config in sorted(others):
            if self._outcome.verdict is Verdict.PASSED:
                self._rounds(config, 1 / len(others))
        if self._outcome.verdict.is_size_bug and count > 1:
            number = self._sampling.config + 1
            self._outcome.diagnosis += f"\nthis is with autotune configuration {number} of {count}"

    def _rounds(self, config: int, effort: float) -> None:
        """A launch may read what an earlier one skipped. The next round runs those programs too."""
        outcome, case = self._outcome, self._case
        wanted: Wanted | None = {}
        for _ in range(_MOST_ROUNDS):
            outcome.verdict, outcome.diagnosis = Verdict.PASSED, ""
            self._why_unchecked = self._shortfall = ""
            seed, seconds = case.settings.seed, case.settings.timeout / 2
            sampling = self._sampling = Sampling(case.limits, seed, effort, config, wanted, seconds)
            super()._attempt()
            is_settled = (
                not (self._why_unchecked or sampling.has_guessed) or outcome.verdict.fails()
            )
            if is_settled or not (wanted := sampling.wanted_next()):
                break
        outcome.programs += sampling.programs
        outcome.programs_run += sampling.programs_run
        if outcome.verdict is Verdict.WRONG:
            self._name_overflow()
        elif self._why_unchecked and not outcome.verdict.fails():
            outcome.verdict, outcome.diagnosis = Verdict.UNSUPPORTED, self._why_unchecked
            outcome.on_any_machine = True
        elif outcome.verdict is Verdict.PASSED and self._size.is_largest:
            notes = (
                f"{each}, so this check says nothing of its far end"
                for each in sampling.untouched()
            )
            outcome.note = "; ".join(dict.fromkeys(filter(None, [outcome.note, *notes])))

    def _name_overflow(self) -> None:
        found = self._sampling.overflows
        lines = (f"{found[use]}, which goes into {use}" for use in _USES if use in found)
        causes = (next(lines, ""), self._shortfall, self._outcome.cause)
        self._outcome.cause = "; ".join(filter(None, causes))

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
            if is_written:
                mutated.add(buffer.address)
            else:
                read_only.add(buffer.address)
        sampling.read_only, sampling.mutated = read_only - mutated, mutated
        return triton.sampled(self._case.fn, sampling)

    def _call(self, arguments: Arguments, given: Resolved) -> list[Any] | None:
        returned = super()._call(arguments, given)
        if fault := self._sampling.fault:  # even if the launcher caught it
            self._crashed(fault)
            return None
        return returned

    def _raised(self, error: BaseException, is_out_of_memory: bool) -> None:
        if isinstance(error, Unsupported):
            self._why_unchecked = f"the interpreter cannot check this: {error}"
        else:
            super()._raised(error, is_out_of_memory)

    def _crashed(self, fault: Fault) -> None:
        outcome, causes = self._outcome, [fault.overflow]
        outcome.verdict = Verdict.CRASHED
        outcome.diagnosis = (
            f"program {fault.program} makes {fault.access} outside every tensor, which is an "
            f"illegal address on a GPU, at {fault.line}"
        )
        if found := fault.buffer:
            name = self._names.get(found.start, f"`{fault.argument}`")
            buffer = NamedBuffer(name, found.start, found.stop - found.start, fault.itemsize)
            causes.append(
                crashes.stray_access(buffer, found.start, fault.address, self._case.limits)
            )
        outcome.cause = "; ".join(filter(None, causes))

    def _judge(self, arguments: Arguments, given: Resolved, returned: list[Any]) -> None:
        if self._case.verify and not all(b.is_complete for b in self._sampling.buffers.values()):
            self._why_unchecked = (
                "`verify` sees whole tensors, which depend on programs that are skipped"
            )
        else:
            super()._judge(arguments, given, returned)

    def _verification(self, arguments: Arguments, outputs: Sequence[KernelOutput]) -> Verification:
        verification = super()._verification(arguments, outputs)
        for i, (output, wanted) in enumerate(zip(outputs, self._expected or (), strict=False)):
            if wanted.value is None or not isinstance(output.value, np.ndarray):
                continue
            buffer = self._sampling.buffer_at(address_of(output.value))
            if buffer and not buffer.is_complete:
                verification.only[i] = self._checked(output, wanted, buffer)
        return verification

    def _differs(self, output: KernelOutput, wanted: Expected, only: Array) -> bool:
        rules = Rules(self._case.rtol, self._case.atol, None, True, wanted.tolerance)
        try:
            return bool(Comparison(output.value, wanted.value, rules, only).damage.count)
        except Unlike:
            return False  # which is reported in any case

    def _checked(self, output: KernelOutput, wanted: Expected, buffer: Buffer) -> Array:
        """The addresses at which an output must be right. It may find that they are too few."""
        sampling, name, itemsize = self._sampling, output.name, output.value.itemsize
        start, stop = ranges.span(output.value)
        unsure = ranges.within(buffer.unsure, start, stop)
        if buffer.spoiled or len(unsure):
            why = buffer.spoiled or buffer.why_unsure
            self._why_unchecked = f"{name} depends on programs that are skipped: {why}"
        if buffer.spoiled or not buffer.is_partial:
            return ranges.NONE
        checked, doubtful = (ranges.within(r, start, stop) for r in (buffer.known, buffer.doubtful))
        # What no launch with skipped programs was given is final. Its ends stand for it.
        for low, high in ranges.without(span_of(start, stop), buffer.open):
            ends = span_of(low, low + itemsize), span_of(high - itemsize, high)
            checked = ranges.union([checked, *(ranges.without(each, unsure) for each in ends)])
        if self._differs(output, wanted, doubtful):
            sampling.miss(buffer, doubtful)
            if _USES[0] in sampling.overflows and sampling.wanted:
                return ranges.union([checked, doubtful])
            self._why_unchecked = (
                f"{name} is wrong where a later launch's skipped programs may write"
            )

        # Only the last element shows whether the programs reach the end at all.
        written = ranges.union([checked, unsure, doubtful])
        last = ranges.without(span_of(stop - itemsize, stop), written)
        if not self._differs(output, wanted, last):
            return checked
        if buffer.has_wrapped_writes:
            return ranges.union([checked, last])
        if buffer.top is not None and buffer.top < stop:
            count = max(0, buffer.top - start) // itemsize
            self._shortfall = f"no program writes {name} past {count:,} elements"
            return ranges.union([checked, last])
        passed = [0, *(n for n in self._case.limits if start + n * itemsize < stop)][-1]
        if not len(ranges.within(written, start + passed * itemsize, stop)):
            where = f" past {format_count(passed)} elements" if passed else ""
            self._why_unchecked = (
                f"{name} depends on programs that are skipped: none that ran wrote it{where}"
            )
        elif untouched := sampling.untouched():
            self._why_unchecked = (
                f"{name} depends on programs that are skipped, if any writes its end: "
                f"{untouched[0]}"
            )
        return checked
