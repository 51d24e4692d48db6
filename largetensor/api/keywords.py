"""Turns the keywords of the public functions into a case."""

import functools
import inspect
import os
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

from largetensor.backends import get_backend
from largetensor.engine.case import Case
from largetensor.engine.gradient_options import Gradients, parse_gradients
from largetensor.engine.repro.dump import dump_folder
from largetensor.engine.run_defaults import RUN
from largetensor.engine.targets.choose import parse_settings
from largetensor.model.errors import UsageError, unknown_choice
from largetensor.model.outcome import CheckSkipped, Outcome, Verdict
from largetensor.model.switches import reason_to_skip
from largetensor.model.symbols import Under, under

DEFAULT_BOUNDARIES = (under(2**31), 2**31, 2**32)

Given = ParamSpec("Given")
Returned = TypeVar("Returned")


def explains_keywords(
    misplaced: Mapping[str, str] | None = None,
) -> Callable[[Callable[Given, Returned]], Callable[Given, Returned]]:
    """Says more about an unknown keyword than Python would. `misplaced` has reasons for some."""

    def decorate(function: Callable[Given, Returned]) -> Callable[Given, Returned]:
        parameters = inspect.signature(function).parameters
        keywords = [name for name, each in parameters.items() if each.kind is each.KEYWORD_ONLY]

        @functools.wraps(function)
        def explaining(*args: Given.args, **kwargs: Given.kwargs) -> Returned:
            __tracebackhide__ = True
            if unknown := kwargs.keys() - parameters.keys():
                name = min(unknown)
                if misplaced and name in misplaced:
                    raise UsageError(f"`{name}` {misplaced[name]}")
                choices = unknown_choice("keyword", name, keywords)
                raise TypeError(f"{choices}. Those for `fn` go in kwargs={{...}}")
            return function(*args, **kwargs)

        return explaining

    return decorate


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
    raises: type[BaseException] | tuple[type[BaseException], ...] | None = None,
    mutates: Sequence[int] = (),
    scratch: Sequence[int] = (),
    kwargs: dict[str, Any] | None = None,
    boundaries: Sequence[int | Under] | None = None,
    n: Sequence[int] | None = None,
    backward: bool | Gradients = False,
    gradcheck: bool | Gradients = False,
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
) -> Case:
    """Raises CheckSkipped if checks are switched off."""
    if reason := reason_to_skip():
        raise CheckSkipped(Outcome(Verdict.NOT_RUN, reason))
    if boundaries is None:
        boundaries = DEFAULT_BOUNDARIES if n is None else ()
    seed = RUN.seed if seed is None else seed
    max_memory = RUN.max_memory if max_memory is None else max_memory
    case = Case(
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
        boundaries=boundaries,
        n=() if n is None else n,
        # With `n`, the caller has chosen every size.
        follows_hidden_buffers=n is None,
        follows_threads=n is None,
        rtol=rtol,
        atol=atol,
        settings=parse_settings(backend, device, tier, budget, max_memory, timeout, seed),
        command=_calling_command(),
        dump=dump_folder(dump),
    )
    case.backward = parse_gradients("backward", backward, case.input_keys)
    case.gradcheck = parse_gradients("gradcheck", gradcheck, case.input_keys)
    if (case.backward or case.gradcheck) and not get_backend(case.settings.backend).has_gradients:
        keyword = "backward" if case.backward else "gradcheck"
        raise UsageError(
            f"the {case.settings.backend} backend computes no gradients, so `{keyword}` needs "
            "backend='torch' or backend='jax'"
        )
    return case
