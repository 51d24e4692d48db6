"""Chooses a case's sizes: a small control, and those around each boundary. Runs in the worker."""

from collections.abc import Sequence
from typing import NamedTuple

from largetensor.engine.case import Case
from largetensor.engine.oracle.expectation import Expectation
from largetensor.engine.planning.sizer import TOP_OF_LADDER, Sizer, aligned, ragged
from largetensor.engine.size import Size
from largetensor.model.outcome import SizeKind
from largetensor.model.symbols import Under


class Plan(NamedTuple):
    control: Size
    large: list[Size]  # in the order in which they run
    ladder: list[Size]  # small sizes, at which a hidden buffer shows how it grows
    pace: Size | None  # a small size, from which the time of the large ones is extrapolated

    @property
    def largest(self) -> Size:
        return max(self.large, key=lambda size: size.n)

    @property
    def top(self) -> Size:
        """The ragged size past the last boundary, or the last given N. The aligned size beside it
        may be a little larger."""
        return next(size for size in self.large if size.is_largest)


def _around(sizer: Sizer, boundary: int | Under, least: int) -> list[Size]:
    if isinstance(boundary, Under):
        return [sizer.under(boundary.elements, least)]
    ways = (sizer.ragged_past, sizer.aligned_past, sizer.at, sizer.at_in_bytes)
    found = (way(boundary, least) for way in ways)
    return [size for size in found if size]


def _shared(sizes: list[Size]) -> list[Size]:
    """Fewer sizes for a costly kernel: aligned past the last boundary, and at the first."""
    boundaries = [size.boundary for size in sizes if size.kind is SizeKind.RAGGED]

    def is_kept(size: Size) -> bool:
        if size.kind is SizeKind.ALIGNED:
            return size.boundary == max(boundaries)
        if size.kind is SizeKind.AT:
            return size.boundary == min(boundaries)
        return True

    return [size for size in sizes if is_kept(size)]


def plan_sizes(
    case: Case, more_sizes: Sequence[tuple[str, int]] = (), has_oracle: bool = True
) -> Plan:
    """`more_sizes` are labels and values of N, each of which is run ragged and aligned."""
    sizer = Sizer(case, None if has_oracle else Expectation())
    control = sizer.control()
    groups = [_around(sizer, boundary, control.n) for boundary in case.boundaries]
    groups += [[sizer.given(n)] for n in case.n]
    for label, n in more_sizes:
        whole = sizer.size(f"aligned {label}", aligned(n), SizeKind.ALIGNED)
        groups.append([sizer.size(label, ragged(n)), whole])
    groups.sort(key=lambda group: group[0].n)
    groups[-1][0] = top = groups[-1][0]._replace(is_largest=True)
    large = [size for group in groups for size in group]
    if case.shares_sizes:
        large = _shared(large)
    if case.has_one_size and not case.n:
        first = next((size for size in large if size.kind is SizeKind.RAGGED), top)
        large = [first._replace(is_largest=True)]
    if not case.settings.target.learns_from_small_runs:
        return Plan(control, large, [], None)
    ladder = sizer.ladder(control.n) if case.follows_hidden_buffers else []
    is_paced = case.is_paced and top.elements > 2 * TOP_OF_LADDER
    pace = sizer.ragged_past(TOP_OF_LADDER, control.n) if is_paced else None
    return Plan(control, large, ladder, pace)
