"""Sizes and counts, as people write and read them."""

import numbers
import re
from decimal import Decimal

from largetensor.model.errors import UsageError

KIB, MIB, GIB = 2**10, 2**20, 2**30
_PREFIXES = "kmgtp"
_UNITS = ("bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")
_SIZE = re.compile(
    rf"(?P<number>\d+(?:_\d+)*(?:\.\d*)?|\.\d+)\s*(?:(?P<prefix>[{_PREFIXES}])(?P<unit>ib|i|b)?|b|bytes?)?",
    re.IGNORECASE | re.ASCII,
)


def parse_bytes(size: object, what: str = "size") -> int:
    """Reads `20GB` as decimal, and `20GiB` and `20g` as binary, like Slurm and Docker."""
    amount = Decimal(0)
    if isinstance(size, str) and (match := _SIZE.fullmatch(size.strip())):
        base = 1000 if (match["unit"] or "").lower() == "b" else 1024
        power = _PREFIXES.index(match["prefix"].lower()) + 1 if match["prefix"] else 0
        amount = Decimal(match["number"]) * base**power
        if power == 0 and amount != int(amount):
            amount = Decimal(0)
    elif isinstance(size, numbers.Real) and not isinstance(size, bool) and size % 1 == 0:
        amount = Decimal(int(float(size)))
    if amount < 1:
        raise UsageError(
            f"cannot read {size!r} as a {what}: write it like 512MiB, 20GB, '20 GiB', 1.5g "
            "or a whole number of bytes above zero"
        )
    return int(amount)


def format_bytes(size: float) -> str:
    power = sum(abs(size) >= 1024**each for each in range(1, len(_UNITS)))
    return f"{size / 1024**power:.1f}".removesuffix(".0") + f" {_UNITS[power]}"


def format_count(count: int) -> str:
    """Large powers of two as `2^31`, anything else with separators."""
    if count >= 256 and count & (count - 1) == 0:
        return f"2^{count.bit_length() - 1}"
    return f"{count:,}"
