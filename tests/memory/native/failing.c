/* Linked into a core, to make its calls fail: the one numbered FAIL_AT, or all from FAIL_FROM.
 *
 * FAIL_COUNTED    the only calls that have numbers, as " read write "
 * FAIL_SPARED     calls that never fail, in the same form
 * FAIL_IN_PARENT  no call of a forked child fails
 * FAIL_NOTE       where a link names the first to fail
 * FAIL_NONE       every call is named, and none fails */
#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

long __real_write(long, long, long, long, long, long, long);

static long setting(const char *name) { return getenv(name) ? atol(getenv(name)) : 0; }
static void say(const char *text) { __real_write(2, (long)text, (long)strlen(text), 0, 0, 0, 0); }

static bool lists(const char *variable, const char *name) {
    return getenv(variable) && strstr(getenv(variable), name);
}

static bool fails(const char *name, const char *notice) {
    static atomic_long calls, parent;
    if (!parent) parent = getpid();
    if (getenv("FAIL_NONE")) return say(notice), false;
    if (lists("FAIL_SPARED", name) || (getenv("FAIL_IN_PARENT") && getpid() != parent))
        return false;
    long only = setting("FAIL_AT"), first = setting("FAIL_FROM");
    if (getenv("FAIL_COUNTED") && !lists("FAIL_COUNTED", name)) return first && calls >= first;
    long call = ++calls;
    if (call == only || call == first) {
        if (getenv("FAIL_NOTE")) (void)!symlink(name, getenv("FAIL_NOTE"));
        else say(notice);
    }
    return call == only || (first && call >= first);
}

/* Each takes at most seven integers or pointers, so one signature passes them all on. */
#define FAILS_IF(condition, name, result, error)                                                   \
    long __real_##name(long, long, long, long, long, long, long);                                  \
    long __wrap_##name(long a, long b, long c, long d, long e, long f, long g) {                   \
        if (!(condition) || !fails(" " #name " ", "injected into " #name "\n"))                    \
            return __real_##name(a, b, c, d, e, f, g);                                             \
        errno = error;                                                                             \
        return result;                                                                             \
    }
#define FAILS(name, result, error) FAILS_IF(1, name, result, error)

/* clang-format off */
FAILS(access, -1, EACCES)
FAILS(aligned_alloc, 0, ENOMEM)
FAILS(calloc, 0, ENOMEM)
FAILS(clock_gettime, -1, EINVAL)
FAILS(close, -1, EIO)
FAILS(dup2, -1, EMFILE)
FAILS(dup3, -1, EMFILE)
FAILS(execve, -1, ENOMEM)
FAILS(execvpe, -1, ENOMEM)
FAILS(fallocate, -1, EOPNOTSUPP)
FAILS(fcntl, -1, EMFILE)
FAILS(flock, -1, ENOLCK)
FAILS(fopen, 0, EMFILE)
FAILS(fstat, -1, ENOMEM)
FAILS(ftruncate, -1, EFBIG)
FAILS(getrandom, -1, ENOSYS)
FAILS(getrlimit, -1, EPERM)
FAILS(getsockopt, -1, ENOBUFS)
FAILS(ioctl, -1, EINVAL)
FAILS(lseek, -1, EINVAL)
FAILS(madvise, -1, EAGAIN)
FAILS(malloc, 0, ENOMEM)
FAILS(memfd_create, -1, EMFILE)
FAILS(mkostemp, -1, EMFILE)
FAILS(mlock, -1, EAGAIN)
FAILS(mlockall, -1, ENOMEM)
FAILS(mmap, -1, ENOMEM)
FAILS(mprotect, -1, ENOMEM)
FAILS(mremap, -1, ENOMEM)
FAILS(munmap, -1, ENOMEM)
FAILS(nanosleep, -1, EINTR)
FAILS(open, -1, EMFILE)
FAILS(opendir, 0, EMFILE)
FAILS(pipe2, -1, EMFILE)
FAILS(poll, -1, ENOMEM)
FAILS(posix_memalign, ENOMEM, ENOMEM)
FAILS(pread, -1, EIO)
FAILS(preadv, -1, EIO)
FAILS(process_vm_readv, -1, ENOMEM)
FAILS(process_vm_writev, -1, ENOMEM)
FAILS(pthread_atfork, ENOMEM, ENOMEM)
FAILS(pthread_create, EAGAIN, EAGAIN)
FAILS(pthread_key_create, EAGAIN, EAGAIN)
FAILS(pthread_setspecific, ENOMEM, ENOMEM)
FAILS(pwrite, -1, ENOSPC)
FAILS(pwritev, -1, ENOSPC)
FAILS(read, -1, EIO)
FAILS(readv, -1, EIO)
FAILS(realloc, 0, ENOMEM)
FAILS(recv, -1, ENOMEM)
FAILS(recvfrom, -1, ENOMEM)
FAILS(recvmmsg, -1, ENOMEM)
FAILS(recvmsg, -1, ENOMEM)
FAILS(send, -1, ENOBUFS)
FAILS(sendmmsg, -1, ENOBUFS)
FAILS(sendmsg, -1, ENOBUFS)
FAILS(sendto, -1, ENOBUFS)
FAILS(sigaction, -1, EPERM)
FAILS(sigaltstack, -1, ENOMEM)
/* A trapped reading of a clock is passed on by its number. */
FAILS_IF(a != SYS_clock_gettime || !lists("FAIL_SPARED", "clock_gettime"), syscall, -1, ENOSYS)
FAILS(unlink, -1, EIO)
FAILS(usleep, -1, EINTR)
FAILS(vmsplice, -1, ENOMEM)
FAILS(writev, -1, ENOSPC)
/* The verdict itself has to get out. */
FAILS_IF((int)a != STDERR_FILENO, write, -1, ENOSPC)
