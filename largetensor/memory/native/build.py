"""Compiles the C core. setup.py runs this file too, so it imports nothing of the package."""

import functools
import os
import shlex
import tempfile
import zlib
from pathlib import Path

SOURCES = Path(__file__).parent
FLAGS = [
    *("-std=gnu11", "-D_GNU_SOURCE", "-O3", "-fPIC", "-shared", "-pthread", "-fvisibility=hidden"),
    # The core's own calls must be bound before it redirects everyone else's, and stay calls.
    *("-Wl,-z,now", "-fplt", "-fno-builtin-malloc", "-fno-builtin-calloc"),
    *("-Wall", "-Wextra", "-Wconversion", "-Wshadow"),
]


class BuildError(OSError):
    pass


@functools.cache
def library_name() -> str:
    """Named after its sources, so that a library built from other sources is never loaded."""
    text = b"".join(path.read_bytes() for path in sorted(SOURCES.glob("*.[ch]")))
    # Not hashlib, which `largetensor exec` would wait for at every launch.
    return f"core-{zlib.crc32(text + str(FLAGS).encode()):08x}.so"


def compile_library(target: Path, *extra_flags: str) -> None:
    import subprocess  # `largetensor exec` would wait for it at every launch

    target.parent.mkdir(parents=True, exist_ok=True)
    compiler = shlex.split(f"{os.environ.get('CC') or 'cc'} {os.environ.get('CFLAGS', '')}")
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        built = Path(folder, target.name)
        command = [*compiler, *FLAGS, *extra_flags, *sorted(SOURCES.glob("*.c")), "-o", built]
        try:
            subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True)
        except FileNotFoundError:
            raise BuildError(f"no C compiler: {compiler[0]!r} was not found") from None
        except subprocess.CalledProcessError as error:
            raise BuildError(f"the C core did not compile:\n{error.stderr}") from None
        built.replace(target)
