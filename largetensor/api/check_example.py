"""`lt.check_example`."""

from __future__ import annotations  # so that `help` shows them as they are written

import dataclasses
import os
from collections.abc import Callable, Sequence
from typing import Any

from largetensor.api.ending import passed_or_raised, tell_listeners
from largetensor.api.keywords import case_of, explains_keywords
from largetensor.api.progress import showing_progress
from largetensor.engine import summary
from largetensor.engine.case import Case, name_of
from largetensor.engine.gradient_options import Gradients
from largetensor.growth.example import Example
from largetensor.growth.find import find_growths
from largetensor.growth.growth import GrownCall, Left
from largetensor.growth.lines import CheckCall
from largetensor.growth.summary import CheckedAxis, summed_up
from largetensor.growth.verdicts import Judge
from largetensor.model.errors import UsageError
from largetensor.model.outcome import Outcome
from largetensor.model.symbols import N, Under

_OWN = ("fn", "args", "kwargs", "axes", "strict")  # the parameters that are no options of a case


def _case(call: CheckCall, name: str = "") -> Case:
    case = case_of(call.fn, *call.inputs, **call.options)
    case.name = name or case.name
    return case


def growth_case(grown: GrownCall, **options: Any) -> Case:
    return _case(grown.with_options(**options).call(), name_of(grown.example.fn))


def run_growth(grown: GrownCall, **options: Any) -> tuple[GrownCall, Outcome]:
    """Also the call that ran in the end: a weaker one takes the place of a wrong guess."""
    name = name_of(grown.example.fn)
    return Judge(lambda call: _case(call, name)).run(grown.with_options(**options))


@explains_keywords()
def check_example(
    fn: Callable[..., Any],
    *args: Any,
    kwargs: dict[str, Any] | None = None,
    axes: Sequence[tuple[int | str, int]] | None = None,
    expect: Callable[..., Any] | None = None,
    reference: Callable[..., Any] | None = None,
    combine: str | Sequence[str | None] | None = None,
    halo: int | None = None,
    verify: Callable[..., Any] | None = None,
    raises: type[BaseException] | tuple[type[BaseException], ...] | None = None,
    mutates: Sequence[int] | None = None,
    scratch: Sequence[int] | None = None,
    boundaries: Sequence[int | Under] | None = None,
    n: Sequence[int] | None = None,
    backward: bool | Gradients | None = None,
    gradcheck: bool | Gradients | None = None,
    backend: str | None = None,
    device: str | None = None,
    tier: str | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    budget: str | int | None = None,
    max_memory: str | int | None = None,
    timeout: float | None = None,
    dump: str | os.PathLike[str] | None = None,
    seed: int | None = None,
    strict: bool | None = None,
) -> Outcome:
    """Grows one small call along each of its axes, and checks each as `lt.check` does.

    Small experiments in the worker show what must grow with an axis, how the result follows, and
    what is written in place. Values stay in the example's range. Its arrays are not changed.
    It stops at the first axis that fails.

    >>> import numpy as np
    >>> import largetensor as lt
    >>> def scale(x, weight):
    ...     return x * weight
    >>> x, weight = np.arange(-8, 8).reshape(4, 4) / 3, np.array([1.0, 2.0, 3.0, 4.0])
    >>> outcome = lt.check_example(scale, x, weight, axes=[(0, 1)], boundaries=[2**12])
    >>> print(outcome.diagnosis)
    axis 1 of `x`: passed (row by row)
    >>> print(outcome.source.splitlines()[-3])
    x = lt.virtual((4, lt.N), "float64", lt.uniform(-2.33, 2.33))

    Args:
        fn: The function.
        *args: Its arguments, with ordinary small arrays of any backend.
        kwargs: Keyword arguments for `fn`.
        axes: The axes to grow, as `(argument position or keyword, axis)` pairs. Default: all.

    The other keywords are those of `lt.check`, and override what is worked out.

    Returns:
        The outcome of a pass: no axis failed, and the values were checked along at least one. Its
        `diagnosis` has a line for each axis, and `source` the equivalent `lt.check` lines.
        Anything else raises, as in `lt.check`.
    """
    options = {name: v for name, v in locals().items() if v is not None and name not in _OWN}
    __tracebackhide__ = True
    stopwatch, example = summary.Stopwatch(), Example.of(fn, args, kwargs, backend)
    if axes is not None and not len(axes):
        raise UsageError("`axes` is empty, so there is nothing to grow")
    # Bad options are reported before any experiment. Positions are checked with the inputs.
    plain = {"backend": example.backend, "device": example.device, **options}
    whole = case_of(fn, *args, kwargs={**(kwargs or {}), "": N}, **plain)
    checked, left = list[CheckedAxis](), list[Left]()
    with showing_progress():
        for found in find_growths(example, axes, **options):
            if isinstance(found, Left):
                left.append(found)
                continue
            checked.append(CheckedAxis(*run_growth(found)))
            if checked[-1].outcome.verdict.fails():  # the other axes would take minutes more
                break
    outcome = stopwatch.stop(summed_up(example, checked, left))
    if checked and outcome.verdict.fails():  # a script repeats the sizes of one case
        own = dataclasses.replace(outcome, sizes=checked[-1].outcome.sizes)
        tell_listeners(growth_case(checked[-1].grown), own, strict)
    else:
        tell_listeners(growth_case(checked[0].grown) if checked else whole, outcome, strict)
    return passed_or_raised(outcome, strict)
