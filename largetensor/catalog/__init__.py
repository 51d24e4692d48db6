"""The operators, one module for each family."""

from largetensor.catalog import coordinates, elementwise, gather, reductions, sequences, shape
from largetensor.catalog.entry import Entry

ENTRIES: tuple[Entry, ...] = tuple(
    entry
    for family in (coordinates, gather, elementwise, reductions, sequences, shape)
    for entry in family.ENTRIES
)

# The other names that NumPy and the array API standard have for an operator.
ALIASES = {
    "advanced_index": ("getitem",),
    "concat": ("concatenate",),
    "cumsum": ("cumulative_sum",),
    "diag": ("diagonal",),
    "index_put": ("setitem",),
    "max": ("amax",),
    "min": ("amin",),
    "pick": ("take_along_axis",),
    "transpose": ("permute_dims",),
}
