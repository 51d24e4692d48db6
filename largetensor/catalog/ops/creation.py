"""Operators that make an array from a size."""

from collections.abc import Callable
from typing import Any

import numpy as np

from largetensor.catalog.entry import Entry, Trait
from largetensor.catalog.ops.forms import WIDTH, Reference
from largetensor.catalog.ops.search import lower_triangle
from largetensor.catalog.ops.values import filled, followed, one
from largetensor.model import closed_forms as closed
from largetensor.model.symbols import N, derived
from largetensor.model.virtual import formula

NEVER_REPEATS = "its values never repeat, so mocked memory cannot shrink them"
_WHOLE = ("int64", "uint64", "float64")


def made(op: str, variant: str, sizes: tuple[Any, ...], expect: Reference, **fields: Any) -> Entry:
    """The dtype is its last input, and goes to the operator by keyword."""
    return Entry(
        op,
        variant,
        lambda dtype: (*sizes, dtype),
        expect,
        call=lambda xp, *inputs: getattr(xp, op)(*inputs[:-1], dtype=inputs[-1]),
        **fields,
    )


def _constant(op: str, value: int, *given: int) -> list[Entry]:
    return [
        *(
            made(op, variant, (shape, *given), lambda shape, *a: filled(shape, a[-1], value))
            for variant, shape in (("flat", (N,)), ("short_axes", (N, N, N)))
        ),
        Entry(
            f"{op}_like",
            "rows",
            followed(one(N, WIDTH), *given),
            lambda x, *_: filled(x.shape, x.dtype, value),
            traits=Trait.SHAPE_ONLY,
        ),
    ]


def _has_shape(outputs: tuple[Any, ...], inputs: tuple[Any, ...]) -> None:
    wanted = tuple(getattr(inputs[0], "shape", inputs[0]))
    assert tuple(outputs[0].shape) == wanted, f"shape is {outputs[0].shape}, expected {wanted}"


def curve(op: str, values: Callable[[Any, int], Any], count: Callable[[int], int] = int) -> Entry:
    """`op(n)`, in which every element differs."""
    return Entry(
        op,
        "flat",
        lambda _: (N,),
        lambda n: formula((count(n),), "float64", lambda i: values(i, n)),
        dtype="float64",
        dtypes=("float64",),
        traits=Trait.APPROXIMATES | Trait.SLOW,
        physical_only=NEVER_REPEATS,
    )


def _cosines(*weights: float) -> Callable[[Any, int], Any]:
    return lambda i, n: sum(w * np.cos(2 * np.pi * k * i / (n - 1)) for k, w in enumerate(weights))


def _coordinates(shape: tuple[int, int], dtype: str) -> Any:
    rows, columns = (closed.arange(0, length, dtype=dtype) for length in shape)
    return closed.concat([closed.broadcast_to(x, (1, *shape)) for x in (rows[:, None], columns)])


def _powers_of_ten(_: int, top: int, n: int, dtype: str) -> Any:
    return formula((n,), dtype, lambda i: 10 ** (top * i / (n - 1)))


def _float_ramp(entry: Entry, traits: Trait = Trait.ROUNDS) -> Entry:
    """A kernel that counts in float32 stalls at 2^24, which no wider dtype shows."""
    return entry.but(
        Trait.FLOAT_RAMP | traits, variant="float_ramp", dtype="float32", dtypes=("float32",)
    )


_ARANGE = made("arange", "flat", (3, N), lambda start, n, d: closed.arange(start, n, dtype=d))
_ARANGE_LIKE = Entry(
    "arange_like",
    "flat",
    one(N),
    lambda x: closed.arange(0, x.size, dtype=x.dtype),
    traits=Trait.SHAPE_ONLY,
)
_LOGSPACE = made("logspace", "flat", (0, 4, N), _powers_of_ten)

ENTRIES = [
    _ARANGE.but(Trait.QUICK, dtype="int64", dtypes=_WHOLE),
    _float_ramp(_ARANGE).but(Trait.QUICK),
    _ARANGE_LIKE.but(dtype="int64", dtypes=_WHOLE),
    _float_ramp(_ARANGE_LIKE),
    made(
        "linspace",
        "flat",
        (3, N + 2, N),  # a step of exactly 1
        lambda start, stop, _, dtype: closed.arange(start, stop + 1, dtype=dtype),
        dtype="float64",
        dtypes=("float64",),  # an integer would be cut off after rounding
        traits=Trait.QUICK | Trait.ROUNDS | Trait.HEAVY,
    ),
    _float_ramp(
        made(
            "linspace",
            "flat",
            (3.0, derived(lambda n: n + 2.0), N),  # a library may keep whole ends in int32
            lambda _, __, n, dtype: closed.arange(3, n + 3, dtype=dtype),
            traits=Trait.QUICK,
        )
    ),
    _LOGSPACE.of_floats().but(Trait.SLOW, physical_only=NEVER_REPEATS),
    _float_ramp(_LOGSPACE, Trait.APPROXIMATES),
    *_constant("zeros", 0),
    *_constant("ones", 1),
    *_constant("full", 1, 1),
    made("empty", "flat", ((N,),), lambda *_: (None,), verify=_has_shape),
    Entry(
        "empty_like",
        "rows",
        one(N, WIDTH),
        lambda _: (None,),
        traits=Trait.SHAPE_ONLY,
        verify=_has_shape,
    ),
    *(
        made(op, "square", (N,), lambda n, dtype: closed.diag(filled((n,), dtype, 1)))
        for op in ("eye", "identity")
    ),
    made(
        "tri",
        "tall",
        (N, 50, 50 - N),
        lambda n, columns, _, dtype: lower_triangle(n, columns, dtype),
    ),
    made("indices", "rows", ((N, WIDTH),), _coordinates, dtype="int64", dtypes=("int64",)),
    _float_ramp(
        Entry(
            "indices",
            "flat",
            lambda dtype: (N, dtype),
            lambda n, dtype: closed.arange(0, n, dtype=dtype),
            call=lambda xp, n, dtype: xp.indices((n,), dtype=dtype)[0],
        )
    ),
    curve("hanning", _cosines(0.5, -0.5)),
    curve("hamming", _cosines(0.54, -0.46)),
    curve("blackman", _cosines(0.42, -0.5, 0.08)),
    curve("bartlett", lambda i, n: 1 - np.abs(2 * i / (n - 1) - 1)),
]
