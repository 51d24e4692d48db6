/* Locks in mocked memory. The system reads one only when it has to be waited for, so each is tried
 * first: a large table of them then stays mocked. */
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>

#include "linux_calls.h"
#include "linux_hooks.h"
#include "linux_pins.h"

#define TRIED_FIRST(name, type, try)                                                               \
    static int hooked_##name(type *lock) {                                                         \
        if (!region_at(lock)) return name(lock);                                                   \
        int error = try(lock);                                                                     \
        if (error != EBUSY) return error;                                                          \
        pin(#name, lock, sizeof *lock);                                                            \
        return name(lock);                                                                         \
    }

static int try_semaphore(sem_t *semaphore) {
    int saved_errno = errno, result = sem_trywait(semaphore);
    errno = saved_errno;
    return result ? EBUSY : 0;
}

TRIED_FIRST(pthread_mutex_lock, pthread_mutex_t, pthread_mutex_trylock)
TRIED_FIRST(pthread_rwlock_rdlock, pthread_rwlock_t, pthread_rwlock_tryrdlock)
TRIED_FIRST(pthread_rwlock_wrlock, pthread_rwlock_t, pthread_rwlock_trywrlock)
TRIED_FIRST(sem_wait, sem_t, try_semaphore)

/* The system writes to a robust one when its owner dies, which is no call. */
void prepare_mutex(const char *call, const long *arguments) {
    const pthread_mutexattr_t *attributes = (void *)arguments[1];
    int robustness;
    if (attributes && pthread_mutexattr_getrobust(attributes, &robustness) == 0 && robustness)
        pin(call, (void *)arguments[0], sizeof(pthread_mutex_t));
}

/* Callers leave old values in the arguments that an operation does not use. */
void prepare_futex(const char *call, const long *arguments) {
    enum { OPERATION = 0x7F };
    static const unsigned with_timeout = 1 << 0 | 1 << 6 | 1 << 9 | 1 << 11 | 1 << 13;
    static const unsigned with_second_word = 1 << 3 | 1 << 4 | 1 << 5 | 1 << 11 | 1 << 12;
    unsigned operation = 1u << (arguments[1] & OPERATION) % 32;
    if (operation & with_timeout) pin(call, (void *)arguments[3], sizeof(struct timespec));
    if (operation & with_second_word) pin(call, (void *)arguments[4], sizeof(int));
}

int install_lock_hooks(void) {
    static const Hook hooks[] = {HOOK(pthread_mutex_lock), HOOK(pthread_rwlock_rdlock),
                                 HOOK(pthread_rwlock_wrlock), HOOK(sem_wait)};
    return redirect(hooks, COUNT(hooks));
}
