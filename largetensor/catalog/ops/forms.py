"""Turns a reference on small NumPy arrays into an entry with a closed form."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from largetensor.backends import get_backend
from largetensor.catalog.entry import FLOATS, Entry, Inputs, Trait
from largetensor.engine.case import several
from largetensor.model.dtypes import is_inexact, widest
from largetensor.model.laws import elementwise, window
from largetensor.model.nesting import leaves, replaced
from largetensor.model.patterns import Pattern
from largetensor.model.symbols import N
from largetensor.model.virtual import Virtual, derive, virtual

Reference = Callable[..., Any]
WIDTH = 1001
# One long axis alone, first or last, and a product of short ones.
GEOMETRIES = {"flat": (N,), "rows": (N, WIDTH), "wide": (3, N), "short_axes": (N, N, N)}


def in_numpy(op: str) -> Reference:
    return lambda *inputs, **options: getattr(get_backend("numpy").operators, op)(
        *inputs, **options
    )


def _is_inexact(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic) and is_inexact(value.dtype)


def precisely(reference: Reference, *inputs: Any, **options: Any) -> Any:
    """Computes in double precision, and rounds once to that of the first float input."""
    first = next(filter(_is_inexact, leaves(inputs)), None)
    if first is None:
        return reference(*inputs, **options)
    wide = replaced(inputs, lambda x: x.astype(widest(x.dtype)) if _is_inexact(x) else x)
    real = first.real.dtype

    def rounded(x: Any) -> Any:
        if not _is_inexact(x):
            return x
        return x.astype(np.result_type(real, np.complex64) if x.dtype.kind == "c" else real)

    return replaced(reference(*wide, **options), rounded)


def mapped(reference: Reference) -> Reference:
    """The closed form of an elementwise function."""
    return functools.partial(derive, elementwise.apply, functools.partial(precisely, reference))


def windowed(
    reference: Reference, axis: int | Sequence[int] = 0, halo: int = 0, stride: int = 1
) -> Reference:
    """The closed form of a function that treats every stretch along N alike. Each virtual input
    has N on `axis`, and the others are NumPy arrays."""

    def expect(*inputs: Any, **options: Any) -> tuple[Virtual, ...]:
        long = [leaf for leaf in leaves(inputs) if isinstance(leaf, Virtual)]

        def on_arrays(*arrays: Any) -> list[Any]:
            stand_ins = dict(zip(map(id, long), arrays, strict=True))
            short = replaced(inputs, lambda leaf: stand_ins.get(id(leaf), leaf))
            return several(precisely(reference, *short, **options))

        axes = [axis] * len(long) if isinstance(axis, int) else axis
        tensors = [each.tensor for each in long]
        return tuple(map(Virtual, window.windowed(on_arrays, tensors, axes, halo, stride)))

    return expect


def rows(
    op: str,
    inputs: Inputs,
    reference: Reference | None = None,
    /,
    *,
    variant: str = "rows",
    along: int | Sequence[int] = 0,
    **options: Any,
) -> Entry:
    """Rows along N are independent. The reference is by default NumPy's operator."""
    return Entry(op, variant, inputs, windowed(reference or in_numpy(op), along), options)


def within_rows(
    op: str, inputs: Inputs, reference: Reference | None = None, /, **how: Any
) -> Entry:
    """The same, for an operator that only moves data, and so has gradients."""
    return rows(op, inputs, reference, **how).but(Trait.GRADIENTS)


def smooth_rows(
    op: str, inputs: Inputs, reference: Reference | None = None, /, **how: Any
) -> Entry:
    """The same, for a differentiable function of floats."""
    return rows(op, inputs, reference, **how).of_floats(Trait.APPROXIMATES | Trait.GRADIENTS)


def own_rows(op: str, inputs: Inputs, /, **options: Any) -> Entry:
    """Rows whose values depend on a library's conventions, so that its small calls give them."""
    return Entry(op, "rows", inputs, None, options).of_floats()


def sliding(
    op: str,
    inputs: Inputs,
    reference: Reference | None = None,
    /,
    *,
    along: int = 0,
    halo: int = 8,
    every: int = 1,
    **options: Any,
) -> Entry:
    """The operator works along N itself."""
    expect = windowed(reference or in_numpy(op), along, halo, every)
    return Entry(op, "long_axis", inputs, expect, options)


Operand = Pattern | Callable[[Any, str], Any] | None  # or a function of the shape and the dtype


def _operand(how: Operand, shape: Any, dtype: str) -> Any:
    return how(shape, dtype) if callable(how) else virtual(shape, dtype, how)


def pointwise(
    op: str,
    *operands: Operand,
    reference: Reference | None = None,
    expect: Reference | None = None,
    dtypes: Sequence[str] = ("float16", *FLOATS),
    traits: Trait = Trait.NONE,
    **options: Any,
) -> list[Entry]:
    """An elementwise operator, in every geometry, and at first in its narrowest dtype."""
    dtype = next(name for name in ("int8", "float32", *dtypes) if name in dtypes)
    closed_form = expect or mapped(reference or in_numpy(op))
    shapes = {name: [shape] * len(operands) for name, shape in GEOMETRIES.items()}
    if len(operands) == 2 and Trait.BROADCASTS in traits:
        shapes |= {"broadcast_row": [(N, WIDTH), (WIDTH,)], "broadcast_both": [(N, 1), (1, N)]}

    def inputs(own: Sequence[Any]) -> Inputs:
        return lambda d: tuple(_operand(*pair, d) for pair in zip(operands, own, strict=True))

    def in_shape(shape: Any) -> Inputs:
        return inputs([shape] * len(operands))

    def entry(variant: str, own: Sequence[Any]) -> Entry:
        is_rowwise = variant in ("rows", "broadcast_row")
        kept = traits if is_rowwise else traits & ~Trait.GRADIENTS
        return Entry(
            op, variant, inputs(own), closed_form, options, dtype, dtypes, kept, in_shape=in_shape
        )

    return [entry(variant, own) for variant, own in shapes.items()]


def on_short_rows(entry: Entry) -> list[Entry]:
    """For these a library has other loops. All its elementwise operators share them, so few ask."""
    assert entry.in_shape
    shapes = {"one_column": (N, 1), "short_rows": (N, 2, 2, 2)}
    return [
        entry.but(Trait.FAR, variant=name, inputs=entry.in_shape(s)) for name, s in shapes.items()
    ]


def all_pointwise(ops: str, *operands: Operand, **how: Any) -> list[Entry]:
    """Several that are declared alike, with spaces between their names."""
    return [entry for op in ops.split() for entry in pointwise(op, *operands, **how)]
