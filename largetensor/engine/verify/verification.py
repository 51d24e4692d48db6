"""Judges a finished call: its outputs, the inputs that it must not change, and their edges."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from largetensor.backends import viewed
from largetensor.backends.conversion import as_numpy
from largetensor.engine.arguments import Argument, Arguments, KernelOutput, Resolved
from largetensor.engine.oracle.expectation import Expectation, Expected, Sample
from largetensor.engine.poison import filler_of
from largetensor.engine.size import Size
from largetensor.engine.target import Placed
from largetensor.engine.verify.causes.evidence import Origin
from largetensor.engine.verify.causes.find import find_cause, find_misreading
from largetensor.engine.verify.causes.writes import truncated_shape
from largetensor.engine.verify.comparison import Comparison, Rules, Unlike
from largetensor.engine.verify.device_layout import DeviceLayout
from largetensor.engine.verify.footprints import ArgumentFootprint
from largetensor.engine.verify.mismatch import CheckedTensor, of_elements, of_type
from largetensor.engine.worker.inside import announce
from largetensor.engine.worker.protocol import Damaged
from largetensor.memory import mocked
from largetensor.memory.cuda.arrays import DeviceArray, address_of, geometry_of
from largetensor.model.dtypes import Array, is_numeric
from largetensor.model.errors import UsageError
from largetensor.model.outcome import SizeOutcome, Verdict
from largetensor.model.sources import poisoned
from largetensor.model.tensor import BLOCK_CELLS, Tensor, blocks
from largetensor.model.tolerance import Tolerance
from largetensor.model.virtual import Virtual, tensor_of

_SAMPLES = 512
_LONGEST_BLOCK = 2**16  # of N, for one element of an output that lies along it
_NO_COINCIDENCE = 16  # elements that differ from the expectation just as a fault would make them
FAR_ROWS = "a row depends on distant rows or on its position"


class Verification:
    def __init__(
        self,
        arguments: Arguments,
        expectation: Expectation,
        size: Size,
        outcome: SizeOutcome,
    ) -> None:
        self._arguments, self._case = arguments, arguments.case
        self._expectation, self._size, self._outcome = expectation, size, outcome
        self._arithmetic = arguments.backend.arithmetic(arguments.case.products)
        self.only: dict[int, Array] = {}  # by an output's index: the addresses to check, if not all
        self._passed: dict[int, Comparison] = {}  # by the output's index
        self._disputed: set[int] = set()  # the wrong outputs whose expectation is in doubt

    def fail(
        self,
        lines: list[str],
        cause: str = "",
        tensor: CheckedTensor | None = None,
        compared: Comparison | None = None,
    ) -> None:
        outcome = self._outcome
        outcome.verdict = Verdict.WRONG
        outcome.diagnosis = "\n".join(filter(None, [outcome.diagnosis, *lines]))
        outcome.cause = outcome.cause or cause
        if tensor and compared and not outcome.tensor:
            outcome.tensor = tensor.label
            outcome.wrong = compared.damage.wrong.ranges
            outcome.unwritten = compared.damage.unwritten.ranges
            outcome.mismatch = of_elements(tensor, compared)
        announce(Damaged(outcome))

    def outputs(self, outputs: Sequence[KernelOutput], expected: Sequence[Expected]) -> None:
        if len(outputs) != len(expected):
            given = sum(each.argument is not None for each in outputs)
            self.fail(
                [
                    f"the call has {len(outputs)} outputs ({len(outputs) - given} returned, then "
                    f"{given} in `mutates` or lt.empty), but there are {len(expected)} "
                    "expectations. `expect` gives one for each, or None to leave one unchecked"
                ]
            )
            return
        for index, (output, wanted) in enumerate(zip(outputs, expected, strict=True)):
            if wanted.value is not None:
                self._output(index, output, wanted)
        if self._outcome.verdict is Verdict.WRONG:
            dtypes = {
                (got.value.dtype, wanted.value.dtype)
                for got, wanted in zip(outputs, expected, strict=True)
                if hasattr(got.value, "dtype") and hasattr(wanted.value, "dtype")
            }
            self.fail([line for pair in dtypes for line in self._arguments.backend.caveats(*pair)])
        judged = {i for i, wanted in enumerate(expected) if wanted.value is not None}
        if self._disputed and judged == self._disputed | self._passed.keys():
            advice = f"{FAR_ROWS}. Pass a wider halo=, or expect="
            self.fail([f"a longer slice differs too, so this is no size bug: {advice}"])
            self._outcome.verdict = Verdict.ERROR

    def _rules(self, wanted: Expected, blank: int | None = None) -> Rules:
        case = self._case
        between, arithmetic = wanted.tolerance, self._arithmetic
        # A kernel may give labels or indices in a type that only a large size needs.
        may_widen = not (case.expect or self._size.is_control)
        integers = case.any_integer_dtype, may_widen
        rules = Rules(case.rtol, case.atol, blank, True, between, arithmetic, *integers)
        return replace(rules, finds_all_damage=self._size.is_explained)

    def _origin(self, index: int, before: Tensor | None = None) -> Origin:
        def expect(inputs: Resolved, *where: Any) -> Iterator[Sample]:
            return self._expectation.samples(inputs, self._outcome.n, index, *where)

        return Origin(self._arguments.resolved, expect, before)

    def _output(self, index: int, output: KernelOutput, wanted: Expected) -> None:
        (name, value, argument), poison, before = output, self._arguments.poison, None
        tensor = CheckedTensor.of_output(index, output)
        if argument is None:
            is_poisoned = self._case.settings.target.poisons_allocations
            blank = filler_of(value, poison if is_poisoned else 0)
        elif argument.is_buffer:
            blank = poison
        else:
            blank, before = None, tensor_of(argument.value)
        try:
            comparison = Comparison(
                value, wanted.value, self._rules(wanted, blank), self.only.get(index)
            )
        except Unlike as difference:
            got, right = (getattr(each, "shape", ()) for each in (value, wanted.value))
            self.fail([f"{name}: {difference}"], truncated_shape(got, right, self._case.limits))
            self._outcome.mismatch = self._outcome.mismatch or of_type(tensor, value, wanted.value)
            return
        if comparison.damage.count:
            first, *rest = comparison.report()
            self.fail([f"{name}: {first}", *rest], "", tensor, comparison)
            if not self._size.is_explained:
                return
            # Among elements that were left out, a missing write looks like any other.
            find = find_misreading if index in self.only else find_cause
            if cause := find(comparison, self._case.limits, self._origin(index, before)):
                self.fail([], cause)
            elif index not in self.only and self._is_disputed(index, comparison):
                self._disputed.add(index)
            elif index not in self.only and self._starts_early(comparison):
                advice = (
                    "the damage starts far below every boundary. If a row depends on its position "
                    "or on distant rows, slices are no oracle: pass expect= or verify="
                )
                self.fail([advice])
            return
        self._passed[index] = comparison
        if argument is None and not hasattr(wanted.value, "shape") and comparison.shape:
            self._plausible_shape(name, comparison.shape)

    def _is_disputed(self, index: int, comparison: Comparison) -> bool:
        """Whether the expectation contradicts itself at the first wrong element."""
        first = comparison.damage.edges[0]
        place = [int(each) for each in comparison.layout.coordinates(first)]
        resolved, wanted = self._arguments.resolved, comparison.expected.at_flat(np.array([first]))
        other = self._expectation.second_opinion(resolved, self._outcome.n, index, place)
        return other is not None and not comparison.accepts(other, wanted).all()

    def _starts_early(self, comparison: Comparison) -> bool:
        """The control size is too small to show a dependence on position that sets in slowly."""
        if self._case.expect or self._size.is_control or not comparison.shape:
            return False
        if self._size.follows_a_pass or comparison.damage.unwritten.count:
            return False
        share = comparison.damage.edges[0] / comparison.expected.size
        return share * self._outcome.elements < self._case.limits[0] / 32

    def _plausible_shape(self, name: str, shape: tuple[int, ...]) -> None:
        """A scalar broadcasts to any shape, so it would accept an output that was cut short."""
        inputs = [each.value for each in self._arguments.tensors]
        lengths = {self._outcome.n, *(n for each in inputs for n in (each.size, *each.shape))}
        odd = [length for length in (math.prod(shape), *shape) if length not in lengths]
        causes = (truncated_shape((a,), (b,), self._case.limits) for a in odd for b in lengths)
        if (cause := next(filter(None, causes), "")) or 0 in odd:
            self.fail([f"{name}: its shape is only {shape}"], cause)

    def edges(self, outputs: Sequence[KernelOutput]) -> None:
        named = [(a.name, self._arguments.after_call(a.value)) for a in self._arguments.tensors]
        for name, value in [*named, *(each[:2] for each in outputs if not each.argument)]:
            region = mocked.describe(value.ctypes.data) if isinstance(value, np.ndarray) else None
            if region and region.overrun:
                line = f"{name}: byte {region.overrun - 1} after its end was written"
                self.fail([line], f"write past the end of {name}")

    def inputs(self) -> None:
        """Last, since it undoes the writes to views in order to see the rest of their parents."""
        changeable = {*self._case.mutates, *self._case.scratch}
        changed = [a for a in self._arguments.tensors if a.position in changeable or a.is_buffer]
        self._copied_inputs(changed)
        groups: dict[int, list[Argument]] = {}
        for argument in self._arguments.tensors:
            value = argument.value
            groups.setdefault(
                id(value.tensor.root if isinstance(value, Virtual) else value), []
            ).append(argument)
        for group in groups.values():
            first, writable = group[0], [a for a in group if any(a is each for each in changed)]
            if isinstance(first.value, Virtual):
                self._root(
                    next((a for a in group if all(a is not w for w in writable)), first), writable
                )
            elif is_numeric(first.value.dtype):
                arrays = [self._arguments.array(each.value) for each in (first, *changed)]
                own, *others = map(geometry_of, arrays)
                if not any(np.may_share_memory(own, each) for each in others):
                    self._unchanged(CheckedTensor.of_argument(first.name), arrays[0], first.value)

    def _copied_inputs(self, changed: Sequence[Argument]) -> None:
        for argument in self._arguments.tensors:
            value = argument.value
            own = self._arguments.after_call(value)
            is_copy = address_of(own) != address_of(self._arguments.array(value))
            if is_copy and all(value is not each.value for each in changed):
                self._unchanged(CheckedTensor.of_argument(argument.name), own, value)

    def _root(self, argument: Argument, writable: Sequence[Argument]) -> None:
        root = tensor_of(argument.value).root
        views = [tensor_of(each.value) for each in writable]
        array = self._arguments.root_array(root)
        region = mocked.describe(address_of(array))
        if any(view.size == root.size for view in views) or (region and not region.written):
            return
        original = (
            poisoned(root.shape, root.dtype, self._arguments.poison) if root.uninitialised else root
        )
        for view in views:
            before = viewed(view, lambda _: Virtual(original))
            _restore(viewed(view, lambda _: array), tensor_of(before))
        is_view = tensor_of(argument.value) is not root
        self._unchanged(CheckedTensor.of_argument(argument.name, is_view), array, Virtual(original))

    def _unchanged(self, tensor: CheckedTensor, array: Placed, original: Any) -> None:
        comparison = Comparison(array, original, Rules(rtol=0, atol=0))
        if comparison.damage.count:
            first, *rest = comparison.report()
            hint = "if that is meant, list its position in `mutates` or `scratch`"
            self.fail(
                [f"{tensor.label} was changed: {first}", *rest, hint],
                f"{tensor.label} was modified",
                tensor,
                comparison,
            )

    def footprints(
        self, touched: Sequence[ArgumentFootprint], outputs: Sequence[KernelOutput]
    ) -> None:
        """Of tensors that the call went all over when small."""
        lengths = [getattr(each.value, "size", 1) for each in outputs]
        may_stop_early = max(lengths, default=0) < self._size.n // _LONGEST_BLOCK
        for each in touched:
            if each.argument.name not in self._size.covered.arguments:
                continue
            if cause := each.shortfall(self._case.limits, may_stop_early):
                did = "wrote" if each.is_written else "read"
                line = f"{cause}, although the call {did} all of it at a smaller size"
                self.fail([line], cause)
                self._outcome.tensor = self._outcome.tensor or each.argument.name

    def within_tolerance(
        self, outputs: Sequence[KernelOutput], expected: Sequence[Expected]
    ) -> None:
        """Rounding does not reproduce a fault, however small the fault's effect."""
        for index, comparison in self._passed.items():
            is_faint = comparison.tolerance != Tolerance() and comparison.expected.size > 1
            output, wanted = outputs[index], expected[index]
            if is_faint and output.argument and not output.argument.is_buffer:
                self._lost_within_tolerance(index, output, wanted)
            if is_faint and self._size.may_hide_faults and self._outcome.verdict is Verdict.PASSED:
                self._misread_within_tolerance(index, output, wanted)

    def _sample(self, index: int, at_end: bool) -> tuple[Array, Array, Array]:
        """Offsets near one end of an output, what they hold, and what they should."""
        comparison = self._passed[index]
        size = comparison.expected.size
        reach = min(size, max(size // 128, _SAMPLES))
        spread = np.random.default_rng(0).integers(0, reach, _SAMPLES)
        offsets = np.union1d(spread, np.arange(min(size, _SAMPLES // 8)))
        offsets = size - 1 - offsets[::-1] if at_end else offsets
        offsets = offsets[comparison.covers(offsets)]
        return offsets, comparison.layout.at(offsets), comparison.expected.at_flat(offsets)

    def _closely(
        self, index: int, output: KernelOutput, wanted: Expected, atol: float
    ) -> Comparison:
        rules = replace(self._rules(wanted), rtol=0, atol=atol)
        return Comparison(output.value, wanted.value, rules, self.only.get(index))

    def _lost_within_tolerance(self, index: int, output: KernelOutput, wanted: Expected) -> None:
        assert output.argument
        before = tensor_of(output.argument.value)
        offsets, got, right = self._sample(index, at_end=True)
        held = self._passed[index].layout.aligned(before).at_flat(offsets)
        is_due = ~Tolerance().accepts(held, right)
        lost = (got == held)[is_due]
        if 2 * lost.sum() < lost.size:
            self._outcome.covered = self._outcome.covered.with_output(output.name)
        if output.name in self._size.covered.outputs and _is_no_rounding(lost):
            close = self._closely(index, output, wanted, _largest_error(got, right) / 2)
            cause = find_cause(close, self._case.limits, self._origin(index, before))
            first, *rest = close.report()
            why = "this is within tolerance, but those elements still hold their old values"
            tensor = CheckedTensor.of_output(index, output)
            self.fail([f"{output.name}: {first}", *rest, why], cause or "lost write", tensor, close)

    def _misread_within_tolerance(self, index: int, output: KernelOutput, wanted: Expected) -> None:
        noise, error = sorted(
            _largest_error(*self._sample(index, end)[1:]) for end in (False, True)
        )
        if error <= 2 * noise:
            return
        close = self._closely(index, output, wanted, 2 * noise)
        if close.damage.count < _NO_COINCIDENCE:
            return
        if cause := find_misreading(close, self._case.limits, self._origin(index)):
            first, *rest = close.report()
            why = "this is within tolerance, but it is just the result of misread inputs"
            tensor = CheckedTensor.of_output(index, output)
            self.fail([f"{output.name}: {first}", *rest, why], cause, tensor, close)


def _is_no_rounding(lost: Array) -> bool:
    """Of the updates near an output's end: most are lost, or else only the last few."""
    if 2 * lost.sum() >= lost.size:
        return bool(lost.sum() >= _NO_COINCIDENCE)
    earlier = lost[: np.flatnonzero(~lost)[-1] + 1]
    return bool(lost.size - earlier.size >= _NO_COINCIDENCE // 2 and earlier.mean() < 1 / 16)


def _largest_error(got: Array, right: Array) -> float:
    errors = Tolerance().errors(got, right)[0]
    return float(errors[np.isfinite(errors)].max(initial=0))


def complaint_of(answer: Any) -> str:
    """About what `verify` returned. A tuple or a generator is true whatever it holds."""
    if answer is None:
        return ""
    value = as_numpy(answer)
    if not (isinstance(value, int | np.generic | np.ndarray) and np.size(value) == 1):
        raise UsageError(
            f"`verify` returned a {type(answer).__name__}, which is not one truth value. "
            "Use assert, or reduce it with all()"
        )
    return "" if value else "`verify` returned False"


def _restore(array: Placed, tensor: Tensor) -> None:
    if isinstance(array, DeviceArray):
        DeviceLayout(array).write(tensor)
        return
    for block in blocks(tensor.shape, 8 * BLOCK_CELLS):
        ranges = (range(length)[part] for length, part in zip(tensor.shape, block, strict=True))
        array[block] = tensor.grid(*ranges)
