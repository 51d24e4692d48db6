"""What happens when a launcher starts a kernel: its addresses are checked, and it is put off."""

from collections.abc import Callable, Hashable
from typing import Any

from largetensor.backends.triton.addresses.search import Index
from largetensor.backends.triton.buffers import bounds_of
from largetensor.backends.triton.launch import Launch
from largetensor.backends.triton.sampling import Sampling
from largetensor.backends.triton.sweep import check_addresses
from largetensor.backends.triton.traced_launch import Pointer

_CHECKED_REPEATS = 4


def _is_put_off_as_a_repeat(launch: Launch, form: Hashable) -> bool:
    """A fused loss makes hundreds of launches that differ only in their chunk of a tensor. Their
    offsets are the same, and only the first chunks and the last can lead outside it."""
    sampling, views = launch.sampling, launch.pointers.values()
    is_last = any(
        each.buffer.start < each.start and each.stop == each.buffer.stop for each in views
    )
    if sampling.repeats.get(form, 0) < _CHECKED_REPEATS or is_last:
        return False
    if form not in sampling.effects:
        sampling.effects[form] = launch.effects()
    if sampling.effects[form] is None:
        return False
    launch.put_off_untraced(sampling.effects[form])
    return True


def start_launch(
    sampling: Sampling,
    name: str,
    grid: Index,
    tensors: dict[str, Any],
    run: Callable[[], None],
    form: Hashable,
) -> None:
    """`form` is the same for launches that differ only in their tensors' places and values."""
    pointers = {
        argument: Pointer(sampling.buffer_of(x.untyped_storage()), *bounds_of(x), x.element_size())
        for argument, x in tensors.items()
    }
    sizes = ((each.stop - each.start) // each.itemsize for each in pointers.values())
    sampling.largest_argument = max([sampling.largest_argument, *sizes])
    sampling.longest_grid = list(map(max, sampling.longest_grid, grid))
    launch = Launch(sampling, f"`{name}`", grid, pointers, run)
    if _is_put_off_as_a_repeat(launch, form):
        return
    is_small = launch.begin()
    if sampling.checks_addresses:
        check_addresses(launch)
    if is_small:
        launch.run_whole()
    else:
        sampling.repeats[form] = sampling.repeats.get(form, 0) + 1
