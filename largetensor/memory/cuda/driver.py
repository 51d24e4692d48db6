"""The CUDA driver: its devices, its errors, and why it may be out of reach."""

import ctypes
import functools
import importlib
import os
import re
import sys
from typing import Any, NamedTuple

from largetensor.memory.core import Unavailable
from largetensor.model.errors import NoRoom

_OUT_OF_MEMORY, _STUB_LIBRARY, _NO_DEVICE = 2, 34, 100
# After one of these, every later call in the process fails too.
_FATAL = {226, 700, 702, 710, *range(714, 720), 721, 810, 911}
_LIBRARY = "libcuda.so.1"
_NO_DRIVER = "there is no CUDA driver: libcuda.so.1 {}. Install NVIDIA's, on a machine with a GPU"


class CudaError(RuntimeError):
    pass


class DeviceFault(CudaError):
    """A kernel did something illegal, and the process can use the device no more."""


class Description(NamedTuple):
    uuid: str  # the same in every process, whichever devices it may see
    name: str
    capability: tuple[int, int]
    total: int
    free: int


def missing_driver() -> str:
    """Says so, if it is. Loading the library does not yet start CUDA."""
    if sys.platform == "win32":
        return "GPU cases need Linux. Use WSL 2 or a Linux container"
    try:
        ctypes.CDLL(_LIBRARY)
    except OSError:
        return _NO_DRIVER.format("was not found")
    return ""


def device_count() -> int:
    """At least one. It needs no bindings, so that a GPU that is going unused can be noticed."""
    if reason := missing_driver():
        raise Unavailable(reason)
    library, count = ctypes.CDLL(_LIBRARY), ctypes.c_int()
    code = library.cuInit(0) or library.cuDeviceGetCount(ctypes.byref(count))
    if code == _STUB_LIBRARY:
        raise Unavailable(_NO_DRIVER.format("is only the toolkit's stub"))
    if code not in (0, _NO_DEVICE):
        raise Unavailable(f"the CUDA driver did not start (error {code}). See what nvidia-smi says")
    if not count.value:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        hint = "" if visible is None else f", with CUDA_VISIBLE_DEVICES={visible!r}"
        raise Unavailable(f"there is no CUDA device: the driver finds none{hint}")
    return count.value


@functools.cache
def bindings(part: str = "driver") -> Any:
    try:
        return importlib.import_module(f"cuda.bindings.{part}")
    except ImportError as error:
        raise Unavailable(
            f"GPU memory needs cuda-bindings, which cannot be imported ({error}). "
            "Run `pip install cuda-bindings`, with the major version of your CUDA"
        ) from error


def _call(function: str, *arguments: Any) -> Any:
    error, *values = getattr(bindings(), function)(*arguments)
    if int(error) == _OUT_OF_MEMORY:
        raise NoRoom(f"the GPU is out of memory ({function})")
    if int(error):
        kind = DeviceFault if int(error) in _FATAL else CudaError
        raise kind(f"{error.name} ({int(error)}) from {function}")
    return values[0] if len(values) == 1 else values


def _peak_attribute() -> Any:
    return bindings().CUmemPool_attribute.CU_MEMPOOL_ATTR_USED_MEM_HIGH


class Device:
    """Works in the primary context, which the array libraries share."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self._handle = _call("cuDeviceGet", ordinal)
        self.placed_bytes = 0  # of its memory, in largetensor's own allocations
        self.capability = (
            self.attribute("COMPUTE_CAPABILITY_MAJOR"),
            self.attribute("COMPUTE_CAPABILITY_MINOR"),
        )

    @functools.cached_property
    def _context(self) -> Any:
        return _call("cuDevicePrimaryCtxRetain", self._handle)

    @functools.cached_property
    def _pool(self) -> Any:
        """The driver's own, which JAX allocates from."""
        if not self.attribute("MEMORY_POOLS_SUPPORTED"):
            return None
        return self.call("cuDeviceGetDefaultMemPool", self._handle)

    def pool_peak(self) -> int:
        """The most that was in use of the driver's pool since `empty_pool`."""
        if self._pool is None:
            return 0
        return int(self.call("cuMemPoolGetAttribute", self._pool, _peak_attribute()))

    def empty_pool(self) -> None:
        if self._pool is not None:
            self.synchronize()  # memory returns to the pool when its stream gets there
            self.call("cuMemPoolTrimTo", self._pool, 0)
            zero = bindings().cuuint64_t(0)
            self.call("cuMemPoolSetAttribute", self._pool, _peak_attribute(), zero)

    def attribute(self, name: str) -> int:
        key = getattr(bindings().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(_call("cuDeviceGetAttribute", key, self._handle))

    def call(self, function: str, *arguments: Any) -> Any:
        """The caller's current device stays as it was."""
        _call("cuCtxPushCurrent", self._context)
        try:
            return _call(function, *arguments)
        finally:
            bindings().cuCtxPopCurrent()

    def make_current(self) -> None:
        _call("cuCtxSetCurrent", self._context)

    def synchronize(self) -> None:
        """Waits for every stream."""
        self.call("cuCtxSynchronize")

    def free_bytes(self) -> int:
        return int(self.call("cuMemGetInfo")[0])

    @property
    def has_context(self) -> bool:
        return "_context" in vars(self)

    def describe(self) -> Description:
        try:
            return self.identify()._replace(free=self.free_bytes())
        except NoRoom:  # not even for a context
            return self.identify()._replace(free=0)

    def identify(self) -> Description:
        """As if all of it were free, since this takes no context."""
        total = _call("cuDeviceTotalMem", self._handle)
        # Until CUDA 13, the plain function gives every MIG slice the UUID of the whole card.
        has_second = hasattr(bindings(), "cuDeviceGetUuid_v2")
        identify = "cuDeviceGetUuid_v2" if has_second else "cuDeviceGetUuid"
        uuid = _call(identify, self._handle).bytes.hex()
        name = _call("cuDeviceGetName", 256, self._handle).partition(b"\0")[0].decode()
        return Description(uuid, name, self.capability, total, total)


@functools.cache
def device(ordinal: int) -> Device:
    if ordinal >= (count := device_count()):
        raise Unavailable(f"there is no CUDA device {ordinal}: this process sees {count}")
    return Device(ordinal)


def is_gpu(name: str | None) -> bool:
    return bool(name and re.fullmatch(r"cuda(:[0-9]{1,4})?", name))


def device_named(name: str) -> Device:
    """A bare `cuda` is the first, except that pytest-xdist's workers each take the next."""
    if index := name.partition(":")[2]:
        return device(int(index))
    worker = re.search(r"[0-9]+$", os.environ.get("PYTEST_XDIST_WORKER", ""))
    return device(int(worker[0]) % device_count() if worker else 0)
