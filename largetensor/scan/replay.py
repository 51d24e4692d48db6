"""From a recorded call back to a function and its arguments."""

import inspect
import math
import os
import pickle
import pkgutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from largetensor.backends.capabilities.devices import INTERPRETER
from largetensor.backends.triton import start_interpreter
from largetensor.scan.recorder import arrays
from largetensor.scan.recorder.cutting import Cut, batch_cut, fits, rows_cut
from largetensor.scan.recorder.members import is_torch_module
from largetensor.scan.recording import RecordedCall


class LoadedCall(NamedTuple):
    fn: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def prepare_device(device: str | None) -> None:
    """A package for GPUs may look for one as it is imported."""
    if device == INTERPRETER:
        os.environ["TRITON_INTERPRET"] = "1"
        start_interpreter()


def _cut_strides(shape: Any, strides: Any, cut_shape: Any) -> Any:
    """A dense array stays dense, with its axes in the same order. A view keeps its gaps."""
    step, cut_step, cut = 1, 1, list(strides)
    for axis in sorted(range(len(shape)), key=lambda axis: (strides[axis], shape[axis])):
        if shape[axis] > 1 and strides[axis] != step:
            return strides
        cut[axis], step, cut_step = cut_step, step * shape[axis], cut_step * cut_shape[axis]
    return tuple(cut)


class _CuttingUnpickler(pickle.Unpickler):
    """Makes each array smaller as it is loaded, since the whole may not fit into memory."""

    def __init__(self, file: BinaryIO, cut: Cut) -> None:
        super().__init__(file)
        self._cut = cut
        self._lengths: set[int] = set()
        self._tops: list[int] = []  # of the integer arrays

    def _cutting(self, load: Callable[..., Any]) -> Callable[..., Any]:
        def load_cut(data: bytes, dtype: Any, shape: Any, strides: Any, *others: Any) -> Any:
            self._lengths.update(shape)
            cut_shape = self._cut.of(shape)
            strides = strides and _cut_strides(shape, strides, cut_shape)
            array = load(data, dtype, cut_shape, strides, *others)
            if str(dtype).removeprefix("torch.") in ("int32", "int64"):
                self._tops.append(int(array.max()))
            return array

        return load_cut

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self._cutting(found) if module == arrays.__name__ else found

    def has_stray_indices(self) -> bool:
        """Whether integers seem to point at what is gone: into the shortest axis that they fit."""
        for top in self._tops:
            length = min((each for each in self._lengths if each >= top), default=0)
            if top >= self._cut.lengths.get(length, math.inf):
                return True
        return False


def loaded_calls(
    recorded: RecordedCall, device: str | None = None
) -> Iterator[tuple[LoadedCall, Cut | None]]:
    """The most cheaply cut first, and last the call as it was made."""
    signature = recorded.signature
    rows, batch = rows_cut(signature) if device == INTERPRETER else None, batch_cut(signature)
    for cut in filter(None, [rows, None if batch == rows else batch]):
        if fits(signature, cut):
            with open(recorded.arguments, "rb") as file:
                unpickler = _CuttingUnpickler(file, cut)
                args, kwargs = unpickler.load()
            if not unpickler.has_stray_indices():
                yield _bound(recorded.place, args, kwargs), cut
    if fits(signature):
        yield _bound(recorded.place, *pickle.loads(Path(recorded.arguments).read_bytes())), None


def _bound(place: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> LoadedCall:
    """A method comes bound, so that its arguments have the places that users know."""
    fn = pkgutil.resolve_name(place)
    owner, _, name = place.rpartition(".")
    kind = pkgutil.resolve_name(owner) if ":" in owner else None
    if not isinstance(kind, type) or not args:
        return LoadedCall(fn, args, kwargs)
    first, rest = args[0], args[1:]
    if isinstance(inspect.getattr_static(kind, name), classmethod):
        return LoadedCall(getattr(first, name), rest, kwargs)
    is_its_method = isinstance(first, kind) and getattr(type(first), name, None) is fn
    if not is_its_method or hasattr(kind, "__dlpack__"):  # an array's own method grows with it
        return LoadedCall(fn, args, kwargs)
    if name == "__call__" or (name == "forward" and is_torch_module(kind)):
        return LoadedCall(first, rest, kwargs)
    return LoadedCall(getattr(first, name), rest, kwargs)
