/* The hooks that keep the fault handler in front, and its signals unblocked. */
#include <pthread.h>

#include "linux_hooks.h"
#include "signals.h"

/* A fault in a thread that blocks it would kill the process. */
static const sigset_t *without_faults(int how, const sigset_t *set, sigset_t *copy) {
    if (!set || how == SIG_UNBLOCK) return set;
    *copy = *set;
    sigdelset(copy, SIGSEGV);
    sigdelset(copy, SIGBUS);
    return copy;
}

static int hooked_sigaction(int number, const struct sigaction *action, struct sigaction *old) {
    struct sigaction *behind = action_behind_handler(number);
    if (!behind) {
        struct sigaction copy;
        if (action) {
            copy = *action;
            without_faults(SIG_BLOCK, &action->sa_mask, &copy.sa_mask);
        }
        return sigaction(number, action ? &copy : NULL, old);
    }
    struct sigaction previous = *behind;
    if (action) *behind = *action;
    if (old) *old = previous;
    return 0;
}

typedef void (*Handler)(int);

static Handler hooked_signal(int number, Handler handler) {
    if (!action_behind_handler(number)) return signal(number, handler);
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

int os_install_signal_hooks(void) {
    static const Hook hooks[] = {HOOK(sigaction), HOOK(signal), HOOK(pthread_sigmask),
                                 HOOK(sigprocmask)};
    static int error = -1;
    if (error >= 0) return error;
    if ((error = redirect(hooks, COUNT(hooks))) != 0) return error;
    signals_are_hooked();
    return error = install_thread_hooks();
}
