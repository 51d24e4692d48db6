"""`lt.check`."""

import os
import shlex
import sys
from collections.abc import Callable, Sequence
from typing import Any

from largetensor.engine.case import Case, Settings
from largetensor.engine.runner import run_case
from largetensor.model.errors import UsageError
from largetensor.model.outcome import CheckFailed, CheckSkipped, Outcome, Verdict
from largetensor.model.symbols import Under, under

DEFAULT_BOUNDARIES = (under(2**31), 2**31, 2**32)


def _calling_command() -> str:
    if test := os.environ.get("PYTEST_CURRENT_TEST"):
        return shlex.join(["pytest", test.rpartition(" ")[0]])
    is_script = os.path.isfile(getattr(sys.modules.get("__main__"), "__file__", ""))
    return shlex.join(["python", *sys.orig_argv[1:]]) if is_script else ""


def check(
    fn: Callable[..., Any],
    *inputs: Any,
    expect: Callable[..., Any] | None = None,
    mutates: Sequence[int] = (),
    scratch: Sequence[int] = (),
    boundaries: Sequence[int | Under] | None = None,
    n: Sequence[int] | None = None,
    kwargs: dict[str, Any] | None = None,
    backend: str = "numpy",
    device: str | None = None,
    tier: str = "mocked",
    rtol: float | None = None,
    atol: float | None = None,
    budget: str | int | None = None,
    max_memory: str | int | None = None,
    timeout: float | None = None,
    seed: int | None = None,
    strict: bool = False,
) -> Outcome:
    """Runs `fn` in a worker, at a control size and at each boundary, and checks every element.

    Returns only if it passed. Otherwise raises `CheckFailed`, or `CheckSkipped` when this machine
    could not make the check.
    """
    __tracebackhide__ = True
    if expect is None:
        raise UsageError("lt.check needs expect=, a function of the inputs that gives the outputs")
    if boundaries is None:
        boundaries = DEFAULT_BOUNDARIES if n is None else ()
    case = Case(
        fn,
        inputs,
        expect,
        dict(kwargs or {}),
        mutates,
        scratch,
        boundaries,
        () if n is None else n,
        rtol,
        atol,
        Settings.parse(backend, device, tier, budget, max_memory, timeout, seed),
        command=_calling_command(),
    )
    outcome = run_case(case)
    if outcome.verdict is Verdict.PASSED:
        return outcome
    raise (CheckFailed if strict or outcome.verdict.fails() else CheckSkipped)(outcome)
