"""The command's own process, kept as if nothing stood between it and the caller."""

import contextlib
import errno
import os
import resource
import signal
from collections.abc import Mapping, Sequence

from largetensor.memory import linux

_FAULTS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL}
_RELAYED = signal.valid_signals() - _FAULTS - {signal.SIGKILL, signal.SIGSTOP}
_JOB_CONTROL = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)


class CannotStart(Exception):
    def __init__(self, program: str, error: int) -> None:
        missing = error == errno.ENOENT
        super().__init__(
            f"cannot run {program!r}: {'command not found' if missing else os.strerror(error)}"
        )
        self.exit_status = 127 if missing else 126  # as shells have it


class Child:
    """Takes over this process's signals and children for good."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self.returncode: int | None = None
        linux.adopt_orphans()
        on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, _RELAYED)
        reader, writer = os.pipe()
        self._pid = os.fork()
        if self._pid == 0:
            try:
                linux.die_with_parent()
                linux.prefer_as_oom_victim()
                signal.signal(signal.SIGCHLD, on_child)
                for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
                    signal.signal(ignored_by_python, signal.SIG_DFL)
                signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
                os.execvpe(command[0], list(command), environment)
            except (OSError, ValueError) as error:
                os.write(writer, bytes([getattr(error, "errno", errno.ENOENT)]))
            finally:
                os._exit(127)
        os.close(writer)
        with open(reader, "rb") as pipe:
            if failure := pipe.read():
                os.waitpid(self._pid, 0)
                raise CannotStart(command[0], failure[0])

    def wait(self, seconds: float) -> None:
        """Returns early when the command ends, or a signal has been passed on to it."""
        received = signal.sigtimedwait(_RELAYED, seconds)
        if received is None:
            return
        if received.si_signo == signal.SIGCHLD:
            self._reap()
        elif received.si_pid != self._pid and not self._reached_it_too(received):
            os.kill(self._pid, received.si_signo)

    @staticmethod
    def _reached_it_too(received: signal.struct_siginfo) -> bool:
        """A terminal signals the whole group, but tells only a session's leader of a hang-up."""
        if received.si_signo == signal.SIGHUP and os.getsid(0) == os.getpid():
            return False
        return received.si_code > 0 and received.si_signo != signal.SIGALRM

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (changed := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
                pid, status = changed
                if pid == self._pid and not os.WIFSTOPPED(status):
                    self.returncode = os.waitstatus_to_exitcode(status)
                elif pid == self._pid and os.WSTOPSIG(status) in _JOB_CONTROL:
                    os.kill(os.getpid(), signal.SIGSTOP)  # so that the shell sees the job stop

    def kill_all(self) -> None:
        """Orphans come to this process, so it has children for as long as any is left."""
        descendants = linux.descendants(os.getpid())
        while processes := descendants.now():
            killed = False
            for pid in processes:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, signal.SIGKILL)
                    killed = True
            if not killed:
                return
            signal.sigtimedwait({signal.SIGCHLD}, 0.05)
            self._reap()


def exit_status_like(returncode: int) -> int:
    """Dies of the signal that ended the command, where one did."""
    if returncode >= 0:
        return returncode
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
        signal.signal(-returncode, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {-returncode})
    os.kill(os.getpid(), -returncode)
    return 128 - returncode  # the first process of a container is immune
