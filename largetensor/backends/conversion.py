"""Arrays of any library that is in use, as the NumPy arrays that the engine works with."""

from typing import Any

import numpy as np

from largetensor.backends import imported_backends
from largetensor.backends.base import Backend
from largetensor.backends.core import Trainable
from largetensor.memory.cuda.arrays import DeviceArray
from largetensor.model.nesting import replaced


def _owner(value: Any, backends: tuple[Backend, ...]) -> Backend | None:
    """NumPy is asked last, since a library's arrays may be a subclass of its own."""
    return next((each for each in reversed(backends) if each.owns(value)), None)


def as_numpy(value: Any) -> Any:
    """A plain NumPy array, which is a copy only of GPU memory. What is no array stays as it is."""
    if isinstance(value, Trainable | DeviceArray):
        return np.asarray(value)
    owner = _owner(value, imported_backends())
    return owner.to_numpy(value) if owner else value


def as_array(value: Any) -> Any:
    """Like `as_numpy`, but what is on a GPU stays there, as a `DeviceArray`."""
    if (owner := _owner(value, imported_backends())) is None:
        return value
    if (on_device := owner.to_device(value)) is None:
        return owner.to_numpy(value)
    on_device.device.synchronize()
    return on_device


def as_numpy_arguments(arguments: Any) -> Any:
    """One array passed twice stays one, and one that requires a gradient becomes `Trainable`."""
    backends, converted = imported_backends(), dict[int, Any]()

    def convert(leaf: Any) -> Any:
        owner = _owner(leaf, backends)
        if owner and id(leaf) not in converted:
            array = owner.to_numpy(leaf)
            converted[id(leaf)] = array.view(Trainable) if owner.requires_grad(leaf) else array
        return converted[id(leaf)] if owner else leaf

    return replaced(arguments, convert)
