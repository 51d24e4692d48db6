"""Tensors in real memory, from the library's own allocator."""

import numpy as np

from largetensor.model.dtypes import Array
from largetensor.model.runs import fill
from largetensor.model.sources import POISON
from largetensor.model.tensor import Tensor


def place(tensor: Tensor, poison: int = POISON) -> Array:
    """A contiguous array of the tensor's values, with every page written."""
    array = np.empty(tensor.shape, tensor.dtype)
    if tensor.uninitialised:
        array.reshape(-1).view(np.uint8).fill(poison)
    else:
        fill(array, tensor)
    return array
