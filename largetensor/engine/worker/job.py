"""The way to call a function in the worker: `job.call(fn, *args)`."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from largetensor.engine.case import Case
from largetensor.engine.settings import Settings
from largetensor.engine.target import Target
from largetensor.engine.worker.client import Answer, Worker
from largetensor.engine.worker.pool import borrowed_worker
from largetensor.engine.worker.watchdog import Watchdog
from largetensor.model.outcome import Failure
from largetensor.model.sources import BOUNDARIES

Subject = TypeVar("Subject")
Rest = ParamSpec("Rest")


class Job(Generic[Subject]):
    """A worker, and the subject that the calls are about. That is mostly a case.

    Only the subject may hold a user's code. The functions and their other arguments go by plain
    pickle, so they are defined at the top level of a module.
    """

    def __init__(
        self, worker: Worker, subject: Subject, settings: Settings, limits: Sequence[int]
    ) -> None:
        self.worker, self.subject, self.settings, self.limits = worker, subject, settings, limits
        self.packed = worker.pack(subject, settings)

    @contextlib.contextmanager
    def in_another_worker(self) -> Iterator["Job[Subject]"]:
        """Not packed again, since a library's settings may be those of one thread."""
        job = copy.copy(self)
        with borrowed_worker() as job.worker:
            yield job

    def warm_up(self) -> None:
        """Nothing watches its memory meanwhile, so not under a limit that the user has set."""
        if self.worker.has_own_process and not self.settings.max_memory:
            self.worker.warm_up(self.settings.target, self.packed)

    def call(
        self,
        fn: Callable[Concatenate[Subject, Rest], Answer],
        *args: Rest.args,
        **kwargs: Rest.kwargs,
    ) -> Answer | Failure:
        """`fn(subject, *args)` in the worker, within the budget and the time limit."""
        return self._call(functools.partial(fn, **kwargs), args)

    def _call(self, fn: Callable[..., Answer], args: Sequence[Any]) -> Answer | Failure:
        settings, target = self.settings, self.settings.target
        # On the host, small work is held to the budget of mocked memory on either tier.
        is_mocked = not target.has_own_memory
        watchdog = Watchdog(
            settings.timeout, settings.allowance, is_mocked, self.limits, deadline=settings.deadline
        )
        return self.worker.call(fn, self.packed, *args, target=target, watchdog=watchdog)


class JobTarget(Target):
    """A target on which small calls can be made."""

    def job(
        self, worker: Worker, subject: Subject, settings: Settings, limits: Sequence[int]
    ) -> Job[Subject]:
        return Job(worker, subject, settings, limits)


@contextlib.contextmanager
def open_job(
    subject: Subject, settings: Settings, limits: Sequence[int] = BOUNDARIES
) -> Iterator[Job[Subject]]:
    """`limits` are the element counts that a crash is explained by."""
    assert isinstance(settings.target, JobTarget)
    with borrowed_worker() as worker:
        yield settings.target.job(worker, subject, settings, limits)


def job_for(case: Case) -> contextlib.AbstractContextManager[Job[Case]]:
    return open_job(case, case.settings, case.limits)
