"""Compares every element of an array with a tensor.

A stretch is skipped only where the array and the expectation are both known to repeat.
"""

import ctypes
import math
import numbers
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from largetensor.backends.conversion import as_numpy
from largetensor.engine.poison import holds_only
from largetensor.engine.verify import tiles
from largetensor.engine.verify.damage import Damage, Worst
from largetensor.engine.verify.device_layout import DeviceLayout
from largetensor.engine.verify.float_ramps import is_float_ramp, unproven
from largetensor.engine.verify.layout import Layout
from largetensor.memory.cuda.arrays import DeviceArray
from largetensor.model.dtypes import Array, DType, is_float, is_inexact, is_integer, is_numeric
from largetensor.model.errors import UsageError
from largetensor.model.laws import move
from largetensor.model.quantities import format_count
from largetensor.model.ranges import contains, spread
from largetensor.model.runs import Nested, Run, runs
from largetensor.model.tensor import Tensor, ravel
from largetensor.model.tiling import tiling_of
from largetensor.model.tolerance import Arithmetic, Tolerance
from largetensor.model.virtual import Virtual

_LEAST_STEP = 2**14
_MOST_JUDGED = 2**18  # elements at once; each takes up to 100 bytes of temporaries
_LARGEST_FETCHED = 256  # elements from a GPU; a longer run is judged there
_SHOWN_RANGES = 3
# Past so many damaged elements, the rest are all counted, but only some of their errors measured.
_MOST_MEASURED, _SAMPLE_STEP = 2**22, 61
_memcmp = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)(
    ("memcmp", ctypes.PyDLL("msvcrt" if sys.platform == "win32" else None))
)


class Unlike(Exception):
    """The shapes or the types differ, so the elements were not compared."""


def _same_bytes(a: Array, b: Array) -> bool:
    """Of contiguous arrays. NumPy's own comparison also writes, and takes twice as long."""
    return a.nbytes == b.nbytes and _memcmp(a.ctypes.data, b.ctypes.data, a.nbytes) == 0


def _is_python_scalar(value: Any) -> bool:
    return isinstance(value, numbers.Number) and not isinstance(value, np.generic)


def _numeric(value: Any, what: str, error: type[Exception]) -> Array:
    try:
        array = np.asarray(as_numpy(value))
    except (TypeError, ValueError):
        array = np.empty((), object)
    if not is_numeric(array.dtype):
        raise error(f"{what} is a {type(value).__name__}, not a number or an array of numbers")
    return array


def _rounded_like(array: Array, value: Array) -> Array:
    """A scalar in the array's precision, unless it would overflow and so match an infinity."""
    dtype = np.result_type(array.dtype, np.complex64) if value.dtype.kind == "c" else array.dtype
    with np.errstate(all="ignore"):
        rounded = value.astype(dtype)
    return rounded if np.isfinite(rounded) == np.isfinite(value) else value


def _placement(array: Array) -> tuple[Any, ...]:
    strides = [s for s, length in zip(array.strides, array.shape, strict=True) if length > 1]
    return array.ctypes.data, array.shape, strides, array.dtype


def _operands(actual: Any, expected: Any, rules: "Rules") -> tuple[Array, Tensor]:
    """Of an array on a GPU, only its geometry."""
    array = actual.geometry if isinstance(actual, DeviceArray) else _numeric(actual, "it", Unlike)
    if _is_python_scalar(expected):
        value = _numeric(expected, "the expectation", UsageError)
        if is_inexact(array.dtype) and not is_integer(value.dtype):
            value = _rounded_like(array, value)
        return array, Tensor.constant(array.shape, value)
    if isinstance(expected, Virtual):
        tensor = expected.tensor
    else:
        wanted = _numeric(expected, "the expectation", UsageError)
        if array.size and _placement(wanted) == _placement(array):
            raise UsageError("the expectation is the very buffer that it checks, which cannot fail")
        tensor = Tensor.from_array(wanted)
    if array.shape != tensor.shape:
        raise Unlike(f"shape is {array.shape}, expected {tensor.shape}")
    # An index or a count is judged by its value, whatever type a library returns it in.
    is_real = is_integer(array.dtype) or is_float(array.dtype)
    is_index = rules.any_index_dtype and tensor.dtype in (np.int64, np.uint64) and is_real
    is_index |= rules.any_integer_dtype and is_integer(tensor.dtype) and is_real
    is_wider = is_integer(array.dtype) and array.itemsize > tensor.dtype.itemsize
    is_index |= rules.any_wider_integer and is_integer(tensor.dtype) and is_wider
    has_no_dtype = _is_python_scalar(actual) or isinstance(expected, list | tuple)
    is_approximate = (
        rules.between_implementations and is_float(array.dtype) and is_float(tensor.dtype)
    )
    if array.dtype.name != tensor.dtype.name and not (is_index or has_no_dtype or is_approximate):
        raise Unlike(f"dtype is {array.dtype}, expected {tensor.dtype}")
    return array, tensor


@dataclass(frozen=True)
class Rules:
    rtol: float | None = None
    atol: float | None = None
    blank: int | None = None  # the byte that unwritten memory holds
    any_index_dtype: bool = False
    # Where the expectation is itself approximate: the defaults, whatever float dtype it has.
    between_implementations: Tolerance | None = None
    arithmetic: Arithmetic = field(default_factory=Arithmetic)
    any_integer_dtype: bool = False
    any_wider_integer: bool = False
    finds_all_damage: bool = True  # or else it ends soon after the first


def tolerance_for(actual: DType, tensor: Tensor, expected: Any, rules: Rules) -> Tolerance:
    if given := rules.between_implementations:
        # Two dtypes compare at the looser one.
        looser = Tolerance.between_implementations(actual).fitted(tensor)
        default = (
            given
            if actual == tensor.dtype
            else Tolerance(max(given.rtol, looser.rtol), max(given.atol, looser.atol))
        )
    elif not _is_python_scalar(expected):
        default = Tolerance.of(tensor)
    else:
        default = Tolerance.for_values(actual).fitted(tensor)
        if isinstance(expected, numbers.Integral):  # a count: rounding never excuses another one
            default = Tolerance(min(default.rtol, 0.25 / max(1, abs(int(expected)))), default.atol)
    if not isinstance(expected, numbers.Integral):
        default = rules.arithmetic.allowing(default, tensor)
    return Tolerance(
        default.rtol if rules.rtol is None else rules.rtol,
        default.atol if rules.atol is None else rules.atol,
    )


def layout_of(array: Array | DeviceArray) -> Layout:
    return DeviceLayout(array) if isinstance(array, DeviceArray) else Layout(array)


class Comparison:
    """`only` has ranges of addresses, in order. With it, all other elements are left out."""

    def __init__(self, actual: Any, expected: Any, rules: Rules, only: Array | None = None) -> None:
        array, tensor = _operands(actual, expected, rules)
        self.shape, self.blank = tensor.shape, rules.blank
        self.tolerance = tolerance_for(array.dtype, tensor, expected, rules)
        self._arithmetic = rules.arithmetic
        self.layout = layout_of(actual if isinstance(actual, DeviceArray) else array)
        self.expected = self.layout.aligned(tensor)
        self._same_dtype = array.dtype == tensor.dtype
        self.damage = Damage()
        self._only, self._measured, self._is_worst_sampled = only, 0, False
        if only is not None:
            self._compare_within(only)
            return
        layout = self.layout
        if isinstance(layout, DeviceLayout) and (formula := layout.formula_of(self.expected)):
            for found in layout.damage(formula, self.expected, self.tolerance, self.blank):
                self.damage.add(found)
            # A GPU rounds a cosine otherwise than the host, so the host has the last word.
            if self._is_confirmed():
                return
            self.damage = Damage()
        for run in self._runs():
            self._compare(run, self.damage)
            if self.damage.count and not rules.finds_all_damage:
                return

    def _runs(self) -> Iterator[Run]:
        is_on_host = not isinstance(self.layout, DeviceLayout)
        if is_on_host and (tiling := tiling_of(self.expected)):
            yield from tiles.unproven_runs(self.layout, self.expected, tiling, self._agree)
            return
        # Between its ends, the expectation's own rounding is left to the tolerance.
        allows_rounding = self.tolerance.rtol >= Tolerance.for_values("float64").rtol
        if not (is_on_host and allows_rounding and is_float_ramp(self.layout, self.expected)):
            yield from runs(self.expected)
            return
        for start, stop in unproven(self.layout, self.expected):
            for run in runs(move.index(self.expected, slice(start, stop))):
                yield replace(run, offset=start + run.offset)

    def _agree(self, got: Array, wanted: Array) -> bool:
        return self._judge(got, wanted) is None

    def _is_confirmed(self) -> bool:
        edges = np.array(self.damage.edges, np.int64)
        return not self.accepts(self.layout.at(edges), self.expected.at_flat(edges)).any()

    def covers(self, offsets: Array) -> Array:
        """Which of these elements were compared."""
        if self._only is None:
            return np.ones(offsets.shape, bool)
        return contains(self._only, self.layout.addresses_of(offsets))

    def _compare_within(self, ranges: Array) -> None:
        for addresses in spread(ranges, self.layout.array.itemsize):
            offsets = self.layout.offsets_of(addresses)
            got, wanted = self.layout.at(offsets), self.expected.at_flat(offsets)
            if offsets.size and (found := self._judge(got, wanted, offsets)):
                self.damage.add(found)

    def _compare(self, run: Run, damage: Damage) -> None:
        if isinstance(self.layout, DeviceLayout) and run.length > _LARGEST_FETCHED:
            for found in self.layout.damage(run, self.expected, self.tolerance, self.blank):
                damage.add(found)
            return
        start = run.offset
        while start < run.end:
            stop, period, ramps = self.layout.repetition(start, run.end)
            ramps = ramps or run.step is not None
            if ramps and not (self._same_dtype and self.tolerance == Tolerance()):
                period = None
            # Two ramps that agree twice have the same step, and so agree for good.
            window = math.lcm(period or 0, run.period) * (2 if ramps else 1)
            if window and 3 * window <= stop - start:
                found = Damage()
                self._compare_all(run.clipped(start, start + window), found)
                damage.add(found)
                skipped = 0 if ramps and found.count else (stop - start) // window - 2
                damage.add(found, window, skipped, window)
                start += (1 + skipped) * window
            else:
                stop = min(run.end, max(stop, start + _LEAST_STEP))
            self._compare_all(run.clipped(start, stop), damage)
            start = stop

    def _compare_all(self, run: Run, damage: Damage) -> None:
        if isinstance(run.tile, Nested):
            for part in run.parts():
                self._compare(part, damage)
            return
        last_wanted, last_got, found = None, np.empty(0), None
        for offset, wanted in run.blocks():
            got = self.layout.read(offset, offset + wanted.size)
            if wanted is not last_wanted or not _same_bytes(got, last_got):
                found = self._judge_in_parts(got, wanted)
                if run.step is None and offset + wanted.size < run.end:
                    last_wanted, last_got = wanted, got.copy()
            if found:
                damage.add(found, offset)

    def accepts(self, got: Array, wanted: Array) -> Array:
        accepted = self.tolerance.accepts(
            got.view(np.uint8) != 0 if got.dtype == bool else got, wanted
        )
        if self.blank and (got.dtype == bool or is_inexact(got.dtype)):
            # Poison can read as True or as a NaN, and is still not an answer.
            accepted &= ~holds_only(got, self.blank) | holds_only(wanted, self.blank)
        return accepted

    def _judge_in_parts(self, got: Array, wanted: Array) -> Damage | None:
        if got.size <= _MOST_JUDGED:
            return self._judge(got, wanted)
        damage = Damage()
        for start in range(0, got.size, _MOST_JUDGED):
            part = slice(start, start + _MOST_JUDGED)
            if found := self._judge(got[part], wanted[part]):
                damage.add(found, start)
        return damage

    def _judge(self, got: Array, wanted: Array, offsets: Array | None = None) -> Damage | None:
        """The elements are consecutive from 0, unless `offsets` places them."""
        if self._same_dtype and _same_bytes(got, np.ascontiguousarray(wanted)):
            return None
        accepted = self.accepts(got, wanted)
        if accepted.all():
            return None
        damaged, blank = ~accepted, holds_only(got, self.blank)
        is_dense = offsets is None and np.count_nonzero(damaged) > got.size // _SAMPLE_STEP
        if is_dense and self._measured > _MOST_MEASURED:
            self._is_worst_sampled, first = True, damaged.argmax()
            places = first + _SAMPLE_STEP * np.flatnonzero(damaged[first::_SAMPLE_STEP])
            found = Damage.of_masks(damaged, blank, places)
        else:
            places = np.flatnonzero(damaged)
            found = Damage.of(places if offsets is None else offsets[places], blank[places])
            self._measured += places.size
        if (wrong := places[~blank[places]]).size:
            errors = self.tolerance.errors(got[wrong], wanted[wrong])
            found.worst = Worst.among(wrong if offsets is None else offsets[wrong], *errors)
        return found

    def _worst_line(self, worst: Worst) -> str:
        place = np.array([worst.offset])
        error = f"{worst.error:.16g}" if is_integer(self.expected.dtype) else f"{worst.error:.3g}"
        worst_error = "worst sampled error" if self._is_worst_sampled else "worst error"
        bound = "where none is allowed"
        if worst.bound:
            bound = f"{worst.ratio:.3g} times its bound of {worst.bound:.3g}"
        return (
            f"{worst_error} {error}, {bound}, at {self.layout.coordinates(worst.offset)}: "
            f"got {self.layout.at(place)[0]!s}, expected {self.expected.at_flat(place)[0]!s}"
        )

    def report(self) -> list[str]:
        """The first damaged element, the extent of the damage, and the worst of it."""
        first = np.array(self.damage.edges[:1])
        got, wanted = self.layout.at(first), self.expected.at_flat(first)
        coordinates = self.layout.coordinates(int(first[0]))
        offset = ravel(coordinates, self.shape)
        power = f" ({format_count(offset)})" if "^" in format_count(offset) else ""
        blank = " (never written)" if holds_only(got, self.blank)[0] else ""
        lines = [
            f"first wrong element at {coordinates}, flat offset {offset}{power}: "
            f"got {got[0]!s}{blank}, expected {wanted[0]!s}"
        ]
        order = " in memory order" if self.layout.is_reordered else ""
        for state, extent in (
            ("wrong", self.damage.wrong),
            ("never written", self.damage.unwritten),
        ):
            if extent.count:
                ranges = [f"[{start}, {stop})" for start, stop in extent.ranges]
                if len(ranges) > _SHOWN_RANGES:
                    ranges[_SHOWN_RANGES - 1 : -1] = ["..."]
                among = f"of {self.expected.size:,}" if self._only is None else "of the checked"
                lines.append(
                    f"{extent.count:,} {among} elements {state}, within flat "
                    f"offsets {', '.join(ranges)}{order}"
                )
        if self.damage.worst:
            lines.append(self._worst_line(self.damage.worst))
        if self.tolerance != Tolerance():
            lines.append(f"tolerance: rtol {self.tolerance.rtol:g}, atol {self.tolerance.atol:g}")
            if (used := self._arithmetic).narrows(self.expected.dtype):
                lines[-1] += f" (products on {used.device} are in {used.products})"
        return lines
