"""How a grown call's time follows N. Runs in the worker."""

from typing import NamedTuple

from largetensor.growth.calling import Lab
from largetensor.growth.recipe import Recipe
from largetensor.model.errors import UsageError

_ENOUGH_ELEMENTS, _MOST_ELEMENTS = 2**17, 2**24
_ENOUGH_LENGTH = 2**13  # by which work on all pairs of rows outweighs that on each row
_ENOUGH_SECONDS, _MOST_SECONDS = 0.02, 0.25
_SLOW = 1e-7  # seconds an element. Leaving the cache slows only what is faster than this
# How much the time for an element rises while N becomes four times as large. A square gives 4.
_RISE_WITHOUT_ORACLE, _RISE = 1.8, 3.0
_REPEATS = 3


class _Rung(NamedTuple):
    n: int
    seconds: float
    elements: int

    @property
    def pace(self) -> float:
        return self.seconds / self.elements


class Pace(NamedTuple):
    seconds_per_element: float = 0.0
    why_super_linear: str = ""


def _rung(lab: Lab, recipe: Recipe, n: int, repeats: int = 2) -> _Rung:
    """The first call at a shape may compile."""
    return _Rung(n, *min(lab.seconds(recipe, n) for _ in range(repeats)))


def measure_pace(lab: Lab, recipe: Recipe, n: int) -> Pace:
    """`n` is one at which the call is known to work."""
    most = min(_MOST_ELEMENTS, lab.limit // 2)
    last = _rung(lab, recipe, n)
    while last.seconds < _MOST_SECONDS and 2 * last.elements <= most:
        is_long = recipe.has_oracle or last.n * recipe.ties.step >= _ENOUGH_LENGTH
        is_measured = last.elements >= _ENOUGH_ELEMENTS or last.seconds > _ENOUGH_SECONDS
        if is_measured and is_long and (last.pace < _SLOW or recipe.has_oracle):
            break
        is_quick = 8 * last.seconds < _ENOUGH_SECONDS and 4 * last.elements <= most
        try:
            last = _rung(lab, recipe, last.n * (4 if is_quick else 2) + 1)
        except UsageError:  # the large runs will say why
            break
    earlier_n = last.n // 4
    if last.pace < _SLOW or last.seconds < _ENOUGH_SECONDS / 4 or earlier_n < n // 2:
        return Pace(last.pace)
    rise = _RISE if recipe.has_oracle else _RISE_WITHOUT_ORACLE
    try:
        earlier = _rung(lab, recipe, earlier_n)
        if last.seconds > 4 * rise * earlier.seconds:  # so it is worth measuring with care
            last = min(last, _rung(lab, recipe, last.n, _REPEATS))
    except UsageError:
        return Pace(last.pace)
    if last.seconds <= 4 * rise * earlier.seconds:
        return Pace(last.pace)
    times = f"{last.seconds / max(earlier.seconds, 1e-9):.0f} times as long"
    length = f"{last.n * recipe.ties.step:,}"
    return Pace(last.pace, f"at a length of {length} it takes {times} as at a quarter of that")
