"""A library's own allocator, and the pools in which it keeps freed buffers."""

from typing import Any

from largetensor.backends.core import BackendCore
from largetensor.backends.errors import Unsupported


class AllocatorSupport(BackendCore):
    def is_out_of_memory(self, error: BaseException) -> bool:
        return isinstance(error, MemoryError)

    def poison_pool(self, poison: int) -> None:
        """Keeps an old right answer from coming back in a buffer that the library recycles."""

    def device_bytes(self, size: int) -> Any:
        """A fresh array of this many bytes, from the library's own allocator for its GPU."""
        raise Unsupported(f"the {self.name} backend has no arrays on a GPU")

    def empty_pools(self) -> None:
        """Gives the GPU back the memory that the library keeps for reuse."""

    def pool_peak(self) -> int:
        """The most GPU memory that its own allocator has had in use since `empty_pools`."""
        return 0
