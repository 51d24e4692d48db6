"""What the libraries' sparse matrices have in common."""

from typing import Any


def sorted_parts(xp: Any, matrix: Any) -> tuple[Any, ...]:
    """Of a CSR or CSC matrix. cuSPARSE leaves the entries of a row or column in any order."""
    lines = xp.searchsorted(matrix.indptr, xp.arange(len(matrix.indices)), side="right")
    order = xp.lexsort(xp.stack([matrix.indices, lines]))
    return matrix.indptr, matrix.indices[order], matrix.data[order]
