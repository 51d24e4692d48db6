"""`lt.check`."""

import os
import shlex
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from largetensor.engine.case import Case, Settings
from largetensor.engine.gradient_options import Gradients
from largetensor.engine.gradients.passes import run_with_gradients
from largetensor.engine.repro.dump import dump_folder
from largetensor.engine.repro.reproduction import reproduction
from largetensor.engine.run_defaults import RUN
from largetensor.model.errors import unknown_choice
from largetensor.model.outcome import CheckFailed, CheckSkipped, Outcome, Verdict, WeakCheckWarning
from largetensor.model.switches import reason_to_skip
from largetensor.model.symbols import Under, under

DEFAULT_BOUNDARIES = (under(2**31), 2**31, 2**32)


def _calling_command() -> str:
    if test := os.environ.get("PYTEST_CURRENT_TEST"):
        seeding = [] if RUN.seed is None else [f"--lt-seed={RUN.seed}"]
        return shlex.join(["pytest", test.rpartition(" ")[0], *seeding])
    is_script = os.path.isfile(getattr(sys.modules.get("__main__"), "__file__", ""))
    return shlex.join(["python", *sys.orig_argv[1:]]) if is_script else ""


def case_of(
    fn: Callable[..., Any],
    *inputs: Any,
    expect: Callable[..., Any] | None = None,
    reference: Callable[..., Any] | None = None,
    combine: str | Sequence[str | None] | None = None,
    halo: int = 0,
    verify: Callable[..., Any] | None = None,
    mutates: Sequence[int] = (),
    scratch: Sequence[int] = (),
    boundaries: Sequence[int | Under] | None = None,
    n: Sequence[int] | None = None,
    raises: type[BaseException] | tuple[type[BaseException], ...] | None = None,
    kwargs: dict[str, Any] | None = None,
    backend: str = "numpy",
    device: str | None = None,
    tier: str = "mocked",
    rtol: float | None = None,
    atol: float | None = None,
    budget: str | int | None = None,
    max_memory: str | int | None = None,
    timeout: float | None = None,
    dump: str | os.PathLike[str] | None = None,
    seed: int | None = None,
    **unknown: Any,
) -> Case:
    """The keywords that `check` and its kin share. Raises CheckSkipped if they are switched off."""
    if unknown:
        known = [*(case_of.__kwdefaults__ or ()), "backward", "gradcheck", "strict"]
        raise TypeError(
            f"{unknown_choice('keyword', min(unknown), known)}. Those for `fn` go in kwargs={{...}}"
        )
    if reason := reason_to_skip():
        raise CheckSkipped(Outcome(Verdict.NOT_RUN, reason))
    seed = RUN.seed if seed is None else seed
    max_memory = RUN.max_memory if max_memory is None else max_memory
    return Case(
        fn,
        inputs,
        expect,
        reference=reference,
        combine=combine if isinstance(combine, str | None) else tuple(combine),
        halo=halo,
        verify=verify,
        raises=raises or (),
        kwargs=dict(kwargs or {}),
        mutates=mutates,
        scratch=scratch,
        boundaries=(DEFAULT_BOUNDARIES if n is None else ()) if boundaries is None else boundaries,
        n=() if n is None else n,
        follows_hidden_buffers=n is None,
        rtol=rtol,
        atol=atol,
        settings=Settings.parse(backend, device, tier, budget, max_memory, timeout, seed),
        command=_calling_command(),
        dump=dump_folder(dump),
    )


def is_strict(outcome: Outcome, strict: bool | None) -> bool:
    """By default, only what this machine lacks is a skip."""
    return outcome.on_any_machine if strict is None else strict


def passed_or_raised(outcome: Outcome, strict: bool | None) -> Outcome:
    __tracebackhide__ = True
    if strict is None and outcome.on_any_machine and not outcome.verdict.fails():
        outcome.diagnosis += (
            "\nno machine would give this call a verdict as it stands, so the check fails. "
            "Pass strict=False to skip it"
        )
    strict = is_strict(outcome, strict)
    outcome.diagnosis = outcome.diagnosis.encode(errors="backslashreplace").decode()  # for xdist
    if outcome.verdict is not Verdict.PASSED:
        raise (CheckFailed if strict or outcome.verdict.fails() else CheckSkipped)(outcome)
    for note in dict.fromkeys(size.note for size in outcome.sizes if size.note):
        warnings.warn(note, WeakCheckWarning, stacklevel=3)
    return outcome


def check(
    fn: Callable[..., Any],
    *inputs: Any,
    expect: Callable[..., Any] | None = None,
    backward: bool | Gradients = False,
    gradcheck: bool | Gradients = False,
    strict: bool | None = None,
    **options: Any,
) -> Outcome:
    """Runs `fn` in a worker, at a control size and at each boundary, and checks every element.

    Without `expect`, rows along N are taken as independent, and `reference`, or else `fn` itself,
    on small slices is the oracle. `backward` checks the gradients of the large runs too, and
    `gradcheck` compares small ones with finite differences. The other keywords are those of
    `case_of`.

    Returns only if it passed. Otherwise raises `CheckFailed`, or `CheckSkipped` when this machine
    lacks something that another would have. With `strict=True` that fails too, and with
    `strict=False` every check without a verdict is skipped.
    """
    __tracebackhide__ = True
    case = case_of(fn, *inputs, expect=expect, **options)
    outcome = run_with_gradients(case, backward, gradcheck)
    RUN.on_check(
        case, outcome, is_strict(outcome, strict), lambda: reproduction(case, backward, outcome)
    )
    return passed_or_raised(outcome, strict)
