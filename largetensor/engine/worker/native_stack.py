"""Makes readable the native stack that the core prints when a worker crashes."""

import contextlib
import ctypes
import os
import re
import subprocess
from typing import NamedTuple

from largetensor.model.quantities import MIB

_BLOCK = re.compile(r"<native stack>\n(.*?)(?:</native stack>\n|\Z)", re.DOTALL)
_FRAME = re.compile(r"^(?:(.*)\((.*?)[+-](\w+)\) ?)?\[(0x\w+)\]$", re.MULTILINE)
_INTERPRETER = re.compile(r"(lib)?python[\d.]*\w*(\.so.*)?$")
_CORE = re.compile(r"core-\w+-\w{8}\.so$")
_SHOWN_FRAMES = 12
_LONGEST_NAME = 120
_LARGEST_SEARCHED = 64 * MIB  # addr2line reads all of a library's symbols


class _Frame(NamedTuple):
    path: str
    symbol: str
    offset: str  # from the symbol, or without one from the start of the library
    address: str

    @property
    def library(self) -> str:
        return os.path.basename(self.path)


def _demangled(symbol: str) -> str:
    with contextlib.suppress(OSError):
        demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
        demangle.restype = ctypes.c_void_p
        if symbol.startswith("_Z") and (text := demangle(symbol.encode(), None, None, None)):
            symbol = ctypes.string_at(text).decode()
            ctypes.CDLL(None).free(ctypes.c_void_p(text))
    return symbol


def _unexported_name(frame: _Frame, is_caller: bool) -> str:
    """Where binutils is installed, and the library is not stripped."""
    with contextlib.suppress(OSError, ValueError, subprocess.SubprocessError):
        if os.path.getsize(frame.path) <= _LARGEST_SEARCHED:
            # A return address may already lie in the next function.
            place = hex(int(frame.offset, 16) - is_caller)
            command = ["addr2line", "-Cfse", frame.path, place]
            done = subprocess.run(command, capture_output=True, text=True, timeout=5, check=True)
            name, source = done.stdout.splitlines()
            # With no file, it has only guessed the nearest exported symbol.
            if not source.startswith("??"):
                return name if source.endswith(":?") else f"{name} at {source}"
    return ""


def _described(frame: _Frame, is_caller: bool) -> str:
    if not frame.path:
        return f"{frame.address} in generated code"
    name = _demangled(frame.symbol) if frame.symbol else _unexported_name(frame, is_caller)
    if len(name) > _LONGEST_NAME:
        name = name[: _LONGEST_NAME - 3] + "..."
    return f"{name or '+' + frame.offset} in {frame.library}"


def split(output: str) -> tuple[list[str], str]:
    """Lines that show the stack, from the crash out to the interpreter; and the other output."""
    blocks = _BLOCK.findall(output)  # earlier ones are of faults that the program handled
    frames = [_Frame(*each) for each in _FRAME.findall(blocks[-1])] if blocks else []
    handler = next((i for i, frame in enumerate(frames) if not _CORE.match(frame.library)), 0)
    frames = frames[handler + 1 :]  # one more is the system's return from a signal
    inside = [not _INTERPRETER.match(frame.library) for frame in frames]
    if True in inside and False in inside[inside.index(True) :]:
        frames = frames[: inside.index(False, inside.index(True))]
    lines = [f"  #{i} {_described(each, i > 0)}" for i, each in enumerate(frames[:_SHOWN_FRAMES])]
    return ["native stack, innermost first:", *lines] if lines else [], _BLOCK.sub("", output)
