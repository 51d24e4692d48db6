"""Discrete Fourier transforms."""

from typing import Any

import numpy as np

from largetensor.catalog.entry import COMPLEX, FLOATS, Entry, Trait
from largetensor.catalog.ops.creation import NEVER_REPEATS, curve
from largetensor.catalog.ops.forms import WIDTH, rows
from largetensor.catalog.ops.values import filled, one
from largetensor.model import closed_forms as closed
from largetensor.model.symbols import N
from largetensor.model.virtual import Virtual, formula

_OF_REALS = ("rfft", "ihfft", "rfftn")
_SPIKES = {1: 1, -3: 2, -1: 3}  # by place


def _typed(entry: Entry) -> Entry:
    dtypes = FLOATS if entry.op in _OF_REALS else COMPLEX
    return entry.but(Trait.APPROXIMATES, dtype=dtypes[0], dtypes=dtypes)


def _batched(op: str) -> Entry:
    width = 33 if op in ("irfft", "hfft", "irfftn") else 64
    if op.endswith("n"):
        return _typed(rows(op, one(N, 4, width), axes=(1, 2)))
    return _typed(rows(op, one(N, width), axis=1))


def _long(op: str) -> Entry:
    """Of a few spikes. Libraries are quick only on lengths with small factors."""
    is_inverse, is_halved = op in ("ifft", "ihfft"), op in _OF_REALS

    def expect(x: Virtual, axis: int) -> Any:
        (places,) = (each.dense() for each in closed.nonzero(x))
        n, heights = x.size, x.at(places)
        turn = (2j if is_inverse else -2j) * np.pi / n
        nearest = np.where(places > n // 2, places - n, places)
        scale = 1 / n if is_inverse else 1

        def value(k: Any) -> Any:
            return scale * sum(
                h * np.exp(turn * k * p) for h, p in zip(heights, nearest, strict=True)
            )

        return formula(
            (n // 2 + 1 if is_halved else n,), np.result_type(x.dtype, "complex64"), value
        )

    def inputs(d: str) -> tuple[Any, ...]:
        return (filled((N * 1024,), d, 0).updated(list(_SPIKES), list(_SPIKES.values())),)

    return _typed(
        Entry(
            op,
            "long_axis",
            inputs,
            expect,
            {"axis": 0},
            traits=Trait.SLOW,
            physical_only=NEVER_REPEATS,
        )
    )


def _shifts(op: str) -> list[Entry]:
    def expect(x: Virtual, axes: int) -> Any:
        middle = (x.size + (op == "fftshift")) // 2
        return closed.concat([x[middle:], x[:middle]])

    return [Entry(op, "long_axis", one(N), expect, {"axes": 0}), rows(op, one(N, WIDTH), axes=1)]


ENTRIES = [
    *map(_batched, ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")),
    *map(_batched, ("fftn", "ifftn", "rfftn", "irfftn")),
    *map(_long, ("fft", "ifft", "rfft", "ihfft")),
    *_shifts("fftshift"),
    *_shifts("ifftshift"),
    curve("fftfreq", lambda i, n: np.where(i <= (n - 1) // 2, i, i - n) / n),
    curve("rfftfreq", lambda i, n: i / n, lambda n: n // 2 + 1),
]
