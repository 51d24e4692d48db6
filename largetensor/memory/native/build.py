"""Compiles the C core. setup.py runs this file too, so it imports nothing of the package."""

import functools
import os
import shlex
import sys
import tempfile
import zlib
from pathlib import Path

SOURCES = Path(__file__).parent
# A kind of core is the sources with no prefix, and those with its own.
KINDS = LINUX, PORTABLE = "linux", "portable"
FLAGS = [
    *("-std=gnu11", "-D_GNU_SOURCE", "-O3", "-fPIC", "-shared", "-pthread", "-fvisibility=hidden"),
    *("-fno-builtin-malloc", "-fno-builtin-calloc"),
    *("-Wall", "-Wextra", "-Wconversion", "-Wshadow"),
]
# The core's own calls must be bound before it redirects everyone else's, and stay calls.
_FLAGS_OF = {LINUX: ["-Wl,-z,now", "-fplt"], PORTABLE: []}
# For a core of one's own, as with coverage. Unlike CFLAGS, it changes the library's name.
FLAGS_VARIABLE = "LARGETENSOR_CFLAGS"


class BuildError(OSError):
    pass


def kinds_here() -> tuple[str, ...]:
    """The one to prefer is first. Windows has none."""
    return {"linux": KINDS, "darwin": (PORTABLE,)}.get(sys.platform, ())


@functools.cache
def _checksum() -> int:
    text = b"".join(path.read_bytes() for path in sorted(SOURCES.glob("*.[ch]")))
    return zlib.crc32(text)  # not hashlib, which `largetensor exec` would wait for at every launch


def _flags(kind: str) -> list[str]:
    return [*FLAGS, *_FLAGS_OF[kind], *shlex.split(os.environ.get(FLAGS_VARIABLE, ""))]


def library_name(kind: str) -> str:
    """Named after its sources, so that a library built from other sources is never loaded."""
    return f"core-{kind}-{zlib.crc32(str(_flags(kind)).encode(), _checksum()):08x}.so"


def compile_library(kind: str, target: Path, *extra_flags: str, compiler: str = "") -> None:
    import subprocess  # `largetensor exec` would wait for it at every launch

    target.parent.mkdir(parents=True, exist_ok=True)
    start = shlex.split(compiler or f"{os.getenv('CC') or 'cc'} {os.getenv('CFLAGS', '')}")
    others = tuple(f"{each}_" for each in KINDS if each != kind)
    sources = [path for path in sorted(SOURCES.glob("*.c")) if not path.name.startswith(others)]
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        built = Path(folder, target.name)
        command = [*start, *_flags(kind), *extra_flags, *map(str, sources), "-o", str(built)]
        try:
            subprocess.run(command, check=True, capture_output=True, errors="replace")
        except FileNotFoundError:
            raise BuildError(f"there is no C compiler: {start[0]!r} was not found") from None
        except OSError as error:
            raise BuildError(f"{start[0]!r} cannot be run: {error.strerror}") from None
        except subprocess.CalledProcessError as error:
            raise BuildError(f"{start[0]} failed\n{error.stderr}".strip()) from None
        built.replace(target)
