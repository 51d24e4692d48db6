"""Consistency without N: whole results are compared, so any operator will do."""

import math
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from largetensor.engine import summary
from largetensor.engine.arguments import Resolved, tensor_arguments
from largetensor.engine.consistency import saved
from largetensor.engine.consistency.prepared import PreparedVariant, with_floats_as
from largetensor.engine.consistency.saved import VariantResult
from largetensor.engine.gradient_options import Gradients
from largetensor.engine.gradients import calls, cotangents
from largetensor.engine.settings import Settings
from largetensor.engine.verify.comparison import Comparison, Rules, Unlike
from largetensor.engine.worker.inside import small_call
from largetensor.engine.worker.job import open_job
from largetensor.model.dtypes import Array, DType, is_inexact, is_integer, is_numeric
from largetensor.model.errors import UsageError
from largetensor.model.nesting import replaced
from largetensor.model.outcome import Failure, Outcome, SizeKind, SizeOutcome, Verdict
from largetensor.model.quantities import format_bytes
from largetensor.model.tensor import Tensor
from largetensor.model.tolerance import Tolerance
from largetensor.model.virtual import Virtual

_BUDGET_SHARE = 8  # for the inputs; the rest is for casts, outputs and gradients


def _dense(arguments: Any) -> Any:
    """Fresh arrays, which a kernel may overwrite."""
    made: dict[int, Array] = {}

    def dense(leaf: Any) -> Any:
        if isinstance(leaf, Virtual | np.ndarray) and id(leaf) not in made:
            made[id(leaf)] = np.array(leaf.dense() if isinstance(leaf, Virtual) else leaf)
        return made.get(id(leaf), leaf)

    return replaced(arguments, dense)


def _require_unchanged(given: Resolved, resolved: Resolved, scratch: Collection[int]) -> None:
    after = list(tensor_arguments(given))
    free = {id(each.value) for each in after if each.position in scratch}
    for argument, before in zip(after, tensor_arguments(resolved), strict=True):
        name, value = argument.name, argument.value
        if id(value) not in free and np.asarray(value).tobytes() != _dense(before.value).tobytes():
            raise UsageError(f"it changed {name}. If that is meant, list its position in `scratch`")


class _Evaluation(NamedTuple):
    variant: PreparedVariant
    resolved: Resolved
    scratch: Collection[int]
    gradients: Gradients | None
    seed: int


def _evaluate(evaluation: _Evaluation) -> VariantResult:
    """In the worker."""
    variant, resolved, scratch, options, seed = evaluation
    call = replace(variant.call, casts=variant.floats)
    inputs, kwargs = _dense(resolved)
    with small_call():
        values = [np.array(each) for each in call(*inputs, **kwargs)]
    if not values or not all(is_numeric(each.dtype) for each in values):
        raise UsageError("a variant must return arrays or numbers, and at least one")
    _require_unchanged((inputs, kwargs), resolved, scratch)
    outputs = {f"output {i}": each for i, each in enumerate(values)}
    result = VariantResult(variant.name, variant.precision, outputs, {})
    if not (options and variant.has_gradients):
        return result
    operands = calls.differentiable(calls.operands_of(resolved), options)
    through = calls.differentiable_outputs([each.dtype for each in values], options)
    if operands and through:
        given = [
            cotangents.small(each.shape, each.dtype, seed + i) if i in through else None
            for i, each in enumerate(values)
        ]
        backward = calls.backward_of(
            call, call.backend, (), places=[each.place for each in operands]
        )
        inputs, kwargs = _dense(resolved)
        with small_call():
            found = backward(*inputs, kwargs, given)
        for operand, gradient in zip(operands, found, strict=True):
            result.gradients[f"the gradient of {operand.name}"] = np.array(gradient)
    return result


def _mismatch(
    got: Array, wanted: Array, precisions: Sequence[DType], rtol: float | None, atol: float | None
) -> list[str]:
    tolerance = None
    if is_inexact(got.dtype) and is_inexact(wanted.dtype):
        base = Tolerance.between_implementations(got.dtype, wanted.dtype, *precisions)
        if got.dtype.kind == wanted.dtype.kind == "c":
            got, wanted = got.astype(complex), wanted.astype(complex)
        tolerance = base.fitted(Tensor.from_array(wanted))
    elif is_integer(wanted.dtype) and wanted.itemsize < 8:  # libraries differ in their index type
        wanted = wanted.astype(np.int64)
    try:
        comparison = Comparison(got, wanted, Rules(rtol, atol, None, True, tolerance))
    except Unlike as difference:
        return [str(difference)]
    return comparison.report() if comparison.damage.count else []


@dataclass
class SmallCheck:
    resolved: Resolved
    scratch: Collection[int]
    settings: Settings
    gradients: Gradients | None
    is_required: bool  # that there are gradients
    rtol: float | None
    atol: float | None
    command: str

    def __post_init__(self) -> None:
        self._tensors = [each.value for each in tensor_arguments(self.resolved)]
        self._results: dict[tuple[int, DType | None], VariantResult | Failure] = {}
        if (total := sum(t.nbytes for t in self._tensors)) > self.settings.budget // _BUDGET_SHARE:
            raise UsageError(
                f"without lt.N the inputs are held in real memory, and {format_bytes(total)} is "
                "too much for the budget. Put lt.N in their shapes, or raise the budget"
            )

    def _result(
        self, variant: PreparedVariant, rounded_to: DType | None
    ) -> VariantResult | Failure:
        if (key := (id(variant), rounded_to)) not in self._results:
            inputs = with_floats_as(rounded_to, self.resolved)
            evaluation = _Evaluation(
                variant, inputs, self.scratch, self.gradients, self.settings.seed
            )
            with open_job(evaluation, variant.settings(self.settings)) as job:
                self._results[key] = job.call(_evaluate)
        return self._results[key]

    def _complaints(self, got: VariantResult, wanted: VariantResult, part: str) -> list[str]:
        own, others = getattr(got, part), getattr(wanted, part)
        if own.keys() != others.keys():
            return [f"it has {list(own)}, but {wanted.variant!r} has {list(others)}"]
        precisions = [each.precision for each in (got, wanted) if each.precision is not None]
        keys = {f"the gradient of {o.name}": o.key for o in calls.operands_of(self.resolved)}
        lines = []
        for name, values in own.items():
            limits = [self.rtol, self.atol]
            if self.gradients and name in keys:
                given = (self.gradients.of_input(each, keys[name]) for each in ("rtol", "atol"))
                limits = [a if b is None else b for a, b in zip(limits, given, strict=True)]
            if report := _mismatch(values, others[name], precisions, *limits):
                lines += [
                    f"{name} differs from that of {wanted.variant!r}: {report[0]}",
                    *report[1:],
                ]
        return lines

    def _judged(
        self,
        variant: PreparedVariant,
        variants: Sequence[PreparedVariant],
        kept: VariantResult | None,
    ) -> Outcome:
        started, name = time.perf_counter(), f"variant {variant.name!r}"
        got = self._result(variant, variant.dtype)
        if isinstance(got, Failure):
            return summary.of_small_runs(name, got, self.settings, self.command)
        if self.is_required and variant.has_gradients and not got.gradients:
            raise UsageError(f"{name} has no gradient to check: it takes a float input and output")
        lines, notes = [], []
        differentiable = [each for each in variants if each.has_gradients]
        for part, rivals in (("outputs", variants), ("gradients", differentiable)):
            if variant in rivals and variant is not rivals[0]:
                # The same rounded inputs for both, or a kink could lie between them.
                wanted = self._result(rivals[0], variant.dtype)
                if isinstance(wanted, Failure):
                    name = f"variant {rivals[0].name!r}, as the reference of {variant.name!r}"
                    return summary.of_small_runs(name, wanted, self.settings, self.command)
                lines += self._complaints(got, wanted, part)
        if kept:
            lines += self._complaints(got, kept, "outputs")
            if got.gradients and kept.gradients:
                lines += self._complaints(got, kept, "gradients")
            elif self.gradients and (got.gradients or (kept.gradients and not differentiable)):
                notes.append("only one side has gradients, so the saved result checks none")
        elements = max((math.prod(each.shape) for each in self._tensors), default=0)
        size = SizeOutcome(name, 0, elements, Verdict.WRONG if lines else Verdict.PASSED)
        size.kind, size.variant = SizeKind.SMALL, variant.name
        size.diagnosis, size.note = "\n".join(lines), "; ".join(notes)
        outcome = summary.of_small_runs("consistency", [size], self.settings, self.command)
        outcome.seconds = size.seconds = time.perf_counter() - started
        return outcome

    def run(
        self,
        variants: Sequence[PreparedVariant],
        save: saved.Path | None,
        against: saved.Path | None,
    ) -> Outcome:
        inputs = saved.fingerprint(map(_dense, self._tensors), self.settings.seed)
        kept = None if against is None else saved.load(against, inputs)
        outcome = summary.merged([self._judged(each, variants, kept) for each in variants])
        if save is not None and outcome.verdict is Verdict.PASSED:
            found = [self._result(each, each.dtype) for each in variants]
            results = [each for each in found if isinstance(each, VariantResult)]
            gradients = next((each.gradients for each in results if each.gradients), {})
            saved.save(save, results[0]._replace(gradients=gradients), inputs)
        return outcome
