"""Reaches the values inside lists, tuples, dicts and slices."""

from collections.abc import Callable
from typing import Any


def replaced(value: Any, replace: Callable[[Any], Any]) -> Any:
    """`value` with `replace` applied to each leaf. Containers that nothing changes are kept."""
    if isinstance(value, slice):
        return slice(*replaced((value.start, value.stop, value.step), replace))
    if not isinstance(value, list | tuple | dict):
        return replace(value)
    old = list(value.values() if isinstance(value, dict) else value)
    new = [replaced(each, replace) for each in old]
    if all(a is b for a, b in zip(old, new, strict=True)):
        return value
    if isinstance(value, dict):
        changed = value.copy()
        changed.update(zip(value, new, strict=True))
        return changed
    return type(value)(*new) if hasattr(value, "_fields") else type(value)(new)


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []

    def collect(leaf: Any) -> Any:
        found.append(leaf)
        return leaf

    replaced(value, collect)
    return found
