"""Which releases of each library are supported, and what a user of another one is told."""

import contextlib
import functools
import os
import sys
import warnings
from typing import NamedTuple

from packaging.version import InvalidVersion, Version

from largetensor.model.errors import UsageError

# Holds what the user has been told, so that the processes that this one starts do not repeat it.
TOLD_VARIABLE = "LARGETENSOR_VERSIONS_TOLD"


class TooOld(UsageError):
    """The installed release of a library is below the supported range."""


class VersionWarning(UserWarning):
    """A library in use is outside the range of releases that largetensor has been tried with."""


class Supported(NamedTuple):
    title: str
    oldest: str  # a test holds pyproject.toml to it
    newest: str  # that `ci/versions` has passed on; it stands for its patch releases too
    distributions: tuple[str, ...]  # pip's names for it


# By module.
SUPPORTED = {
    "numpy": Supported("NumPy", "1.23", "2.6", ("numpy",)),
    "torch": Supported("PyTorch", "2.4", "2.14", ("torch",)),
    "jax": Supported("JAX", "0.6", "0.12", ("jax",)),
    "triton": Supported("Triton", "3.3", "3.9", ("triton", "pytorch-triton")),
    "numba": Supported("Numba", "0.60", "0.68", ("numba",)),
    "mxnet": Supported("MXNet", "2.0.0b1", "2.0.0b1", ("mxnet",)),
    "cupy": Supported("CuPy", "13.6", "14.3", ("cupy-cuda13x", "cupy-cuda12x", "cupy")),
    "cuda.bindings": Supported("cuda-bindings", "12.8", "13.5", ("cuda-bindings", "cuda-python")),
}


def installed_version(module: str) -> str | None:
    """Imports nothing. A loaded module is asked first, as a source build may have no metadata."""
    if loaded := getattr(sys.modules.get(module), "__version__", None):
        return str(loaded)
    import importlib.metadata  # only now, since it takes a tenth of a worker's start

    for name in SUPPORTED[module].distributions:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            return importlib.metadata.version(name)
    return None


def _series(version: str) -> tuple[int, int]:
    """Nightly builds, release candidates and local builds count as the release they lead to."""
    parsed = Version(version)
    return parsed.major, parsed.minor


def require_supported(module: str) -> None:
    """Raises `TooOld` below the range, and warns above it. A missing library passes."""
    if found := installed_version(module):
        _judge(module, found)


def warn_if_unsupported(module: str) -> None:
    """For a library that is loaded, but that the kernel may not use at all."""
    try:
        require_supported(module)
    except TooOld as error:
        _tell_once(str(error))


@functools.cache
def _judge(module: str, found: str) -> None:
    title, oldest, newest, _ = SUPPORTED[module]
    releases = oldest if oldest == newest else f"{oldest} to {newest}"
    supports = f"largetensor supports {title} {releases}"
    caution = "It is used all the same, but an `error` may be largetensor's fault"
    try:
        series = _series(found)
    except InvalidVersion:
        _tell_once(f"{title} gives its version as {found!r}, and {supports}. {caution}")
        return
    if series < _series(oldest):
        raise TooOld(f"{title} {found} is too old: {supports}. Upgrade it")
    if series > _series(newest):
        _tell_once(f"{title} {found} is newer than any release tried: {supports}. {caution}")


def _tell_once(message: str) -> None:
    told = os.environ.get(TOLD_VARIABLE, "").splitlines()
    if message in told:
        return
    os.environ[TOLD_VARIABLE] = "\n".join([*told, message])
    try:
        warnings.warn_explicit(message, VersionWarning, "largetensor", 0, "largetensor")
    except VersionWarning as warning:  # a suite that makes warnings errors must still run
        warnings.showwarning(warning, VersionWarning, "largetensor", 0)
