"""The arguments and the environment with which the commands call pytest."""

import importlib.metadata
import os
from collections.abc import Mapping, Sequence
from typing import Any

from largetensor.config.options import ACTIVE_INI, PREFIX
from largetensor.memory.system import host
from largetensor.model.errors import UsageError

# The run is the same whatever plugins and settings the user's own suite has.
CATALOG_ENVIRONMENT = {
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    "PYTEST_ADDOPTS": "",
    "PYTEST_PLUGINS": "",
}
# By module, whether or not this host, or a remote one, loads plugins by their entry points.
PLUGINS = ["-pno:largetensor", "-pno:xdist", "-plargetensor.plugin", "-pxdist.plugin"]
_MOST_WORKERS = 1024


def plugins_for_own_tests(remote: Sequence[str] | None) -> list[str]:
    """By their entry points where that is sure to work: `required_plugins` knows no others."""
    is_installed = importlib.metadata.entry_points(group="pytest11", name="largetensor")
    return ["-plargetensor", "-pxdist"] if is_installed and not remote else PLUGINS


def flags(options: Mapping[str, Any]) -> list[str]:
    found = []
    for name, value in options.items():
        if value is True:
            found.append(PREFIX + name)
        elif value is not None and value is not False:
            values = value if isinstance(value, list) else [value]
            found += [f"{PREFIX}{name}={each}" for each in values]
    return found


def _parse_workers(workers: str) -> int:
    is_count = workers.isascii() and workers.isdigit() and len(workers) < 9
    if not is_count or int(workers) > _MOST_WORKERS:
        raise UsageError(f"workers: {workers!r} is not 'auto' or a number up to {_MOST_WORKERS}")
    return int(workers)


def distribution(workers: str | None, remote: Sequence[str] | None) -> list[str]:
    """xdist's `-n` would replace the remote workers, so local ones join them as specs."""
    arguments = ["--dist=worksteal"]
    if workers in ("auto", "logical"):
        if not remote:
            return [*arguments, f"--numprocesses={workers}"]
        count = host().usable_cpus()
    else:
        count = 0 if workers is None else _parse_workers(workers)
    if remote:
        arguments.append(f"{PREFIX}remote")
        arguments += [f"--tx={spec}" for spec in remote]
        arguments += ["--tx=popen"] * count
    elif count > 1:
        arguments.append(f"--numprocesses={workers}")
    return arguments


def isolated_arguments(module: str, workers: str | None, remote: Sequence[str] | None) -> list[str]:
    """For a module of our tests. None is a path: a remote worker has the package somewhere else."""
    # Node ids must not depend on whether a host's package lies below its working folder.
    root = os.path.dirname(os.devnull) if remote else "."
    return [
        *("--pyargs", module, "--noconftest", f"{PREFIX}command"),
        *(f"--config-file={os.devnull}", f"--rootdir={root}", *PLUGINS, "-pno:cacheprovider"),
        "-pno:tmpdir",  # xdist would leave a temporary folder behind
        *distribution(workers, remote),
    ]


def catalog_arguments(
    options: Mapping[str, Any], workers: str | None, remote: Sequence[str] | None
) -> list[str]:
    arguments = isolated_arguments("largetensor.plugin.catalog_tests", workers, remote)
    return [*arguments, f"--override-ini={ACTIVE_INI}=true", *flags(options)]
