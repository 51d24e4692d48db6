"""`lt.check_consistency`."""

from __future__ import annotations  # so that `help` shows them as they are written

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from largetensor.api.ending import passed_or_raised, tell_listeners
from largetensor.api.keywords import case_of, explains_keywords
from largetensor.api.progress import showing_progress
from largetensor.engine.case import Case
from largetensor.engine.consistency.compare import compare_variants
from largetensor.engine.consistency.variant import Variant
from largetensor.engine.gradient_options import Gradients, parse_gradients
from largetensor.engine.repro.reproduction import without_script
from largetensor.model.errors import UsageError
from largetensor.model.outcome import Outcome
from largetensor.model.symbols import N, Under
from largetensor.model.virtual import waits_for_n

AnyVariant = Variant | Callable[..., Any]

_ONLY_FOR_CHECK = dict.fromkeys(
    ("expect", "reference", "verify", "mutates"),
    "is for lt.check: variants are judged by what they return",
)


def _no_script(case: Case, outcome: Outcome) -> dict[str, str]:
    return without_script(case, outcome, "it compares several variants")


@explains_keywords(misplaced=_ONLY_FOR_CHECK)
def check_consistency(
    variants: Sequence[AnyVariant] | Mapping[str, AnyVariant],
    *inputs: Any,
    backward: bool | Gradients | None = None,
    save: str | os.PathLike[str] | None = None,
    against: str | os.PathLike[str] | None = None,
    backend: str = "numpy",
    device: str | None = None,
    combine: str | Sequence[str | None] | None = None,
    halo: int = 0,
    raises: type[BaseException] | tuple[type[BaseException], ...] | None = None,
    scratch: Sequence[int] = (),
    kwargs: dict[str, Any] | None = None,
    boundaries: Sequence[int | Under] | None = None,
    n: Sequence[int] | None = None,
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
    """Runs each variant of an operator on the same inputs, and compares it with the most precise.

    With `lt.N` in the inputs it runs around each boundary, as `lt.check` does. Without, whole
    results are compared, so any operator will do.

    >>> import numpy as np
    >>> import largetensor as lt
    >>> variants = [lt.Variant(np.tanh, dtype="float64"), lt.Variant(np.tanh, dtype="float16")]
    >>> outcome = lt.check_consistency(variants, lt.virtual((32, 8), "float32"))
    >>> print(outcome.verdict)
    passed

    Args:
        variants: Functions or `lt.Variant`s, in a list or by name.
        *inputs: The arguments that each gets.
        backward: By default, gradients are compared wherever variants have them. True or
            `lt.Gradients` requires some, and False leaves them out.
        save: Without `lt.N`, a file in which to keep the most precise result.
        against: Without `lt.N`, such a file to compare with.
        backend: The library of the variants that name none.
        device: The device of the variants that name none.

    The other keywords, what it returns and what it raises are those of `lt.check`. `combine`,
    `halo`, `raises`, `boundaries`, `n`, `tier` and `max_memory` need `lt.N` in an input.
    """
    __tracebackhide__ = True
    is_large = waits_for_n((inputs, kwargs))
    has_file = save is not None or against is not None
    if not is_large:
        is_given = {
            "boundaries": boundaries is not None,
            "combine": combine is not None,
            "halo": halo != 0,
            "max_memory": max_memory is not None,
            "n": n is not None,
            "raises": raises is not None,
            "tier": tier != "mocked",
        }
        for name in is_given:
            if is_given[name]:
                raise UsageError(f"`{name}` needs lt.N in an input")
        inputs = (*inputs, N)  # a case must have it
    elif has_file:
        raise UsageError("only a small result can be saved: give the shapes without lt.N")
    if has_file and seed is None:
        seed = 0  # a saved result outlives the seed of the run
    # It has NumPy's arrays, which each variant converts for itself.
    case = case_of(
        check_consistency,
        *inputs,
        combine=combine,
        halo=halo,
        raises=raises,
        scratch=scratch,
        kwargs=kwargs,
        boundaries=boundaries,
        n=n,
        tier=tier,
        rtol=rtol,
        atol=atol,
        budget=budget,
        max_memory=max_memory,
        timeout=timeout,
        dump=dump,
        seed=seed,
    )
    case.backward = parse_gradients(
        "backward", True if backward is None else backward, case.input_keys
    )
    with showing_progress():
        outcome = compare_variants(
            case,
            variants,
            backend=backend,
            device=device,
            is_large=is_large,
            requires_gradients=bool(backward),
            save=save,
            against=against,
        )
    tell_listeners(case, outcome, strict, _no_script)
    return passed_or_raised(outcome, strict)
