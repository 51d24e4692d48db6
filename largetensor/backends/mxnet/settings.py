"""MXNet's modes and threads."""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import mxnet as mx

from largetensor.backends.capabilities.settings import SettingsSupport, limited_pools

_PARALLEL_ELEMENTS = 2**20
_ENGINE_FUNCTION = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)


def _on_engine_thread(action: Callable[[], Any]) -> None:
    """Kernels run there, and OpenMP keeps a thread count for each thread."""
    errors: list[Exception] = []

    def run(*_: Any) -> None:
        try:
            action()
        except Exception as error:  # ctypes would only print it
            errors.append(error)

    function, token = _ENGINE_FUNCTION(run), mx.nd.zeros(1)
    cpu, written = (ctypes.c_int * 2)(1, 0), (ctypes.c_void_p * 1)(token.handle)
    push = mx.base._LIB.MXEnginePushSyncND
    mx.base.check_call(push(function, None, None, cpu, None, 0, written, 1, None, 0, None))
    token.wait_to_read()
    if errors:
        raise errors[0]


@functools.cache
def start_threads() -> None:
    mx.nd.exp(mx.nd.ones(_PARALLEL_ELEMENTS)).wait_to_read()


class MXNetSettings(SettingsSupport):
    def settings(self) -> dict[str, Any]:
        util = mx.util
        modes = util.is_np_shape(), util.is_np_array(), util.is_np_default_dtype()
        return {"NumPy modes": modes, "training": mx.autograd.is_training()}

    def prepare(self, settings: Mapping[str, Any]) -> None:
        if "NumPy modes" in settings:
            mx.npx.set_np(*settings["NumPy modes"])
        if "training" in settings:
            mx.autograd.set_training(settings["training"])
        start_threads()

    @contextlib.contextmanager
    def threads(self, count: int) -> Iterator[None]:
        limit = contextlib.ExitStack()
        _on_engine_thread(lambda: limit.enter_context(limited_pools(count)))
        try:
            yield
        finally:
            _on_engine_thread(limit.close)
