"""`lt.find_limit`."""

from __future__ import annotations  # so that `help` shows them as they are written

import os
from collections.abc import Callable, Sequence
from typing import Any

from largetensor.api.ending import passed_or_raised, tell_listeners
from largetensor.api.keywords import case_of, explains_keywords
from largetensor.api.progress import showing_progress
from largetensor.engine.gradient_options import Gradients
from largetensor.engine.limit_search import search_limit
from largetensor.model.outcome import Outcome
from largetensor.model.symbols import Under


class Limit(int):
    """The smallest N that fails.

    Attributes:
        meaning: The boundary that it meets, in words.
        outcome: The failure at that N. Its `sizes` have every run of the search.
    """

    meaning: str
    outcome: Outcome


@explains_keywords()
def find_limit(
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
    strict: bool | None = None,
) -> Limit | None:
    """Finds the smallest N at which a kernel fails. It takes the arguments of `lt.check`.

    >>> import numpy as np
    >>> import largetensor as lt
    >>> def wrapping_copy(x):
    ...     return x[np.arange(x.size).astype("uint16")]
    >>> x = lt.virtual((lt.N,), "int8")
    >>> limit = lt.find_limit(wrapping_copy, x, expect=lambda x: x, boundaries=[2**16])
    >>> limit
    65537
    >>> limit.meaning
    'fails from 2^16 + 1 elements of input 0'

    Returns:
        The limit, or None if nothing fails up to the largest size that `lt.check` would run.

    Raises:
        CheckFailed: The call fails at the small control size too, so it has no limit.
        CheckSkipped: This machine cannot run a size that the search needs.
        UsageError: The arguments are at fault, whatever the kernel does.
    """
    __tracebackhide__ = True
    case = case_of(
        fn,
        *inputs,
        expect=expect,
        reference=reference,
        combine=combine,
        halo=halo,
        verify=verify,
        raises=raises,
        mutates=mutates,
        scratch=scratch,
        kwargs=kwargs,
        boundaries=boundaries,
        n=n,
        backward=backward,
        gradcheck=gradcheck,
        backend=backend,
        device=device,
        tier=tier,
        rtol=rtol,
        atol=atol,
        budget=budget,
        max_memory=max_memory,
        timeout=timeout,
        dump=dump,
        seed=seed,
    )
    with showing_progress():
        outcome = search_limit(case)
    tell_listeners(case, outcome, strict)
    if outcome.limit is None:
        passed_or_raised(outcome, strict)
        return None
    limit = Limit(outcome.limit)
    limit.meaning, limit.outcome = outcome.limit_meaning, outcome
    return limit
