"""Builds the core and its test programs, for each compiler and sanitizer."""

import ctypes
import functools
import os
import re
import shlex
import subprocess
from pathlib import Path
from typing import NamedTuple

from largetensor.memory import core
from largetensor.memory.native import build

HERE = Path(__file__).parent
PLAIN = "plain"  # in place of a kind of core: none
REFUSED = 3  # the status of a program whose call failed, as driver.h has it
_HOOKS = [p for p in build.SOURCES.glob("linux_*.[ch]") if "musl" not in p.name]
_HALT = "-fno-sanitize-recover=all"
_SANITIZER_OPTIONS = "halt_on_error=1:allocator_may_return_null=1"


class Target(NamedTuple):
    compiler: str = ""
    flags: tuple[str, ...] = ()  # for the core and the programs
    core_flags: tuple[str, ...] = ()
    emulator: tuple[str, ...] = ()

    @property
    def tools(self):
        return [*shlex.split(self.compiler)[:1], *self.emulator[:1]]


def _wrapping(source, *names):
    return str(HERE / source), f"-I{build.SOURCES}", *(f"-Wl,--wrap={name}" for name in names)


def fallible_calls():
    return re.findall(r"^FAILS(?:_IF\(.*?, |\()(\w+),", (HERE / "failing.c").read_text(), re.M)


_ADDRESSES = _wrapping("direct.c", "redirect", "store_allocate", "store_free")
TARGETS = {
    "native": Target(),
    "failing": Target(
        flags=("-DNO_TRAPS",), core_flags=("-O1", *_wrapping("failing.c", *fallible_calls()))
    ),
    "address": Target("gcc", ("-O1", "-fsanitize=address", "-DDIRECT", "-DADDRESSES"), _ADDRESSES),
    "undefined": Target("gcc", ("-O1", "-fsanitize=undefined", _HALT, "-DNO_TRAPS")),
    "thread": Target(
        "gcc",
        ("-O1", "-fsanitize=thread", "-DDIRECT", "-DTHREADS"),
        _wrapping("direct.c", "redirect", "mmap"),
    ),
    "fuzzer": Target(
        "clang",
        ("-O2", "-fsanitize=address,undefined,fuzzer-no-link", _HALT, "-DDIRECT", "-DADDRESSES"),
        _ADDRESSES,
    ),
    "musl": Target("musl-gcc"),
    "aarch64": Target(
        "aarch64-linux-gnu-gcc",
        core_flags=_wrapping("emulated.c", "mmap"),
        emulator=("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"),
    ),
}


def _hooked_names():
    sources = "".join(path.read_text() for path in _HOOKS)
    names = sorted(set(re.findall(r"\b(?:HOOK|HOOK_KEEPING|ALIAS|CALL)\((\w+)", sources)))
    return "".join(f"#undef {n}\n#define {n}(...) HOOKED({n})(__VA_ARGS__)\n" for n in names)


def scenarios(*programs):
    texts = {name: (HERE / f"{name}.c").read_text() for name in programs}
    return [(n, each) for n, text in texts.items() for each in re.findall(r"SCENARIO\((\w+)", text)]


def traps_instructions():
    """Whether this kernel has the setting, which is asked to be off as it already is."""
    set_dispatch = 59
    return ctypes.CDLL(None).prctl(set_dispatch, *[ctypes.c_long(0)] * 4) == 0


def imports_of(library):
    listed = subprocess.check_output(["nm", "-Du", library], text=True)
    return {line.split()[-1].partition("@")[0] for line in listed.splitlines()}


def compile_program(source, target, *flags, compiler=""):
    start = shlex.split(compiler or os.environ.get("CC") or "cc")
    # Optimised, a compiler would answer for malloc and memcmp itself.
    common = ["-std=gnu11", "-D_GNU_SOURCE", "-O2", "-g", "-fno-builtin", "-pthread"]
    command = [*start, *common, f"-I{build.SOURCES}", HERE / source, *flags, "-o", target]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return target


class Build:
    def __init__(self, folder, target, kind):
        self._folder, self._target = folder, TARGETS[target]
        self._flags = [*self._target.flags]
        if not traps_instructions():
            self._flags.append("-DNO_TRAPS")
        if kind == build.PORTABLE:
            self._flags = [*(flag for flag in self._flags if flag != "-DDIRECT"), "-DPORTABLE"]
        (folder / "hooked_names.h").write_text(_hooked_names())
        if kind == PLAIN:
            self.library = "-DPLAIN"
        elif target == "native":
            self.library = core.library_path(kind)
        else:
            self.library, flags = folder / "core.so", ("-g", *self._flags, *self._target.core_flags)
            build.compile_library(kind, self.library, *flags, compiler=self._target.compiler)
        self.program = functools.cache(self._compiled)

    def _compiled(self, name):
        flags = [*self._flags, f"-I{self._folder}", self.library]
        if "fuzzer-no-link" in str(flags):
            flags += ["-fsanitize=fuzzer", "-DFUZZER"]
        target = self._folder / name
        return compile_program(f"{name}.c", target, *flags, compiler=self._target.compiler)

    def run(self, name, *arguments, timeout=600, **variables):
        """A sanitizer's first report ends the program."""
        options = dict.fromkeys(("ASAN_OPTIONS", "TSAN_OPTIONS"), _SANITIZER_OPTIONS)
        return subprocess.run(
            [*self._target.emulator, self.program(name), *map(str, arguments)],
            capture_output=True,
            text=True,
            errors="replace",
            cwd=self._folder,
            env={**os.environ, **options, **variables},
            timeout=timeout,
        )
