"""Interpreted kernels that pass for compiled ones, as libraries with their own launchers need."""

import functools
import hashlib
import inspect
import types
from collections.abc import Callable
from typing import Any

from triton.runtime import interpreter
from triton.runtime.jit import JITFunction, KernelInterface

_Interpreted: Any = interpreter.InterpretedFunction


class _Compiled:
    """What a launch or `warmup` returns. Its resources are those of a modest kernel."""

    n_regs, n_spills, n_max_threads = 32, 0, 1024

    def __init__(self, kernel: Any, inputs: tuple[Any, ...], options: dict[str, Any]) -> None:
        given = dict(zip(kernel.arg_names, inputs, strict=False)) | options
        self._kernel, self.name = kernel, kernel.__name__
        # Not its tensors, which a cache of kernels would keep alive.
        self._constants = {name: x for name, x in given.items() if not hasattr(x, "data_ptr")}
        self.asm = dict.fromkeys(("ttir", "ttgir", "llir", "ptx"), "")
        warps, stages = options.get("num_warps", 4), options.get("num_stages", 3)
        self.metadata = types.SimpleNamespace(
            name=self.name, shared=1024, num_warps=warps, num_stages=stages, num_ctas=1
        )

    def _init_handles(self) -> None:
        pass

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        def launch(*inputs: Any, stream: Any = None) -> None:
            names = self._kernel.arg_names
            if len(inputs) < len(names):
                names = [each.name for each in self._kernel.params if not each.is_constexpr]
            self._kernel[grid](**self._constants | dict(zip(names, inputs, strict=False)))

        return launch


class InterpretedFunction(_Interpreted, JITFunction):  # type: ignore[misc]
    __hash__ = object.__hash__
    __repr__ = object.__repr__

    def __init__(self, fn: Any, **options: Any) -> None:
        _Interpreted.__init__(self, fn, **options)
        self.__module__, self.__doc__ = fn.__module__, fn.__doc__

    def __getattr__(self, name: str) -> Any:
        """Reading its source is slow, and seldom needed."""
        if name in ("fn", "rewriter", "_jitted") or name in ("__wrapped__", "__setstate__"):
            raise AttributeError(name)
        if "_jitted" not in vars(self):
            self._jitted = JITFunction(self.fn, **self.rewriter.kwargs)
        return getattr(self._jitted, name)

    @functools.cached_property
    def cache_key(self) -> str:
        """Unlike the compiled kernel's, so that nothing that is stored for it reaches a GPU."""
        return hashlib.sha256(f"interpreted {inspect.getsource(self.fn)}".encode()).hexdigest()

    def run(self, *inputs: Any, grid: Any, warmup: bool, **options: Any) -> _Compiled:
        _Interpreted.run(self, *inputs, grid=grid, warmup=warmup, **options)
        return _Compiled(self, inputs, options)


def _afresh(subscript: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """FlagGems' `libentry` would keep to the autotuner's first choice."""

    def without_cache(kernel: Any, grid: Any) -> Any:
        for cache in vars(kernel).get("kernel_cache", ()):
            if isinstance(cache, dict):
                cache.clear()
        return subscript(kernel, grid)

    return without_cache


def install() -> None:
    interpreter.InterpretedFunction = InterpretedFunction
    KernelInterface.__getitem__ = _afresh(KernelInterface.__getitem__)
