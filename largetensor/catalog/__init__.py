"""The operators to check: the built-in families in `ops/`, and those that other packages add."""

import functools
import importlib
from collections.abc import Iterable, Iterator, Mapping
from importlib.metadata import entry_points

from largetensor.catalog.entry import Entry, Trait
from largetensor.model.errors import UsageError
from largetensor.model.tolerance import CONVOLUTION, MATMUL, PRODUCTS

__all__ = ["Entry", "Trait", "built_in", "families", "operators", "products_of"]

ENTRY_POINTS = "largetensor.operators"
_BUILT_IN = (
    *("coordinates", "gather", "scatter", "creation", "unary", "binary", "comparison", "mixed"),
    *("reductions", "statistics", "scans", "sorting", "search", "shape", "joining", "products"),
    *("factorisations", "fourier", "activations", "normalisation", "spatial", "layers"),
    *("random", "sparse", "transfer", "model_forms"),
)
_PRODUCTS = {
    **dict.fromkeys(("statistics", "products", "factorisations", "sparse"), (MATMUL,)),
    **dict.fromkeys(("spatial", "layers"), (MATMUL, CONVOLUTION)),
}


def _added() -> Iterator[tuple[str, Iterable[Entry]]]:
    for point in sorted(entry_points(group=ENTRY_POINTS)):
        source = f"the {ENTRY_POINTS} entry point {point.name} = {point.value}"
        try:
            entries = list(point.load())
        except Exception as error:
            raise UsageError(f"cannot load {source}: {type(error).__name__}: {error}") from error
        if not all(isinstance(entry, Entry) for entry in entries):
            raise UsageError(f"{source} must be a list of largetensor.catalog.Entry")
        yield point.name, entries


@functools.cache
def families() -> list[tuple[str, Iterable[Entry]]]:
    own = [(name, importlib.import_module(f"{__name__}.ops.{name}").ENTRIES) for name in _BUILT_IN]
    return [*own, *_added()]


@functools.cache
def built_in() -> frozenset[str]:
    return frozenset(entry.op for _, entries in families()[: len(_BUILT_IN)] for entry in entries)


def products_of(op: str) -> tuple[str, ...]:
    """What a library may compute it with, and so what TF32 may touch."""
    for family, entries in families()[: len(_BUILT_IN)]:
        if any(entry.op == op for entry in entries):
            return _PRODUCTS.get(family, ())
    return PRODUCTS


@functools.cache
def operators() -> Mapping[str, list[Entry]]:
    found: dict[str, list[Entry]] = {}
    for family, entries in families():
        for entry in entries:
            others = found.setdefault(entry.op, [])
            if any(other.variant == entry.variant for other in others):
                raise UsageError(f"{family} declares {entry.op}-{entry.variant} a second time")
            others.append(entry)
    return found
