"""Updates in place, as NumPy and its imitators write them. Each returns the array it changed."""

from typing import Any

from largetensor.backends.operators import Table


def assign(x: Any, key: Any, values: Any) -> Any:
    x[key] = values
    return x


def in_place(xp: Any, name: str) -> Any:
    def update(x: Any, *arguments: Any, **options: Any) -> Any:
        getattr(xp, name)(x, *arguments, **options)
        return x

    return update


def _at(xp: Any, ufunc: str) -> Any:
    def update(x: Any, indices: Any, values: Any) -> Any:
        getattr(xp, ufunc).at(x, indices, values)
        return x

    return update


def _fill(x: Any, value: Any) -> Any:
    x.fill(value)
    return x


def updates_of(xp: Any) -> Table:
    return {
        "index_put": assign,
        "slice_assign": assign,
        "index_add": _at(xp, "add"),
        "index_reduce": _at(xp, "maximum"),
        "masked_scatter": in_place(xp, "place"),
        "masked_fill": in_place(xp, "putmask"),
        **{op: in_place(xp, op) for op in ("put", "put_along_axis", "fill_diagonal", "copyto")},
        "fill": _fill,
    }
