/* The fault handler. It stays in front of any other, and passes real crashes on to that one. */
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "hooks.h"
#include "os.h"
#include "pager.h"

static struct sigaction next_actions[NSIG];
static pid_t handler_process;

static bool is_fault(int number) { return number == SIGSEGV || number == SIGBUS; }
static struct sigaction *next_action(int number) { return &next_actions[number]; }

static int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static bool serve(uint8_t *address, Access access) {
    int64_t arrived = progress_clock();
    core_lock_in_handler();
    int64_t started = now_ns();
    Region *region = region_at(address);
    bool served = region && pager_serve(region, address - region->base, access);
    if (served) {
        progress_note_fault(region, arrived);
        status->faults++;
        status->paging_ns += now_ns() - started;
    } else {
        status->crash_access = 1 + access;
        status->crash_address = (int64_t)(uintptr_t)address;
        status->crash_base = region ? (int64_t)(uintptr_t)region->base : 0;
        status->crash_size = region ? region->size : 0;
    }
    core_unlock_in_handler();
    return served;
}

static void mark(const char *line) {
    if (write(STDERR_FILENO, line, strlen(line)) < 0) return;
}

/* For native_stack.py. Only once, since the next handler may raise the signal again. */
static void report_stack(void) {
    static atomic_flag reported = ATOMIC_FLAG_INIT;
    if (!core_is_supervised() || atomic_flag_test_and_set(&reported)) return;
    mark("<native stack>\n");
    os_write_stack(STDERR_FILENO);
    mark("</native stack>\n");
}

static void pass_on(int number, siginfo_t *info, ucontext_t *context, bool sent) {
    struct sigaction next = *next_action(number);
    if (next.sa_handler == SIG_IGN && sent) return;
    /* After a wild jump the unwinder would fault too, and Python's traceback would be lost. */
    if (sent || !is_fault(number) || os_fault_access(context) != ACCESS_EXECUTE) report_stack();
    if (next.sa_handler == SIG_DFL || next.sa_handler == SIG_IGN) {
        signal(number, SIG_DFL);
        raise(number);
        return;
    }
    if ((unsigned)next.sa_flags & SA_RESETHAND) next_action(number)->sa_handler = SIG_DFL;
    pthread_sigmask(SIG_SETMASK, &context->uc_sigmask, NULL);
    if (next.sa_flags & SA_SIGINFO) next.sa_sigaction(number, info, context);
    else next.sa_handler(number);
}

static void on_fault(int number, siginfo_t *info, void *context) {
    int saved_errno = errno;
    bool sent = info->si_code <= 0 || info->si_code == SI_USER;
    bool served = !sent && serve(info->si_addr, os_fault_access(context));
    errno = saved_errno;
    if (!served) pass_on(number, info, context, sent);
}

static void on_fatal(int number, siginfo_t *info, void *context) {
    pass_on(number, info, context, info->si_code <= 0);
}

int install_crash_reports(void) {
    static const int fatal[] = {SIGABRT, SIGFPE, SIGILL};
    struct sigaction action = {.sa_sigaction = on_fatal, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    os_prepare_stack();
    for (int i = 0; i < COUNT(fatal); i++)
        if (sigaction(fatal[i], &action, next_action(fatal[i])) != 0) return errno;
    return 0;
}

int install_fault_handler(void) {
    if (handler_process) return 0;
    handler_process = getpid();
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigfillset(&action.sa_mask);
    bool installed = sigaction(SIGSEGV, &action, next_action(SIGSEGV)) == 0 &&
                     sigaction(SIGBUS, &action, next_action(SIGBUS)) == 0;
    return installed ? 0 : errno;
}

void signals_after_fork(void) { handler_process = getpid(); }

/* A child of vfork shares these variables but not the handlers, so it gets the real call. */
static bool is_ours(int number) { return is_fault(number) && getpid() == handler_process; }

/* A fault in a thread that blocks it would kill the process. */
static const sigset_t *without_faults(int how, const sigset_t *set, sigset_t *copy) {
    if (!set || how == SIG_UNBLOCK) return set;
    *copy = *set;
    sigdelset(copy, SIGSEGV);
    sigdelset(copy, SIGBUS);
    return copy;
}

static int hooked_sigaction(int number, const struct sigaction *action, struct sigaction *old) {
    if (!is_ours(number)) {
        struct sigaction copy;
        if (action) {
            copy = *action;
            without_faults(SIG_BLOCK, &action->sa_mask, &copy.sa_mask);
        }
        return sigaction(number, action ? &copy : NULL, old);
    }
    struct sigaction previous = *next_action(number);
    if (action) *next_action(number) = *action;
    if (old) *old = previous;
    return 0;
}

typedef void (*Handler)(int);

static Handler hooked_signal(int number, Handler handler) {
    if (!is_ours(number)) return signal(number, handler);
    struct sigaction action = {.sa_handler = handler}, old;
    hooked_sigaction(number, &action, &old);
    return old.sa_handler;
}

static int hooked_pthread_sigmask(int how, const sigset_t *set, sigset_t *old) {
    sigset_t copy;
    return pthread_sigmask(how, without_faults(how, set, &copy), old);
}

static int hooked_sigprocmask(int how, const sigset_t *set, sigset_t *old) {
    sigset_t copy;
    return sigprocmask(how, without_faults(how, set, &copy), old);
}

int install_signal_hooks(void) {
    static const Hook hooks[] = {HOOK(sigaction), HOOK(signal), HOOK(pthread_sigmask),
                                 HOOK(sigprocmask)};
    static bool installed;
    if (installed) return 0;
    installed = true;
    return os_redirect(hooks, COUNT(hooks));
}
