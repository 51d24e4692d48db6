"""Operators that make, copy, rearrange, join or pad aligned rows."""

from typing import Any

from largetensor.catalog.entry import Entry, Inputs, Trait
from largetensor.catalog.ops import creation, transfer
from largetensor.catalog.ops.creation import made
from largetensor.catalog.ops.model_forms.form import (
    as_form,
    channels_last,
    exact,
    halved,
    without_bfloat16,
)
from largetensor.catalog.ops.model_forms.inputs import (
    IMAGES,
    MATRICES,
    MIDDLE,
    NARROW,
    ROWS,
    VOLUMES,
    WIDE,
    WIDE_WIDTH,
    Shape,
    last,
)
from largetensor.catalog.ops.shape import copied
from largetensor.catalog.ops.values import filled, followed, listed, one, two
from largetensor.model.symbols import N
from largetensor.model.virtual import virtual


def _reordered(op: str, name: str, inputs: Inputs, **options: Any) -> Entry:
    return copied(exact(op, name, inputs, **options))


def _pad(name: str, shape: Shape, stored: Shape, **options: Any) -> Entry:
    """One place around each image. The gradient of a corner is a sum of four cotangents or more."""
    widths = ((0, 0), (0, 0), *[(1, 1)] * (len(shape) - 2))
    form = exact("pad", name, followed(one(*stored), widths), **options)
    return without_bfloat16(form) if "mode" in options else form


def _pads(name: str, **options: Any) -> list[Entry]:
    return [
        _pad(f"{name}_images", IMAGES, IMAGES, **options),
        channels_last(_pad(f"{name}_images", IMAGES, last(IMAGES), **options)),
        _pad(f"{name}_volumes", VOLUMES, VOLUMES, **options),
    ]


def _two_columns(rows: int, columns: int, dtype: str) -> Any:
    return filled((rows, columns), dtype, 1).updated((0, 1), 0)


_MADE = [
    *(halved(creation.ENTRIES, op, "flat") for op in ("zeros", "ones", "full")),
    *(halved(creation.ENTRIES, op, "square") for op in ("eye", "identity")),
    *(
        halved(creation.ENTRIES, f"{op}_like", "rows", inputs=followed(one(*WIDE), *value))
        for op, value in (("zeros", ()), ("ones", ()), ("full", (1,)))
    ),
    # Past 2^32 elements its row numbers pass 2^31.
    as_form(made("tri", "", (N, 2), _two_columns), "two_columns", Trait.NONE),
]

_COPIED = [
    exact("copy", "wide", one(*WIDE)),
    halved(
        transfer.ENTRIES, "copyto", "rows", inputs=lambda d: (filled(WIDE, d, 0), virtual(WIDE, d))
    ),
    exact("astype", "to_float32", followed(one(*WIDE), "float32")),
    exact("astype", "from_float32", lambda d: (virtual(WIDE, "float16").astype("float32"), d)),
]

_REARRANGED = [
    *(_reordered("flip", name, one(*shape), axis=1) for name, shape in ROWS.items()),
    _reordered("fliplr", "wide", one(*WIDE)),
    *(exact("roll", name, followed(one(*shape), 8), axis=1) for name, shape in ROWS.items()),
    _reordered("permute_dims", "heads", followed(one(N, 8, 8, 64), (0, 2, 1, 3))),
    _reordered("permute_dims", "to_channels_last", followed(one(*IMAGES), (0, 2, 3, 1))),
    *(
        _reordered(op, "matrices", followed(one(*MATRICES), 2, 1))
        for op in ("swapaxes", "moveaxis", "rollaxis")
    ),
    _reordered("matrix_transpose", "matrices", one(*MATRICES)),
    _reordered("rot90", "matrices", followed(one(*MATRICES), 1, (1, 2))),
    *(exact(op, "matrices", one(*MATRICES)) for op in ("tril", "triu")),
    *(
        form
        for op in ("depth_to_space", "space_to_depth")
        for form in (
            exact(op, "images", followed(one(*IMAGES), 2)),
            channels_last(exact(op, "images", followed(one(*last(IMAGES)), 2))),
        )
    ),
]

_JOINED = [
    *(
        exact(op, name, listed(2, *shape), axis=1)
        for op in ("concat", "stack")
        for name, shape in ROWS.items()
    ),
    exact("append", "wide", two(*WIDE), axis=1),
    *(exact(op, "wide", listed(2, *WIDE)) for op in ("hstack", "column_stack")),
    exact("dstack", "matrices", listed(2, *MATRICES)),
    exact("split", "wide", followed(one(*WIDE), [WIDE_WIDTH // 2]), axis=1),
    exact("array_split", "wide", followed(one(*WIDE), 2), axis=1),
    exact("unstack", "middle_axis", one(N, 2, 2048), axis=1),
    exact("tile", "wide", followed(one(*WIDE), (1, 2))),
    exact("repeat", "middle_axis", followed(one(*MIDDLE), 2), axis=1),
    exact("repeat", "narrow", followed(one(*NARROW), 2), axis=1),
    *_pads("reflect", mode="reflect"),
    *_pads("replicate", mode="edge"),
    *_pads("constant", constant_values=1),
]

FORMS = [*_MADE, *_COPIED, *_REARRANGED, *_JOINED]
