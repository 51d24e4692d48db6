"""Starts the recorder. Until the command imports the package, all that it costs is this file."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

FOLDER_VARIABLE = "LARGETENSOR_SCAN_FOLDER"
PACKAGES_VARIABLE = "LARGETENSOR_SCAN_PACKAGES"
INTERPRETER_VARIABLE = "LARGETENSOR_SCAN_INTERPRETER"  # the bytes that its GPU has
WRITABLE_VARIABLE = "LARGETENSOR_SCAN_WRITABLE"  # set for the checks, and not for the command


def is_within(module: str, packages: Sequence[str]) -> bool:
    return any(module == each or module.startswith(each + ".") for each in packages)


class _NoticingLoader:
    """Takes a loader's place until the module is made, and leaves no trace in it."""

    def __init__(self, loader: Any, notice: Callable[[ModuleType], None]) -> None:
        self._loader, self._notice = loader, notice

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        if module.__spec__ is not None:
            name = module.__spec__.name
            module.__spec__.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        self._notice(sys.modules.get(name, module))


class _ImportHook:
    def __init__(self, folder: str, packages: Sequence[str], gpu_bytes: int) -> None:
        self._folder, self._packages, self._gpu_bytes = folder, packages, gpu_bytes

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        is_torch = name == "torch" and (self._gpu_bytes or "torch" in self._packages)
        if not (is_torch or is_within(name, self._packages)):
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if hasattr(spec.loader, "exec_module"):
                    notice = functools.partial(self.notice, name)
                    spec.loader = _NoticingLoader(spec.loader, notice)  # type: ignore[assignment]
                return spec
        return None

    @functools.cached_property
    def _recorder(self) -> Any:
        return import_module(f"{__package__}.calls").Recorder(self._folder, self._packages)

    def notice(self, name: str, module: ModuleType) -> None:
        if name == "torch" and self._gpu_bytes:
            workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
            import_module("largetensor.backends.triton.recording").start(self._gpu_bytes // workers)
        if name == "torch" and "torch" in self._packages:
            import_module(f"{__package__}.torch_operators").watch(self._recorder)
        elif is_within(name, [each for each in self._packages if each != "torch"]):
            import_module(f"{__package__}.modules").watch(name, module, self._recorder)


def start() -> None:
    if writable := os.environ.get(WRITABLE_VARIABLE):
        import_module(f"{__package__}.write_guard").write_only_in(writable.split(os.pathsep))
    if folder := os.environ.get(FOLDER_VARIABLE):
        packages = os.environ.get(PACKAGES_VARIABLE, "").split(",")
        hook = _ImportHook(folder, packages, int(os.environ.get(INTERPRETER_VARIABLE, 0)))
        sys.meta_path.insert(0, hook)
        for name, module in list(sys.modules.items()):  # a .pth file may have imported them
            if is_within(name, packages):
                hook.notice(name, module)
