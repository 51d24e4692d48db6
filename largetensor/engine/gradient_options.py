"""What `backward=` and `gradcheck=` take."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from largetensor.model.errors import UsageError
from largetensor.model.tolerance import require_tolerances

Key = int | str  # an input's position, or its name in `kwargs`
PerInput = float | Mapping[Key, float] | None


@dataclass(frozen=True, kw_only=True)
class Gradients:
    """Which gradients to check, and how. By default: those of all floats, through all floats.

    `step` is for `gradcheck`. `expect(*inputs, *cotangents)` is for `backward`, where rows are not
    independent, and gives the gradient of each chosen input in closed form.

    >>> import largetensor as lt
    >>> only_the_weight = lt.Gradients(inputs=[1], rtol={1: 1e-3})  # for `backward=`
    >>> only_the_weight.of_input("rtol", 1)
    0.001
    """

    inputs: Sequence[Key] | None = None
    outputs: Sequence[int] | None = None
    step: PerInput = None
    rtol: PerInput = None
    atol: PerInput = None
    expect: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        for name in ("inputs", "outputs"):
            chosen = getattr(self, name)
            if chosen is not None and not (isinstance(chosen, list | tuple | range) and chosen):
                raise UsageError(f"`{name}` must list at least one position, not {chosen!r}")
        for name in ("step", "rtol", "atol"):
            given = getattr(self, name)
            for value in given.values() if isinstance(given, Mapping) else [given]:
                require_tolerances(**{name: value})
                if name == "step" and value == 0:
                    raise UsageError("a step must be above zero")
        if self.expect is not None and not callable(self.expect):
            raise TypeError(f"expect must be a function, not {self.expect!r}")

    def of_input(self, name: str, key: Key) -> float | None:
        given = getattr(self, name)
        return given.get(key) if isinstance(given, Mapping) else given


def parse_gradients(keyword: str, given: Any, keys: Sequence[Key]) -> Gradients | None:
    """`keys` are the positions and names that the inputs have."""
    if not isinstance(given, bool | Gradients):
        raise UsageError(f"`{keyword}` takes True, False or lt.Gradients(...), not {given!r}")
    if isinstance(given, bool):
        return Gradients() if given else None
    if given.step is not None and keyword != "gradcheck":
        raise UsageError("`step` is for `gradcheck`, which takes finite differences")
    if given.expect and keyword != "backward":
        raise UsageError("a closed form of the gradients is for `backward`")
    tables = [each for each in (given.step, given.rtol, given.atol) if isinstance(each, Mapping)]
    for key in itertools.chain(given.inputs or (), *tables):
        if key not in keys:
            raise UsageError(f"`{keyword}` names input {key!r}, but the inputs are {keys}")
    return given
