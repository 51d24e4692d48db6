"""Whether the worker can get a decorated function by importing it."""

import pkgutil
import sys
from typing import Any

import cloudpickle


def by_import(decorated: Any, fn: Any) -> Any:
    """How to pickle it by its name, or None where its module must be pickled by value."""
    home, name = getattr(fn, "__module__", None), getattr(fn, "__name__", "")
    if home in (None, "__main__") or home in cloudpickle.list_registry_pickle_by_value():
        return None
    if getattr(sys.modules.get(str(home)), name, None) is not decorated:
        return None
    return pkgutil.resolve_name, (f"{home}:{name}",)
