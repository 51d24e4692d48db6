"""`largetensor doctor`: what this machine can run, and what to do about what it cannot."""

import argparse
import importlib.metadata
import importlib.util
import os
import platform
import sys
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from largetensor.api.check import check
from largetensor.backends import registry, triton
from largetensor.commands.arguments import (
    add_json_option,
    add_options,
    emit_json,
    options_named,
    read_options,
)
from largetensor.engine.targets.cuda.devices import count_gpus, describe_gpus
from largetensor.memory import core, mocked, room, spill
from largetensor.memory.cpus import usable_cpus
from largetensor.memory.reservations import Gate
from largetensor.memory.system import is_portable
from largetensor.model.errors import UsageError
from largetensor.model.outcome import CheckFailed, Failure
from largetensor.model.quantities import GIB, format_bytes
from largetensor.model.statuses import AS_EXPECTED
from largetensor.model.symbols import N
from largetensor.model.versions import TooOld
from largetensor.model.virtual import virtual

# Array libraries that are known to work by module name.
_MODULES = ("array_api_strict", "mlx.core")
# An int8 input and output, past 2^32 elements.
_PHYSICAL_CASE = 9 * GIB


class Finding(NamedTuple):
    section: str
    name: str
    ok: bool
    detail: str
    advice: str = ""


def _is_gvisor() -> bool:
    if sys.platform != "linux":
        return False
    from largetensor.memory import linux  # imports what only Linux has

    return linux.is_gvisor()


def _memory() -> Iterator[Finding]:
    try:
        mocked.start()
    except core.Unavailable as error:
        reason = str(error).removesuffix(f". {core.advice()}")
        advice = (
            core.advice() if core.why_unavailable() else "See `ulimit -a`, and the temporary folder"
        )
        yield Finding("memory", "C core", False, reason, f"{advice}.")
        return
    yield Finding("memory", "C core", True, str(core.library_path()))
    yield Finding("memory", "allocation hooks", *_hooks_catch_numpy())
    if is_portable():
        detail = "of a kernel's own allocations, only NumPy's arrays are mocked"
        yield Finding("memory", "portable mode", True, detail)
    elif core.status().huge_frames:
        yield Finding("memory", "huge-page frames", True, "2 MiB")
    else:
        advice = "Linux 6.1 or later with transparent huge pages makes it several times faster."
        if _is_gvisor():
            advice = "gVisor has none."
        yield Finding("memory", "huge-page frames", False, "frames use small pages", advice)
    if folder := spill.spill_folder():
        most = format_bytes(spill.spill_limit(folder))
        yield Finding("memory", "spill file", True, f"up to {most} in {folder}")
    else:
        advice = "Set TMPDIR to a folder on a disk, for outputs that do not repeat."
        yield Finding("memory", "spill file", False, "no temporary folder is on a disk", advice)


def _hooks_catch_numpy() -> tuple[bool, str, str]:
    with mocked.mocked_memory():
        try:
            probe = np.ones(mocked.LARGE_ALLOCATION, np.uint8)
        except MemoryError:
            return False, "there is no address space to reserve", "Lift `ulimit -v`."
    if mocked.describe(probe.ctypes.data):
        return True, "NumPy's large arrays land on mocked memory", ""
    return False, "NumPy's allocations escape", "Use a Python that links the C library dynamically."


def _state_after(error: UsageError, otherwise: str) -> str:
    return "too old" if isinstance(error, TooOld) else otherwise


def _libraries() -> Iterator[Finding]:
    modules = (name for name in _MODULES if importlib.util.find_spec(name.partition(".")[0]))
    for name in (*registry.LIBRARIES, *registry.entry_points(), *modules):
        try:
            backend = registry.get_backend(name)
        except UsageError as error:
            is_absent = isinstance(error.__cause__, ModuleNotFoundError)
            state = _state_after(error, "not installed" if is_absent else "broken")
            yield Finding("libraries", name, False, state, f"To use it: {error}.")
            continue
        sets = backend.operator_sets
        listed = f", with the operator sets {', '.join(sets)}" if len(sets) > 1 else ""
        yield Finding("libraries", name, True, backend.version + listed)
    try:
        triton.require_installed()
        yield Finding("libraries", "triton", True, importlib.metadata.version("triton"))
    except UsageError as error:
        state = _state_after(error, "not installed")
        yield Finding("libraries", "triton", False, state, f"To use it: {error}.")


def _gpus() -> Iterator[Finding]:
    if reason := count_gpus().why_unusable:
        yield Finding("gpu", "cuda", False, reason)
    elif isinstance(found := describe_gpus(), Failure):
        yield Finding("gpu", "cuda", False, found.diagnosis)
    else:
        for i, (_, name, (major, minor), total, free) in enumerate(found):
            memory = f"{format_bytes(free)} free of {format_bytes(total)}"
            yield Finding("gpu", f"cuda:{i}", True, f"{name}, capability {major}.{minor}, {memory}")


def _tiers() -> Iterator[Finding]:
    try:
        outcome = check(
            lambda x: x[-9:].copy(),
            virtual((N,), "int8"),
            expect=lambda x: x[-9:],
            boundaries=[2**32],
            strict=True,
        )
        yield Finding(
            "tiers", "mocked", True, f"read past 2^32 elements in {outcome.seconds:.1f} s"
        )
    except CheckFailed as error:
        detail = "its cases are skipped" if core.why_unavailable() else str(error)
        yield Finding("tiers", "mocked", False, detail, "See the memory section above.")
    try:
        limit = Gate().room()
    except UsageError as error:
        yield Finding("tiers", "physical", False, str(error))
        return
    advice = (
        f"Most cases need {format_bytes(_PHYSICAL_CASE)} or more to pass 2^32, and skip without it."
    )
    fits = limit.room >= _PHYSICAL_CASE
    yield Finding("tiers", "physical", fits, f"the room is {limit}", "" if fits else advice)
    for each in room.MemoryMonitor().limits():
        yield Finding("memory", "limit", True, f"{format_bytes(each.free)} free of {each.source}")


def _system() -> Iterator[Finding]:
    yield Finding("system", "python", True, f"{sys.version.split()[0]} on {platform.platform()}")
    yield Finding("system", "processors", True, f"{usable_cpus()} usable of {os.cpu_count()}")
    if _is_gvisor():
        detail = "paging is slower here, and the memory that is used outside it cannot be seen"
        yield Finding("system", "gVisor", True, detail)


def examine() -> list[Finding]:
    findings = [*_system(), *_memory(), *_libraries(), *_gpus(), *_tiers()]
    order = ["system", "memory", "libraries", "gpu", "tiers"]
    return sorted(findings, key=lambda finding: order.index(finding.section))


def _print(findings: list[Finding]) -> None:
    section = ""
    for finding in findings:
        if finding.section != section:
            section = finding.section
            print(section)
        print(f"  {'yes' if finding.ok else 'no':4}{finding.name}: {finding.detail}")
        if finding.advice:
            print(f"      {finding.advice}")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_options(parser, options_named("portable"))
    add_json_option(parser)


def run(arguments: argparse.Namespace) -> int:
    read_options(arguments)  # chooses the mode
    findings = examine()
    if arguments.json:
        emit_json(arguments.json, [finding._asdict() for finding in findings])
    if arguments.json != "-":
        _print(findings)
    return AS_EXPECTED
