"""Makes a package's modules hand out stand-ins, though only to code outside the package.

Their own globals stay as they are, so the package calls itself directly, and a compiler that
reads those finds what it expects.
"""

from __future__ import annotations

import contextlib
import dis
import importlib
import sys
from types import FrameType, ModuleType
from typing import Any

from largetensor.scan.recorder.calls import Recorder
from largetensor.scan.recorder.members import is_function_of, methods_of
from largetensor.scan.recorder.stand_ins import StandIn, original_of, uncounted

# These look a function up in order to compile it, patch it, or compare it with another.
_TOOLS = frozenset(
    {"_pytest", "cloudpickle", "dill", "jax", "largetensor", "numba", "torch", "triton"}
    | set(sys.stdlib_module_names)
)
_BY_NAME = ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM", "IMPORT_STAR", "CALL_INTRINSIC_1")
_ASKS_BY_NAME = frozenset(dis.opmap[name] for name in _BY_NAME if name in dis.opmap)

_stand_ins: dict[int, StandIn] = {}  # by the original's id, so that `is` still holds between them


def _gets_stand_ins(frame: FrameType | None, recorder: Recorder) -> bool:
    """Compiled code has no frame of its own, and would take a stand-in for the real struct."""
    if frame is None:
        return False
    module = frame.f_globals.get("__name__")
    if not isinstance(module, str) or recorder.is_own(module) or module.partition(".")[0] in _TOOLS:
        return False
    code = frame.f_code
    return code.co_code[frame.f_lasti] in _ASKS_BY_NAME or "getattr" in code.co_names


def _watching_class(base: type[ModuleType], name: str, recorder: Recorder) -> type:
    @uncounted
    def __getattribute__(module: ModuleType, attribute: str) -> Any:
        try:
            value = base.__getattribute__(module, attribute)
        except AttributeError:
            if not hasattr(base, "__getattr__") or base is ModuleType:
                raise
            value = base.__getattr__(module, attribute)
        if not callable(value) or isinstance(value, type) or attribute[:1] == "_":
            return value
        if type(value) is StandIn or not _gets_stand_ins(sys._getframe().f_back, recorder):
            return value
        if id(value) not in _stand_ins:
            if not is_function_of(module, attribute, value, recorder.packages):
                return value
            _stand_ins[id(value)] = StandIn(value, f"{name}:{attribute}", recorder)
        return _stand_ins[id(value)]

    def __setattr__(module: ModuleType, attribute: str, value: Any) -> None:
        """A test that patches a function puts back what it was given."""
        base.__setattr__(module, attribute, original_of(value))

    members = {
        "__slots__": (),
        "__module__": base.__module__,
        "__getattribute__": __getattribute__,
        "__setattr__": __setattr__,
        "__reduce__": lambda module: (importlib.import_module, (name,)),
    }
    return type(base.__name__, (base,), members)


def _watch_methods(kind: type, place: str, recorder: Recorder) -> None:
    for name, method in methods_of(kind).items():
        is_wrapped = isinstance(method, staticmethod | classmethod)
        function = method.__func__ if is_wrapped else method
        if type(function) is StandIn:
            continue
        stand_in: Any = StandIn(function, f"{place}.{name}", recorder)
        with contextlib.suppress(TypeError, AttributeError):  # a compiled class may be immutable
            type.__setattr__(kind, name, type(method)(stand_in) if is_wrapped else stand_in)


def watch(name: str, module: ModuleType, recorder: Recorder) -> None:
    if not (isinstance(module, ModuleType) and recorder.is_own(name)):
        return
    recorder.journal.note_import()
    for attribute, value in list(vars(module).items()):
        if issubclass(type(value), type):
            home = getattr(value, "__module__", None)
            if isinstance(home, str) and recorder.is_own(home):
                _watch_methods(value, f"{name}:{attribute}", recorder)
    with contextlib.suppress(TypeError):  # its class may be a compiled one
        module.__class__ = _watching_class(type(module), name, recorder)
