"""From a recorded call back to a function and its arguments."""

import inspect
import os
import pickle
import pkgutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from largetensor.backends.capabilities.devices import INTERPRETER
from largetensor.backends.triton import start_interpreter
from largetensor.scan.recorder import arrays
from largetensor.scan.recorder.cutting import Cut, cut_of, fits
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


class _CuttingUnpickler(pickle.Unpickler):
    """Makes only the first rows of each array that has the batch's length."""

    def __init__(self, file: BinaryIO, cut: Cut) -> None:
        super().__init__(file)
        self._cut = cut
        self._lengths: set[int] = set()
        self._tops: list[int] = []  # of the integer arrays

    def _cutting(self, load: Callable[..., Any]) -> Callable[..., Any]:
        def load_cut(data: bytes, dtype: Any, shape: Any, *others: Any) -> Any:
            self._lengths.update(shape)
            if list(shape) in self._cut.shapes:
                shape = (self._cut.kept, *shape[1:])
            array = load(data, dtype, shape, *others)
            if str(dtype).removeprefix("torch.") in ("int32", "int64"):
                self._tops.append(int(array.max()))
            return array

        return load_cut

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self._cutting(found) if module == arrays.__name__ else found

    def has_stray_indices(self) -> bool:
        """Whether integers seem to point at the rows that are gone."""
        tops = (top for top in self._tops if top >= self._cut.kept)
        axes = (min((n for n in self._lengths if n >= top), default=0) for top in tops)
        return self._cut.length in axes


def loaded_calls(recorded: RecordedCall) -> Iterator[tuple[LoadedCall, Cut | None]]:
    """With a large batch cut short, and then as it was made."""
    if cut := cut_of(recorded.signature):
        with open(recorded.arguments, "rb") as file:
            unpickler = _CuttingUnpickler(file, cut)
            args, kwargs = unpickler.load()
        if not unpickler.has_stray_indices():
            yield _bound(recorded.place, args, kwargs), cut
    if fits(recorded.signature):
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
