"""What a launcher's grids and buffers come to at any N. No program runs for it."""

import contextlib
import dataclasses
import functools
import math
import operator
from collections.abc import Iterator

import numpy as np

from largetensor.backends import triton
from largetensor.backends.triton.sampling import LARGEST_GRID, Sampling
from largetensor.engine.arguments import Arguments, Resolved, tensor_arguments
from largetensor.engine.case import Case, is_tensor
from largetensor.engine.planning.sizer import first_reaching, past
from largetensor.engine.size import Size
from largetensor.engine.worker.inside import small_call
from largetensor.model.errors import UsageError
from largetensor.model.nesting import replaced
from largetensor.model.quantities import format_count
from largetensor.model.sources import POISON
from largetensor.model.symbols import Under
from largetensor.model.tensor import Tensor
from largetensor.model.virtual import Virtual

_FARTHEST = 64  # times the largest N, up to which a buffer that lags behind is followed
_ORDINALS = ("first", "second", "third")


def _surveyed(case: Case, resolved: Resolved) -> Sampling:
    target = case.settings.target.on_mocked_memory()
    case = dataclasses.replace(case, settings=dataclasses.replace(case.settings, target=target))
    sampling = Sampling(refuses_grids=False)
    with small_call():
        arguments = Arguments(case, resolved, POISON)
        arguments.call(triton.sampled(case.fn, sampling), arguments.for_kernel())
    return sampling


def sizes_of_buffers(case: Case, control: Size, large: list[Size]) -> list[tuple[str, int]]:
    """Where the largest tensor that a kernel is given passes each boundary, if that is not where
    the call's own do. A fused loss makes its logits inside, and may work in chunks. And a grid may
    be refused before the call's smaller tensors get there."""
    top = max(large, key=lambda size: size.n)

    @functools.cache
    def surveyed(n: int) -> Sampling:
        if n > _FARTHEST * top.n:
            raise UsageError("it stays small")
        return _surveyed(case, case.resolved(n).arguments)

    def largest(n: int) -> int:
        return surveyed(n).largest_argument

    def is_launched(n: int) -> bool:
        return all(map(operator.le, surveyed(n).longest_grid, LARGEST_GRID))

    is_own = False
    with contextlib.suppress(UsageError, MemoryError):
        is_own = 0.99 * top.elements <= largest(top.n) <= 2 * top.elements
        if not largest(top.n) or (is_own and is_launched(top.n)):
            return []
    found, name = [], "its largest tensor" if is_own else "a hidden buffer"
    for boundary in (each for each in case.boundaries if not isinstance(each, Under)):
        with contextlib.suppress(UsageError, MemoryError):
            n = first_reaching(largest, past(boundary), control.n, slack=0.02)
            is_covered = any(n <= size.n <= 2 * n and is_launched(size.n) for size in large)
            if n > control.n and not is_covered and is_launched(n):
                found.append((f"with {name} past {format_count(boundary)}", n))
    return found


def _widened(resolved: Resolved, length: int) -> Resolved:
    def wider(leaf: object) -> object:
        if not (
            is_tensor(leaf) and isinstance(leaf, Virtual | np.ndarray) and length in leaf.shape
        ):
            return leaf
        shape = [2 * n if n == length else n for n in leaf.shape]
        return Virtual(Tensor.constant(shape, np.zeros((), leaf.dtype)))

    return replaced(resolved, wider)


def _free_axes(case: Case, n: int, grid_axis: int) -> Iterator[tuple[str, int]]:
    """The inputs' axes that can be doubled without lengthening the grid there, longest first.
    Those of one length go together."""
    resolved, larger = case.resolved(n).arguments, case.resolved(2 * n).arguments
    axes: dict[int, list[str]] = {}
    for own, other in zip(tensor_arguments(resolved), tensor_arguments(larger), strict=True):
        for axis, length in enumerate(own.value.shape):
            if length == other.value.shape[axis] and (own.value.shape != other.value.shape):
                axes.setdefault(length, []).append(f"axis {axis} of {own.name}")
    for length in sorted(axes, reverse=True):
        with contextlib.suppress(UsageError, MemoryError):
            grid = _surveyed(case, _widened(resolved, length)).longest_grid
            if grid[grid_axis] <= LARGEST_GRID[grid_axis]:
                yield " and ".join(axes[length]), length


def explain_grid(case: Case, size: Size, grid: tuple[int, ...]) -> tuple[str, str]:
    """The cause of a refusal, and how to reach the sizes behind it."""
    axis = next((i for i, n in enumerate(grid[:3]) if n > LARGEST_GRID[i]), None)
    if axis is None:
        return "", ""
    cause = f"the grid's {_ORDINALS[axis]} axis is past {LARGEST_GRID[axis]:,}"

    @functools.cache
    def length(n: int) -> int:
        return _surveyed(case, case.resolved(n).arguments).longest_grid[axis]

    if "refused from" not in case.learnt:
        try:
            low = max(2, size.n * LARGEST_GRID[axis] // grid[axis] // 4)
            n = first_reaching(length, LARGEST_GRID[axis] + 1, low)
        except (UsageError, MemoryError):
            return cause, ""
        case.learnt["refused from"] = n, next(_free_axes(case, n - 1, axis), None)
    n, free = case.learnt["refused from"]
    lines = [f"a GPU refuses this launch from N = {n:,}"]
    if free:
        names, now = free
        wider = now * 2 ** math.ceil(math.log2(size.n / (n - 1)))
        lines.append(
            f"to reach this size behind that limit, widen {names} from {now:,} to {wider:,}"
        )
    else:
        lines.append("no other axis can be widened to reach this size behind that limit")
    return f"{cause} from N = {n:,}", "\n".join(lines)
