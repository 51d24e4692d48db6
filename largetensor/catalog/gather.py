"""Reading and writing by index."""

from collections.abc import Callable
from typing import Any

import numpy as np

from largetensor.catalog.coordinates import COLUMNS, ROWS
from largetensor.catalog.entry import Entry
from largetensor.model import closed_forms as closed
from largetensor.model.patterns import integers
from largetensor.model.symbols import N, Size
from largetensor.model.virtual import Virtual, indices, virtual

PICK_ROWS, PICK_COLUMNS = 8960, 2**20

Inputs = Callable[[str], tuple[Any, ...]]


def _like(
    op: str, variant: str, inputs: Inputs, classic_n: int | None = None, **options: Any
) -> Entry:
    """An operator whose closed form has its name and its options."""
    return Entry(
        op,
        variant,
        inputs,
        lambda xp, *arguments: getattr(xp, op)(*arguments, **options),
        lambda *arguments: getattr(closed, op)(*arguments, **options),
        classic_n=classic_n,
    )


def _table(dtype: str) -> Virtual:
    return virtual((N, COLUMNS), dtype)


def _some(into: Size | int, count: int = 64) -> Virtual:
    return indices((count,), "int64", into=into)


def _around(length: Size) -> Any:
    """Indices before an axis, inside it and after it."""
    return closed.concat([_some(length) - length, _some(length), _some(length) + length])


def _take_or_refuse(xp: Any, x: Any, inside: Any, outside: Any) -> tuple[Any, Any]:
    """Also says which of the indices that are out of range it refused."""
    refused = np.zeros(len(outside), bool)
    for i in range(len(outside)):
        try:
            xp.take(x, outside[i : i + 1], axis=0, mode="raise")
        except IndexError:
            refused[i] = True
    return xp.take(x, inside, axis=0, mode="raise"), refused


def _wide(low: int, high: int) -> Inputs:
    return lambda dtype: (
        virtual((N, PICK_COLUMNS), dtype),
        virtual((N,), "int64", integers(low, high)),
    )


def _write(xp: Any, x: Any, where: Any, values: Any) -> None:
    x[where] = values


def _read(variant: str, inputs: Inputs) -> Entry:
    return Entry(
        "advanced_index", variant, inputs, lambda xp, x, key: x[key], lambda x, key: x[key]
    )


def _put(variant: str, inputs: Inputs) -> Entry:
    return Entry("index_put", variant, inputs, _write, Virtual.updated, mutates=[0])


def _points() -> tuple[Any, ...]:
    return divmod(_some(N * COLUMNS, 256), COLUMNS)


ENTRIES = [
    _like("take", "last_rows", lambda d: (_table(d), closed.arange(N - 10, N)), ROWS, axis=0),
    _like("take", "columns", lambda d: (_table(d), np.array([49, 0, 7])), ROWS, axis=1),
    _like("take", "flat", lambda d: (_table(d), _some(N * COLUMNS)), ROWS, axis=None),
    _like("take", "middle_axis", lambda d: (virtual((3, N, 7), d), _some(N)), axis=1),
    _like("take", "last_axis", lambda d: (virtual((3, N), d), _some(N)), axis=-1),
    _like("take", "long_axis", lambda d: (virtual((N,), d), _some(N)), axis=0),
    _like("take", "clip", lambda d: (_table(d), _around(N)), ROWS, axis=0, mode="clip"),
    _like("take", "wrap", lambda d: (_table(d), _around(N)), ROWS, axis=0, mode="wrap"),
    Entry(
        "take",
        "raise",
        # Cut to 32 bits, the last two would be in range.
        lambda d: (
            _table(d),
            _some(N) - N,
            closed.concat([closed.arange(N, N + 1), [2**32, -(2**32)]]),
        ),
        _take_or_refuse,
        lambda x, inside, outside: (x[inside], np.ones(len(outside), bool)),
        classic_n=ROWS,
    ),
    _like(
        "take",
        "huge_output",
        lambda d: (virtual((1001, COLUMNS), d), virtual((N,), "int64", integers(0, 1001))),
        ROWS,
        axis=0,
    ),
    _like("pick", "rows", _wide(0, PICK_COLUMNS), PICK_ROWS),
    _like("pick", "keepdims", _wide(0, PICK_COLUMNS), PICK_ROWS, keepdims=True),
    _like("pick", "clip", _wide(-PICK_COLUMNS, 2 * PICK_COLUMNS), PICK_ROWS, mode="clip"),
    _like("pick", "wrap", _wide(-PICK_COLUMNS, 2 * PICK_COLUMNS), PICK_ROWS, mode="wrap"),
    _like(
        "pick",
        "first_axis",
        lambda d: (
            virtual((N, PICK_COLUMNS), d),
            virtual((PICK_COLUMNS,), "int64", integers(0, N)),
        ),
        PICK_ROWS,
        axis=0,
    ),
    _like("diag", "main", lambda d: (virtual((N, N), d), 0)),
    _like("diag", "above", lambda d: (virtual((N, N), d), 3)),
    _like("diag", "last_rows", lambda d: (_table(d), 45 - N), ROWS),
    _like("diag", "last_columns", lambda d: (virtual((COLUMNS, N), d), N - 55), ROWS),
    _like("diag", "matrix_above", lambda d: (virtual((N,), d), 3)),
    _like("diag", "matrix_below", lambda d: (virtual((N,), d), -5)),
    _read("rows", lambda d: (_table(d), _some(N))),
    _read("points", lambda d: (_table(d), _points())),
    _read("long_axis", lambda d: (virtual((N,), d), _some(N))),
    _put("rows", lambda d: (_table(d), _some(N), virtual((64, COLUMNS), d))),
    _put("points", lambda d: (_table(d), _points(), virtual((256,), d))),
    _put("long_axis", lambda d: (virtual((N,), d), _some(N), virtual((64,), d))),
]
