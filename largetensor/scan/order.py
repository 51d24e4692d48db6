"""The order of a scan: a little of every function first, and the costly sizes last."""

import math
import time
from collections.abc import Iterator, Sequence

from largetensor.model.outcome import Verdict
from largetensor.nightly.plan import Task
from largetensor.report.result import Result
from largetensor.scan.batch import COSTLY_ELEMENTS, Depth
from largetensor.scan.cases import ScanCase

_QUICK_TURNS = 4  # of a function, that may come before the whole sizes


def reach(result: Result) -> int:
    """The elements of its largest size that has passed."""
    passed = (each for each in result.sizes if each.verdict is Verdict.PASSED)
    return max((each.elements for each in passed), default=0)


def _so_far(task: Task) -> list[Result]:
    """What the last scan had begun counts too, so that scans under a budget add up."""
    return task.results or [each for each in task.before if not each.is_judged and reach(each)]


def _has_costly_size(task: Task) -> bool:
    return any(reach(each) >= COSTLY_ELEMENTS for each in _so_far(task))


def _first_of_each_function(tasks: Sequence[Task]) -> list[Task]:
    firsts: dict[str, Task] = {}
    for task in tasks:
        firsts.setdefault(task.unreached.op, task)
    return list(firsts.values())


class CaseOrder:
    def __init__(self, cases: Sequence[ScanCase], tasks: Sequence[Task], deadline: float) -> None:
        self._places = {case.id: place for place, case in enumerate(cases)}
        self._turns = {case.id: case.turn for case in cases}
        self._thin = {c.id for c in cases if c.turn < _QUICK_TURNS and c.has_thin_axis}
        self._tasks, self._deadline = tasks, deadline

    def _unfinished(self) -> list[Task]:
        """What the last scan did not reach goes first."""
        tasks = [t for t in self._tasks if not t.results or t.results[0].verdict is Verdict.NOT_RUN]
        return sorted(tasks, key=lambda task: (-task.urgency[0], self._places[task.name]))

    def _more_quick_looks(self, seconds_for_one: float) -> list[Task]:
        """As many as fit into half of the time that is left."""
        tasks = [t for t in self._unfinished() if self._turns[t.name] < _QUICK_TURNS]
        fitting = (self._deadline - time.monotonic()) / 2 / seconds_for_one
        return [t for t in tasks if not _so_far(t)][: math.floor(min(max(fitting, 0), len(tasks)))]

    def _before_all_sizes(self) -> Iterator[tuple[Depth, list[Task]]]:
        met = {task.unreached.op for task in self._tasks if _so_far(task)}
        unmet = [task for task in self._unfinished() if task.unreached.op not in met]
        yield Depth.QUICK_LOOK, _first_of_each_function(unmet)

        seconds = [each.seconds for task in self._tasks for each in _so_far(task)]
        yield Depth.QUICK_LOOK, self._more_quick_looks(max(1, sum(seconds) / (len(seconds) or 1)))

        far = {task.unreached.op for task in self._tasks if _has_costly_size(task)}
        far |= {r.op for task in self._tasks for r in task.results or () if r.has_failed}
        near = [task for task in self._unfinished() if task.unreached.op not in far]
        thin = _first_of_each_function([task for task in near if task.name in self._thin])
        better = {task.unreached.op: task for task in thin}
        firsts = _first_of_each_function(near)
        yield Depth.FIRST_SIZE, [better.get(task.unreached.op, task) for task in firsts]

    def batches(self, are_costly: bool) -> Iterator[tuple[Depth, list[Task]]]:
        """Each must have been run before the next is asked for."""
        if are_costly:
            yield from self._before_all_sizes()
        yield Depth.ALL_SIZES, self._unfinished()
