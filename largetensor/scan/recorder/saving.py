"""Saves a call's arguments, or says why the call must not be made again."""

from __future__ import annotations

import contextlib
import io
import itertools
import marshal
import mmap
import os
import pkgutil
import re
import sys
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

import cloudpickle

from largetensor.scan.recorder import arrays
from largetensor.scan.recorder.members import is_test_module
from largetensor.scan.recorder.stand_ins import StandIn

_MIB = 2**20
LARGEST_SAVED = 16 * _MIB
_LONGEST_PATH = 4096
_LIKE_A_PATH = re.compile(r"[/\\]|^~|\w\.[A-Za-z]\w{0,10}$|^[\w.-]+:\d{2,5}$")
_NAMES_A_PATH = re.compile(
    r"(^|_)(file|filename|fname|filepath|path|pathname|dir|dirname|directory|folder|url|uri|host|fd)"
    r"s?($|_)|(out|in)(file|dir|path)"
)
_TAKES_A_PATH = "it takes a path or an address"
_CONNECTIONS = ("socket", "ssl", "sqlite3", "subprocess", "multiprocessing", "http", "tempfile")


class LeftOut(Exception):
    """Its text is the reason, for the report."""


def _is_like_a_path(value: str | bytes) -> bool:
    if len(value) >= _LONGEST_PATH:
        return False
    text = os.fsdecode(value)
    return text.isprintable() and text not in sys.modules and bool(_LIKE_A_PATH.search(text))


def require_no_path_among(names: list[str], args: Any, kwargs: dict[str, Any]) -> None:
    """A bare word is a path if its parameter says so, or if there is such a file."""
    for name, value in [*itertools.zip_longest(names, args, fillvalue=""), *kwargs.items()]:
        is_text = isinstance(value, str | bytes)
        if (is_text or (name == "fd" and isinstance(value, int))) and _NAMES_A_PATH.search(name):
            raise LeftOut(_TAKES_A_PATH)
        if is_text and len(value) < _LONGEST_PATH and os.path.isfile(value):
            raise LeftOut(_TAKES_A_PATH)


class _Buffer(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > LARGEST_SAVED:
            raise LeftOut(f"its arguments take more than {LARGEST_SAVED // _MIB} MiB to save")
        return super().write(data)


class _CallPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """It meets every object among the arguments, however deep."""

    def __init__(self, file: io.BytesIO, registered: contextlib.ExitStack) -> None:
        super().__init__(file)
        self._registered = registered
        self._harmless: dict[int, Any] = {}  # the texts that pickling itself brings in

    def _allow(self, *texts: Any) -> None:
        self._harmless.update({id(text): text for text in texts})

    def persistent_id(self, value: Any) -> None:
        is_given = isinstance(value, str | bytes) and id(value) not in self._harmless
        if is_given and _is_like_a_path(value):
            raise LeftOut(_TAKES_A_PATH)

    def _by_value_if_test(self, name: Any) -> None:
        """Importing a test module again may fail, or do anything."""
        module = sys.modules.get(name) if isinstance(name, str) else None
        is_registered = name in cloudpickle.list_registry_pickle_by_value()
        if module and is_test_module(name) and not is_registered:
            cloudpickle.register_pickle_by_value(module)
            self._registered.callback(cloudpickle.unregister_pickle_by_value, module)

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is StandIn:
            self._allow(value._lt_place)
            return pkgutil.resolve_name, (value._lt_place,)
        if isinstance(value, os.PathLike):
            raise LeftOut(_TAKES_A_PATH)
        is_connection = str(kind.__module__).partition(".")[0] in _CONNECTIONS
        if is_connection or isinstance(value, io.IOBase | mmap.mmap):
            raise LeftOut("it takes a file or a connection")
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, FunctionType | type):
            self._by_value_if_test(value.__module__)
            self._allow(value.__module__, value.__qualname__, value.__doc__)
        if isinstance(value, FunctionType):
            self._allow(*map(value.__globals__.get, ("__file__", "__name__", "__package__")))
        elif isinstance(value, type(sys)):
            self._allow(value.__name__)
        if reduced := arrays.reduce(value):
            self._allow(*reduced[1])
            return reduced
        if kind.__module__ == "numpy" and kind.__name__.startswith(("int", "uint", "float")):
            return kind, (value.item(),)  # its bytes may spell anything
        return super().reducer_override(value)


def saved(args: Any, kwargs: Any) -> bytes:
    buffer = _Buffer()
    try:
        with contextlib.ExitStack() as registered:
            _CallPickler(buffer, registered).dump((args, kwargs))
    except LeftOut:
        raise
    except Exception as error:
        raise LeftOut(f"its arguments cannot be saved: {error}") from error
    return buffer.getvalue()


def parameter_names(fn: Callable[..., Any], count: int) -> list[str]:
    """Of its first positional arguments, as far as it tells."""
    import inspect

    try:
        parameters = inspect.signature(fn).parameters.values()
    except (TypeError, ValueError):
        return []
    kinds = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return [each.name for each in parameters if each.kind in kinds][:count]
