"""The model forms: operators in the dtypes, widths and layouts that real models give them.

These choose other kernels than rows of 1,001 float32 values do. An operator's first form is the one
that the broad profile runs on a GPU, so a form that a library is known to fail stands first.
"""

from largetensor.catalog.ops.model_forms import (
    elementwise,
    indexing,
    layers,
    movement,
    normalisation,
    products,
    reductions,
    spatial,
)

_FAMILIES = (elementwise, reductions, normalisation, movement, indexing, products, layers, spatial)

ENTRIES = [form for family in _FAMILIES for form in family.FORMS]
