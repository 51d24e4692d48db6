"""Writes runs into device memory. Only one period of each passes through the host."""

from largetensor.memory.cuda import kernels
from largetensor.memory.cuda.arrays import upload
from largetensor.memory.cuda.driver import Device
from largetensor.model.quantities import KIB
from largetensor.model.runs import Nested, Run

WINDOW_BYTES = 256 * KIB  # enough for a copy or a kernel to be worth its launch
MOST_ROWS = 256  # of a grid


def whole_periods(period: int, itemsize: int) -> int:
    """A length, in elements, that is about one window or else one period."""
    return period * max(1, WINDOW_BYTES // (period * itemsize))


def rows_and_turns(length: int, width: int, most_rows: int = MOST_ROWS) -> tuple[int, int]:
    """Shares the repeats of a window among the rows of a grid."""
    repeats = -(-length // width)
    turns = -(-repeats // most_rows)
    return -(-repeats // turns), turns


def fill_run(device: Device, address: int, run: Run, itemsize: int) -> None:
    """`address` is that of the run's first element."""
    width = whole_periods(run.period, itemsize)
    done = min(run.length, width if run.step is None else 2 * width)
    if isinstance(run.tile, Nested):
        for part in run.clipped(run.offset, run.offset + done).parts():
            fill_run(device, address + (part.offset - run.offset) * itemsize, part, itemsize)
    else:
        upload(device, address, run.values(0, done))
    if run.step is not None and done < run.length:
        rows, turns = rows_and_turns(run.length - done, width)
        kernels.launch(device, "ramp", width, rows, address, itemsize, run.length, width, turns)
        return
    while done < run.length:
        count = min(done, run.length - done)
        device.call("cuMemcpyDtoD", address + done * itemsize, address, count * itemsize)
        done += count


def fill_bytes(device: Device, address: int, size: int, byte: int) -> None:
    if size:
        device.call("cuMemsetD8", address, byte, size)
