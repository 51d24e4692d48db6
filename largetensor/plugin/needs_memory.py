"""The `needs_memory` marker: the physical tier's gate and reservation, for any test."""

import contextlib

import pytest

from largetensor.config.options import PREFIX
from largetensor.memory.reservations import Gate
from largetensor.model.errors import NoRoom, UsageError
from largetensor.model.quantities import parse_bytes
from largetensor.model.switches import reason_to_skip
from largetensor.plugin import timeouts

_HELD = pytest.StashKey[contextlib.ExitStack]()


def reserve_for(item: pytest.Item, marker: pytest.Mark) -> None:
    """Holds the memory from before the test's fixtures are set up until they are torn down."""
    if _HELD in item.stash:
        return
    if reason := reason_to_skip():
        raise pytest.skip.Exception(reason, _use_item_location=True)
    held = contextlib.ExitStack()
    try:
        sizes = [*marker.args, *marker.kwargs.values()]
        if len(sizes) != 1 or set(marker.kwargs) - {"size"}:
            raise UsageError('it takes one size, as in needs_memory("20GiB")')
        limit = item.config.getoption(PREFIX + "max-memory")
        gate = Gate(None if limit is None else parse_bytes(limit, "memory limit"))
        with timeouts.restarted_after(item):  # waiting for its turn is not the test's doing
            held.enter_context(gate.reserved(parse_bytes(sizes[0]), for_all_threads=True))
    except UsageError as error:
        raise pytest.fail.Exception(f"needs_memory: {error}", pytrace=False) from None
    except NoRoom as error:
        if item.config.getoption(PREFIX + "strict"):
            raise pytest.fail.Exception(f"no_room: {error}", pytrace=False) from None
        raise pytest.skip.Exception(f"no_room: {error}", _use_item_location=True) from None
    item.stash[_HELD] = held


def release_for(item: pytest.Item) -> None:
    if _HELD in item.stash:
        item.stash[_HELD].close()
        del item.stash[_HELD]  # the test may be run again
