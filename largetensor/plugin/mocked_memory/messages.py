"""What a run and the pytest of one `mocked_memory` test tell each other."""

import json
from pathlib import Path
from typing import Any, Literal, NamedTuple

import pytest

VARIABLE = "LARGETENSOR_MOCKED_TEST"

Phase = Literal["setup", "call", "teardown"]


class Assignment(NamedTuple):
    path: str
    nodeid: str
    folder: str
    options: dict[str, Any]  # what the outer run has settled, beyond its arguments
    lost: list[tuple[Phase, str]]  # how each attempt ended that an earlier process made

    @property
    def _events(self) -> Path:
        return Path(self.folder, "events")

    def send(self, kind: str, value: object) -> None:
        """At once, since the process may end at any moment."""
        with self._events.open("a") as file:
            print(json.dumps([kind, value], default=str), file=file)


class Events:
    """What has been sent for an assignment, by kind."""

    def __init__(self, assignment: Assignment) -> None:
        self._path, self._position = assignment._events, 0
        self._path.touch()
        self._sent: dict[str, list[Any]] = {}

    def all(self, kind: str) -> list[Any]:
        with self._path.open("rb") as file:
            file.seek(self._position)
            *lines, unfinished = file.read().split(b"\n")
            self._position = file.tell() - len(unfinished)
        for each, value in map(json.loads, lines):
            self._sent.setdefault(each, []).append(value)
        return self._sent.get(kind, [])

    def last(self, kind: str) -> Any:
        return next(reversed(self.all(kind)), None)


ASSIGNMENT = pytest.StashKey[
    Assignment
]()  # in the config of the test's own pytest, and of no other
