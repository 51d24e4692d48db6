"""What a case took of the host's and the GPU's memory, and what it lacked."""

from typing import NamedTuple

from largetensor.model.outcome import Verdict
from largetensor.model.quantities import format_bytes
from largetensor.report.result import Result, SizeResult
from largetensor.report.text import one_line

_RAN_TO_THE_END = (Verdict.PASSED, Verdict.WRONG)


class MemoryUse(NamedTuple):
    """The most of each, over the large sizes that got a verdict."""

    tested: int  # what a call that ran to its end takes, or would take, with every tensor real
    host: int
    gpu: int


def sizes_that_ran(result: Result) -> list[SizeResult]:
    return [size for size in result.large_sizes if size.is_judged]


def memory_use(result: Result) -> MemoryUse:
    tested = host = gpu = 0
    for size in sizes_that_ran(result):  # without `max`, which takes three times as long
        if size.peak_bytes and size.peak_bytes > host:
            host = size.peak_bytes
        if size.device_bytes > gpu:
            gpu = size.device_bytes
        if size.need_bytes and size.need_bytes > tested and size.verdict in _RAN_TO_THE_END:
            tested = size.need_bytes
    return MemoryUse(tested, host, gpu)


def lack_of_room(result: Result) -> str:
    """The need and the room of the last size that had too little, in one line."""
    lacking = [size for size in result.sizes if size.verdict is Verdict.NO_ROOM]
    if not lacking:
        return one_line(result.diagnosis.removeprefix(f"{Verdict.NO_ROOM}: "))
    size = lacking[-1]
    reason = size.diagnosis or result.diagnosis
    # The engine starts with the need wherever it knew beforehand that there was too little.
    has_run_out = size.device_bytes if size.gpu else result.tier == "physical"
    if has_run_out and size.need_bytes and not reason.startswith("needs "):
        kind = "GPU" if size.gpu else "real"
        reason = f"needs at least {format_bytes(size.need_bytes)} of {kind} memory: {reason}"
    return one_line(f"{size.label}: {reason}" if size.label else reason)
