"""A library's global state, which the worker takes on from the caller."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from types import MappingProxyType
from typing import Any

from largetensor.backends.core import BackendCore
from largetensor.backends.errors import Unsupported


def limited_pools(count: int) -> AbstractContextManager[Any]:
    """Sizes the pools of OpenMP and BLAS, from now until it is closed."""
    import threadpoolctl

    controller = threadpoolctl.ThreadpoolController()
    if not controller.lib_controllers:
        raise Unsupported("there is no OpenMP or BLAS thread pool whose size can be set")
    return controller.limit(limits=count)


class SettingsSupport(BackendCore):
    required_settings: Mapping[str, Any] = MappingProxyType({})  # whatever the caller's are
    float64_settings: Mapping[str, Any] = MappingProxyType({})  # without which it is narrowed

    def settings(self) -> dict[str, Any]:
        """The library's global state in this thread, as far as it can change a result."""
        return {}

    def prepare(self, settings: Mapping[str, Any]) -> None:
        """Takes on a caller's settings, and starts what the library would start on first use."""

    def threads(self, count: int) -> AbstractContextManager[Any]:
        """While open, its kernels use this many threads."""
        raise Unsupported(f"the {self.name} backend cannot set its library's thread count")
