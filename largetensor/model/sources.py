"""Tensors that start from nothing: patterns, indices, formulas and output buffers."""

from __future__ import annotations

import functools
import itertools
import math
import numbers
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from largetensor.model.axis import Axis
from largetensor.model.distinct_indices import distinct_indices
from largetensor.model.dtypes import Array, DType, epsilon, is_inexact, is_integer, widest
from largetensor.model.errors import UsageError
from largetensor.model.flat_period import flattened
from largetensor.model.laws import move, patch
from largetensor.model.palette import (
    BEFORE_LAST,
    LAST,
    LEVELS,
    PLAIN,
    Palette,
    between,
    generator,
)
from largetensor.model.patterns import Constant, Mask, Pattern, ZeroSum
from largetensor.model.symbols import positive_integer
from largetensor.model.tensor import LARGEST_SIZE, Tensor, ravel, strides_of, unravel
from largetensor.model.traits import PlaceTrait, Traits, any_of

Shape = tuple[int, ...]
BOUNDARIES = (2**31, 2**32)
POISON = 0x7D  # a NaN in float16, and huge in every other dtype
FIRST_PERIOD = 29
_MOST_RANDOM_INDICES = 2**18
_WIDEST_ALIASED_ROW = 2**15


def period_for(shapes: Sequence[Shape]) -> int:
    """The smallest prime from 29 that divides no axis."""
    lengths = {length for shape in shapes for length in shape if length}
    return next(
        p
        for p in itertools.count(FIRST_PERIOD, 2)
        if all(p % factor for factor in range(3, p)) and all(length % p for length in lengths)
    )


@dataclass(frozen=True)
class Setting:
    """What a source knows of the case that it is part of."""

    period: int
    seed: int = 0
    boundaries: tuple[int, ...] = BOUNDARIES
    neighbours: tuple[tuple[Shape, DType], ...] = ()
    is_aliased: bool = False  # it must repeat in a few pages, as on a GPU

    def sides(self, shape: Shape, dtype: DType) -> Iterator[list[int]]:
        """Coordinates on both sides of each boundary, in elements and then in bytes."""
        for unit, boundary in itertools.product((1, dtype.itemsize), self.boundaries[::-1]):
            if 0 < boundary // unit < math.prod(shape):
                yield unravel(boundary // unit, shape)
                yield unravel(boundary // unit - 1, shape)


@functools.lru_cache(64)
def _palette(pattern: Pattern, dtype: DType, period: int, seed: int) -> Palette:
    """A check builds its inputs at dozens of sizes."""
    palette = pattern.palette(dtype, period, seed)
    for each in palette:
        each.flags.writeable = False
    return palette


def patterned(
    setting: Setting, shape: Shape, dtype: DType, pattern: Pattern | Constant | None
) -> Tensor:
    if isinstance(pattern, Constant):
        return Tensor.constant(shape, _exactly(pattern.value, dtype))
    pattern = pattern or (Mask(0.1) if dtype.kind == "b" else ZeroSum())
    period = setting.period
    palette = _palette(pattern, dtype, period, setting.seed)
    if not shape:
        return Tensor.from_array(palette.table[0, 0, 0])

    longest = int(np.argmax(shape))
    marks = [coords[longest] for coords in setting.sides(shape, dtype)]
    last_axis = max((d for d, length in enumerate(shape) if length > 1), default=None)
    tailed = [d for d, length in enumerate(shape) if length > period or d == last_axis]
    if isinstance(pattern, Mask):  # a tail in every row would change the share
        tailed = [longest] if shape[longest] > period else []
    residues = [stride % period for stride in strides_of(shape)]

    def function(*coords: Array) -> Array:
        level: Any = np.where(np.isin(coords[longest], marks), 1, 0)
        coordinates = list(coords)
        in_tail = is_flipped = np.zeros(1, bool)
        for d in tailed:
            from_end = shape[d] - 1 - coords[d]
            is_at_end, is_before_last = from_end < 2, from_end == 1
            level = level + np.where(is_at_end, 2 if d == longest else 1, 0)
            in_tail = in_tail | is_at_end
            is_flipped = is_flipped ^ is_before_last
            coordinates[d] = np.where(is_before_last, coords[d] + 1, coords[d])
        t = sum(c % period * r for c, r in zip(coordinates, residues, strict=True)) % period
        place = np.where(is_flipped, BEFORE_LAST, np.where(in_tail, LAST, 0))
        values = palette.table[np.minimum(level, LEVELS - 1), place, t]
        from_end = math.prod(shape) - 1 - ravel(coords, shape)
        ends = palette.ends[np.where(from_end == 0, 1, 0)]
        return np.where((from_end < 2) & in_tail, ends, values)

    axes = [
        Axis(length, period, [length - 2, length - 1, *(marks if d == longest else ())])
        for d, length in enumerate(shape)
    ]
    traits = _traits(shape, period, marks, tailed) if len(shape) > 2 else None
    tensor, row = Tensor(axes, dtype, function, traits), math.prod(shape[1:])
    aliases_well = longest == 0 and row & (row - 1) == 0 and row <= _WIDEST_ALIASED_ROW
    if setting.is_aliased and tensor.size and not aliases_well:
        sides = [ravel(coords, shape) for coords in setting.sides(shape, dtype)]
        return flattened(tensor, palette.table[0, PLAIN], sides)
    return tensor


def _traits(shape: Shape, period: int, marks: list[int], tailed: list[int]) -> Traits:
    """All that the function in `patterned` depends on."""
    longest, strides = int(np.argmax(shape)), strides_of(shape)

    def is_in_tail(d: int, index: Array) -> Array:
        return (index >= shape[d] - 2) & (d in tailed)

    def is_before_last(d: int, index: Array) -> Array:
        return (index == shape[d] - 2) & (d in tailed)

    def phase(d: int, index: Array) -> Array:
        return (index + is_before_last(d, index)) % period * (strides[d] % period)

    def level(d: int, index: Array) -> Array:
        if d == longest:
            return 2 * is_in_tail(d, index) + np.isin(index, marks)
        return is_in_tail(d, index)

    def from_end(d: int, index: Array) -> Array:
        return np.minimum((shape[d] - 1 - index) * strides[d], 2)

    def terms(term: Callable[[int, Array], Array]) -> dict[int, Callable[[Array], Array]]:
        return {d: functools.partial(term, d) for d in range(len(shape))}

    return (
        PlaceTrait(terms(phase), modulus=period),
        PlaceTrait(terms(level), cap=LEVELS - 1),
        any_of(terms(is_in_tail)),
        PlaceTrait(terms(is_before_last), modulus=2),
        PlaceTrait(terms(from_end), cap=2),
    )


def _exactly(value: Any, dtype: DType) -> Array:
    try:
        with np.errstate(over="raise"):
            held = np.asarray(value).astype(
                dtype, casting="same_kind" if np.iscomplexobj(value) else "unsafe"
            )
        # ml_dtypes overflows in silence.
        fits = np.isfinite(held) == np.isfinite(complex(value)) if is_inexact(dtype) else False
        if fits or held.item() == value:
            return held
    except (ArithmeticError, TypeError):
        pass
    raise UsageError(f"constant({value!r}) does not fit {dtype}")


def _notable_indices(setting: Setting, into: int, count: int) -> list[int]:
    notable = [into - 1, 0]
    for shape, dtype in (((into,), np.dtype(np.int8)), *setting.neighbours):
        for d in (d for d, length in enumerate(shape) if length == into):
            sides = [coords[d] for coords in setting.sides(shape, dtype)]
            notable += sides + [index + 1 for index in sides[::2]]
    # Rows whose width is a power of two meet the boundaries at these.
    powers = [2**bits - side for bits in range(into.bit_length(), 0, -1) for side in (0, 1)]
    notable += powers[: max(0, count // 2 - len(notable))]
    return [index for index in dict.fromkeys(notable) if index < into][:count]


def indices(setting: Setting, shape: Shape, dtype: DType, into: int) -> Tensor:
    count, into = math.prod(shape), positive_integer(into, "into")
    if not is_integer(dtype):
        raise UsageError(f"indices need an integer dtype, not {dtype}")
    if into - 1 > np.iinfo(dtype).max or into > 2**63:
        raise UsageError(f"{dtype} cannot hold the last index of an axis of length {into:,}")
    if count > into:
        raise UsageError(f"an axis of length {into:,} does not have {count:,} distinct indices")
    rng, notable = generator(setting.seed, "indices"), _notable_indices(setting, into, count)
    if count <= _MOST_RANDOM_INDICES:
        chosen = distinct_indices(count, into, notable, rng)
        return Tensor.from_array(chosen.astype(dtype).reshape(shape))

    # Too many to hold: one index from each stride, and the notable ones in place of their own.
    stride, period = into // count, setting.period
    jitter = np.array([between(0, stride, rng) for _ in range(period)])
    ramp = Tensor(
        [Axis(count, period, ramps=True)], dtype, lambda i: i * stride + jitter[i % period]
    )
    places: dict[int, int] = {}
    for index in notable:
        place = min(index // stride, count - 1)
        while place in places:
            place = (place + 1) % count
        places[place] = index
    return move.leading_elements(patch.updated(ramp, list(places), list(places.values())), shape)


def _for_each_axis(name: str, given: Any, ndim: int) -> list[Any]:
    if given is None or np.isscalar(given):
        return [given] * ndim
    if len(given) != ndim:
        raise UsageError(f"{name} needs one entry for each of {ndim} axes, not {given!r}")
    return list(given)


def formula(
    setting: Setting,
    shape: Shape,
    dtype: DType,
    fn: Callable[..., Any],
    period: Any,
    breaks: Any,
    step: Any,
) -> Tensor:
    if (
        len(shape) == 1
        and breaks is not None
        and all(np.isscalar(b) for b in np.atleast_1d(breaks))
    ):
        breaks = [np.atleast_1d(breaks)]
    periods, steps = (
        _for_each_axis("period", period, len(shape)),
        _for_each_axis("step", step, len(shape)),
    )
    axes = []
    for d, edges in enumerate(_for_each_axis("breaks", breaks, len(shape))):
        if periods[d] is None and steps[d]:
            raise UsageError(f"a step for axis {d} needs a period: what adds {steps[d]}?")
        every = None if periods[d] is None else positive_integer(periods[d], "a period")
        edges = np.atleast_1d(() if edges is None else edges).astype(np.int64)
        edges = np.where(edges < 0, edges + shape[d], edges)
        # A break may be one odd element or the start of something new, so it counts as both.
        axes.append(Axis(shape[d], every, edges, edges, ramps=bool(steps[d])))

    def function(*coords: Array) -> Array:
        spread = [np.broadcast_to(c, np.broadcast(*coords).shape) for c in coords]
        return np.asarray(fn(*spread))

    whole = Tensor([Axis(length) for length in shape], dtype, function)
    for d, axis in enumerate(axes):
        if not axis.dense and whole.size:
            _require_repeat(setting, whole, d, axis, steps[d] or 0)
    tensor = Tensor(axes, dtype, function)
    tensor.formula = fn
    return tensor


def _require_repeat(setting: Setting, whole: Tensor, d: int, axis: Axis, step: Any) -> None:
    """A false declaration would judge a kernel by the wrong values, so it is spot-checked."""
    rng = np.random.default_rng(0)
    probes = [coords[d] for coords in setting.sides(whole.shape, whole.dtype)]
    ends = [end for stretch in axis.stretches() for end in (stretch.start, stretch.stop - 1)]
    here = np.array([*probes, *ends, *rng.integers(0, axis.length, 2048)])
    first = axis.members(axis.class_of(here))[0]
    coords = [rng.integers(0, length, len(here)) for length in whole.shape]
    got, origin = (whole.at(*coords[:d], each, *coords[d + 1 :]) for each in (here, first))
    turns = (here - first) // axis.period
    with np.errstate(all="ignore"):
        declared = origin + (turns * step).astype(whole.dtype) if step else origin
        if is_inexact(whole.dtype):
            slack = min(8 * epsilon(whole.dtype), 1 / 16)
            scale = float(np.abs(origin[np.isfinite(origin)]).max(initial=0))
            a, b = (each.astype(widest(whole.dtype)) for each in (got, declared))
            agrees = np.isclose(a, b, max(slack, 1e-6), max(slack, 1e-5) * scale, True)
        else:
            agrees = got == declared
    if not agrees.all():
        i = int(np.argmin(agrees))
        raise UsageError(
            f"the formula does not repeat as declared along axis {d}: index {first[i]} gives "
            f"{origin[i]}, so index {here[i]} should give {declared[i]}, but gives {got[i]}"
        )


def poisoned(shape: Sequence[int], dtype: DType, poison: int = POISON) -> Tensor:
    value = np.full(dtype.itemsize, poison, np.uint8).view(dtype).reshape(())
    tensor = Tensor.constant(shape, value)
    tensor.uninitialised = True
    return tensor


def empty(setting: Setting, shape: Shape, dtype: DType) -> Tensor:
    return poisoned(shape, dtype)


def checked_shape(shape: Any, symbolic: type | tuple[()] = ()) -> tuple[Any, ...]:
    lengths = tuple(shape) if isinstance(shape, Sequence | np.ndarray) else (shape,)
    for length in lengths:
        if isinstance(length, symbolic):
            continue
        if isinstance(length, bool) or not isinstance(length, numbers.Integral):
            raise UsageError(f"shape {shape!r} must hold whole numbers or lt.N, not {length!r}")
        if int(length) < 0:
            raise UsageError(f"shape {shape!r} has a negative length; each must be 0 or more")
    known = [int(length) for length in lengths if not isinstance(length, symbolic)]
    if math.prod(filter(None, known)) > LARGEST_SIZE or len(lengths) > 16:
        raise UsageError(f"shape {shape!r} is absurd: the limits are 2^62 elements and 16 axes")
    return tuple(length if isinstance(length, symbolic) else int(length) for length in lengths)
