"""Arrays on a device other than the CPU."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import numpy as np

from largetensor.backends.core import BackendCore
from largetensor.backends.errors import Unsupported
from largetensor.memory.cuda import arrays, driver
from largetensor.memory.cuda.arrays import DeviceArray
from largetensor.model.dtypes import Array, is_numeric

INTERPRETER = "interpreter"  # the device that is Triton's interpreter, over host memory

_Self = TypeVar("_Self", bound="DeviceSupport")


class DeviceSupport(BackendCore):
    devices: tuple[str, ...] = ("cpu",)  # "cuda" stands for "cuda:1" and so on too

    def on(self: _Self, device: str) -> _Self:
        moved = object.__new__(type(self))  # copying would go by name, and give this very one
        vars(moved).update(vars(self), device=device)
        return moved

    @property
    def gpu(self) -> driver.Device | None:
        """Raises `Unavailable` where its device is a GPU that this process cannot reach."""
        return driver.device_named(self.device) if driver.is_gpu(self.device) else None

    def select(self, gpu: driver.Device) -> None:
        """Makes this the library's current device. Only the backend of a case is asked to."""

    def from_device(self, array: DeviceArray) -> Any:
        """The library's array over the same GPU memory."""
        raise Unsupported(f"the {self.name} backend has no arrays on a GPU")

    def to_device(self, value: Any) -> DeviceArray | None:
        """An array that it owns, over the same GPU memory. None for one on the host."""
        return None

    def shared(self, array: Array | DeviceArray) -> Any:
        """The library's array on its device. Only a host array for a GPU is copied."""
        if isinstance(array, np.ndarray) and (gpu := self.gpu) and is_numeric(array.dtype):
            array = next(arrays.copies(gpu, [array]))
        return self.from_device(array) if isinstance(array, DeviceArray) else self.from_numpy(array)

    def creating_on_device(self) -> AbstractContextManager[Any]:
        """While open, operators that have no array argument work on its device."""
        return nullcontext()
