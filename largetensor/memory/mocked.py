"""Mocked memory, as the rest of the package uses it."""

import contextlib
import ctypes
import os
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from largetensor.memory import core, numpy_handler, tilings
from largetensor.memory.budget import DEFAULT_BUDGET, pager_share, parse_budget
from largetensor.memory.budget import LARGE_ALLOCATION as LARGE_ALLOCATION
from largetensor.memory.spill import spill_folder, spill_limit
from largetensor.model.dtypes import Array, DType
from largetensor.model.errors import NoRoom, NoRoomAnywhere
from largetensor.model.quantities import MIB, format_bytes
from largetensor.model.runs import Nested, Run, fill, runs
from largetensor.model.sources import POISON
from largetensor.model.tensor import Tensor
from largetensor.model.tiling import tiling_of

LARGEST_TENSOR = 2**44
_FAR_APART = 1024  # bytes between elements, from which they are read one by one
_MOST_GATHERED = 2**16


class _Settings(NamedTuple):
    budget: int
    threshold: int
    poison: int


_lock = threading.RLock()
_started = False
_open: list[_Settings] = []
_resting = _Settings(parse_budget(DEFAULT_BUDGET), 0, POISON)


def _apply_settings() -> None:
    budget, threshold, poison = _open[-1] if _open else _resting
    core.library().lt_configure(pager_share(budget), threshold, poison)


def start() -> ctypes.CDLL:
    global _started
    library = core.library()
    with _lock:
        if not _started:
            folder = spill_folder()
            limit = spill_limit(folder) if folder else 0
            library.lt_set_spill(os.fsencode(folder or tempfile.gettempdir()), limit)
            _apply_settings()
            if error := library.lt_start():
                raise core.NoMockedMemory(f"mocked memory could not start: {os.strerror(error)}")
            _started = True
    return library


def set_budget(budget: int) -> None:
    """The budget of what stays allocated while nothing is being captured."""
    global _resting
    start()
    with _lock:
        stored = core.status().stored_bytes
        if budget < _resting.budget and stored > pager_share(budget) // 2:
            raise NoRoom(
                f"a budget of {format_bytes(budget)} is too small for the mocked arrays that are "
                f"still alive, which take {format_bytes(stored)} in stored form"
            )
        _resting = _resting._replace(budget=budget)
        _apply_settings()


@contextlib.contextmanager
def capturing(
    budget: int, threshold: int = LARGE_ALLOCATION, poison: int = POISON
) -> Iterator[None]:
    settings = _Settings(budget, threshold, poison)
    with _lock:
        set_budget(budget)
        _open.append(settings)
        _apply_settings()
    try:
        with numpy_handler.installed() if numpy_handler.is_needed() else contextlib.nullcontext():
            yield
    finally:
        with _lock:
            _open.remove(settings)
            _apply_settings()


def is_capturing() -> bool:
    return bool(_open and _open[-1].threshold)


def not_capturing() -> contextlib.AbstractContextManager[None]:
    return capturing(_open[-1].budget, 0, _open[-1].poison) if _open else contextlib.nullcontext()


def capturing_copies_of(array: Array) -> contextlib.AbstractContextManager[None]:
    """While open, a library's own copy of a mocked array lands on mocked memory too."""
    if not describe(array.ctypes.data) or array.nbytes < MIB // 64:
        return contextlib.nullcontext()
    return capturing(_resting.budget, min(LARGE_ALLOCATION, array.nbytes))


@contextlib.contextmanager
def mocked_memory(budget: str | int = DEFAULT_BUDGET) -> Iterator[None]:
    """While open, large allocations in this process land on mocked memory.

    They stay valid after the block, until they are freed. Unlike `lt.check`, this runs your code
    in the calling process, so a kernel that crashes takes the process with it.

    >>> import numpy as np
    >>> import largetensor as lt
    >>> x = lt.virtual((2**23,), "int8")  # or 2**33, in the same budget
    >>> with lt.mocked_memory(budget="512MiB"):
    ...     y = np.negative(x.to("numpy"))
    ...     lt.assert_matches(y, -x)

    Args:
        budget: The real memory that mocked memory may use, such as "512MiB", or in bytes.
    """
    try:
        with capturing(parse_budget(budget)):
            yield
    finally:
        trim()


def live_bytes() -> int:
    """What the mocked arrays that are alive would take on physical memory."""
    return int(core.status().touched_bytes) if _started else 0


def trim() -> None:
    if _started:
        core.library().lt_trim()


class _TooIrregular(Exception):
    pass


class _FormBuilder(contextlib.ExitStack):
    """Hands a tensor's runs to the core, which then makes any chunk of it on demand."""

    def __init__(self, itemsize: int) -> None:
        super().__init__()
        self._library, self._itemsize = start(), itemsize
        self._forms: dict[int, tuple[object, int]] = {}
        self._allowance = pager_share(_resting.budget) // 4

    def _owned(self, form: int, size: int) -> int:
        self.callback(self._library.lt_form_release, form)
        self._allowance -= size + 1024  # a form's share of this builder's own memory
        if self._allowance < 0:
            raise _TooIrregular
        return form

    def of_bytes(self, values: Array) -> int:
        form = self._library.lt_form_of_bytes(values.ctypes.data, values.nbytes)
        return self._owned(form, 2 * values.nbytes)

    def of_tensor(self, tensor: Tensor, slack: int) -> int:
        tiling = tiling_of(tensor)
        if tiling and (form := tilings.form_of(tiling, slack)):
            return self._owned(form, tiling.tiles.nbytes + tiling.table.nbytes)
        return self.of_runs(runs(tensor), tensor.size, slack)

    def _piece(self, run: Run) -> tuple[int, int, int]:
        if run.step is not None:
            raise _TooIrregular
        tile = run.tile
        if id(tile) not in self._forms:
            form = (
                self.of_runs(tile.runs, tile.size)
                if isinstance(tile, Nested)
                else self.of_bytes(tile)
            )
            self._forms[id(tile)] = tile, form
        shift = (run.phase - run.offset) * self._itemsize
        return run.offset * self._itemsize, self._forms[id(tile)][1], shift

    def of_runs(self, parts: Iterable[Run], elements: int, slack: int | None = None) -> int:
        pieces, size = [self._piece(run) for run in parts], elements * self._itemsize
        if slack is not None:
            pieces.append((size, self.of_bytes(np.full(1, slack, np.uint8)), 0))
            size += MIB
        table = np.array(pieces, np.int64)
        form = self._library.lt_form_of_pieces(table.ctypes.data, len(table), size)
        return self._owned(form, table.nbytes)


class _Region:
    """Owns an address range for as long as any array uses it."""

    def __init__(self, tensor: Tensor, form: int) -> None:
        library = core.library()
        address = library.lt_allocate(tensor.nbytes, form)
        if not address:
            raise NoRoom(
                f"there is no address space for {format_bytes(tensor.nbytes)} of mocked memory; "
                "see whether `ulimit -v` limits it"
            )
        weakref.finalize(self, library.lt_free, address).atexit = False
        self.__array_interface__ = {
            "version": 3,
            "data": (address, False),
            "shape": (tensor.nbytes,),
            "typestr": "|u1",
        }


def place(tensor: Tensor, poison: int = POISON) -> Array:
    """A contiguous array of the tensor's values, between guard ranges."""
    if tensor.nbytes > LARGEST_TENSOR:
        raise NoRoomAnywhere(
            f"shape {tensor.shape} takes {format_bytes(tensor.nbytes)}, and the largest tensor on "
            f"mocked memory is {format_bytes(LARGEST_TENSOR)}"
        )

    def array_of(form: int) -> Array:
        return np.asarray(_Region(tensor, form)).view(tensor.dtype).reshape(tensor.shape)

    if not tensor.uninitialised:
        slack = poison ^ 3  # or a copy that runs past the end would leave its output's unchanged
        with contextlib.suppress(_TooIrregular), _FormBuilder(tensor.dtype.itemsize) as builder:
            return array_of(builder.of_tensor(tensor, slack))
    with _FormBuilder(1) as builder:
        array = array_of(builder.of_bytes(np.full(1, poison, np.uint8)))
    if not tensor.uninitialised:
        fill(array, tensor)  # the codecs find what repetition there is
    return array


def foresee(tensor: Tensor) -> None:
    """Says that such a tensor may soon be written, which helps to store it and to verify it."""
    if tiling := tiling_of(tensor.in_memory[1] if tensor.in_memory else tensor):
        start()
        tilings.offer(tiling)


def describe(address: int) -> core.RegionInfo | None:
    """The region at an address, or None for ordinary memory."""
    info = core.RegionInfo()
    return info if _started and core.library().lt_describe(address, info) else None


def footprint(address: int) -> core.Footprint | None:
    """What has been reached of the region at an address, or None for ordinary memory."""
    found = core.Footprint()
    return found if _started and core.library().lt_footprint(address, found) else None


def peek(view: Array) -> Array:
    """A contiguous array of a one-dimensional view, which spares the pager where it can."""
    stride, address = view.strides[0], view.ctypes.data
    if stride > _FAR_APART:
        item, count, stride_of_copy = view.itemsize, view.size, view.itemsize
    else:
        item, count, stride_of_copy = (view.size - 1) * stride + view.itemsize, 1, stride
    if stride > 0 and 0 < item * count < LARGE_ALLOCATION:
        copy = np.empty(item * count, np.uint8)
        if core.library().lt_read(address, item, stride, count, copy.ctypes.data):
            view = np.ndarray(view.shape, view.dtype, copy.data, strides=(stride_of_copy,))
    return np.ascontiguousarray(view)


def gather(addresses: Array, dtype: DType) -> Array | None:
    """A few scattered elements, without paging in a chunk for each. None unless they are mocked."""
    if not (_started and 0 < addresses.size <= _MOST_GATHERED):
        return None
    first, found = int(addresses.min()), np.empty(addresses.shape, dtype)
    offsets = np.ascontiguousarray(addresses - first, np.int64)
    size = int(offsets.max()) + dtype.itemsize
    is_read = core.library().lt_gather(
        first, size, offsets.ctypes.data, offsets.size, dtype.itemsize, found.ctypes.data
    )
    return found if is_read else None


def stretch(address: int, size: int) -> core.Stretch | None:
    """How far, and with what period, the stored bytes from an address are known to repeat."""
    found = core.Stretch()
    return found if _started and core.library().lt_stretch(address, size, found) else None
