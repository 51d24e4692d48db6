#include "signals.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

#include "os.h"
#include "pager.h"
#include "stack.h"
#include "window.h"

/* With no hooks, each handler that the core gets in front of is met by an entry of its own. One
   that hands a crash back to the entry it found thus reaches the handler behind that entry. */
enum { ENTRIES = 4 };
static struct sigaction next_actions[ENTRIES][NSIG];
static pid_t handler_process;
static bool is_hooked;
static int another_signal;

static bool is_fault(int number) { return number == SIGSEGV || number == SIGBUS; }
static struct sigaction *next_action(int number) { return &next_actions[0][number]; }

/* Paging time runs while any handler is at work, so that those side by side count once. */
static int64_t handlers_at_work, counted_until;

static void begin_work(void) {
    if (handlers_at_work++ == 0) counted_until = clock_ns(CLOCK_MONOTONIC);
}

static void note_served(Region *region, const uint8_t *address, int64_t arrived) {
    window_note_fault(region, address - region->base, arrived);
    status->faults++;
    int64_t now = clock_ns(CLOCK_MONOTONIC);
    status->paging_ns += now - counted_until;
    counted_until = now;
}

static bool serve_beside_others(uint8_t *address, Access access, int64_t arrived) {
    core_share_lock();
    begin_work();
    Region *region = region_at(address);
    bool served =
        region && !window_is_full() && streams_serve(region, address - region->base, access);
    if (served) note_served(region, address, arrived);
    handlers_at_work--;
    core_unshare_lock();
    return served;
}

/* A stream keeps its frame through a review. */
static bool serve_after_review(Region *region, uint8_t *address, Access access) {
    if (!window_is_full()) return false;
    progress_review();
    core_take_books();
    bool served = region && streams_serve(region, address - region->base, access);
    core_put_books_down();
    return served;
}

static bool serve_alone(uint8_t *address, Access access, int64_t arrived) {
    core_lock_in_handler();
    begin_work();
    Region *region = region_at(address);
    bool served = serve_after_review(region, address, access) ||
                  (region && pager_serve(region, address - region->base, access));
    if (served) {
        note_served(region, address, arrived);
    } else {
        status->crash_access = 1 + access;
        status->crash_address = (int64_t)(uintptr_t)address;
        status->crash_base = region ? (int64_t)(uintptr_t)region->base : 0;
        status->crash_size = region ? region->size : 0;
    }
    handlers_at_work--;
    core_unlock_in_handler();
    return served;
}

static bool serve(uint8_t *address, Access access) {
    int64_t arrived = window_clock();
    return serve_beside_others(address, access, arrived) || serve_alone(address, access, arrived);
}

static atomic_bool has_reported;

/* A handler may raise its signal again, and one that recovers, as a JVM's does, gets thousands. */
static bool is_news(void (*handler)(int), bool sent) {
    static void (*_Atomic last_handler)(int) = SIG_ERR;
    return sent ? !has_reported : atomic_exchange(&last_handler, handler) != handler;
}

/* For native_stack.py. */
static void report_stack(void) {
    if (!core_is_supervised()) return;
    has_reported = true;
    core_say("<native stack>\n");
    /* The loader may have to fetch the unwinder, and its system calls may be trapped. */
    sigset_t trap, saved;
    sigemptyset(&trap), sigaddset(&trap, SIGSYS);
    pthread_sigmask(SIG_UNBLOCK, &trap, &saved);
    stack_write(STDERR_FILENO);
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    core_say("</native stack>\n");
}

static void pass_on(int entry, int number, siginfo_t *info, ucontext_t *context, bool sent) {
    struct sigaction next = next_actions[entry][number];
    if (next.sa_handler == SIG_IGN && sent) return;
    bool is_fatal = next.sa_handler == SIG_DFL || next.sa_handler == SIG_IGN;
    /* After a wild jump the unwinder would fault too, and Python's traceback would be lost. */
    bool can_unwind = sent || !is_fault(number) || os_fault_access(context) != ACCESS_EXECUTE;
    /* A handler may end a worker by itself, and only a crash shows a worker's output. */
    if (can_unwind && (is_fatal || !settings.preloaded) && is_news(next.sa_handler, sent))
        report_stack();
    if (is_fatal) {
        status->fatal_signal = number;
        signal(number, SIG_DFL);
        raise(number);
        return;
    }
    if ((unsigned)next.sa_flags & SA_RESETHAND) next_actions[entry][number].sa_handler = SIG_DFL;
    pthread_sigmask(SIG_SETMASK, &context->uc_sigmask, NULL);
    if (next.sa_flags & SA_SIGINFO) next.sa_sigaction(number, info, context);
    else next.sa_handler(number);
    if (next_actions[entry][number].sa_handler == SIG_DFL || !is_fault(number)) return;
    status->crash_access = 0;
    has_reported = false;
}

void pass_signal_on(int number, siginfo_t *info, void *context) {
    pass_on(0, number, info, context, info->si_code <= 0);
}

static void on_fault(int entry, int number, siginfo_t *info, void *context) {
    int saved_errno = errno;
    bool sent = info->si_code <= 0 || info->si_code == SI_USER;
    bool served = !sent && serve(info->si_addr, os_fault_access(context));
    errno = saved_errno;
    if (!served) pass_on(entry, number, info, context, sent);
}

#define ENTRY(n)                                                                                   \
    static void enter_##n(int number, siginfo_t *info, void *context) {                            \
        on_fault(n, number, info, context);                                                        \
    }
ENTRY(0)
ENTRY(1)
ENTRY(2)
ENTRY(3)
static void (*const entries[ENTRIES])(int, siginfo_t *, void *) = {enter_0, enter_1, enter_2,
                                                                   enter_3};

int install_crash_reports(void) {
    static const int fatal[] = {SIGABRT, SIGFPE, SIGILL};
    struct sigaction action = {.sa_sigaction = pass_signal_on, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    stack_prepare();
    for (int i = 0; i < COUNT(fatal); i++)
        if (sigaction(fatal[i], &action, next_action(fatal[i])) != 0) return errno;
    return 0;
}

static bool take_signal(int number, int entry, struct sigaction *displaced) {
    struct sigaction action = {.sa_sigaction = entries[entry], .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigfillset(&action.sa_mask);
    return sigaction(number, &action, displaced) == 0;
}

int install_fault_handler(void) {
    static int error;
    if (handler_process) return error;
    handler_process = getpid();
    if (!take_signal(SIGSEGV, 0, next_action(SIGSEGV)) ||
        !take_signal(SIGBUS, 0, next_action(SIGBUS)))
        error = errno;
    return error;
}

int take_another_signal(int number, const struct sigaction *action) {
    if (sigaction(number, action, next_action(number)) != 0) return errno;
    another_signal = number;
    return 0;
}

bool is_cores_signal(int number) {
    return is_fault(number) || (number && number == another_signal);
}

void signals_after_fork(void) { handler_process = getpid(); }
void signals_are_hooked(void) { is_hooked = true; }

/* A child of vfork shares these variables but not the handlers. */
struct sigaction *action_behind_handler(int number) {
    return is_cores_signal(number) && getpid() == handler_process ? next_action(number) : NULL;
}

static void reclaim(int number) {
    static int last_used[NSIG];
    struct sigaction found;
    if (sigaction(number, NULL, &found) != 0) core_stop(STOP_SYSTEM, errno);
    for (int entry = 0; entry < ENTRIES; entry++)
        if (found.sa_sigaction == entries[entry]) return;
    /* Once the last entry is shared, a crash that is handed back must not go round for ever. */
    if (last_used[number] == ENTRIES - 1) found.sa_flags |= (int)SA_RESETHAND;
    else last_used[number]++;
    next_actions[last_used[number]][number] = found;
    if (!take_signal(number, last_used[number], NULL)) core_stop(STOP_SYSTEM, errno);
}

void reclaim_fault_signals(void) {
    if (!handler_process || is_hooked) return;
    reclaim(SIGSEGV);
    reclaim(SIGBUS);
}
