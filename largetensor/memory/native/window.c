#include "window.h"

#include <pthread.h>
#include <stdatomic.h>
#include <time.h>

#include "os.h"
#include "pager.h"

/* No program reads a huge chunk this fast, so with less time between faults it skips most of it. */
#define LEAST_WORK_NS 10000
/* What a fault costs besides, when threads wait for one another in the system. */
#define CONTENTION_NS 15000
#define THREAD_SLOTS 251
#define RECENT_PAGES 64
/* A fault follows another if its huge page is among this many of the last. */
#define FOLLOWED_PAGES 8

Window window;
static int64_t resumed_ns[THREAD_SLOTS];
static int64_t bare_fault_ns = SECOND;
/* The huge pages of the last faults, and whether the program had returned to each. */
static uintptr_t recent_pages[RECENT_PAGES];
static bool recent_returns[RECENT_PAGES];

/* gVisor counts a thread's time in ticks of 10 ms, by which all work would look like a stall. */
static bool is_thread_clock_fine(void) {
    for (int tries = 0; tries < 3; tries++) {
        int64_t before = clock_ns(CLOCK_THREAD_CPUTIME_ID), began = clock_ns(CLOCK_MONOTONIC);
        for (int64_t now = began; now && now - began < LEAST_WORK_NS;) /* 0 if it cannot be read */
            now = clock_ns(CLOCK_MONOTONIC);
        int64_t step = clock_ns(CLOCK_THREAD_CPUTIME_ID) - before;
        if (step > 0 && step < SECOND / 1000) return true;
    }
    return false;
}

/* The thread's own time where that will do, so that a busy machine does not look like work. */
int64_t window_clock(void) {
    enum { UNTRIED, FINE, COARSE };
    static atomic_int thread_clock;
    if (thread_clock == UNTRIED) thread_clock = is_thread_clock_fine() ? FINE : COARSE;
    return clock_ns(thread_clock == FINE ? CLOCK_THREAD_CPUTIME_ID : CLOCK_MONOTONIC);
}

static int64_t least_window_work_ns(void) {
    int64_t contention = window.turns > 1 ? CONTENTION_NS : 0;
    return WINDOW_FAULTS * (LEAST_WORK_NS + contention + bare_fault_ns * 5 / 4);
}

bool window_is_stalled(void) { return window.work_ns < least_window_work_ns(); }

void window_begin(void) {
    window = (Window){0};
    for (Region *each = regions; each; each = each->next) {
        each->window_faults = each->window_writes = each->window_renderings = 0;
        each->window_returns = each->window_follows = 0;
    }
}

/* A loop whose counter wraps goes round and round the part of a region that it can reach. */
static void note_lap(Region *region, int64_t offset) {
    region->lap_reach = max64(region->lap_reach, offset);
    bool is_lap = ++region->lap_faults > PASSES_PER_LAP * (region->length / region->chunk + 1);
    if (!is_lap && !region->aliased) return; /* whose later laps will take no faults */
    status->lap_base = (int64_t)(uintptr_t)region->base;
    status->lap_size = region->size;
    status->lap_reach = region->lap_reach;
    if (!region->aliased) region->lap_faults = region->lap_reach = 0;
}

/* The last few faults stand for the places where streams, of any thread, are just now. */
static void note_place(Region *region, int64_t offset) {
    uintptr_t page = (uintptr_t)(region->base + offset) / HUGE_CHUNK;
    bool is_current = false, is_near = false, is_return = false, follows = false;
    for (int age = 1; age <= RECENT_PAGES; age++) {
        int64_t i = floor_mod(window.faults - age, RECENT_PAGES);
        is_current |= recent_pages[i] == page;
        is_return |= recent_pages[i] == page && recent_returns[i];
        is_near |= recent_pages[i] - page + 1 <= 2;
        follows |= is_current && age <= FOLLOWED_PAGES;
    }
    bool is_whole = region->chunk == HUGE_CHUNK || !(follows || is_stream_entry(offset));
    bool has_just_returned = region_visit(region, offset) && !is_current;
    recent_pages[window.faults % RECENT_PAGES] = page;
    recent_returns[window.faults % RECENT_PAGES] = is_return |= has_just_returned;
    region->returns += has_just_returned;
    region->window_returns += is_return;
    region->window_follows += follows;
    window.whole_pages += is_whole;
    window.jumps += has_just_returned && is_whole && !is_near;
}

void window_note_fault(Region *region, int64_t offset, int64_t arrived_ns) {
    note_place(region, offset);
    note_lap(region, offset);
    int64_t *resumed = &resumed_ns[(uintptr_t)pthread_self() % THREAD_SLOTS];
    static const int64_t *last_resumed;
    window.turns += resumed != last_resumed;
    last_resumed = resumed;
    int64_t gap = arrived_ns - *resumed;
    if (gap > 0) bare_fault_ns = min64(bare_fault_ns, gap);
    window.work_ns += min64(max64(0, gap), least_window_work_ns());
    region->window_faults++;
    window.faults++;
    *resumed = window_clock();
    window.paging_ns += *resumed - arrived_ns;
}
