"""The variants of one check, from the most precise, and the inputs that each gets."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from largetensor.engine.adapter import NumpyAdapter
from largetensor.engine.case import name_of
from largetensor.engine.consistency.variant import Variant
from largetensor.engine.gradients.calls import Operand
from largetensor.engine.settings import Settings
from largetensor.engine.targets.choose import AUTO, choose_target
from largetensor.model.dtypes import DType, epsilon, is_float, is_integer, parse_dtype
from largetensor.model.errors import UsageError
from largetensor.model.laws import elementwise
from largetensor.model.nesting import replaced
from largetensor.model.symbols import Derived, derived
from largetensor.model.tensor import Tensor
from largetensor.model.virtual import Operation, Virtual


def _cast_floats(tensor: Tensor, dtype: DType) -> Tensor:
    is_cast = is_float(tensor.dtype) and tensor.dtype != dtype
    return elementwise.astype(tensor, dtype) if is_cast else tensor


def with_floats_as(dtype: DType | None, arguments: Any) -> Any:
    """One tensor passed twice stays one."""
    if dtype is None:
        return arguments
    made: dict[int, Any] = {}

    def cast(leaf: Any) -> Any:
        if isinstance(leaf, Derived):
            return derived(lambda n: with_floats_as(dtype, leaf.function(n)))
        if isinstance(leaf, Virtual):
            return Virtual(Operation(_cast_floats, (leaf, dtype), {}))
        return leaf.astype(dtype) if isinstance(leaf, np.ndarray) and is_float(leaf.dtype) else leaf

    return replaced(arguments, lambda leaf: made.setdefault(id(leaf), cast(leaf)))


def _as_coarse_as(precision: DType | None, widens: bool, value: Any) -> Any:
    """The engine takes its tolerance from the expectation's dtype."""
    if not isinstance(value, np.ndarray | np.generic):
        return value
    if precision is not None and is_float(value.dtype):
        return value.astype(max(value.dtype, precision, key=epsilon))
    is_narrow = is_integer(value.dtype) and value.itemsize < 8
    return value.astype(np.int64) if widens and is_narrow else value


class PreparedVariant(NamedTuple):
    name: str
    call: NumpyAdapter
    dtype: DType | None  # that its float inputs are cast to
    floats: dict[int, DType]  # what it then gets, by place

    @property
    def precision(self) -> DType | None:
        return max(self.floats.values(), key=epsilon, default=None)

    @property
    def has_gradients(self) -> bool:
        return self.call.backend.has_gradients

    def settings(self, shared: Settings) -> Settings:
        """On the host, any worker serves every library."""
        backend = self.call.backend
        target = choose_target(AUTO if shared.target.falls_back else shared.tier, backend.device)
        if not target.has_own_memory:
            return shared
        return dataclasses.replace(shared, backend=backend.name, target=target)

    def as_reference(self, other: "PreparedVariant", is_combined: bool) -> NumpyAdapter:
        """It takes the inputs as `other` got them, rounded, and computes in its own dtype. Integers
        that are combined must have room for the true total."""
        finish = functools.partial(_as_coarse_as, other.precision, is_combined)
        return dataclasses.replace(self.call, casts=self.floats, finish=finish)


def _described(variant: Variant) -> str:
    settings = [f"{k}={v}" for k, v in vars(variant).items() if k != "fn" and v not in (None, "")]
    return name_of(variant.fn) + (f"[{', '.join(settings)}]" if settings else "")


def by_precision(
    variants: Any, operands: Sequence[Operand], backend: str, device: str | None
) -> list[PreparedVariant]:
    """Among equally precise ones, the order is the caller's."""
    if not isinstance(variants, list | tuple | Mapping) or not variants:
        raise UsageError(f"variants must be a list or a dict of functions, not {variants!r}")
    prepared = []
    for key, given in variants.items() if isinstance(variants, Mapping) else enumerate(variants):
        variant = given if isinstance(given, Variant) else Variant(given)
        is_named = isinstance(variants, Mapping)
        name = str(key) if is_named else variant.name or f"{key}: {_described(variant)}"
        dtype = None if variant.dtype is None else parse_dtype(variant.dtype)
        floats = {
            o.place: o.dtype if dtype is None else dtype for o in operands if is_float(o.dtype)
        }
        prepared.append(PreparedVariant(name, variant.adapted(backend, device), dtype, floats))
    return sorted(prepared, key=lambda e: 0 if e.precision is None else epsilon(e.precision))
