"""System calls, threads and signals, as the users of `lt.check`, `exec` and the block meet them."""

import ctypes
import os
import platform
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time

import numpy as np
import pytest

import largetensor as lt

LIMIT = 2**23
X = lt.virtual((lt.N,), "int8")
SOURCE = """
#define _GNU_SOURCE
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <pthread.h>
#include <unistd.h>
static sigjmp_buf back;
static void recover(int number) { siglongjmp(back, 1); }
void probe(void) {
    struct sigaction old;
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = recover}, &old);
    if (!sigsetjmp(back, 1)) *(volatile char *)8 = 1;
    sigaction(SIGSEGV, &old, NULL);
}
void crash(void) { *(volatile char *)16 = 1; }
/* A handler of SIGSEGV that is set by number takes the pager's place. */
void displace(void) { syscall(SYS_rt_sigaction, SIGSEGV, (long[4]){0}, NULL, 8); }
static void *deaf(void *ready) {
    syscall(SYS_rt_sigprocmask, SIG_BLOCK, &(long){-1}, NULL, 8);
    for (*(volatile int *)ready = 1;;) pause();
}
void start_deaf_thread(void) {
    static volatile int ready;
    pthread_create(&(pthread_t){0}, NULL, deaf, (void *)&ready);
    while (!ready) usleep(100);
}
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("signals") / "signals.so"
    command = ["cc", "-shared", "-fPIC", "-pthread", "-xc", "-", "-o", path]
    subprocess.run(command, input=SOURCE, text=True, check=True)
    return str(path)


@pytest.fixture
def check(outcome_of):
    return lambda kernel: outcome_of(kernel, X, expect=lambda x: x, boundaries=[LIMIT])


def test_a_kernel_may_send_its_tensors_as_messages(check):
    def kernel(x):
        out = np.empty_like(x)
        sender, receiver = socket.socketpair(type=socket.SOCK_SEQPACKET)
        for at in range(0, x.size, 60_000):
            sender.sendmsg([b"head", x[at : at + 60_000]])
            receiver.recvmsg_into([bytearray(4), out[at:]])
        return out

    assert check(kernel).verdict == "passed"


@pytest.mark.parametrize(("past_the_end", "verdict"), [(0, "passed"), (1, "wrong")])
def test_pages_that_a_call_has_used_are_verified_like_others(check, past_the_end, verdict):
    def kernel(x):
        out = np.empty_like(x)
        ctypes.CDLL(None).getentropy(out[-8:].ctypes, 8)
        out[:] = x
        if x.size > LIMIT and x.size % 4096:
            ctypes.memset(out.ctypes.data + out.size, 1, past_the_end)
        return out

    assert check(kernel).verdict == verdict


def test_a_call_that_cannot_work_is_not_blamed_on_the_kernel(check):
    def kernel(x):
        out = np.empty_like(x)
        words = out[:16].ctypes, out[8:16].ctypes
        get_robust_list = {"x86_64": 274, "aarch64": 100}[platform.machine()]
        assert ctypes.CDLL(None).syscall(get_robust_list, 0, *words) == 0
        out[:] = x
        return out

    outcome = check(kernel)
    assert outcome.verdict == "no_room"
    assert "syscall: it may hand the system mocked memory" in outcome.diagnosis


def test_a_librarys_own_function_may_have_the_name_of_a_system_call(cli, tmp_path):
    sources = {
        "libown.so": "long times(char *x, int a, int b, int c, int d, int e, int f) { return f; }",
        "program": "void *malloc(long); long times(char *, int, int, int, int, int, int);"
        "int main(void) { return times(malloc(1 << 26), 1, 2, 3, 4, 5, 42); }",
    }
    for (name, source), flags in zip(sources.items(), ("-shared", "./libown.so"), strict=True):
        command = ["cc", "-w", "-fPIC", "-xc", "-", "-xnone", flags, "-o", name]
        subprocess.run(command, input=source, text=True, cwd=tmp_path, check=True)
    assert cli("exec", "--", "./program").returncode == 42


def test_a_fault_that_the_program_handles_prints_nothing(cli, library):
    source = f"import ctypes; x = bytes(2**26); (c := ctypes.CDLL({library!r})).probe(); "
    handled = cli("exec", "--", sys.executable, "-c", source)
    assert (handled.returncode, len(handled.stderr.splitlines())) == (0, 1)
    crashed = cli("exec", "--", sys.executable, "-c", source + "c.crash()")
    assert crashed.returncode == -signal.SIGSEGV
    assert "signals.so(crash+" in crashed.stderr
    assert "signals.so(probe+" not in crashed.stderr
    assert "never reached the pager" not in crashed.stderr


def test_a_crash_is_told_from_the_faults_that_were_handled_before_it(check, library):
    def kernel(x):
        ctypes.CDLL(library).probe()
        if x.size > LIMIT:
            ctypes.CDLL(library).crash()
        return x.copy()

    diagnosis = check(kernel).diagnosis
    assert "#0 crash in signals.so" in diagnosis
    assert "probe" not in diagnosis


def test_a_fault_that_never_reaches_the_pager_is_explained(cli, check, library):
    source = f"import ctypes; x = bytes(2**26); ctypes.CDLL({library!r}).displace(); x.count(1)"
    assert "never reached the pager" in cli("exec", "--", sys.executable, "-c", source).stderr

    def kernel(x):
        if x.size > LIMIT:
            ctypes.CDLL(library).displace()
        return x.copy()

    outcome = check(kernel)
    assert outcome.verdict == "no_room"
    assert "never reached the pager" in outcome.diagnosis


def test_memory_that_forks_share_counts_once(outcome_of):
    def kernel(x):
        if x.size > LIMIT:
            held = [b"x" * size for size in [2**20] * 70]
            children = [os.fork() or os._exit(time.sleep(0.6) or 0) for _ in range(6)]
            for child in children:
                os.waitpid(child, 0)
            held.clear()
        return x.copy()

    options = {"expect": lambda x: x, "n": LIMIT + 1, "boundaries": [], "budget": "128MiB"}
    assert outcome_of(kernel, X, **options).verdict == "passed"


def test_a_thread_that_blocked_signals_before_the_core_was_loaded(python, library):
    done = python(f"""
        import ctypes, signal
        from concurrent.futures import ThreadPoolExecutor
        block = lambda: signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        pool = ThreadPoolExecutor(1, initializer=block)
        pool.submit(int).result()
        ctypes.CDLL({library!r}).start_deaf_thread()
        with lt.mocked_memory():
            print(pool.submit(np.sum, np.ones(2**26, "i1")).result())
    """)
    assert done.stdout == f"{2**26}\n"
    assert done.stderr.count("blocks every signal") == 1


@pytest.mark.slow
def test_code_that_ignores_a_short_count_is_caught(outcome_of):
    def kernel(x):
        out = np.empty_like(x)
        with tempfile.TemporaryFile(buffering=0) as zeros:
            zeros.truncate(x.size)
            os.readv(zeros.fileno(), [out])
        return np.add(out, x, out=out)

    outcome = outcome_of(kernel, X, expect=lambda x: x, boundaries=[2**31])
    assert outcome.verdict == "wrong"
    assert f"{2**31 - 4096}" in outcome.diagnosis.replace(",", "")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("java"), reason="needs Java")
def test_a_jvm_starts_quietly(cli):
    done = cli("exec", "--", "java", "-version")
    assert done.returncode == 0
    assert "native stack" not in done.stderr
