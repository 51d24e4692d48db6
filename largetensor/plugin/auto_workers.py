"""Keeps another suite's `-n auto` as it was before largetensor was installed.

xdist counts the CPUs that the process may run on. But where it can import psutil, which
largetensor depends on, it counts the machine's physical cores."""

import contextlib
import re
import sys
from importlib import metadata
from pathlib import Path

import pytest
import xdist.plugin  # type: ignore[import-untyped]
from packaging.requirements import InvalidRequirement, Requirement

_LISTS_OF_PACKAGES = (
    "pyproject.toml setup.cfg setup.py tox.ini noxfile.py Pipfile pixi.toml environment*.y*ml "
    "*requirements*.txt *requirements*.in requirements/*.txt requirements/*.in"
)
_MENTION = re.compile(rb"(?m)^[^#\n]*(?<![\w-])psutil(?![\w-])")
_PINNED_FOR_US = re.compile(rb"(?m)^psutil==[^#]*# via largetensor\s*$")  # as pip-compile writes it


def _has_own_answer(config: pytest.Config) -> bool:
    ours = [xdist.plugin, sys.modules["largetensor.plugin"]]
    others = config.pluginmanager.subset_hook_caller("pytest_xdist_auto_num_workers", ours)
    if any(hook.wrapper or hook.hookwrapper for hook in others.get_hookimpls()):
        return True
    return others(config=config) is not None


def _brings_psutil(line: str) -> bool:
    with contextlib.suppress(InvalidRequirement):
        needed = Requirement(line)
        applies = not needed.marker or needed.marker.evaluate({"extra": ""})
        return applies and "psutil" in {needed.name.lower(), *needed.extras}
    return False


def _is_listed_in(project: Path) -> bool:
    files = (file for pattern in _LISTS_OF_PACKAGES.split() for file in project.glob(pattern))
    for file in files:
        with contextlib.suppress(OSError):
            if _MENTION.search(_PINNED_FOR_US.sub(b"", file.read_bytes())):
                return True
    return False


def _is_wanted_by(package: metadata.Distribution) -> bool:
    name = package.metadata["Name"]
    if name == "psutil":  # other installers than pip mark every package as requested
        installer = (package.read_text("INSTALLER") or "").strip()
        return installer == "pip" and package.read_text("REQUESTED") is not None
    return name != "largetensor" and any(
        _brings_psutil(line) for line in package.requires or () if "psutil" in line
    )


def without_largetensor(config: pytest.Config, count: int) -> int:
    if config.option.numprocesses != "auto" or _has_own_answer(config):
        return count
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(vars(sys)["modules"], "psutil", None)  # importing it then fails
        plain: int = xdist.plugin.pytest_xdist_auto_num_workers(config)
    if plain == count or _is_listed_in(config.rootpath):
        return count
    return count if any(map(_is_wanted_by, metadata.distributions())) else plain
