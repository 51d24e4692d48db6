"""`backward=True`: the gradients of the large runs, as further cases for the same engine."""

import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from largetensor.backends import get_backend
from largetensor.engine import summary
from largetensor.engine.case import PICKED, UNCHECKED, Case
from largetensor.engine.gradient_options import Gradients
from largetensor.engine.gradients import calls, cotangents
from largetensor.engine.gradients.calls import Operand
from largetensor.engine.gradients.marked_rows import MarkedRows
from largetensor.engine.gradients.shapes import KernelShapes, learn_shapes, restated
from largetensor.engine.oracle.slices import Slices
from largetensor.engine.worker.job import job_for
from largetensor.model.errors import UsageError
from largetensor.model.outcome import Failure, Outcome, SizeKind, SizeOutcome, Verdict
from largetensor.model.sources import POISON
from largetensor.model.virtual import with_n

_ALONG_N = "along N"
_IN_ONE_STAGE = (PICKED, UNCHECKED)  # the gradients follow N as the outputs do
_LEAST_HEADROOM = 2**-10


class GradientCase(NamedTuple):
    """A case whose outputs are the gradients of these operands."""

    case: Case
    operands: Sequence[Operand]

    def reworded(self, text: str) -> str:
        """In the user's terms."""

        def gradient(match: re.Match[str]) -> str:
            i = int(match[1])
            return (
                f"the gradient of {self.operands[i].name}" if i < len(self.operands) else match[0]
            )

        last = len(self.case.inputs) - 1
        text = re.sub(rf"\binput {last} \(tensor (\d+)\)", r"cotangent \1", text)
        return re.sub(r"\b(?:the merged )?output (\d+)", gradient, text)

    @property
    def names(self) -> list[str]:
        return [each.name for each in self.operands]

    @property
    def label(self) -> str:
        return f"gradient of {', '.join(self.names)}"

    def told(self, outcome: Outcome, number: int) -> Outcome:
        outcome.diagnosis, outcome.cause = map(self.reworded, (outcome.diagnosis, outcome.cause))
        outcome.limit_meaning = self.reworded(outcome.limit_meaning)
        if outcome.diagnosis:
            outcome.diagnosis = f"{self.label}, in {outcome.diagnosis}"
        differs_when_small = outcome.verdict is Verdict.ERROR and any(
            s.wrong for s in outcome.sizes
        )
        if differs_when_small and not (self.case.expect or self.case.reference):
            outcome.diagnosis += (
                "\nif its rows are not independent, give backward=lt.Gradients(expect=...)"
            )
        for size in outcome.sizes:
            texts = size.diagnosis, size.cause, size.tensor, size.note
            size.diagnosis, size.cause, size.tensor, size.note = map(self.reworded, texts)
            size.left_out = list(map(self.reworded, size.left_out))
            size.gradient_of, size.gradient_pass = self.names, number
        return summary.labelled(outcome, self.label)


def _closed_form(expect: Callable[..., Any], *arguments: Any) -> Any:
    *inputs, _, given = arguments
    return expect(*inputs, *(each for each in given if each is not None))


class _Planner:
    def __init__(self, case: Case, options: Gradients, found: KernelShapes, largest_n: int) -> None:
        self._case, self._options, self._found, self._largest_n = case, options, found, largest_n
        dtypes = [each.dtype for each in found.outputs]
        self.notes = calls.omissions(case.fn, found.operands, dtypes)
        self.operands = calls.differentiable(found.operands, options)
        self.kinds: dict[int, str] = {}
        for i in calls.differentiable_outputs(dtypes, options):
            if (kind := self._kind(i)) in (_ALONG_N, "sum", "mean", *_IN_ONE_STAGE):
                self.kinds[i] = kind
            else:
                self.notes.append(
                    f"gradients through output {i} are unchecked, since it is neither row-wise "
                    "nor a sum or a mean over N. Pass backward=lt.Gradients(expect=...)"
                )

    def is_parameter(self, operand: Operand) -> bool:
        return operand in self._found.parameters

    @property
    def has_rows(self) -> bool:
        return not all(map(self.is_parameter, self.operands))

    def _kind(self, output: int) -> str:
        if self._found.outputs[output].growth:
            return _ALONG_N
        if self._options.expect or self._case.expect:
            return "sum"  # the control size shows whether that holds
        if self._case.follows in _IN_ONE_STAGE:
            return str(self._case.follows)
        combine = self._case.combine
        return (combine[output] if isinstance(combine, tuple) else combine) or ""

    def _small(self, i: int) -> Any:
        shape, dtype, _ = self._found.outputs[i]
        return cotangents.small(with_n(shape, 0), dtype, self._case.settings.seed + i)

    def _dense(self, i: int) -> Any:
        shape, dtype, _ = self._found.outputs[i]
        if self.kinds[i] != "mean":
            return cotangents.dense(shape, dtype) if self.kinds[i] == _ALONG_N else self._small(i)
        scale = cotangents.headroom(dtype, self._largest_n)
        if scale < _LEAST_HEADROOM:
            self.notes.append(f"the gradients of a mean over this many rows underflow in {dtype}")
        return cotangents.times_n(self._small(i), scale)

    def _marked(self, i: int) -> Any:
        shape, dtype, growth = self._found.outputs[i]
        assert growth
        return cotangents.marked(shape, growth.axis, dtype)

    def _each_output(self, make: Callable[[int], Any], kind: str | None = None) -> list[Any]:
        wanted = [i for i, own in self.kinds.items() if kind in (own, None)]
        return [make(i) if i in wanted else None for i in range(len(self._found.outputs))]

    def _stage(self, operands: Sequence[Operand], given: list[Any], **changes: Any) -> GradientCase:
        case, everything = self._case, self._found.operands
        backward = functools.partial(
            calls.backward_of,
            backend=get_backend(case.settings.backend, case.settings.device),
            written=calls.written_places(everything, case.mutates, case.scratch),
            places=[each.place for each in operands],
            others=[each.place for each in self.operands if each not in operands],
            computes_others=case.settings.target.samples_programs,
        )
        if case.reference and not self._options.expect:
            changes["reference"] = backward(case.reference)
        name = f"the backward pass of {case.name}"
        return GradientCase(
            restated(case, everything, backward(case.fn), given, name=name, **changes), operands
        )

    def _by_tolerance(self) -> dict[tuple[Any, ...], list[Operand]]:
        groups: dict[tuple[Any, ...], list[Operand]] = {}
        for operand in self.operands:
            own = {name: self._options.of_input(name, operand.key) for name in ("rtol", "atol")}
            pair = tuple(getattr(self._case, k) if v is None else v for k, v in own.items())
            groups.setdefault(pair, []).append(operand)
        return groups

    def _expected(self, operands: Sequence[Operand]) -> Callable[..., Any]:
        expect, count = self._options.expect, len(self.operands)
        chosen = [self.operands.index(each) for each in operands]
        assert expect

        def of_these(*arguments: Any) -> tuple[Any, ...]:
            result = _closed_form(expect, *arguments)
            found = result if isinstance(result, tuple) else (result,)
            if len(found) != count:
                raise UsageError(f"`expect` gives {len(found)} gradients for {count} inputs")
            return tuple(found[i] for i in chosen)

        return of_these

    def whole(self) -> GradientCase:
        return self._stage(self.operands, self._each_output(self._dense))

    def stages(self) -> Iterator[GradientCase]:
        for (rtol, atol), group in self._by_tolerance().items():
            stage = functools.partial(self._stage, rtol=rtol, atol=atol)
            dense = self._each_output(self._dense)
            if self._options.expect:
                yield stage(group, dense, expect=self._expected(group), halo=0)
                continue
            if self._case.follows in _IN_ONE_STAGE:
                yield stage(group, dense, combine=self._case.follows)
                continue
            parameters = [each for each in group if self.is_parameter(each)]
            if rows := [each for each in group if each not in parameters]:
                # A row reaches outputs a halo away, and those reach inputs a halo further.
                yield stage(rows, dense, halo=2 * self._case.halo)
            for kind in dict.fromkeys(self.kinds.values()) if parameters else ():
                if kind == _ALONG_N:
                    yield stage(
                        parameters, self._each_output(self._marked, kind), oracle=MarkedRows
                    )
                else:
                    yield stage(parameters, self._each_output(self._small, kind), combine=kind)


def _which_are_zero(case: Case, n: int) -> list[bool]:
    """Of its outputs. A kernel that has no gradient agrees with its own slices."""
    return [not (result.values != 0).any() for result in Slices(case).run(n, POISON)]


def _planner(case: Case, control_n: int, largest_n: int) -> _Planner | Failure:
    assert case.backward
    with job_for(case) as job:
        shapes = job.call(learn_shapes, control_n)
    if isinstance(shapes, Failure):
        return shapes
    return _Planner(case, case.backward, shapes, largest_n)


def run_backward(
    case: Case, forward: Outcome, run: Callable[[Case], Outcome], is_required: bool
) -> list[Outcome]:
    """For a case whose outputs were checked in `forward`. `run` takes each gradient's case."""
    assert case.backward
    assert forward.control

    def failed(failure: Failure) -> list[Outcome]:
        name = f"the backward pass of {case.name}"
        return [summary.of_small_runs(name, failure, case.settings, case.command)]

    planner = _planner(case, forward.control.n, max(size.n for size in forward.sizes))
    if isinstance(planner, Failure):
        return failed(planner)
    if not (planner.operands and planner.kinds):
        if not is_required:
            summary.noted(forward, planner.notes)
            return []
        reasons = "; ".join(planner.notes) or "it takes a float input and a float output"
        return failed(Failure(Verdict.ERROR, f"there is no gradient to check: {reasons}"))
    outcomes: list[Outcome] = []
    for number, stage in enumerate(planner.stages()):
        # A parameter's gradient needs every program, so an interpreter checks only its addresses.
        is_extra = planner.has_rows and all(map(planner.is_parameter, stage.operands))
        outcome = run(replace(stage.case, shares_addresses=is_extra))
        outcomes.append(stage.told(summary.excused(outcome) if is_extra else outcome, number))
    has_oracle = case.reference or case.backward.expect
    is_sampled = any(
        each.control and each.control.programs_run < each.control.programs for each in outcomes
    )
    if not (has_oracle or is_sampled) and all(each.verdict is Verdict.PASSED for each in outcomes):
        whole = planner.whole()
        with job_for(whole.case) as job:
            are_zero = job.call(_which_are_zero, forward.control.n)
        if isinstance(are_zero, Failure):
            return [*outcomes, *failed(are_zero)]
        for name in itertools.compress(whole.names, are_zero):
            planner.notes.append(f"the gradient of {name} is zero everywhere, which shows nothing")
    summary.noted(outcomes[-1], planner.notes)
    return outcomes


def _counted_pass(sizes: Sequence[SizeOutcome], size: SizeOutcome) -> int:
    """For a stored result that does not number its backward passes. Each began with a control."""
    earlier = itertools.takewhile(lambda each: each is not size, sizes)
    controls = [each for each in earlier if each.gradient_of and each.kind is SizeKind.CONTROL]
    return len(controls) - 1


def case_that_ran(case: Case, sizes: Sequence[SizeOutcome], size: SizeOutcome) -> Case:
    """The case itself, or the backward pass of it that one of a finished check's sizes is from."""
    if not (case.backward and size.gradient_of):
        return case
    forward = [each for each in sizes if not each.gradient_of]
    control = next(each for each in forward if each.kind is SizeKind.CONTROL)
    planner = _planner(case, control.n, max(each.n for each in forward))
    if isinstance(planner, Failure):
        raise UsageError(f"the backward pass of {case.name} cannot be rebuilt: {planner.diagnosis}")
    stages = list(planner.stages())
    number = _counted_pass(sizes, size) if size.gradient_pass is None else size.gradient_pass
    if not (0 <= number < len(stages) and stages[number].names == size.gradient_of):
        raise UsageError(f"{case.name} no longer has the backward pass that failed")
    return stages[number].case
