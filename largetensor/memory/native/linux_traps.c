#include "linux_traps.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

#include "linux_calls.h"
#include "linux_hooks.h"
#include "linux_masks.h"
#include "linux_peers.h"
#include "region.h"
#include "signals.h"

/* The kernel's numbers, which older headers lack. */
enum { SET_DISPATCH = 59, DISPATCH_ON = 1, TRAPPED_BY_DISPATCH = 2 };

static _Atomic bool may_trap;
static _Atomic char is_trapping; /* the kernel reads it at each call */

void stop_trapping(void) {
    may_trap = false;
    is_trapping = 0;
}

void resume_trapping(void) {
    is_trapping = may_trap;
    if (!may_trap) is_trapping = 0; /* another thread may have stopped them meanwhile */
}

/* Without help from the processor, the vDSO makes a system call, and that would be trapped. */
void os_read_clock(clockid_t clock, struct timespec *now) {
    if (may_trap) syscall(SYS_clock_gettime, clock, now);
    else clock_gettime(clock, now);
}

#ifdef __x86_64__
#define CALL_BYTES 2
#define CALLS_OF_X86_64 0xC000003E /* `int $0x80` has other numbers */

__attribute__((weak)) void __sanitizer_set_report_path(const char *);

/* Such tools make system calls where no signal may come. */
static bool can_trap(void) {
    const char *preloaded = getenv("LD_PRELOAD");
    bool under_valgrind = preloaded && strstr(preloaded, "vgpreload");
    return !__sanitizer_set_report_path && !under_valgrind && os_inside_libc((void *)syscall);
}

void trap_this_thread(void) {
    int saved_errno = errno;
    resume_trapping(); /* it may be the first thread of a runtime that must be left to itself */
    size_t size;
    const void *start = libc_code(&size);
    if (may_trap && syscall(SYS_prctl, SET_DISPATCH, DISPATCH_ON, start, size, &is_trapping) != 0)
        stop_trapping();
    errno = saved_errno;
}

/* A handler cannot make these on another's behalf. Code that makes them, as Go's does, has threads
 * and signals of its own, and is left to itself. */
static bool must_be_direct(long number) {
    return makes_process(number) || number == SYS_rt_sigreturn || number == SYS_rt_sigaction ||
           number == SYS_sigaltstack || number == SYS_arch_prctl || number == SYS_seccomp;
}

/* OpenMP waits by such calls all the time. Until then traps are on even with nothing mocked, to
 * see code that must be left to itself before it has blocked their signal. */
static void rest_while_nothing_is_mocked(void) {
    if (any_region()) return;
    is_trapping = 0;
    if (any_region()) resume_trapping();
}

static void make_trapped_call(const siginfo_t *info, ucontext_t *context) {
    greg_t *registers = context->uc_mcontext.gregs;
    long number = registers[REG_RAX];
    if (must_be_direct(number) || info->si_arch != CALLS_OF_X86_64) {
        stop_trapping();
        registers[REG_RIP] -= CALL_BYTES;
        return;
    }
    if (number == SYS_futex) rest_while_nothing_is_mocked();
    long arguments[] = {registers[REG_RDI], registers[REG_RSI], registers[REG_RDX],
                        registers[REG_R10], registers[REG_R8],  registers[REG_R9]};
    pthread_sigmask(SIG_SETMASK, &context->uc_sigmask, NULL);
    long result = call_by_number(number, arguments);
    registers[REG_RAX] = result == -1 ? -errno : result;
    /* Returning from the handler would undo it. */
    if (number == SYS_rt_sigprocmask) pthread_sigmask(SIG_BLOCK, NULL, &context->uc_sigmask);
}
#else
static bool can_trap(void) { return false; }
void trap_this_thread(void) {}
static void make_trapped_call(const siginfo_t *info, ucontext_t *context) {
    (void)info, (void)context;
}
#endif

static void on_system_signal(int number, siginfo_t *info, void *context) {
    int saved_errno = errno;
    bool is_trap = info->si_code == TRAPPED_BY_DISPATCH;
    if (is_trap) make_trapped_call(info, context);
    bool is_cores = is_trap || answer_peer(info, context);
    errno = saved_errno;
    if (!is_cores) pass_signal_on(number, info, context);
}

/* Not on the stack for signals: the call may wait, and the program's handlers then run inside this
 * one. They need the room of the thread's own stack, and a garbage collector's scans it. */
int install_traps(void) {
    struct sigaction action = {.sa_sigaction = on_system_signal,
                               .sa_flags = SA_SIGINFO | SA_RESTART | SA_NODEFER};
    sigfillset(&action.sa_mask);
    remove_cores_signals(&action.sa_mask);
    int error = take_another_signal(SIGSYS, &action);
    if (error) return error;
    may_trap = can_trap();
    is_trapping = may_trap;
    trap_this_thread();
    return 0;
}
