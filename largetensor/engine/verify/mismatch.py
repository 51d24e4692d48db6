"""What is kept of a wrong tensor, in plain JSON types. Values are text, as JSON has no NaN."""

from typing import Any, NamedTuple

import numpy as np

from largetensor.engine.arguments import KernelOutput
from largetensor.engine.verify.comparison import Comparison

_NEIGHBOURS = 4


class CheckedTensor(NamedTuple):
    """One of a call's tensors: a returned value, an argument, or the parent of one."""

    label: str  # for people
    returned: int | None = None  # its place among the returned values
    argument: str | None = None  # its name
    is_parent: bool = False

    @classmethod
    def of_output(cls, index: int, output: KernelOutput) -> "CheckedTensor":
        if output.argument:
            return cls(output.name, argument=output.argument.name)
        return cls(output.name, returned=index)

    @classmethod
    def of_argument(cls, name: str, is_parent: bool = False) -> "CheckedTensor":
        label = f"the parent of {name}" if is_parent else name
        return cls(label, argument=name, is_parent=is_parent)

    def fields(self) -> dict[str, Any]:
        if self.argument is None:
            return {"tensor": self.label, "returned": self.returned}
        return {"tensor": self.label, "argument": self.argument, "is_parent": self.is_parent}


def of_elements(tensor: CheckedTensor, compared: Comparison) -> dict[str, Any]:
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
        **tensor.fields(),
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


def of_type(tensor: CheckedTensor, got: Any, wanted: Any) -> dict[str, Any]:
    """For an output that has the wrong shape or dtype, so that no element was compared."""
    if not (hasattr(got, "dtype") and hasattr(wanted, "dtype")):
        return {}
    dtype = {"dtype": wanted.dtype.name} if got.shape == wanted.shape else {}
    return {**tensor.fields(), "shape": list(wanted.shape), **dtype}
