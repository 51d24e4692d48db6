"""The names by which users know the recorded functions, and the public ones never called.

Importing a package may do anything, so a process of its own does that, in the sandbox.
"""

import contextlib
import importlib
import importlib.metadata
import json
import os
import pkgutil
import subprocess
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from largetensor.memory.system import host
from largetensor.scan.recorder import members
from largetensor.scan.recorder.journal import absolute_entry
from largetensor.scan.replay import prepare_device
from largetensor.scan.sandbox import Sandbox

_BOOTSTRAP = """\
import json, sys
sys.path[:], arguments = json.load(sys.stdin)
from largetensor.scan.inventory import main
main(*arguments)
"""
_IMPORT_SECONDS, _WALK_SECONDS = 600, 120
_POLL_SECONDS = 0.05
_SCRIPTS = ("setup", "cli", "main", "scripts", "examples", "benchmarks", "vendored")


def _attribute(holder: Any, name: str) -> Any:
    try:
        return getattr(holder, name)
    except Exception:  # a lazy module imports it only now
        return None


def _outermost_home(module: str, name: str, value: Any) -> str | None:
    parts = module.split(".")
    homes = (".".join(parts[: depth + 1]) for depth in range(len(parts)))
    return next((h for h in homes if _attribute(sys.modules.get(h), name) is value), None)


def public_name(place: str) -> str:
    """From the outermost package that has the same object, as `scipy.ndimage` has `zoom`.

    Of two such packages side by side, it is the one that defines it.
    """
    module, _, path = place.partition(":")
    first, *rest = path.split(".")
    value = getattr(importlib.import_module(module), first)
    home = _outermost_home(module, first, value) or module
    own = _outermost_home(str(_attribute(value, "__module__")), first, value) or home
    if "." in home and own.rpartition(".")[0] == home.rpartition(".")[0] and "._" not in own:
        home = own
    if module.startswith("torch.") and home == "torch":  # its names are chosen already
        home = module
    is_layer = isinstance(value, type) and members.is_torch_module(value)
    if isinstance(value, type) and rest == ["forward" if is_layer else "__call__"]:
        rest = []
    return ".".join([home, first, *rest])


def _public_modules(module: ModuleType) -> Iterator[ModuleType]:
    yield module
    for _, name, _ in pkgutil.iter_modules(getattr(module, "__path__", ())):
        if not (name.startswith("_") or name in _SCRIPTS or members.is_test_module(name)):
            with contextlib.suppress(Exception, SystemExit):
                yield from _public_modules(importlib.import_module(f"{module.__name__}.{name}"))


def _public_places(package: str) -> Iterator[str]:
    if package == "torch":
        operators = importlib.import_module("largetensor.scan.recorder.torch_names")
        places = operators.public_operators().values()
        yield from (each for each in places if ":_" not in each and "._" not in each)
        return
    for module in _public_modules(importlib.import_module(package)):
        for name in getattr(module, "__all__", None) or dir(module):
            if name.startswith("_") or name == "test":
                continue
            value, place = _attribute(module, name), f"{module.__name__}:{name}"
            if members.is_function_of(module, name, value, [package]):
                yield place
            elif isinstance(value, type) and members.is_own_module(value.__module__, [package]):
                yield from (f"{place}.{method}" for method in members.methods_of(value))


def _identity(place: str) -> tuple[int, str]:
    """Equal for two names of one function."""
    module, _, path = place.partition(":")
    first, _, rest = path.partition(".")
    return id(getattr(sys.modules[module], first)), rest


def _version(package: str) -> str:
    version = _attribute(sys.modules[package], "__version__")
    if isinstance(version, str):
        return version
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        return importlib.metadata.version(package)
    return ""


def _facts(packages: Sequence[str], places: Sequence[str]) -> Iterator[list[str]]:
    for package in packages:
        try:
            importlib.import_module(package)
        except (Exception, SystemExit) as error:
            yield ["error", package, f"{type(error).__name__}: {error}"]
        else:
            top = package.partition(".")[0]
            yield ["version", top, _version(top)]
    called = set()
    for place in places:
        with contextlib.suppress(Exception):
            yield ["name", place, public_name(place)]
            called.add(_identity(place))
            called.add((_identity(place)[0], ""))  # a ufunc counts as called by its `reduce`
    yield ["step", "imported", ""]
    for package in packages:
        with contextlib.suppress(Exception):
            for place in _public_places(package):
                if _identity(place) not in called:
                    called.add(_identity(place))
                    yield ["never called", public_name(place), ""]
    yield ["step", "walked", ""]


def main(
    packages: list[str], places: list[str], root: str, import_path: list[str], device: str | None
) -> None:
    """Tells each fact at once, since the next import may crash or hang."""
    host().die_with_parent()
    warnings.simplefilter("ignore")
    with open(Path(root, "inventory"), "w", buffering=1) as facts:
        Sandbox(Path(root), import_path)
        prepare_device(device)
        for fact in _facts(packages, places):
            facts.write(json.dumps(fact) + "\n")
    os._exit(0)  # a module may have started a thread


class Inventory:
    """Its process goes on to the package's other modules while the cases are being checked."""

    def __init__(
        self,
        packages: Sequence[str],
        places: Sequence[str],
        root: Path,
        import_path: Sequence[str],
        device: str | None,
    ) -> None:
        self._packages, self._root = packages, root
        arguments = [packages, places, str(root), import_path, device]
        start = root / "inventory.json"
        start.write_text(json.dumps([list(map(absolute_entry, sys.path)), arguments]))
        with start.open("rb") as given, (root / "inventory.log").open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _BOOTSTRAP], stdin=given, stdout=log, stderr=log, cwd=root
            )
        self._started = time.monotonic()

    def close(self) -> None:
        self._process.kill()
        self._process.wait()

    def _told(self, kind: str) -> dict[str, str]:
        path = self._root / "inventory"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return {name: value for each, name, value in map(json.loads, lines) if each == kind}

    def _reaches(self, step: str, seconds: float) -> bool:
        while self._process.poll() is None and time.monotonic() < self._started + seconds:
            if step in self._told("step"):
                break
            time.sleep(_POLL_SECONDS)
        return step in self._told("step")

    def import_errors(self) -> dict[str, str]:
        """By package. It waits until `versions` and `names` are known."""
        if self._reaches("imported", _IMPORT_SECONDS):
            return self._told("error")
        self.close()
        log = (self._root / "inventory.log").read_text(errors="replace")
        last_words = "".join(log.strip().splitlines()[-1:])
        ending = f"its process ended with status {self._process.returncode}. {last_words}"
        return {", ".join(self._packages): ending.strip()}

    def versions(self) -> dict[str, str]:
        """By top-level package."""
        return self._told("version")

    def names(self) -> dict[str, str]:
        """By place."""
        return self._told("name")

    def never_called(self, waits: bool) -> tuple[list[str], bool]:
        """And whether those are all."""
        is_whole = self._reaches("walked", _WALK_SECONDS if waits else 0)
        return sorted(self._told("never called")), is_whole
