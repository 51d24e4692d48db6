"""From recorded calls to cases: which calls are the same, and the order of their turns."""

import collections
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from largetensor.catalog.cases import CaseName
from largetensor.scan.recorder.journal import digest
from largetensor.scan.recorder.signatures import arrays_in, bytes_of
from largetensor.scan.recording import RecordedCall

MOST_CASES = 32  # of one function
THIN = 3  # elements across an axis, at which it is 2^30 long past the first boundary
_TELLING_ELEMENTS = 8
_PLAINER = 100  # characters of a signature, which is about one array
_LEAST_ELEMENTS = 1000  # below this, a call's time is mostly its overhead


class ScanCase(NamedTuple):
    name: CaseName
    turn: int  # among the cases of its function, from 0
    cost: float  # seconds for an element, as far as the small call shows
    recorded: RecordedCall

    @property
    def id(self) -> str:
        return str(self.name)

    @property
    def call(self) -> str:
        return f"{self.name.op}({self.recorded.shown})"

    @property
    def device(self) -> str:
        return _first_array(self.recorded)["device"]

    @property
    def has_thin_axis(self) -> bool:
        shape = _first_array(self.recorded)["shape"]
        return math.prod(shape) <= THIN * max(shape)


class _LengthsAndRest(NamedTuple):
    """A signature, with the numbers that may be the grown length taken out of it."""

    rest: str
    lengths: list[int]  # of each array's first axis
    integers: list[int]


def _split(signature: Any) -> _LengthsAndRest:
    lengths, integers = [], []

    def rest_of(part: Any) -> Any:
        if isinstance(part, dict) and part["shape"]:
            lengths.append(part["shape"][0])
            return {**part, "shape": ["N", *part["shape"][1:]]}
        if isinstance(part, int):
            integers.append(part)
            return "an integer"
        is_open = isinstance(part, list) and part[:1] != ["object"]
        return [rest_of(each) for each in part] if is_open else part

    positional, named = signature
    rest = rest_of([positional, sorted(named, key=lambda each: each[0])])
    return _LengthsAndRest(json.dumps(rest), lengths, integers)


def _differ_in_one_length(one: _LengthsAndRest, other: _LengthsAndRest) -> bool:
    """Lengths that differ do so in one proportion, and integers only as those lengths do."""
    pairs = {(a, b) for a, b in zip(one.lengths, other.lengths, strict=True) if a != b}
    numbers = {(a, b) for a, b in zip(one.integers, other.integers, strict=True) if a != b}
    is_broadcast = any(1 in pair for pair in pairs) and one.lengths[0] == other.lengths[0]
    ratios = {Fraction(a, b) if b else None for a, b in pairs}
    return numbers <= pairs and len(ratios) <= 1 and not is_broadcast


def _first_array(call: RecordedCall) -> dict[str, Any]:
    return next(each for each in arrays_in(call.signature) if each["shape"])


def _preference(call: RecordedCall) -> tuple[Any, ...]:
    """A few elements, or an axis of one, show little. Narrow elements are the cheapest to check."""
    first, text = _first_array(call), json.dumps(call.signature)
    shows_little = 1 in first["shape"] or math.prod(first["shape"]) < _TELLING_ELEMENTS
    has_views = any(each["layout"] for each in arrays_in(call.signature))
    size = bytes_of(call.signature)
    return shows_little, has_views, first["itemsize"], len(text) // _PLAINER, size, text


def _distinct(calls: Sequence[RecordedCall]) -> list[RecordedCall]:
    kept, alike = [], collections.defaultdict[str, list[_LengthsAndRest]](list)
    for call in sorted(calls, key=_preference):
        split = _split(call.signature)
        if not any(_differ_in_one_length(split, each) for each in alike[split.rest]):
            alike[split.rest].append(split)
            kept.append(call)
    return kept


def _traits(part: Any, position: str = "") -> Iterator[str]:
    """What may choose another path through the function."""
    if isinstance(part, dict):
        traits = part["dtype"], len(part["shape"]), part["layout"], part["is_trained"]
        yield from (f"{position} {each}" for each in traits)
    elif isinstance(part, list):
        is_named = len(part) == 2 and isinstance(part[0], str)
        for index, each in enumerate(part):
            yield from _traits(each, f"{position}/{part[0] if is_named else index}")
    else:
        yield f"{position} {part}"


def _is_flat(call: RecordedCall) -> bool:
    return len(_first_array(call)["shape"]) == 1


def _in_turns(calls: Sequence[RecordedCall]) -> list[RecordedCall]:
    """After the preferred one, each is the call that is least like those before it.

    A flat one comes early, since only there does the length of an axis pass the boundary.
    """
    waiting = [(call, set(_traits(call.signature))) for call in calls]
    flat = [each for each in waiting if _is_flat(each[0])]
    ordered, seen = list[RecordedCall](), set[str]()
    while waiting and len(ordered) < MOST_CASES:
        if not ordered:
            chosen = waiting[0]
        elif len(ordered) == 1 and not _is_flat(ordered[0]) and flat:
            chosen = flat[0]
        else:
            chosen = max(waiting, key=lambda each: len(each[1] - seen))
        waiting.remove(chosen)
        ordered.append(chosen[0])
        seen |= chosen[1]
    return ordered


def _case(op: str, turn: int, call: RecordedCall, taken: set[str]) -> ScanCase:
    """Its id holds no grown length, so a baseline still knows it after a test changes that."""
    first, split = _first_array(call), _split(call.signature)
    integers = ["N" if each == split.lengths[0] else each for each in split.integers]
    variant = "x".join(map(str, ["N", *first["shape"][1:]]))
    mark = digest([split.rest, integers])[:6]
    if mark in taken:
        mark = digest([call.place, call.signature])[:8]
    taken.add(mark)
    dtype = "".join(filter(str.isalnum, first["dtype"]))
    name = CaseName(op, f"{variant}_{mark}", dtype, first["library"])
    elements = max(math.prod(each["shape"]) for each in arrays_in(call.signature))
    cost = call.seconds / max(elements, _LEAST_ELEMENTS)
    return ScanCase(name, turn, cost, call)


def cases_of(
    calls: Sequence[RecordedCall], names: Mapping[str, str]
) -> tuple[list[ScanCase], dict[str, int]]:
    """Every function has a turn before any has two. In a turn, the cheapest public one leads.

    Also gives how many distinct calls each function has beyond `MOST_CASES`.
    """
    by_op = collections.defaultdict(list)
    for call in calls:
        by_op[names[call.place]].append(call)
    cases, beyond = [], {}
    for op, own in by_op.items():
        distinct, taken = _distinct(own), set[str]()
        found = [_case(op, turn, call, taken) for turn, call in enumerate(_in_turns(distinct))]
        # A function's first call also pays for what it imports or compiles.
        cases += [case._replace(cost=min(each.cost for each in found)) for case in found]
        if len(distinct) > MOST_CASES:
            beyond[op] = len(distinct) - MOST_CASES
    cases.sort(key=lambda case: (case.turn, "._" in case.name.op, case.cost, case.id))
    return cases, beyond
