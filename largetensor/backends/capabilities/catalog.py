"""What the catalog needs to test a library's own operators."""

import numpy as np

from largetensor.backends.core import BackendCore
from largetensor.backends.errors import Unsupported
from largetensor.backends.operators import Operators
from largetensor.model.dtypes import DType, is_inexact

Operand = DType | bool | int | float | complex  # an array's dtype, or a Python scalar


def result_dtype(op: str, common: DType, quotient: str = "float64") -> DType:
    """The operands' common dtype, unless integers are divided."""
    return np.dtype(quotient) if op == "divide" and not is_inexact(common) else common


class CatalogSupport(BackendCore):
    @property
    def operator_sets(self) -> tuple[str, ...]:
        """The names of all of its library's backends."""
        return (self.name,)

    @property
    def operators(self) -> Operators:
        """The library's own operators, under the names that the catalog calls."""
        raise Unsupported(
            f"the {self.name} backend has no operators for the catalog. Test a {self.name} "
            f"function with lt.check(..., backend={self.name!r})"
        )

    def lacks(self, error: BaseException) -> bool:
        """Whether a small call raised this for want of an operator, a dtype, a layout or `out=`."""
        return False

    def nearest_dtype(self, op: str, dtype: str) -> str:
        """The dtype in which to run a case by default, where the library lacks the case's own."""
        return dtype

    def promoted(self, op: str, *operands: Operand) -> DType | None:
        """The dtype that the library's published rules give `add`, `multiply` or `divide`."""
        return None
