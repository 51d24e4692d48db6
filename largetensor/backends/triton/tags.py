"""What is known of where a value came from. Every operation passes it on to its result."""

import functools
import linecache
import os
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

_KEY = "largetensor"
_LIBRARIES = (f"{os.sep}triton{os.sep}runtime{os.sep}", f"{os.sep}triton{os.sep}language{os.sep}")


class Tag(NamedTuple):
    overflow: str = ""  # the first line at which it did not fit its integer type
    unsure: str = ""  # why it may differ from what it would be had every program run
    varies: bool = False  # in a trace: between programs, iterations or inputs
    base: str = ""  # the pointer argument that it points into

    def merged(self, other: "Tag") -> "Tag":
        if other is PLAIN or other is self:
            return self
        return other if self is PLAIN else _merged(self, other)


@functools.lru_cache(maxsize=1024)
def _merged(first: Tag, second: Tag) -> Tag:
    return Tag._make(a or b for a, b in zip(first, second, strict=True))


PLAIN, VARYING = Tag(), Tag(varies=True)


def tag_of(value: Any) -> Tag:
    """Of a handle, or of all those in a list, a block pointer or a descriptor."""
    if (attributes := getattr(value, "attr", None)) is not None:
        return attributes.get(_KEY, PLAIN)
    if isinstance(value, list | tuple):
        return tag_of_all(value)
    return tag_of_all(vars(value).values()) if hasattr(value, "materialize_pointers") else PLAIN


def tag_of_all(values: Iterable[Any]) -> Tag:
    tag = PLAIN
    for value in values:
        tag = tag.merged(tag_of(value))
    return tag


def tagged(result: Any, tag: Tag) -> Any:
    if tag is not PLAIN:
        for handle in result if isinstance(result, tuple) else (result,):
            if (attributes := getattr(handle, "attr", None)) is not None:
                attributes[_KEY] = attributes.get(_KEY, PLAIN).merged(tag)
    return result


def source_line() -> str:
    """The line of the kernel that is running. Empty inside Triton's random number generator,
    whose arithmetic is meant to wrap."""
    frame: Any = sys._getframe(1)
    while frame:
        file = frame.f_code.co_filename
        if file.endswith(_LIBRARIES[1] + "random.py"):
            break
        if not any(each in file for each in (*_LIBRARIES, os.path.dirname(__file__) + os.sep)):
            return f"{file}:{frame.f_lineno}: `{linecache.getline(file, frame.f_lineno).strip()}`"
        frame = frame.f_back
    return ""
