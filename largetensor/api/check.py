"""`lt.check`."""

from __future__ import annotations  # so that `help` shows them as they are written

import os
from collections.abc import Callable, Sequence
from typing import Any

from largetensor.api.ending import passed_or_raised, tell_listeners
from largetensor.api.keywords import case_of, explains_keywords
from largetensor.api.progress import showing_progress
from largetensor.engine.gradient_options import Gradients
from largetensor.engine.pipeline import run_case
from largetensor.model.outcome import Outcome
from largetensor.model.symbols import Under


@explains_keywords()
def check(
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
) -> Outcome:
    """Runs a kernel on inputs past 2^31 and 2^32 elements, and checks every output element.

    `fn` is called in a worker process, first at a small control size and then around each
    boundary. Its outputs are what it returns, then its `mutates` and `lt.empty` arguments.

    >>> import numpy as np
    >>> import largetensor as lt
    >>> x = lt.virtual((lt.N, 8), "int8")
    >>> outcome = lt.check(np.negative, x, expect=lambda x: -x, boundaries=[2**16])
    >>> print(outcome.verdict)
    passed

    Leave `boundaries` out for the real sizes. Without `expect`, rows along N are taken as
    independent, and the kernel on small slices says what each should be:

    >>> def wrapping_copy(x):
    ...     return x.ravel()[np.arange(x.size).astype("uint16")].reshape(x.shape)
    >>> try:
    ...     lt.check(wrapping_copy, x, boundaries=[2**16])
    ... except lt.CheckFailed as failure:
    ...     print(failure.outcome.cause)
    reads wrap at 2^16 elements

    Args:
        fn: The kernel.
        *inputs: Its arguments. Virtual tensors and `lt.N` resolve wherever they stand, inside
            lists, tuples and dicts too. Everything else passes through.
        expect: `expect(*inputs)` gives a virtual tensor, an array or a scalar for each output,
            or None to leave one unchecked.
        reference: Without `expect`, the function to run on the slices in place of `fn`.
        combine: Without `expect`, how the kernel reduces over N: "sum", "mean", "min" or "max".
            Or "reversed", "cumsum", "picked" (a gather or a scatter), "position" or "flat position"
            (an argmax), or "unchecked". For several outputs a tuple, with None for those along N.
        halo: Without `expect`, how many neighbouring rows a row needs on either side.
        verify: `verify(outputs, inputs)` asserts a property of the backend's arrays.
        raises: The exception with which the kernel is meant to refuse a large size.
        mutates: The positions of the inputs that are outputs too.
        scratch: The positions of the inputs that may be left in any state.
        kwargs: Keyword arguments for `fn`.
        boundaries: The element counts to pass. Default: `[lt.under(2**31), 2**31, 2**32]`.
        n: Exact values of N, in place of the default boundaries.
        backward: Check the gradients of the large runs too. `lt.Gradients` says which.
        gradcheck: Compare the gradients of small runs with finite differences.
        backend: The library whose arrays `fn` takes: "numpy", "torch", "jax", "cupy" or another.
        device: "cpu", "cuda", "cuda:1" and so on, or "interpreter" for Triton without a GPU.
        tier: "mocked", "physical" for real memory, or "auto" for real memory only at the sizes
            that mocked memory cannot hold.
        rtol: Replaces the relative tolerance that the output's dtype has.
        atol: Replaces the absolute tolerance.
        budget: Real memory for a mocked run, beyond the imported library. Default: "512MiB".
        max_memory: The most real memory that a run may take, such as a physical one.
        timeout: Seconds for one call, apart from paging. Default: 300.
        dump: A folder for a failure's wrong values and its stand-alone script.
        seed: Changes the values of all inputs that have no seed of their own.
        strict: What to do without a verdict. By default the check is skipped if this machine lacks
            something, such as a GPU, and fails if no machine would do, as when the kernel outgrows
            its budget. True always fails, and False always skips.

    Returns:
        The outcome of a pass. Anything else raises.

    Raises:
        CheckFailed: It did not pass. The exception's `outcome` says why.
        CheckSkipped: This machine lacks something. pytest and unittest report a skip.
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
        outcome = run_case(case)
    tell_listeners(case, outcome, strict)
    return passed_or_raised(outcome, strict)
