"""The cases that an operator has in a profile, on the operator sets of one library."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from largetensor.backends import Backend, get_backend
from largetensor.catalog import built_in, operators
from largetensor.catalog.entry import Entry, Trait
from largetensor.catalog.profiles import Variation, sample_tensors, variations, with_int32_indices
from largetensor.engine.gradient_options import Gradients
from largetensor.model.dtypes import parse_dtype


class CaseName(NamedTuple):
    """The parts of a case's id."""

    op: str
    variant: str
    dtype: str
    backend: str

    def __str__(self) -> str:
        return "-".join(self)


@dataclass(frozen=True)
class CatalogCase:
    """One variation of an operator, in one dtype, on one backend. It has no seed or tier yet."""

    variation: Variation
    dtype: str
    backend: str
    why_unsupported: str = ""  # empty if it can run

    @property
    def entry(self) -> Entry:
        return self.variation.entry

    @property
    def gradients(self) -> Gradients | None:
        """Of the backward pass."""
        if not self.variation.backward:
            return None
        return Gradients(inputs=self.entry.differentiated, expect=self.entry.expect_gradients)

    @property
    def gradcheck(self) -> Gradients | None:
        return Gradients(inputs=self.entry.differentiated) if self.variation.gradcheck else None

    @property
    def name(self) -> CaseName:
        return CaseName(self.entry.op, self.entry.variant, self.dtype, self.backend)

    @property
    def id(self) -> str:
        return str(self.name)


def operator_sets(name: str) -> list[Backend]:
    """A library's name stands for all of its sets."""
    backend = get_backend(name)
    is_library = name.lower() == backend.library.lower()
    return list(map(get_backend, backend.operator_sets)) if is_library else [backend]


def _has_gradients(entry: Entry, backend: Backend) -> bool:
    if not backend.has_gradients or entry.op in backend.operators.without_gradients:
        return False
    return not (Trait.MODEL in entry.traits and entry.op in backend.operators.forward_forms)


def _case_on(variation: Variation, dtype: str, backend: Backend) -> CatalogCase:
    entry = variation.entry
    if not dtype:
        nearest = backend.nearest_dtype(entry.op, entry.dtype)
        dtype = nearest if nearest in entry.dtypes else entry.dtype
    # Another package's operator may bring its own kernel.
    if entry.op not in backend.operators and not (entry.call and entry.op not in built_in()):
        return CatalogCase(
            variation, dtype, backend.name, f"{backend.name} has no operator {entry.op}"
        )
    if absent := [name for name in entry.needs if name not in backend.operators]:
        return CatalogCase(variation, dtype, backend.name, f"{backend.name} has no {absent[0]}")
    if dtype not in entry.dtypes:
        return CatalogCase(
            variation, dtype, backend.name, f"this case takes {', '.join(entry.dtypes)}"
        )
    if dtype == "bfloat16" and not backend.operators.takes_bfloat16(entry.op):
        return CatalogCase(
            variation, dtype, backend.name, f"{backend.name} has no bfloat16 {entry.op}"
        )
    if not _has_gradients(entry, backend):
        if variation.gradcheck:
            reason = f"{backend.name} computes no gradient of it"
            return CatalogCase(variation, dtype, backend.name, reason)
        variation = dataclasses.replace(variation, backward=False)  # the forward pass still runs
    needed = {parse_dtype(dtype)}
    if not backend.holds(np.dtype("int64")):
        if Trait.INDEXED in entry.traits:
            variation = dataclasses.replace(variation, entry=with_int32_indices(entry))
            needed -= {np.dtype("int64")}
        needed |= {each.dtype for each in sample_tensors(variation.entry, dtype)}
    lacking = sorted(each.name for each in needed if not backend.holds(each))
    why_unsupported = f"{backend.name} has no dtype {lacking[0]}" if lacking else ""
    return CatalogCase(variation, dtype, backend.name, why_unsupported)


def cases_of(
    op: str, profile: str, sets: Sequence[Backend], dtypes: Sequence[str] = (), on_gpu: bool = False
) -> Iterator[CatalogCase]:
    """A case that no set can run is given once, with the reason."""
    seen = set()  # two variations may come to one dtype, and the first goes further
    for variation in variations(operators()[op], profile, on_gpu):
        if variation.gradcheck and not any(each.has_gradients for each in sets):
            continue
        for dtype in dtypes or [""]:
            found = [(backend, _case_on(variation, dtype, backend)) for backend in sets]
            able = [(backend, case) for backend, case in found if not case.why_unsupported]
            for i, (backend, case) in enumerate(able or found[:1]):
                # The same operators under other settings are a variation of their own.
                is_wanted = i == 0 or profile == "full" or not backend.required_settings
                if is_wanted and case.id not in seen:
                    seen.add(case.id)
                    yield case
