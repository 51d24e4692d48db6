"""The cases of one operator in each profile.

The full profile changes one thing at a time, so that an operator meets each value that matters to
it without their product, and runs each change at the lowest boundary that can show its bug.
"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from largetensor.catalog.entry import HALVES, Entry, Trait
from largetensor.catalog.layouts import LAYOUTS
from largetensor.engine.case import is_tensor, several
from largetensor.model.faults import FLOAT32_INTEGERS
from largetensor.model.laws.elementwise import as_tensor
from largetensor.model.nesting import leaves, replaced
from largetensor.model.resolution import Resolution
from largetensor.model.sources import BOUNDARIES, poisoned
from largetensor.model.symbols import Under, under
from largetensor.model.tensor import Tensor
from largetensor.model.virtual import Virtual, derive, tensors_in

PROFILES = ("quick", "broad", "full")
SIGNED_LIMIT, UNSIGNED_LIMIT = BOUNDARIES
_SAMPLE_N = 1031


@dataclass(frozen=True)
class Variation:
    entry: Entry
    boundaries: tuple[int | Under, ...] = (SIGNED_LIMIT,)
    threads: int | None = None
    backward: bool = False
    gradcheck: bool = False
    shares_sizes: bool = False


def sample_tensors(entry: Entry, dtype: str, n: int = _SAMPLE_N) -> list[Any]:
    found = leaves(Resolution(entry.inputs(dtype), n, 0, ()).arguments)
    return [each for each in found if is_tensor(each)]


def _growing_rank(entry: Entry) -> int:
    """The most axes that an input has whose size follows N."""
    small, large = (sample_tensors(entry, entry.dtype, n) for n in (_SAMPLE_N, 2 * _SAMPLE_N))
    return max((a.ndim for a, b in zip(small, large, strict=True) if a.size < b.size), default=0)


def _varied(entry: Entry, name: str, **changes: Any) -> Entry:
    return dataclasses.replace(entry, variant=f"{entry.variant}+{name}", classic_n=None, **changes)


def _each_input(entry: Entry, change: Callable[[Any], Any]) -> Callable[[str], tuple[Any, ...]]:
    return lambda dtype: replaced(entry.inputs(dtype), change)


def _laid_out(entry: Entry, layout: str) -> Entry:
    def change(leaf: Any) -> Any:
        is_long = isinstance(leaf, Virtual) and leaf.pending
        return derive(LAYOUTS[layout], leaf) if is_long else leaf

    return _varied(entry, layout, inputs=_each_input(entry, change))


def _as_int32(tensor: Tensor) -> Tensor:
    if tensor.dtype != np.int64:
        return tensor
    return Tensor(tensor.axes, np.dtype(np.int32), tensor.at, tensor.traits)


def with_int32_indices(entry: Entry) -> Entry:
    def change(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray) and leaf.dtype == np.int64:
            return leaf.astype(np.int32)
        return derive(_as_int32, leaf) if isinstance(leaf, Virtual) else leaf

    return dataclasses.replace(entry, inputs=_each_input(entry, change))


def _into_buffer(entry: Entry) -> Entry:
    op, options, expect = entry.op, dict(entry.options), entry.expect
    assert expect

    def blank(*inputs: Any) -> Tensor:
        virtual = replaced(inputs, lambda leaf: Virtual(leaf) if isinstance(leaf, Tensor) else leaf)
        result = as_tensor(tensors_in(several(expect(*virtual, **options))[0]))
        return poisoned(result.shape, result.dtype)

    def call(xp: Any, *inputs: Any) -> None:
        getattr(xp, op)(*inputs[:-1], out=inputs[-1], **options)

    return _varied(
        entry,
        "out",
        inputs=lambda dtype: (*(given := entry.inputs(dtype)), derive(blank, *given)),
        expect=lambda *inputs, **given: expect(*inputs[:-1], **given),
        call=call,
    )


def _in_place(entry: Entry) -> Entry:
    op, options = entry.op, dict(entry.options)

    def call(xp: Any, *inputs: Any) -> None:
        getattr(xp, op)(*inputs, out=inputs[0], **options)

    return _varied(entry, "in_place", call=call, mutates=[0])


def _lower_limits(entry: Entry) -> Variation:
    """Where float32 indices, `(low + high) / 2`, `n + block - 1` and byte offsets fail."""
    in_bytes = {limit // np.dtype(entry.dtype).itemsize for limit in BOUNDARIES}
    counts = sorted({FLOAT32_INTEGERS, 2**30, *in_bytes} - {*BOUNDARIES})
    return Variation(_varied(entry, "limits"), (*counts, under(SIGNED_LIMIT)))


def _top(entry: Entry) -> int:
    return SIGNED_LIMIT if Trait.SLOW in entry.traits else UNSIGNED_LIMIT


def _having(entries: Sequence[Entry], trait: Trait) -> list[Entry]:
    return [entry for entry in entries if trait in entry.traits]


def _layouts(entries: Sequence[Entry]) -> Iterator[Entry]:
    usable = [entry for entry in entries if not entry.physical_only]
    matrix = next((entry for entry in usable if _growing_rank(entry) > 1), None)
    if matrix:
        yield _laid_out(matrix, "transposed")
    if viewed := matrix or next(filter(_growing_rank, usable), None):
        yield from (_laid_out(viewed, name) for name in ("strided", "reversed", "wide_parent"))
    for entry in _having(usable, Trait.BROADCASTS):
        if _growing_rank(entry) > 1:
            yield _laid_out(entry, "broadcast")
            break


def _full(entries: Sequence[Entry]) -> Iterator[Variation]:
    main = entries[0]
    for entry in entries:
        goes_far = entry is main or entry.traits & (Trait.QUICK | Trait.FAR)
        yield Variation(
            entry, tuple(sorted({SIGNED_LIMIT, _top(entry)} if goes_far else {SIGNED_LIMIT}))
        )
    long = next((each for each in entries if each.variant in ("flat", "long_axis")), main)
    yield _lower_limits(long)
    for dtype in ("int8", "float32"):
        if dtype != main.dtype and dtype in main.dtypes:
            yield Variation(dataclasses.replace(main, dtype=dtype))
    yield from map(Variation, _layouts(entries))
    yield from (Variation(_into_buffer(entry)) for entry in _having(entries, Trait.OUT)[:1])
    yield from (Variation(_in_place(entry)) for entry in _having(entries, Trait.IN_PLACE)[:1])
    for entry in _having(entries, Trait.INDEXED)[:1]:
        yield Variation(_varied(with_int32_indices(entry), "int32_indices"))
    yield Variation(_varied(main, "one_thread"), threads=1)
    for entry in (e for e in _having(entries, Trait.GRADIENTS) if "float32" in e.dtypes):
        yield Variation(_varied(entry, "gradients", dtype="float32"), backward=True, gradcheck=True)


def _of_plain_entries(entries: Sequence[Entry], profile: str) -> list[Variation]:
    if profile == "quick":
        return [
            Variation(entry, BOUNDARIES, shares_sizes=Trait.HEAVY in entry.traits)
            for entry in _having(entries, Trait.QUICK)
        ]
    if profile == "broad":
        return [Variation(entries[0], (_top(entries[0]),))]
    return list(_full(entries))


def _of_float_ramps(ramps: Sequence[Entry], profile: str, on_gpu: bool) -> list[Variation]:
    boundaries = (FLOAT32_INTEGERS, *BOUNDARIES) if on_gpu else (FLOAT32_INTEGERS,)
    chosen = _having(ramps, Trait.QUICK) if profile == "quick" else ramps
    return [Variation(entry, boundaries) for entry in chosen]


def _in_both_halves(forms: Sequence[Entry]) -> list[Entry]:
    """Each in its own dtype, and for either half precision, the first that can take it."""
    found = list(forms)
    for dtype in HALVES:
        first = next((form for form in forms if dtype in form.dtypes), None)
        if first and first.dtype != dtype:
            found.append(dataclasses.replace(first, dtype=dtype))
    return found


def _of_model_forms(forms: Sequence[Entry], profile: str, on_gpu: bool) -> list[Variation]:
    if profile == "full":
        chosen = _in_both_halves(forms)
    elif profile == "broad" and on_gpu:
        chosen = list(forms[:1])
    else:
        chosen = []
    return [Variation(form, BOUNDARIES, backward=Trait.GRADIENTS in form.traits) for form in chosen]


def variations(entries: Sequence[Entry], profile: str, on_gpu: bool = False) -> list[Variation]:
    plain = [entry for entry in entries if not entry.traits & (Trait.MODEL | Trait.FLOAT_RAMP)]
    return [
        *(_of_plain_entries(plain, profile) if plain else ()),
        *_of_float_ramps(_having(entries, Trait.FLOAT_RAMP), profile, on_gpu),
        *_of_model_forms(_having(entries, Trait.MODEL), profile, on_gpu),
    ]
