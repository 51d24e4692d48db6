"""Records PyTorch's operators, under the names that users call, through its own hook for that."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from typing import Any

import torch

from largetensor.scan.recorder.calls import Recorder
from largetensor.scan.recorder.stand_ins import uncounted
from largetensor.scan.recorder.torch_names import place_of

_place_of = functools.lru_cache(8192)(place_of)


class _RecordingMode(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """PyTorch switches a mode off while it runs, so it meets only the outermost calls."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    @uncounted
    def __torch_function__(self, fn: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        __tracebackhide__ = True
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling() or self._recorder.thread.is_inside:
            return fn(*args, **kwargs)
        if place := _place_of(fn):
            return self._recorder.outermost_call(place, fn, sys._getframe().f_back, args, kwargs)
        return fn(*args, **kwargs)


def watch(recorder: Recorder) -> None:
    run = vars(threading.Thread)["_bootstrap_inner"]

    def run_watched(thread: threading.Thread) -> None:
        """A mode belongs to one thread, and aborts the process if that ends with it still on."""
        with contextlib.nullcontext() if thread.daemon else _RecordingMode(recorder):
            run(thread)

    recorder.journal.note_import()
    _RecordingMode(recorder).__enter__()
    threading.Thread._bootstrap_inner = run_watched  # type: ignore[attr-defined]
