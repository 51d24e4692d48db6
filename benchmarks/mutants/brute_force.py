"""Learns the truth at 16 bits without largetensor: twin against NumPy, mutants against twin."""

import ctypes
import faulthandler
import functools
import math
import mmap
import os
import resource
import signal
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .library import build, call
from .mutation import Kernel, Mutant
from .template import resolved
from .trials import MOST_ELEMENTS, Trial, inputs_of, trials_of

_ROOM = 8 * MOST_ELEMENTS
_GUARD = 2 * _ROOM
_POISON = 0xA5
_HANG_SECONDS = 0.1  # of processor time, so that a busy machine makes no hang
_SAME, _DIFFERENT, _BROKEN = range(3)


class Truth(NamedTuple):
    status: str  # "exposed", "harmless", or "broken when small"
    how: str = ""
    shape: tuple[int, ...] = ()  # of the first input, at the smallest size that showed it
    draw: str = ""


class WrongTwin(Exception):
    pass


@functools.cache
def _arena(slot: int) -> np.ndarray:
    """Bytes between two zones that fault."""
    memory = np.frombuffer(mmap.mmap(-1, _ROOM + 2 * _GUARD, mmap.MAP_PRIVATE), np.uint8)
    for zone in (memory[:_GUARD], memory[-_GUARD:]):
        if ctypes.CDLL(None).mprotect(
            ctypes.c_void_p(zone.ctypes.data), ctypes.c_size_t(_GUARD), 0
        ):
            raise OSError("mprotect failed")
    return memory[_GUARD:-_GUARD]


def _guarded(slot: int, shape: tuple[int, ...], dtype: np.dtype, trial: Trial) -> np.ndarray:
    """It can touch only one of the zones, so the trials of a size take turns."""
    arena, size = _arena(slot), math.prod(shape) * dtype.itemsize
    return (arena[:size] if trial.seed % 2 else arena[-size:]).view(dtype).reshape(shape)


def _result(kernel: Kernel, function: Any, inputs: list[np.ndarray], trial: Trial) -> np.ndarray:
    """It lasts until the next call."""
    tensors = [_guarded(slot, each.shape, each.dtype, trial) for slot, each in enumerate(inputs)]
    for tensor, values in zip(tensors, inputs, strict=True):
        tensor[...] = values
    if output := kernel.template.output:
        shape = inputs[0].shape if output.shape is None else resolved(output.shape, trial.n)
        tensors.append(_guarded(len(inputs), shape, kernel.output_dtype, trial))
        tensors[-1].reshape(-1).view(np.uint8).fill(0 if output.is_zeroed else _POISON)
    signal.setitimer(signal.ITIMER_PROF, _HANG_SECONDS)
    count = call(function, tensors)
    signal.setitimer(signal.ITIMER_PROF, 0)
    if not output:
        return tensors[0]
    return tensors[-1][:count] if output.is_trimmed else tensors[-1]


def _in_child(agrees: Callable[[], bool]) -> str:
    """How it failed, or nothing."""
    if not (child := os.fork()):
        code = _BROKEN
        try:
            faulthandler.disable()
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            signal.signal(signal.SIGPROF, signal.SIG_DFL)
            code = _SAME if agrees() else _DIFFERENT
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(code)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if code in (_BROKEN, -signal.SIGKILL, -signal.SIGINT):
        raise RuntimeError(f"brute force itself failed, with status {code}")
    return {_SAME: "", _DIFFERENT: "differs", -signal.SIGPROF: "hangs"}.get(code, "crashes")


def _confirm_twin(kernel: Kernel, twin: Any, trials: list[Trial], reached: np.ndarray) -> None:
    def agrees() -> bool:
        for reached[0], trial in enumerate(trials):
            inputs = inputs_of(kernel, trial)
            got = _result(kernel, twin, inputs, trial)
            with np.errstate(all="ignore"):
                expected = np.asarray(kernel.template.numpy(*inputs))
            if got.dtype != expected.dtype or not np.array_equal(got, expected, equal_nan=True):
                return False
        return True

    if how := _in_child(agrees):
        raise WrongTwin(f"against NumPy, {kernel} {how} in {trials[reached[0]]}")


def truths(kernel: Kernel, mutants: Sequence[Mutant], folder: str) -> dict[Mutant, Truth]:
    twin, *functions = build(kernel, mutants, 16, folder)
    trials, found = trials_of(kernel), dict.fromkeys(mutants, Truth("harmless"))
    for trial in trials[:3]:
        inputs_of(kernel, trial)  # the children inherit the pools
    # A child stops at its first finding, since its memory may be damaged. The next one resumes.
    reached = np.frombuffer(mmap.mmap(-1, 16), np.int64)  # the trial and the mutant
    _confirm_twin(kernel, twin, trials, reached)
    reached[:], left = 0, list(range(len(mutants)))

    def agree() -> bool:
        while reached[0] < len(trials):
            trial = trials[reached[0]]
            inputs = inputs_of(kernel, trial)
            expected = _result(kernel, twin, inputs, trial).tobytes()
            for reached[1] in [i for i in left if i >= reached[1]]:
                if _result(kernel, functions[reached[1]], inputs, trial).tobytes() != expected:
                    return False
            reached[:] = reached[0] + 1, 0
        return True

    while left and (how := _in_child(agree)):
        trial = trials[reached[0]]
        status = "broken when small" if trial.is_control else "exposed"
        shape = resolved(kernel.first_shape, trial.n)
        found[mutants[reached[1]]] = Truth(status, how, shape, trial.draw)
        left.remove(reached[1])
    return found
