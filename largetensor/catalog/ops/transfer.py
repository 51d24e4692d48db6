"""Casts, copies, files, and arrays that pass between libraries."""

import shutil
import tempfile
from typing import Any

import numpy as np

from largetensor.catalog.entry import ORDERED, REALS, Entry, Inputs, Trait
from largetensor.catalog.ops.forms import WIDTH
from largetensor.catalog.ops.values import filled, followed, one
from largetensor.memory.spill import spill_folder
from largetensor.model.errors import NoRoom
from largetensor.model.patterns import integers
from largetensor.model.quantities import format_bytes
from largetensor.model.symbols import N, derived
from largetensor.model.virtual import Virtual, virtual

_LARGEST_FILE = 2**33  # elements


def _same(x: Virtual, *_: Any) -> Virtual:
    return x


def _cast(variant: str, source: Inputs, target: str, **fields: Any) -> Entry:
    return Entry(
        "astype", variant, followed(source, target), Virtual.astype, dtypes=REALS, **fields
    )


def _narrowing(target: str) -> Entry:
    source = one(N, WIDTH, pattern=integers(1, 100))
    return _cast(f"to_{target}", source, target, dtype="float32").but(dtypes=ORDERED)


def _with_folder(width: int) -> Inputs:
    """A temporary folder may be memory itself, and a full disk is not the library's fault."""

    def folder(dtype: str, n: int) -> str:
        need, found = min(n * width, _LARGEST_FILE) * np.dtype(dtype).itemsize, spill_folder()
        if not found or shutil.disk_usage(found).free < 2 * need:
            raise NoRoom(
                f"it needs a temporary folder on a disk with {format_bytes(2 * need)} free"
            )
        return str(found)

    shape = (N, width) if width > 1 else (N,)
    return lambda d: (virtual(shape, d), derived(lambda n: folder(d, n)))


def _through_file(xp: Any, x: Any, folder: str) -> Any:
    with tempfile.TemporaryFile(dir=folder) as file:
        xp.save(file, x)
        file.seek(0)
        return xp.load(file)


def _overlaps(xp: Any, x: Any, n: int, wrap: int) -> Any:
    """The second pair would overlap if offsets wrapped."""
    pairs = [(x[n - 4 :], x[n - 2 :]), (x[wrap : wrap + 2], x[:2])]
    return np.array([bool(xp.shares_memory(a, b)) for a, b in pairs])


ENTRIES = [
    _cast("to_float32", one(N), "float32", traits=Trait.QUICK),
    _narrowing("int8"),
    _narrowing("float16"),
    _cast("to_bool", one(N, pattern=integers(0, 2)), "bool"),
    Entry("copy", "flat", one(N), _same),
    Entry("copy", "rows", one(N, WIDTH), _same, traits=Trait.GRADIENTS | Trait.BROADCASTS),
    Entry(
        "copyto",
        "rows",
        lambda d: (filled((N, WIDTH), d, 0), virtual((N, WIDTH), d)),
        lambda _, x: x,
        scratch=[0],
    ),
    Entry("asarray", "flat", one(N), _same),
    *(Entry(op, "flat", one(N), _same) for op in ("from_dlpack", "to_dlpack")),
    Entry("save", "flat", _with_folder(1), _same, call=_through_file),
    Entry("load", "rows", _with_folder(WIDTH), _same, call=_through_file),
    Entry(
        "shares_memory",
        "flat",
        followed(one(N), N, derived(lambda n: 2 ** ((n - 2).bit_length() - 1))),
        lambda *_: np.array([True, False]),
        traits=Trait.SHAPE_ONLY,
        call=_overlaps,
    ),
]
