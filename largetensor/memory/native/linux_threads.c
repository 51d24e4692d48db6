/* A stack for the fault handler in each thread. A kernel may point its stack register at its data,
 * as generated code in JAX does, and a signal would then write over what lies below. */
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

#include "linux_hooks.h"
#include "linux_masks.h"
#include "linux_traps.h"

/* The handlers behind the core's run on it too. Only the pages that are used take memory. */
#define STACK_BYTES (256 * 1024)
#define GUARD_BYTES (64 * 1024)

typedef struct {
    uint8_t guard[GUARD_BYTES], stack[STACK_BYTES];
    void *(*function)(void *);
    void *argument;
} Thread;

static pthread_key_t own_thread;
/* Older C libraries lack these, or have them in a file that the core does not link. */
static int (*create_c11_thread)(void *, void *(*)(void *), void *);
static int (*create_timer)(clockid_t, struct sigevent *, timer_t *);

static Thread *thread_create(void) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK;
    Thread *thread = mmap(NULL, sizeof *thread, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (thread == MAP_FAILED) return NULL;
    if (mprotect(thread->guard, GUARD_BYTES, PROT_NONE) == 0) return thread;
    munmap(thread, sizeof *thread);
    return NULL;
}

static void thread_destroy(void *data) {
    Thread *thread = data;
    stack_t current, none = {.ss_flags = SS_DISABLE};
    bool in_use = sigaltstack(NULL, &current) == 0 && current.ss_sp == thread->stack;
    /* That is refused when the thread ends inside a handler, and so still stands on the stack. */
    if (!in_use || sigaltstack(&none, NULL) == 0) munmap(thread, sizeof *thread);
}

/* A thread that has a stack for signals keeps it. */
static void thread_adopt(Thread *thread) {
    stack_t current, own = {.ss_sp = thread->stack, .ss_size = STACK_BYTES};
    if (sigaltstack(NULL, &current) == 0 && current.ss_flags & SS_DISABLE) sigaltstack(&own, NULL);
    pthread_setspecific(own_thread, thread);
}

static void *thread_main(void *data) {
    Thread *thread = data;
    thread_adopt(thread);
    unblock_cores_signals(); /* its attributes may have had a mask */
    trap_this_thread();
    return thread->function(thread->argument);
}

static Thread *thread_for(void *(*function)(void *), void *argument) {
    Thread *thread = thread_create();
    if (!thread) return NULL;
    thread->function = function;
    thread->argument = argument;
    return thread;
}

static int hooked_pthread_create(pthread_t *id, const pthread_attr_t *attributes,
                                 void *(*function)(void *), void *argument) {
    Thread *thread = thread_for(function, argument);
    if (!thread) return EAGAIN;
    int error = pthread_create(id, attributes, thread_main, thread);
    if (error) munmap(thread, sizeof *thread);
    return error;
}

/* Its function returns an int, in the register that a pointer would be in. */
static int hooked_thrd_create(void *id, void *(*function)(void *), void *argument) {
    enum { NO_MEMORY = 3 };
    Thread *thread = thread_for(function, argument);
    if (!thread) return NO_MEMORY;
    int error = create_c11_thread(id, thread_main, thread);
    if (error) munmap(thread, sizeof *thread);
    return error;
}

typedef struct Notice {
    void (*function)(union sigval);
    union sigval value;
    struct Notice *next;
} Notice;

/* None is ever freed: a thread may be about to use it when its timer is deleted. */
static Notice *notice_for(const struct sigevent *event) {
    static Notice *_Atomic notices;
    for (Notice *each = notices; each; each = each->next)
        if (each->function == event->sigev_notify_function &&
            each->value.sival_ptr == event->sigev_value.sival_ptr)
            return each;
    Notice *notice = malloc(sizeof *notice);
    if (!notice) return NULL;
    *notice = (Notice){event->sigev_notify_function, event->sigev_value, notices};
    while (!atomic_compare_exchange_weak(&notices, &notice->next, notice)) continue;
    return notice;
}

/* The C library starts a timer's thread by itself, with every signal blocked. */
static void notify_unblocked(union sigval value) {
    const Notice *notice = value.sival_ptr;
    unblock_cores_signals();
    trap_this_thread();
    notice->function(notice->value);
}

static int hooked_timer_create(clockid_t clock, struct sigevent *event, timer_t *timer) {
    if (!event) return create_timer(clock, NULL, timer);
    struct sigevent given = *event;
    if (event->sigev_notify == SIGEV_THREAD) {
        if (!(given.sigev_value.sival_ptr = notice_for(event))) return -1;
        given.sigev_notify_function = notify_unblocked;
    }
    return create_timer(clock, &given, timer);
}

int install_thread_hooks(void) {
    static const Hook hooks[] = {HOOK(pthread_create), HOOK_KEEPING(thrd_create, create_c11_thread),
                                 HOOK_KEEPING(timer_create, create_timer)};
    int error = pthread_key_create(&own_thread, thread_destroy);
    if (error) return error;
    Thread *thread = thread_create();
    if (!thread) return ENOMEM;
    thread_adopt(thread);
    return redirect(hooks, COUNT(hooks));
}
