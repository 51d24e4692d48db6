"""From a name to a backend: a built-in one, another package's, or an array library's module."""

import contextlib
import functools
import importlib
import sys
from typing import TYPE_CHECKING

from largetensor.backends.base import Backend
from largetensor.backends.module import ModuleBackend
from largetensor.memory.cuda.driver import is_gpu
from largetensor.model.errors import UsageError, unknown_choice
from largetensor.model.versions import require_supported, warn_if_unsupported

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

ENTRY_POINTS = "largetensor.backends"
# Each built-in library's operator sets. Its own name stands for the first.
LIBRARIES = {
    "numpy": ("numpy",),
    "torch": ("torch",),
    "jax": ("jax", "jax_x64"),
    "cupy": ("cupy",),
    "mxnet": ("mxnet_np", "mxnet_nd"),
}
_LIBRARY_OF = {name: library for library, sets in LIBRARIES.items() for name in (library, *sets)}
_INSTALL = {
    "cupy": "Run `pip install cupy-cuda13x 'cuda-bindings==13.*'`, or the same with 12 for CUDA 12",
    "mxnet": "Run `pip install mxnet==2.0.0b1 numpy==1.23.5` in a Python 3.11 environment of its "
    "own, or install largetensor there with its [mxnet] extra",
}
# Where pip's name for a library is not its module's.
_REQUIREMENTS = {"mlx": "'mlx[cpu]'", "paddle": "paddlepaddle"}

_added: dict[str, Backend] = {}


def _built_in(name: str) -> Backend:
    library = _LIBRARY_OF[name]
    try:
        importlib.import_module(library)
        require_supported(library)  # before the backend meets a name that this release lacks
        module = importlib.import_module(f"{__package__}.{library}.backend")
        sets: tuple[Backend, ...] = module.BACKENDS
    except (ImportError, AttributeError, OSError) as error:  # as if built for another system
        is_absent = isinstance(error, ModuleNotFoundError) and error.name == library
        if not is_absent:
            require_supported(library)  # an old release often fails beside a new NumPy
        trouble = "is not installed" if is_absent else f"cannot be used ({error})"
        usual = f"Run `pip install {library}`, or install largetensor with its [{library}] extra"
        raise UsageError(
            f"the {name} backend needs {library}, which {trouble}. {_INSTALL.get(library, usual)}"
        ) from error
    return next((each for each in sets if each.name == name), sets[0])


def entry_points() -> dict[str, "EntryPoint"]:
    import importlib.metadata  # only now, since it takes a tenth of a worker's start

    found = importlib.metadata.entry_points(group=ENTRY_POINTS)
    return {each.name: each for each in found if each.name not in _LIBRARY_OF}


def _from_entry_point(point: "EntryPoint") -> Backend:
    what = f"the {point.name} backend ({point.value})"
    try:
        loaded = point.load()
        backend = loaded() if isinstance(loaded, type) else loaded
    except ModuleNotFoundError as error:
        raise UsageError(
            f"{what} needs {error.name}, which is not installed. Run `{_pip(str(error.name))}`"
        ) from error
    except Exception as error:
        raise UsageError(f"{what} cannot be loaded: {type(error).__name__}: {error}") from error
    # The worker finds it again by its name.
    if not isinstance(backend, Backend) or getattr(backend, "name", None) != point.name:
        raise UsageError(
            f"{what} must be a largetensor.backends.Backend whose name is {point.name!r}"
        )
    return backend


def _pip(module: str) -> str:
    package = module.partition(".")[0]
    return f"pip install {_REQUIREMENTS.get(package, package.replace('_', '-'))}"


def _unknown(name: object, advice: str = "") -> UsageError:
    listing = unknown_choice("backend", name, [*_LIBRARY_OF, *entry_points()])
    return UsageError(f"{listing}, or the module of an array library.{advice}")


def _from_module(name: str) -> Backend:
    if not all(part.isidentifier() for part in name.split(".")):
        raise _unknown(name)
    try:
        return ModuleBackend(name)
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            advice = f" The module {name} is not installed; if you meant it, run `{_pip(name)}`"
            raise _unknown(name, advice) from error
        raise UsageError(
            f"the module {name} cannot be imported: {type(error).__name__}: {error}"
        ) from error


def get_backend(name: str, device: str | None = None) -> Backend:
    if not isinstance(name, str):
        raise _unknown(name)
    if name.lower() in _LIBRARY_OF:
        backend = _built_in(name.lower())
    elif name in _added:
        backend = _added[name]
    else:
        point = entry_points().get(name)
        backend = _added[name] = _from_entry_point(point) if point else _from_module(name)
    if device is not None:
        backend = _on_device(backend, str(device).strip().lower())
    if is_gpu(backend.device):
        _require_bindings()
    return backend


@functools.cache
def _require_bindings() -> None:
    """Once, since the version of what is not imported is looked up on disk."""
    require_supported("cuda.bindings")


@functools.cache
def _on_device(backend: Backend, device: str) -> Backend:
    if ("cuda" if is_gpu(device) else device) not in backend.devices:
        numbered = ["cuda:0", "cuda:1"] if "cuda" in backend.devices else []
        raise unknown_choice(f"{backend.name} device", device, [*backend.devices, *numbered])
    return backend if device == backend.device else backend.on(device)


@functools.cache
def _usable(names: tuple[str, ...]) -> tuple[Backend, ...]:
    found = []
    for name in names:
        warn_if_unsupported(name)
        with contextlib.suppress(UsageError):  # it matters only to those who ask for it
            found.append(get_backend(name))
    return tuple(found)


def imported_backends() -> tuple[Backend, ...]:
    """One for each library that this process already uses. No other's arrays can be about."""
    if sys.modules.get("numba"):  # its kernels take NumPy's arrays, so it has no backend
        warn_if_unsupported("numba")
    return (*_usable(tuple(name for name in LIBRARIES if sys.modules.get(name))), *_added.values())
