"""Runs the one line that a kernel's author would write."""

import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import largetensor as lt

from .library import build, call
from .mutation import Kernel, Mutant
from .template import Input, N, resolved
from .trials import Trial, inputs_of

EXAMPLE = "its small call"  # in place of a judge
_BOUNDARIES = {16: {"boundaries": [lt.under(2**15), 2**15, 2**16]}, 32: {}}
_SHORT_TIMEOUT = 0.3
_EXAMPLE_ROWS = 20
# An `error` fails a check too. Beside a twin that passes, it is a fault that shows on a slice.
_CAUGHT = ("wrong", "crashed", "timeout", "refused", "error")


class Check(NamedTuple):
    verdict: str
    seconds: float
    slowest_call: float
    warnings: list[str]
    diagnosis: str

    @property
    def is_caught(self) -> bool:
        return self.verdict in _CAUGHT


def _wrapper(kernel: Kernel, function: Any) -> Callable[..., Any]:
    output, dtype = kernel.template.output, kernel.output_dtype
    axis = kernel.first_shape.index(N)

    def on_arguments(*tensors: np.ndarray) -> None:
        call(function, tensors)

    def allocating(*inputs: np.ndarray) -> Any:
        first = inputs[0].shape
        shape = first if output.shape is None else resolved(output.shape, first[axis])
        out = (np.zeros if output.is_zeroed else np.empty)(shape, dtype)
        count = call(function, (*inputs, out))
        return out[:count] if output.is_trimmed else out[()]

    return allocating if output and not output.is_passed else on_arguments


def _virtual(kernel: Kernel, tensor: Input) -> Any:
    shape, dtype = resolved(tensor.shape, lt.N), kernel.dtype_of(tensor).name
    if tensor.is_index:
        return lt.indices(shape, dtype, into=lt.N)
    return lt.virtual(shape, dtype, lt.integers(0, tensor.labels) if tensor.labels else None)


def _arguments(kernel: Kernel, judge: str) -> tuple[list[Any], dict[str, Any]]:
    template, output, options = kernel.template, kernel.template.output, {}
    inputs = [_virtual(kernel, each) for each in template.inputs.values()]
    if not output:
        options["mutates"] = [0]
    elif output.is_passed:
        shape = kernel.first_shape if output.shape is None else output.shape
        inputs.append(lt.empty(resolved(shape, lt.N), kernel.output_dtype.name))
    if judge == "expect":
        expect, count = template.closed_form or template.numpy, len(template.inputs)
        options["expect"] = lambda *tensors: expect(*tensors[:count])
    elif judge != "rows":
        options["combine"] = judge
    return inputs, options


def _small_call(kernel: Kernel) -> list[np.ndarray]:
    """A few rows of what brute force draws, and no word on which axis is the large one."""
    template, output = kernel.template, kernel.template.output
    n = _EXAMPLE_ROWS + sum(each.shape[0] for each in template.inputs.values() if each.is_index)
    inputs = inputs_of(kernel, Trial(n, "whole range", is_control=True, seed=0))
    if output and output.is_passed:
        shape = kernel.first_shape if output.shape is None else output.shape
        inputs.append(np.zeros(resolved(shape, n), kernel.output_dtype))
    return inputs


def _check(kernel: Kernel, function: Any, judge: str, bits: int, timeout: float | None) -> Check:
    check = lt.check_example if judge == EXAMPLE else lt.check
    inputs, options = (_small_call(kernel), {}) if judge == EXAMPLE else _arguments(kernel, judge)
    started = time.perf_counter()
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        try:
            fn = _wrapper(kernel, function)
            outcome = check(fn, *inputs, timeout=timeout, **options, **_BOUNDARIES[bits])
        except (lt.CheckFailed, lt.CheckSkipped) as error:
            outcome = error.outcome
        except Exception as error:  # one such check should not cost the results of the others
            return Check("raised", time.perf_counter() - started, 0, [], repr(error))
    return Check(
        outcome.verdict.value,
        time.perf_counter() - started,
        max((size.kernel_seconds for size in outcome.sizes), default=0),
        [str(each.message) for each in seen if issubclass(each.category, lt.WeakCheckWarning)],
        outcome.diagnosis,
    )


def checks(
    kernel: Kernel, mutants: Sequence[Mutant], folder: str, bits: int, by_example: bool
) -> tuple[dict[str, Check], dict[Mutant, Check]]:
    """Of the twin by each judge that its mutants have, and of the mutants."""
    twin, *functions = build(kernel, mutants, bits, folder)
    timeout = _SHORT_TIMEOUT if bits == 16 else None
    judge_of = {mutant: EXAMPLE if by_example else mutant.judge for mutant in mutants}
    judges = sorted(set(judge_of.values()))
    twins = {judge: _check(kernel, twin, judge, bits, timeout) for judge in judges}
    # A narrowed loop may lose its vector instructions, and must not count as endless for that.
    timeout = timeout or 20 + 4 * max(each.slowest_call for each in twins.values())
    return twins, {
        mutant: _check(kernel, function, judge_of[mutant], bits, timeout)
        for mutant, function in zip(mutants, functions, strict=True)
    }
