"""A strided array in a GPU's memory, whichever library it came from or will go to."""

from __future__ import annotations

import contextlib
import types
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from largetensor.memory.cuda.driver import CudaError, Device
from largetensor.memory.physical import ALIGNMENT
from largetensor.model import ranges
from largetensor.model.dtypes import Array, DType, is_numeric


class Allocation:
    """Ordinary device memory, freed with its last user."""

    def __init__(self, device: Device, size: int) -> None:
        self.address = int(device.call("cuMemAlloc", max(1, size)))
        device.placed_bytes += size
        weakref.finalize(self, _free, device, self.address, size).atexit = False

    @staticmethod
    def holding(device: Device, values: Array) -> Allocation:
        made = Allocation(device, values.nbytes)
        upload(device, made.address, values)
        return made


def _free(device: Device, address: int, size: int) -> None:
    device.placed_bytes -= size
    with contextlib.suppress(CudaError):  # after a fault, the process is about to end
        device.synchronize()
        device.call("cuMemFree", address)


def upload(device: Device, address: int, values: Array) -> None:
    if values.size:
        values = np.ascontiguousarray(values)
        device.call("cuMemcpyHtoD", address, values.ctypes.data, values.nbytes)


def download(device: Device, address: int, count: int, dtype: Any) -> Array:
    values = np.empty(count, dtype)
    if count:
        device.call("cuMemcpyDtoH", values.ctypes.data, address, values.nbytes)
    return values


def _geometry(address: int, shape: Any, strides: Any, dtype: DType, owner: Any = None) -> Array:
    interface = {
        "version": 3,
        "data": (address or ALIGNMENT, False),  # an empty array may have none
        "shape": tuple(shape),
        "strides": tuple(strides) if strides else None,
        "typestr": f"|V{dtype.itemsize}",
    }
    return np.asarray(types.SimpleNamespace(__array_interface__=interface, owner=owner)).view(dtype)


class DeviceArray:
    """`geometry` is a NumPy array at the device's address, for NumPy to work out views with.
    Reading or printing its elements would crash."""

    def __init__(self, device: Device, geometry: Array) -> None:
        self.device, self.geometry, self.address = device, geometry, geometry.ctypes.data
        self.shape, self.strides, self.dtype = geometry.shape, geometry.strides, geometry.dtype
        self.ndim, self.size = geometry.ndim, geometry.size
        self.itemsize, self.nbytes = geometry.itemsize, geometry.nbytes

    @staticmethod
    def at(
        device: Device, address: int, shape: Any, strides: Any, dtype: DType, owner: Any
    ) -> DeviceArray:
        """Strides are in bytes, or None for row-major order. It keeps `owner` alive."""
        return DeviceArray(device, _geometry(address, shape, strides, dtype, owner))

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)} on cuda:{self.device.ordinal}"

    @property
    def span(self) -> tuple[int, int]:
        return ranges.span(self.geometry)

    def viewed(self, view: Callable[[Array], Array]) -> DeviceArray:
        return DeviceArray(self.device, view(self.geometry))

    def _mirror(self) -> tuple[Array, Array]:
        """A copy of its span on the host, and itself as a view of that."""
        low, high = self.span
        raw = download(self.device, low, high - low, np.uint8)
        address = raw.ctypes.data + self.address - low
        return raw, _geometry(address, self.shape, self.strides, self.dtype, raw)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.asarray(self._mirror()[1], dtype)

    def __setitem__(self, key: Any, values: Any) -> None:
        raw, mirror = self._mirror()
        mirror[key] = values
        upload(self.device, self.span[0], raw)
        self.device.synchronize()


def address_of(array: Array | DeviceArray) -> int:
    return array.address if isinstance(array, DeviceArray) else array.ctypes.data


def geometry_of(array: Array | DeviceArray) -> Array:
    return array.geometry if isinstance(array, DeviceArray) else array


def copies(device: Device, arrays: Sequence[Array]) -> Iterator[Any]:
    """Each keeps its strides and its class, and those that share memory still do."""
    spans: list[list[int]] = []
    for low, high in sorted(ranges.span(each) for each in arrays if is_numeric(each.dtype)):
        if spans and low < spans[-1][1]:
            spans[-1][1] = max(high, spans[-1][1])
        else:
            spans.append([low, high])
    made = []
    for low, high in spans:
        lead = low % ALIGNMENT
        owner = Allocation(device, lead + high - low)
        upload(device, owner.address + lead, _geometry(low, [high - low], None, np.dtype("u1")))
        made.append((low, owner.address + lead - low, owner))
    device.synchronize()
    for array in arrays:
        if not is_numeric(array.dtype):
            yield array
            continue
        _, shift, owner = next(each for each in reversed(made) if each[0] <= ranges.span(array)[0])
        moved = _geometry(array.ctypes.data + shift, array.shape, array.strides, array.dtype, owner)
        yield DeviceArray(device, moved.view(type(array)))
