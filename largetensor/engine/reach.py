"""How far into a tensor a call got, as the pager sees it."""

from collections.abc import Sequence

from largetensor.model.quantities import MIB, format_count

CHUNK_BYTES = 2 * MIB  # nothing finer is known
LEAST_TELLING_BYTES = 8 * CHUNK_BYTES


def boundary_reached(reach: int, itemsize: int, limits: Sequence[int]) -> str:
    """The boundary at which something stops that reaches this many bytes, if there is one."""
    for unit, name in ((itemsize, "elements"), (1, "bytes")):
        for limit in limits:
            edge = limit * unit
            if edge > LEAST_TELLING_BYTES and abs(reach - edge) <= max(
                2 * CHUNK_BYTES, edge // 512
            ):
                return f"{format_count(limit)} {name}"
    return ""
