"""Runs real kernels on tensors of any size, over mocked memory, and checks every element."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from largetensor.api.assert_matches import assert_matches
    from largetensor.api.check import check
    from largetensor.api.check_consistency import check_consistency
    from largetensor.api.check_example import check_example
    from largetensor.api.find_limit import Limit, find_limit
    from largetensor.backends.torch.pretend_gpu import pretend_gpu
    from largetensor.engine.consistency.variant import Variant
    from largetensor.engine.gradient_options import Gradients
    from largetensor.memory.mocked import mocked_memory
    from largetensor.model.errors import UsageError
    from largetensor.model.outcome import (
        CheckFailed,
        CheckSkipped,
        Outcome,
        Verdict,
        WeakCheckWarning,
    )
    from largetensor.model.patterns import constant, integers, mask, uniform
    from largetensor.model.symbols import N, derived, under
    from largetensor.model.virtual import Virtual, empty, formula, indices, virtual

# pytest imports this package in every suite, so NumPy waits until a name is used.
_HOMES = {
    "api.check": "check",
    "api.check_example": "check_example",
    "api.find_limit": "Limit find_limit",
    "api.check_consistency": "check_consistency",
    "engine.gradient_options": "Gradients",
    "api.assert_matches": "assert_matches",
    "engine.consistency.variant": "Variant",
    "backends.torch.pretend_gpu": "pretend_gpu",
    "memory.mocked": "mocked_memory",
    "model.errors": "UsageError",
    "model.outcome": "CheckFailed CheckSkipped Outcome Verdict WeakCheckWarning",
    "model.patterns": "constant integers mask uniform",
    "model.symbols": "N derived under",
    "model.virtual": "Virtual empty formula indices virtual",
}

__all__ = [
    "CheckFailed",
    "CheckSkipped",
    "Gradients",
    "Limit",
    "N",
    "Outcome",
    "UsageError",
    "Variant",
    "Verdict",
    "Virtual",
    "WeakCheckWarning",
    "assert_matches",
    "check",
    "check_consistency",
    "check_example",
    "constant",
    "derived",
    "empty",
    "find_limit",
    "formula",
    "indices",
    "integers",
    "mask",
    "mocked_memory",
    "pretend_gpu",
    "under",
    "uniform",
    "virtual",
]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names.split():
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__all__, "__version__"})
