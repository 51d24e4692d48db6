"""Tries each array's domains at the example's own shapes. Runs in the worker."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from largetensor.growth.calling import Lab, Observed
from largetensor.growth.domain import ROWS, Domain, domains_of, widened
from largetensor.growth.recipe import Recipe
from largetensor.model.dtypes import is_inexact
from largetensor.model.errors import UsageError

# What a pattern that does not fit its dtype may raise, besides what the function does.
_MISFITS = (UsageError, ArithmeticError)


class Baseline(NamedTuple):
    """Of the example as it is."""

    is_finite: bool
    changed: list[int]
    has_floats: bool
    is_idle: bool


def _is_finite(observed: Observed) -> bool:
    return all(np.isfinite(each).all() for each in observed.outputs)


def run_example(lab: Lab) -> Baseline:
    observed = lab.observe(Recipe())
    has_floats = any(is_inexact(each.dtype) for each in observed.outputs)
    return Baseline(_is_finite(observed), observed.changed, has_floats, observed.is_idle)


def _takes(lab: Lab, baseline: Baseline, domains: Mapping[int, Domain]) -> Observed | None:
    """Outside its domain a function raises, or gives what is not finite."""
    try:
        observed = lab.observe(Recipe(domains=domains))
    except _MISFITS:
        return None
    return observed if _is_finite(observed) or not baseline.is_finite else None


def own_rows(lab: Lab) -> dict[int, Domain]:
    return dict.fromkeys(range(len(lab.example.arrays)), Domain(ROWS))


def choose_domains(lab: Lab, baseline: Baseline) -> dict[int, Domain]:
    choices = [domains_of(lab.example, i) for i in range(len(lab.example.arrays))]
    chosen = {i: each[0] for i, each in enumerate(choices)}
    if observed := _takes(lab, baseline, chosen):
        # As for `relu_` on positive values: where nothing is written, no lost write can show.
        wider = widened(lab.example, chosen)
        other = _takes(lab, baseline, wider) if observed.is_idle else None
        return wider if other and other.changed else chosen
    chosen = {}
    for i, own in enumerate(choices):
        taken = (each for each in own[:-1] if _takes(lab, baseline, {**chosen, i: each}))
        chosen[i] = next(taken, own[-1])
    return chosen
