"""What is kept of a wrong tensor, in plain JSON types. Values are text, as JSON has no NaN."""

from typing import Any

import numpy as np

from largetensor.engine.verify.comparison import Comparison

_NEIGHBOURS = 4


def of_elements(name: str, compared: Comparison) -> dict[str, Any]:
    """The elements around the first wrong one, then the worst and the last."""
    damage, layout = compared.damage, compared.layout
    first, last = damage.edges[0], damage.edges[-1]
    around = range(
        max(0, first - _NEIGHBOURS), min(compared.expected.size, first + _NEIGHBOURS + 1)
    )
    offsets = np.array(sorted({*around, last, damage.worst.offset if damage.worst else last}))
    got, wanted = layout.at(offsets), compared.expected.at_flat(offsets)
    accepted = compared.accepts(got, wanted)
    return {
        "tensor": name,
        "shape": list(compared.shape),
        "rtol": float(compared.tolerance.rtol),
        "atol": float(compared.tolerance.atol),
        "elements": [
            {
                "at": [int(index) for index in layout.coordinates(int(offset))],
                "got": str(got[i].item()),
                "expected": str(wanted[i].item()),
                "wrong": not accepted[i],
            }
            for i, offset in enumerate(offsets)
        ],
    }


def of_type(name: str, got: Any, wanted: Any) -> dict[str, Any]:
    """For an output that has the wrong shape or dtype, so that no element was compared."""
    if not (hasattr(got, "dtype") and hasattr(wanted, "dtype")):
        return {}
    dtype = {"dtype": wanted.dtype.name} if got.shape == wanted.shape else {}
    return {"tensor": name, "shape": list(wanted.shape), **dtype}
