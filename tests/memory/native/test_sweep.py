"""Each call that the core makes fails in turn: once, and from then on."""

import itertools
import re
import signal

import pytest
from building import REFUSED, fallible_calls, imports_of, scenarios

from largetensor.memory.native import build
from largetensor.model.quantities import MIB

# These cannot fail with the arguments that they get, or report nothing that the core could use.
INFALLIBLE = """
    _exit abort backtrace backtrace_symbols_fd closedir dl_iterate_phdr dprintf environ fclose fgets
    free getauxval getdtablesize getenv getline getpagesize getpid malloc_usable_size memchr memcmp
    memcpy memmove memset pthread_mutex_lock pthread_mutex_trylock pthread_mutex_unlock
    pthread_mutexattr_getrobust pthread_once pthread_rwlock_rdlock pthread_rwlock_tryrdlock
    pthread_rwlock_trywrlock pthread_rwlock_unlock pthread_rwlock_wrlock pthread_self
    pthread_sigmask raise readdir sem_trywait sem_wait setrlimit sigaddset sigdelset sigemptyset
    sigfillset sigismember signal sigpending snprintf stpcpy strcat strcmp strcpy strerror
    strlen strncmp strstr strtol strtoll strtoul
"""
# These make the same calls as others, thousands of times.
AT_LENGTH = ("threads", "inner", "short_counts", "appends", "tables", "other_processes")
# In these, one side would wait for good once the other has been refused.
TWO_SIDED = ("connection_reset", "reader_leaves", "locks")
# It puts mocked memory into the environment, which failing.c reads under the core's lock.
IN_ENVIRONMENT = ("programs",)
SPILLING = {"mkostemp", "pwrite", "pread", "fallocate", "close"}
each_way = pytest.mark.parametrize("way", ["FAIL_AT", "FAIL_FROM"])
each_kind = pytest.mark.parametrize("kind", build.KINDS)


def named_in(done):
    return set(re.findall(r"injected into (\w+)", done.stderr))


def sweep(core, way, *command, **variables):
    """Gives the calls that were made to fail. Each function has its own count, since with the
    addresses that a run gets, a call's number among all of them shifts, and some would be missed.
    """
    injected = set()
    for name in named_in(core.run(*command, FAIL_NONE="1")):
        for call in itertools.count(1):
            fault = {way: str(call), "FAIL_COUNTED": f" {name} ", **variables}
            done = core.run(*command, timeout=60, **fault)
            if not named_in(done):
                assert (done.returncode, done.stderr) == (0, "")
                break
            injected.add(name)
            has_stopped = "largetensor: no room in mocked memory: " in done.stderr
            endings = (0, REFUSED, *[-signal.SIGABRT] * has_stopped)
            assert done.returncode in endings, (fault, done.stderr)
            assert "wrong, " not in done.stderr, (fault, done.stderr)
    return injected


def shortest_run_that_spills_and_forks(core):
    """Compilers draw a call's random arguments in different orders, so no one seed suits all."""
    lengths = {}
    for seed in range(150):
        run = ("model", seed, 8, 1, MIB // 2, MIB)
        done = core.run(*run, FAIL_NONE="1")
        faults, *_, forks, _ = done.stdout.split()
        if int(forks) and named_in(done) >= SPILLING:
            lengths[run] = int(faults)
    return min(lengths, key=lengths.get)


@each_kind
def test_no_call_is_left_out(built, kind):
    names = imports_of(built("native", kind).library)
    unknown = {n for n in names if not n.startswith(("__", "_ITM", "_IO_"))} - set(fallible_calls())
    assert unknown <= set(INFALLIBLE.split())


def test_a_short_run(built):
    injected = sweep(built("failing"), "FAIL_AT", "model", 3, 6, 1, MIB // 2, MIB // 4)
    assert {"memfd_create", "mmap", "mprotect", "sigaction"} <= injected


@pytest.mark.slow
@each_way
@each_kind
def test_paging_spilling_and_forking(built, kind, way):
    core = built("failing", kind)
    run = shortest_run_that_spills_and_forks(core)
    # A child counts on from the fork, and its end would hide the parent's call of that number.
    injected = sweep(core, way, *run) | sweep(core, way, *run, FAIL_IN_PARENT="1")
    assert injected >= SPILLING


@pytest.mark.slow
@each_way
def test_sliding(built, way):
    assert "mremap" in sweep(built("failing"), way, "slides", "briefly")


@pytest.mark.slow
@each_way
@pytest.mark.parametrize(
    ("program", "scenario"),
    [
        each
        for each in scenarios("mappings", "allocators", "transfers", "pins")
        if each[1] not in AT_LENGTH + TWO_SIDED + IN_ENVIRONMENT
    ],
)
def test_each_hook(built, way, program, scenario):
    assert "mmap" in sweep(built("failing"), way, program, scenario)
