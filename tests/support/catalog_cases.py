"""The catalog's cases, for tests that run them in their own process."""

import zlib

import pytest

from largetensor.catalog import Trait, operators
from largetensor.catalog.cases import CatalogCase
from largetensor.catalog.profiles import Variation
from largetensor.catalog.selection import Selection
from largetensor.config.options import OPTIONS

ENTRIES = [entry for entries in operators().values() for entry in entries]
MODEL_FORMS = [entry for entry in ENTRIES if Trait.MODEL in entry.traits]


def selection(*names, **options):
    defaults = {name: settings.get("default") for name, settings in OPTIONS.items()}
    return Selection({**defaults, "op": list(names or ["negative"]), **options})


def case_of(entry, dtype=None, backend="numpy", tier="mocked", **options):
    choice = CatalogCase(Variation(entry), dtype or entry.dtype, backend)
    return selection(**options).engine_case(choice, tier)


def parameters(entries):
    """All but the quick ones and a twentieth of the others are left to ci/long."""

    def parameter(entry):
        name = f"{entry.op}-{entry.variant}"
        is_regular = Trait.QUICK in entry.traits or zlib.crc32(name.encode()) % 20 == 0
        return pytest.param(entry, id=name, marks=[] if is_regular else [pytest.mark.slow])

    return [parameter(entry) for entry in entries]
