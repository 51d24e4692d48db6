"""Pickles a user's code for the worker, and names whatever cannot go."""

import contextlib
import ctypes
import functools
import importlib
import inspect
import io
import marshal
import operator
import os
import pickle
import sys
import threading
from collections.abc import Iterator
from importlib.machinery import PathFinder
from types import CodeType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from largetensor.backends import Backend, get_backend, imported_backends
from largetensor.engine.case import Case
from largetensor.engine.settings import Settings
from largetensor.memory import physical

_FUNCTION_POINTER: type = ctypes._CFuncPtr  # type: ignore[attr-defined]
_BY_ADDRESS = 6  # and with no reference taken
_registry_lock = threading.Lock()
_first_settings: dict[str, dict[str, Any]] = {}  # of each library, before any case changed them


class _SymbolInfo(ctypes.Structure):
    _fields_ = [
        ("path", ctypes.c_char_p),
        ("base", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
    ]


def _path_of(name: bytes | str | None) -> str | None:
    path = None if name is None else os.fsdecode(name)
    return os.path.abspath(path) if path and os.sep in path else path


def _load_library(
    kind: type[ctypes.CDLL], path: str | None, functions: dict[str, Any]
) -> ctypes.CDLL:
    library = kind(path)
    vars(library).update(functions)
    return library


def _load_function(path: str, name: str, flags: int, attributes: dict[str, Any]) -> Any:
    kind = type("Function", (_FUNCTION_POINTER,), {"_flags_": flags, "_restype_": ctypes.c_int})
    function = kind((name, ctypes.CDLL(path)))
    for key, value in {"__name__": name, **attributes}.items():
        setattr(function, key, value)
    return function


def _symbol_at(address: ctypes.c_void_p) -> _SymbolInfo:
    info = _SymbolInfo()
    if sys.platform == "win32":  # which tells only the library
        module, path = ctypes.c_void_p(), ctypes.create_unicode_buffer(2**15)
        if ctypes.windll.kernel32.GetModuleHandleExW(_BY_ADDRESS, address, ctypes.byref(module)):
            ctypes.windll.kernel32.GetModuleFileNameW(module, path, len(path))
        info.path = os.fsencode(path.value)
    else:
        ctypes.CDLL(None).dladdr(address, ctypes.byref(info))
    return info


def _reduce_function(function: Any) -> Any:
    address = ctypes.cast(function, ctypes.c_void_p)
    if (info := _symbol_at(address)).address != address.value:
        # The resolver of an indirect function, such as memcpy, leaves an address with no symbol.
        info.name = getattr(function, "__name__", "").encode()
    if not info.path or not info.name:
        raise TypeError("a ctypes function pointer that no shared library exports")
    attributes = {
        "restype": function.restype,
        "argtypes": function.argtypes,
        "errcheck": function.errcheck,
    }
    attributes = {k: v for k, v in attributes.items() if v is not None or k == "restype"}
    return _load_function, (_path_of(info.path), info.name.decode(), function._flags_, attributes)


def _make_record(name: str, base: type, attributes: dict[str, Any]) -> type:
    return type(name, (base,), attributes)


def _reduce_ctypes_class(kind: Any) -> Any:
    if hasattr(kind, "_dtype_") and hasattr(kind, "_ndim_"):
        return np.ctypeslib.ndpointer, (kind._dtype_, kind._ndim_, kind._shape_, kind._flags_)
    if issubclass(kind, ctypes._Pointer) and hasattr(kind, "_type_"):
        return ctypes.POINTER, (kind._type_,)
    if issubclass(kind, ctypes.Array) and hasattr(kind, "_length_"):
        return operator.mul, (kind._type_, kind._length_)
    if issubclass(kind, _FUNCTION_POINTER) and hasattr(kind, "_argtypes_"):
        return ctypes.CFUNCTYPE, (kind._restype_, *kind._argtypes_)
    if issubclass(kind, ctypes.Structure | ctypes.Union) and "_fields_" in vars(kind):
        own = {
            k: v
            for k, v in vars(kind).items()
            if k in ("_pack_", "_fields_") or inspect.isfunction(v)
        }
        return _make_record, (kind.__name__, kind.__base__, own)
    return None


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Sends a ctypes library by its path, and a function by its symbol and types."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._backends = imported_backends()

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, ctypes.CDLL):
            functions = {k: v for k, v in vars(obj).items() if isinstance(v, _FUNCTION_POINTER)}
            return _load_library, (type(obj), _path_of(obj._name), functions)
        if isinstance(obj, _FUNCTION_POINTER):
            return _reduce_function(obj)
        if isinstance(obj, type) and (reduced := _reduce_ctypes_class(obj)):
            return reduced
        if isinstance(obj, np.ndarray) and (owner := physical.owner_of(obj)) is not None:
            offset = obj.ctypes.data - owner.ctypes.data
            return physical.view_into, (owner, offset, obj.shape, obj.strides, obj.dtype)
        # cloudpickle drops the file name, which tracebacks need.
        if isinstance(obj, CodeType):
            return marshal.loads, (marshal.dumps(obj),)
        # cloudpickle knows only plain modules, and torch.backends.cudnn and its kin are not.
        if issubclass(type(obj), ModuleType) and type(obj) is not ModuleType:
            name = next((k for k, v in list(sys.modules.items()) if v is obj), None)
            if name:
                return importlib.import_module, (name,)
        for backend in self._backends:
            if reduced := backend.reduce(obj):
                return reduced
        return super().reducer_override(obj)


def _is_pickled_by_value(name: str, module: ModuleType) -> bool:
    """Importing a test module would lose what its fixtures set, and some cannot be imported."""
    path = getattr(module, "__dict__", {}).get("__file__")
    if not isinstance(path, str) or not path.endswith(".py") or name == "__main__":
        return False
    if name.partition(".")[0] in sys.stdlib_module_names or "-packages" + os.sep in path:
        return False
    stem = name.rpartition(".")[2]
    if stem.startswith("test_") or stem.endswith("_test") or stem == "conftest":
        return True
    if "." in name or path.endswith("__init__.py"):
        return False
    found = PathFinder.find_spec(name)
    return found is None or found.origin != path


@contextlib.contextmanager
def _local_modules_by_value() -> Iterator[None]:
    with _registry_lock, contextlib.ExitStack() as registered:
        already = cloudpickle.list_registry_pickle_by_value()
        for name, module in list(sys.modules.items()):
            is_own_name = isinstance(module, ModuleType) and vars(module).get("__name__") == name
            if is_own_name and name not in already and _is_pickled_by_value(name, module):
                cloudpickle.register_pickle_by_value(module)
                registered.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


def _dumps(value: Any) -> bytes:
    buffer = io.BytesIO()
    _Pickler(buffer).dump(value)
    return buffer.getvalue()


def dumps_by_value(value: Any) -> bytes:
    """As the worker would get it."""
    with _local_modules_by_value():
        return _dumps(value)


def _parts(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Case):
        yield from ((k, v) for k, v in vars(value).items() if k not in ("inputs", "kwargs"))
        for key, argument in (*enumerate(value.inputs), *value.kwargs.items()):
            yield f"input {key}", argument
    elif inspect.isfunction(value):
        used = inspect.getclosurevars(value)
        yield from ((f"closure variable {k!r}", v) for k, v in used.nonlocals.items())
        yield from ((f"global {k!r}", v) for k, v in used.globals.items())
        yield from (("a default", v) for v in (value.__defaults__, value.__kwdefaults__))
    elif inspect.ismethod(value):
        yield "its object", value.__self__
    elif isinstance(value, functools.partial):
        yield from (("its function", value.func), ("its arguments", (value.args, value.keywords)))
    elif isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        yield from ((f"item {key!r}", item) for key, item in items)
    else:
        yield from ((f"attribute {k!r}", v) for k, v in getattr(value, "__dict__", {}).items())


def _culprit(parts: Iterator[tuple[str, Any]], seen: set[int]) -> list[str]:
    for name, part in parts:
        if id(part) in seen:
            continue
        seen.add(id(part))
        try:
            _dumps(part)
        except Exception:
            return [name, *(_culprit(_parts(part), seen) or [f"a {type(part).__qualname__}"])]
    return []


def _set_up(backend: Backend, callers: bytes | None) -> None:
    """If the caller has not imported the library, it is as it starts, not as a case left it."""
    first = _first_settings.setdefault(backend.library, backend.settings())
    if callers is not None or backend.settings() != first:
        backend.prepare(first if callers is None else pickle.loads(callers))


def unpack(data: bytes) -> Any:
    """Sets the libraries up as the caller has them, which loading the rest may depend on."""
    stream = io.BytesIO(data)
    name, target, library_settings = pickle.load(stream)
    own = get_backend(name, target.device)
    target.activate(own)
    _set_up(own, library_settings[own.library])
    subject = pickle.load(stream)
    for backend in imported_backends():  # a kernel may use another library than its arrays'
        if backend.library != own.library:
            _set_up(backend, library_settings.get(backend.library))
    return subject


def pack(subject: Any, settings: Settings) -> bytes:
    own = get_backend(settings.backend)
    # Each is pickled alone, since loading it imports its library.
    library_settings = {each.library: pickle.dumps(each.settings()) for each in imported_backends()}
    library_settings[own.library] = pickle.dumps({**own.settings(), **own.required_settings})
    header = pickle.dumps((own.name, settings.target, library_settings))
    with _local_modules_by_value():
        try:
            return header + _dumps(subject)
        except Exception as error:
            path = " -> ".join(_culprit(_parts(subject), set())) or "the case"
            raise TypeError(
                f"cannot send this to the worker process: {path} ({error}). Create it inside the "
                "function instead"
            ) from error
