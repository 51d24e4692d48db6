/* The hooks that keep the core's handlers in front, and their signals unblocked. */
#include <errno.h>
#include <pthread.h>
#include <unistd.h>

#include "linux_calls.h"
#include "linux_hooks.h"
#include "linux_masks.h"
#include "linux_pins.h"
#include "linux_traps.h"
#include "signals.h"

typedef void (*Handler)(int);

/* These have no stand-in that is not deprecated, and not every C library has them. */
static Handler (*real_sysv_signal)(int, Handler), (*real_sigset)(int, Handler);
static int (*real_sigblock)(int), (*real_sigsetmask)(int), (*real_sighold)(int);

static int hooked_sigaction(int number, const struct sigaction *action, struct sigaction *old) {
    struct sigaction *behind = action_behind_handler(number);
    if (!behind) {
        struct sigaction copy;
        if (action) {
            copy = *action;
            remove_cores_signals(&copy.sa_mask);
        }
        return sigaction(number, action ? &copy : NULL, old);
    }
    struct sigaction previous = *behind;
    if (action) *behind = *action;
    if (old) *old = previous;
    return 0;
}

static Handler put_behind(int number, Handler handler, unsigned flags) {
    struct sigaction action = {.sa_handler = handler, .sa_flags = (int)flags}, old;
    hooked_sigaction(number, handler == SIG_HOLD ? NULL : &action, &old);
    return old.sa_handler;
}

static Handler hooked_signal(int number, Handler handler) {
    return action_behind_handler(number) ? put_behind(number, handler, 0) : signal(number, handler);
}

/* What `signal` is in a program compiled as plain ISO C. */
static Handler hooked_sysv_signal(int number, Handler handler) {
    if (!action_behind_handler(number)) return real_sysv_signal(number, handler);
    return put_behind(number, handler, SA_RESETHAND);
}

static Handler hooked_sigset(int number, Handler handler) {
    return action_behind_handler(number) ? put_behind(number, handler, 0)
                                         : real_sigset(number, handler);
}

static int hooked_sigignore(int number) {
    return hooked_signal(number, SIG_IGN) == SIG_ERR ? -1 : 0;
}

static const sigset_t *allowed_change(int how, const sigset_t *set, sigset_t *copy) {
    if (how == SIG_BLOCK || how == SIG_SETMASK) return without_cores_signals(set, copy);
    pin("sigprocmask", set, sizeof *set);
    return set;
}

static int hooked_pthread_sigmask(int how, const sigset_t *set, sigset_t *old) {
    sigset_t copy;
    pin("sigprocmask", old, sizeof *old);
    return pthread_sigmask(how, allowed_change(how, set, &copy), old);
}

static int hooked_sigprocmask(int how, const sigset_t *set, sigset_t *old) {
    int error = hooked_pthread_sigmask(how, set, old);
    return error ? (errno = error, -1) : 0;
}

static int then_unblocked(int result) {
    unblock_cores_signals();
    return result;
}

static int hooked_sigblock(int mask) { return then_unblocked(real_sigblock(mask)); }
static int hooked_sigsetmask(int mask) { return then_unblocked(real_sigsetmask(mask)); }
static int hooked_sighold(int number) { return then_unblocked(real_sighold(number)); }

bool route_signal_call(long number, const long *a, long *result) {
    /* That handler would get the core's traps. */
    if (number == SYS_rt_sigaction && (int)a[0] == SIGSYS && a[1]) stop_trapping();
    if (number != SYS_rt_sigprocmask) return false;
    sigset_t copy;
    pin("sigprocmask", (void *)a[2], sizeof copy);
    *result = syscall(number, a[0], allowed_change((int)a[0], (void *)a[1], &copy), a[2], a[3]);
    return true;
}

int os_install_signal_hooks(void) {
    static const Hook hooks[] = {
        HOOK(sigaction),
        ALIAS(__sigaction, sigaction),
        HOOK(signal),
        ALIAS(bsd_signal, signal),
        ALIAS(ssignal, signal),
        HOOK_KEEPING(sysv_signal, real_sysv_signal),
        ALIAS(__sysv_signal, sysv_signal),
        HOOK_KEEPING(sigset, real_sigset),
        HOOK(pthread_sigmask),
        HOOK(sigprocmask),
        HOOK(sigignore),
        HOOK_KEEPING(sigblock, real_sigblock),
        HOOK_KEEPING(sigsetmask, real_sigsetmask),
        HOOK_KEEPING(sighold, real_sighold),
    };
    static int error = -1;
    if (error >= 0) return error;
    if ((error = redirect(hooks, COUNT(hooks))) != 0) return error;
    signals_are_hooked();
    if ((error = install_thread_hooks()) == 0) unblock_everywhere();
    return error;
}
