"""NumPy."""

import re
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from largetensor.backends.base import Backend
from largetensor.backends.capabilities.catalog import Operand, result_dtype
from largetensor.backends.capabilities.settings import limited_pools
from largetensor.backends.core import Trainable
from largetensor.backends.numpy.operators import OPERATORS
from largetensor.backends.spelling import Spelling
from largetensor.model.dtypes import Array, DType

_LARGEST_POOLED, _POOL_DEPTH = 1024, 8
_LACKING = re.compile(
    r"ufunc '\w+' (not supported for the input types|did not contain a loop)"
    r"|array type \w+ is unsupported in linalg|numpy boolean (subtract|negative)"
    r"|unexpected keyword argument 'out'"
)


class NumPyBackend(Backend):
    name = "numpy"
    version = np.__version__
    operators = OPERATORS

    def owns(self, value: Any) -> bool:
        return isinstance(value, np.ndarray)

    def from_numpy(self, array: Array) -> Array:
        return np.asarray(array) if isinstance(array, Trainable) else array

    def to_numpy(self, value: Any) -> Any:
        return value

    def lacks(self, error: BaseException) -> bool:
        return isinstance(error, TypeError) and bool(_LACKING.search(str(error)))

    def promoted(self, op: str, *operands: Operand) -> DType | None:
        return result_dtype(op, np.result_type(*operands))

    def threads(self, count: int) -> AbstractContextManager[Any]:
        return limited_pools(count)

    def spelling(self, dtype: DType | None = None) -> Spelling:
        return Spelling()

    def poison_pool(self, poison: int) -> None:
        blank = np.full(_LARGEST_POOLED, poison, np.uint8)
        for size in range(1, _LARGEST_POOLED):
            list(map(np.ndarray.copy, [blank[:size]] * _POOL_DEPTH))


BACKENDS = (NumPyBackend(),)
