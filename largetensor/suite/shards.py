"""Splits a run among machines."""

import hashlib
import re
from collections.abc import Sequence
from typing import Protocol, TypeVar

from largetensor.model.errors import UsageError


class _HasId(Protocol):
    @property
    def id(self) -> str: ...


Item = TypeVar("Item", bound=_HasId)


def parse_shard(text: str | None) -> tuple[int, int]:
    if text is None:
        return 1, 1
    match = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(
            f"cannot use {text!r} as a shard: write I/N, like 2/4, with I counting from 1 up to N"
        )
    return int(match[1]), int(match[2])


def shard_of(cases: Sequence[Item], shard: str | None) -> list[Item]:
    """The cases are dealt like cards, so that shards differ in length by at most one.

    Their ids shuffle them first: in the catalog's order, every slow variant could go to one shard.
    """
    index, count = parse_shard(shard)
    shuffled = sorted(
        (each.id for each in cases), key=lambda i: hashlib.sha256(i.encode()).digest()
    )
    dealt = set(shuffled[index - 1 :: count])
    return [each for each in cases if each.id in dealt]
