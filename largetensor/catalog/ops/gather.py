"""Reading by index."""

from typing import Any

import numpy as np

from largetensor.catalog.entry import Entry, Inputs, Trait
from largetensor.catalog.ops.coordinates import COLUMNS, ROWS
from largetensor.catalog.ops.forms import WIDTH, rows, sliding
from largetensor.catalog.ops.values import followed, labels, listed, one, points, small, some
from largetensor.model import closed_forms as closed
from largetensor.model.patterns import constant, integers, mask
from largetensor.model.symbols import N, SizeExpression, derived
from largetensor.model.virtual import Virtual, virtual

PICK_ROWS, PICK_COLUMNS = 8960, 2**20


def _like(
    op: str, variant: str, inputs: Inputs, classic_n: int | None = None, **options: Any
) -> Entry:
    """An operator whose closed form has its name and its options."""
    return Entry(op, variant, inputs, getattr(closed, op), options, classic_n=classic_n)


def _last_two(n: int) -> Any:
    return np.array([n - 2, n - 1])


def _table(dtype: str) -> Virtual:
    return virtual((N, COLUMNS), dtype)


def _around(length: SizeExpression) -> Any:
    """Indices before an axis, inside it and after it."""
    return closed.concat([some(length) - length, some(length), some(length) + length])


def _take_or_refuse(xp: Any, x: Any, inside: Any, outside: Any) -> tuple[Any, Any]:
    """Also says which of the indices that are out of range it refused."""
    refused = np.zeros(outside.shape[0], bool)
    for i in range(len(refused)):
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


def _read(variant: str, inputs: Inputs) -> Entry:
    return Entry("advanced_index", variant, inputs, lambda x, key: x[key])


_FOUNDING = [
    _like("take", "last_rows", lambda d: (_table(d), closed.arange(N - 10, N)), ROWS, axis=0),
    _like("take", "columns", lambda d: (_table(d), np.array([49, 0, 7])), ROWS, axis=1),
    _like("take", "flat", lambda d: (_table(d), some(N * COLUMNS)), ROWS, axis=None),
    _like("take", "middle_axis", lambda d: (virtual((3, N, 7), d), some(N)), axis=1),
    _like("take", "last_axis", lambda d: (virtual((3, N), d), some(N)), axis=-1),
    _like("take", "long_axis", lambda d: (virtual((N,), d), some(N)), axis=0),
    _like("take", "clip", lambda d: (_table(d), _around(N)), ROWS, axis=0, mode="clip"),
    _like("take", "wrap", lambda d: (_table(d), _around(N)), ROWS, axis=0, mode="wrap"),
    Entry(
        "take",
        "raise",
        # Cut to 32 bits, the last two would be in range.
        lambda d: (
            _table(d),
            some(N),
            closed.concat([closed.arange(N, N + 1), [2**32, -(2**32)]]),
        ),
        lambda x, inside, outside: (x[inside], np.ones(len(outside), bool)),
        call=_take_or_refuse,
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
    _read("rows", lambda d: (_table(d), some(N))),
    _read("points", lambda d: (_table(d), points(COLUMNS))),
    _read("long_axis", lambda d: (virtual((N,), d), some(N))),
    _read("from_the_end", lambda d: (virtual((N,), d), some(N) - N)),
]
# In these, no index passes 2^31.
_NARROW = ("last_rows", "columns", "middle_axis", "huge_output", "rows", "keepdims", "first_axis")


def _chosen(d: str) -> tuple[Any, ...]:
    return virtual((N,), "bool", mask(0.5)), virtual((N,), d)


def _selecting(op: str, inputs: Inputs, **options: Any) -> Entry:
    # Marks shift the output against the input by a few places.
    return sliding(op, inputs, halo=64, **options)


ENTRIES = [
    *(
        entry.but(Trait.QUICK | (Trait.INDEXED if entry.variant in _NARROW else Trait.NONE))
        for entry in _FOUNDING
    ),
    rows("take", lambda d: (small((20, 512), d), labels(20, N)), variant="small_table", axis=0).but(
        Trait.GRADIENTS | Trait.INDEXED | Trait.OUT
    ),
    _like("pick", "short_rows", lambda d: (virtual((N, 512), d), labels(512, N))).but(
        Trait.GRADIENTS
    ),
    _like("take", "long_inner_axis", lambda d: (virtual((1, N), d), some(N)), axis=1).but(
        Trait.FAR
    ),
    _like("pick", "long_axis", lambda d: (virtual((2, N), d), derived(_last_two))).but(Trait.FAR),
    _like("diag", "long_axis", lambda d: (virtual((1, N), d), N - 1)),
    _selecting("advanced_index", lambda d: _chosen(d)[::-1]).but(variant="mask"),
    Entry("diagonal", "last_rows", lambda d: (_table(d), 45 - N), closed.diag),
    Entry("diagonal", "main", lambda d: (virtual((N, N), d), 0), closed.diag),
    Entry(
        "gather_nd",
        "points",
        lambda d: (_table(d), closed.concat([each[None] for each in points(COLUMNS)])),
        lambda x, where: x[where[0], where[1]],
        traits=Trait.INDEXED,
    ),
    *(
        Entry("slice", variant, followed(one(*shape), key), lambda x, key: x[key])
        for variant, shape, key in (
            ("long_axis", (N,), (slice(3, N - 1, 1),)),
            ("every_other", (N,), (slice(1, N, 2),)),
            ("last_rows", (N, COLUMNS), (slice(N - 10, N, 1), slice(1, 49, 3))),
        )
    ),
    # A slice that is in no tuple may take a shorter way through the library.
    Entry(
        "slice", "tail", followed(one(N), slice(N - 10, N)), lambda x, key: x[key], traits=Trait.FAR
    ),
    Entry(
        "slice_like",
        "rows",
        lambda d: (virtual((N, WIDTH), d), virtual((N - 1, 9), d, constant(0))),
        lambda x, like: x[: like.shape[0], : like.shape[1]],
    ),
    rows(
        "choose",
        lambda d: (virtual((N,), "int8", integers(0, 2)), *listed(2, N)(d)),
        variant="flat",
    ),
    _selecting("extract", _chosen),
    _selecting("compress", _chosen, axis=0),
    rows("compress", lambda d: (np.arange(WIDTH) % 3 > 0, virtual((N, WIDTH), d)), axis=1),
    Entry(
        "delete",
        "long_axis",
        followed(one(N), N - 5),
        lambda x, i, axis: closed.concat([x[:i], x[i + 1 :]]),
        {"axis": 0},
    ),
    rows("delete", followed(one(N, WIDTH), 7), axis=1),
]
