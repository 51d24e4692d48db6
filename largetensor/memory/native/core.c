#include "core.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define STOPPED_EXIT_STATUS 75

static Status private_status;
/* Sharers pass through `lock` too, so that they cannot starve a thread that wants it whole. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER, books = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t shares = PTHREAD_RWLOCK_INITIALIZER;

Status *status = &private_status;
Settings settings;

void core_lock_in_handler(void) {
    pthread_mutex_lock(&lock);
    /* Only waited for: the child of a fork could not unlock it. */
    pthread_rwlock_wrlock(&shares);
    pthread_rwlock_unlock(&shares);
}

void core_unlock_in_handler(void) { pthread_mutex_unlock(&lock); }
void core_take_books(void) { pthread_mutex_lock(&books); }
void core_put_books_down(void) { pthread_mutex_unlock(&books); }

void core_share_lock(void) {
    pthread_mutex_lock(&lock);
    pthread_rwlock_rdlock(&shares);
    pthread_mutex_unlock(&lock);
    core_take_books();
}

void core_unshare_lock(void) {
    core_put_books_down();
    pthread_rwlock_unlock(&shares);
}

void core_lock(sigset_t *saved) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, saved);
    core_lock_in_handler();
}

void core_unlock(const sigset_t *saved) {
    pthread_mutex_unlock(&lock);
    pthread_sigmask(SIG_SETMASK, saved, NULL);
}

EXPORT const char *lt_stop_message(int reason) {
    switch (reason) {
    case STOP_INCOMPRESSIBLE:
        return "the data does not repeat, and is too much for the budget and the spill file";
    case STOP_THRASHING:
        return "paging makes no progress: the program keeps returning to more memory than the "
               "budget holds";
    case STOP_UNKNOWN_BUFFER:
        return "it may hand the system mocked memory that largetensor cannot find in time";
    case STOP_TOO_MUCH_PINNED:
        return "it needs its buffer in real memory, and such buffers have filled the budget";
    case STOP_INTERLEAVED:
        return "a large transfer of mocked memory goes in parts, and another thread or process "
               "used the file between them";
    case STOP_HALF_REFUSED:
        return "a large transfer of mocked memory goes in parts, and the system found a later one "
               "invalid, where it would have refused the whole";
    case STOP_NO_ANSWER: return "the process that owns the mocked memory does not answer";
    default: return "the system refused the pager memory, a mapping or a file";
    }
}

void core_say(const char *text) { (void)!write(STDERR_FILENO, text, strlen(text)); }

bool core_is_supervised(void) { return status != &private_status; }

void core_stop(StopReason reason, int error) {
    status->stop_errno = error;
    status->stop_reason = reason;
    if (core_is_supervised()) _exit(STOPPED_EXIT_STATUS);
    core_say("largetensor: no room in mocked memory: ");
    if (*status->stop_call) core_say(status->stop_call), core_say(": ");
    core_say(lt_stop_message((int)reason));
    if (error) core_say(": "), core_say(strerror(error));
    core_say("\n");
    abort();
}

void core_stop_call(const char *call, StopReason reason) {
    snprintf(status->stop_call, sizeof status->stop_call, "%s", call);
    core_stop(reason, 0);
}

EXPORT Status *lt_status(void) { return status; }

int core_share_status(int descriptor) {
    Status *shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (shared == MAP_FAILED) return errno;
    *shared = *status;
    status = shared;
    return 0;
}

void core_unshare_status(void) {
    private_status = *status;
    status = &private_status;
}

void core_note_peak(void) {
    status->peak_mocked_bytes = max64(status->peak_mocked_bytes, status->mocked_bytes);
}

void *aligned_within(uint8_t *start, int64_t size, int64_t unit) {
    int64_t lead = floor_mod(-(int64_t)(uintptr_t)start, unit);
    if (lead) munmap(start, (size_t)lead);
    munmap(start + lead + size, (size_t)(unit - lead));
    return start + lead;
}
