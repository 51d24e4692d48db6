"""How a stand-alone script, which cannot import largetensor, speaks to a library."""

from typing import NamedTuple

# No copy is large enough to meet a 32-bit limit, and none is within one array, for which a
# library may take a temporary. `{empty}` makes an array of `shape` that is otherwise like `core`.
EXPAND_BY_COPIES = '''\
def expand_on_gpu(core, *axes):
    """Repeats a small array. An axis is (length, period, cuts, marks): between two cuts the next
    `period` rows of `core` repeat, and its last rows go to the marks."""

    def empty(*shape):
        return {empty}

    for d, (length, period, cuts, marks) in sorted(enumerate(axes), key=lambda each: each[1][0]):
        if period < length:
            rows = core.swapaxes(0, d)
            core = empty(*core.shape[:d], length, *core.shape[d + 1 :])
            target = core.swapaxes(0, d)
            for start, stop in zip([0, *cuts], [*cuts, length]):
                unit, rows = rows[: min(period, stop - start)], rows[min(period, stop - start) :]
                turns = min(1 + 2**26 // unit.nbytes, (stop - start) // len(unit))
                tile = empty(turns, *unit.shape)
                tile[:] = unit
                tile = tile.reshape(-1, *unit.shape[1:])
                for i in range(start, stop, len(tile)):
                    target[i : min(i + len(tile), stop)] = tile[: stop - i]
            for i, mark in enumerate(marks):
                target[mark : mark + 1] = rows[i : i + 1]
    return core'''


class GpuSpelling(NamedTuple):
    """How a script keeps its large arrays off the host."""

    expand: str  # defines `expand_on_gpu(core, *axes)`, where `from_numpy` has made `core`
    # From `root`, `shape`, and `offset` and `strides` in elements or `byte_offset` and
    # `byte_strides`. Without it, a view's values get an array of their own.
    view: str = ""
    element: str = "output[index]"  # an array of that one element
    doubles: bool = False  # whether an array takes as much memory again while it is expanded
    environment: tuple[tuple[str, str], ...] = ()  # set before anything is imported
    creating_on_device: str = ""  # a statement with the effect of the backend's method


class Spelling(NamedTuple):
    """Source text. `{}` stands for a value, and NumPy is imported as `np`."""

    modules: tuple[str, ...] = ()
    setup: tuple[str, ...] = ()  # statements before the first array is made
    from_numpy: str = "{}"
    copies: bool = False  # whether that takes as much memory again
    finish: str = ""  # a statement that waits for `result`
    to_numpy: str = "{}"  # where the library's own indexing may break too
    # Defines `pull_back(function, inputs, cotangents)`, which gives the inputs' gradients.
    pull_back: str = ""
    copies_back: bool = False  # whether `to_numpy` takes as much memory again
    stages: bool = False  # whether `from_numpy` takes as much yet again while it runs
    on_gpu: GpuSpelling | None = None  # takes the place of `to_numpy` and of the notes on copies
