"""Keeps a test that is marked `mocked_memory` from running on real memory."""

import ctypes
import functools
from typing import NoReturn

import pytest

from largetensor.memory import core
from largetensor.memory.budget import LARGE_ALLOCATION
from largetensor.memory.command import why_unavailable
from largetensor.model.switches import reason_to_skip
from largetensor.plugin.mocked_memory.messages import ASSIGNMENT

_FAILURE = pytest.StashKey[BaseException]()


def fail(item: pytest.Item, message: str) -> NoReturn:
    item.stash[_FAILURE] = pytest.fail.Exception(f"mocked_memory: {message}", pytrace=False)
    raise item.stash[_FAILURE]


def overrule_xfail(
    item: pytest.Item, call: pytest.CallInfo[None], report: pytest.TestReport
) -> None:
    """It expects the test to fail, which is not the same as the test not being run."""
    if call.excinfo and call.excinfo.value is item.stash.get(_FAILURE, None):
        report.outcome = "failed"
        vars(report).pop("wasxfail", None)


@functools.cache
def _allocations_are_mocked() -> bool:
    """Tries one, since the environment tells only what was meant to happen."""
    process = ctypes.PyDLL(None)
    if not hasattr(process, "lt_describe"):
        return False
    process.PyMem_RawMalloc.restype = ctypes.c_void_p
    block = ctypes.c_void_p(process.PyMem_RawMalloc(ctypes.c_size_t(LARGE_ALLOCATION)))
    try:
        return bool(core.library().lt_describe(block, core.RegionInfo()))
    finally:
        process.PyMem_RawFree(block)


def require_mocked(item: pytest.Item) -> None:
    if ASSIGNMENT in item.config.stash:
        if not _allocations_are_mocked():
            fail(
                item,
                "the test was stopped, because its process has real memory. Something dropped "
                f"LD_PRELOAD or the {core.EXEC_PREFIX} variables, or replaced malloc",
            )
    elif reason := reason_to_skip() or why_unavailable():
        raise pytest.skip.Exception(reason, _use_item_location=True)
    else:
        fail(
            item,
            "the test was stopped, because it is in pytest's own process, on real memory. Either "
            "the marker was added after the test had started, as by a fixture, or another plugin "
            "has taken over running it. Mark it by the end of collection, or turn that plugin off "
            "with -p no:NAME",
        )
