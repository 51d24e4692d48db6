#include "start.h"

#include <pthread.h>

#include "allocation.h"
#include "os.h"
#include "pager.h"
#include "preload.h"
#include "signals.h"
#include "spill.h"

static sigset_t signals_before_fork;

static void before_fork(void) {
    sigset_t saved;
    core_lock(&saved);
    signals_before_fork = saved;
    if (!pager_is_open()) return;
    pager_evict(NULL); /* frames are shared memory, while stored forms are copied on write */
    spill_before_fork();
}

static void after_fork_in_parent(void) {
    sigset_t saved = signals_before_fork;
    core_unlock(&saved);
}

static void after_fork_in_child(void) {
    core_unshare_status();
    if (pager_is_open()) pager_reopen_after_fork();
    preload_after_fork();
    signals_after_fork();
    os_after_fork();
    after_fork_in_parent();
}

/* Faults with no work between them show what a bare fault costs on this system. */
static void time_bare_faults(void) {
    Region *region = allocate_filled(8 * SMALL_CHUNK, 0, 1);
    if (!region) return;
    for (int64_t offset = 0; offset < region->length; offset += SMALL_CHUNK)
        (void)*(volatile uint8_t *)(region->base + offset);
    free_region(region);
}

static int hooks_error, pager_error;

static void install_hooks(void) {
    int error = pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
    if (!error) error = install_fault_handler();
    hooks_error = error ? error : os_install_hooks();
}

int start_hooks(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_hooks);
    return hooks_error;
}

static void open_pager(void) {
    sigset_t saved;
    core_lock(&saved);
    if (!pager_is_open()) { /* a fork in the middle of this makes the child start it again */
        preload_share_status();
        pager_error = pager_open();
    }
    core_unlock(&saved);
    if (!pager_error) time_bare_faults();
}

int start_pager(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_pager);
    return pager_error;
}
