/* Tells a program that works through its chunks from one that only touches them. */
#include <pthread.h>
#include <stdatomic.h>
#include <time.h>

#include "os.h"
#include "pager.h"

#define WINDOW_FAULTS 512
/* No program reads a huge chunk this fast, so with less time between faults it skips most of it. */
#define LEAST_WORK_NS 10000
#define PATIENCE_PASSES 8
#define PASSES_PER_LAP 2
#define REUSES_PER_FAULT 64
#define MOST_POOR_WINDOWS 3
#define THREAD_SLOTS 251
/* Stopping a worker costs one verdict. Stopping any other process costs all its work. */
#define PATIENCE_NS ((settings.preloaded ? 30 : core_is_supervised() ? 8 : 120) * SECOND)

static int64_t resumed_ns[THREAD_SLOTS];
static int64_t bare_fault_ns = SECOND;
static int64_t window_faults, window_work_ns, window_paging_ns;
static int64_t stalled_faults, stalled_ns;
static bool last_chance;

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
int64_t progress_clock(void) {
    enum { UNTRIED, FINE, COARSE };
    static atomic_int thread_clock;
    if (thread_clock == UNTRIED) thread_clock = is_thread_clock_fine() ? FINE : COARSE;
    return clock_ns(thread_clock == FINE ? CLOCK_THREAD_CPUTIME_ID : CLOCK_MONOTONIC);
}

static void rechunk(Region *region, int64_t chunk) {
    pager_evict(region);
    region_rechunk(region, chunk);
}

static bool is_busy(const Region *region) { return region->window_faults >= WINDOW_FAULTS / 16; }

/* Passes that only read, such as over strips of columns, need no new bytes if few phases recur. */
static bool goes_on_sharing(Region *region) {
    bool is_poor = 4 * region->window_renderings > region->window_faults;
    region->poor_windows = is_poor ? region->poor_windows + 1 : 0;
    region->shares_frames = !region->window_writes && region->poor_windows <= MOST_POOR_WINDOWS;
    return region->shares_frames;
}

/* Small chunks cost less to touch, and many more of them fit the budget. */
static void answer_stall(void) {
    if (last_chance) core_stop(STOP_THRASHING, 0);
    int64_t chunks = 0, reuses = 0;
    for (Region *region = regions; region; region = region->next) {
        if (!is_busy(region)) continue;
        if (region->chunk == HUGE_CHUNK && goes_on_sharing(region))
            reuses += region->window_faults - region->window_renderings;
        else if (region->chunk == HUGE_CHUNK &&
                 region_table_cost(region, SMALL_CHUNK) < settings.budget / 8)
            rechunk(region, SMALL_CHUNK);
        chunks += region->length / region->chunk;
    }
    stalled_faults += WINDOW_FAULTS - reuses + reuses / REUSES_PER_FAULT;
    stalled_ns += window_paging_ns + window_work_ns;
    if (stalled_ns < PATIENCE_NS || stalled_faults < PATIENCE_PASSES * chunks) return;

    /* Fast passes over small chunks look like a stall too. Over huge ones they do not. */
    last_chance = true;
    for (Region *region = regions; region; region = region->next)
        if (region->chunk == SMALL_CHUNK && region->length >= HUGE_CHUNK)
            rechunk(region, HUGE_CHUNK);
}

/* One good window may be noise, so a stall is forgotten by degrees. */
static void note_work(void) {
    stalled_faults -= stalled_faults / 32;
    stalled_ns -= stalled_ns / 32;
    last_chance = false;
}

void progress_restart(void) {
    stalled_faults = stalled_ns = 0;
    last_chance = false;
}

static int64_t least_window_work_ns(void) {
    return WINDOW_FAULTS * (LEAST_WORK_NS + bare_fault_ns * 5 / 4);
}

bool progress_is_due(void) { return window_faults >= WINDOW_FAULTS; }

void progress_review(void) {
    if (window_work_ns < least_window_work_ns()) answer_stall();
    else note_work();
    window_faults = window_work_ns = window_paging_ns = 0;
    for (Region *each = regions; each; each = each->next)
        each->window_faults = each->window_writes = each->window_renderings = 0;
}

/* A loop whose counter wraps goes round and round the part of a region that it can reach. */
static void note_lap(Region *region, int64_t offset) {
    region->lap_reach = max64(region->lap_reach, offset);
    if (++region->lap_faults <= PASSES_PER_LAP * (region->length / region->chunk + 1)) return;
    status->lap_base = (int64_t)(uintptr_t)region->base;
    status->lap_size = region->size;
    status->lap_reach = region->lap_reach;
    region->lap_faults = region->lap_reach = 0;
}

void progress_note_fault(Region *region, int64_t offset, int64_t arrived_ns) {
    region_visit(region, offset);
    note_lap(region, offset);
    int64_t *resumed = &resumed_ns[(uintptr_t)pthread_self() % THREAD_SLOTS];
    int64_t gap = arrived_ns - *resumed;
    if (gap > 0) bare_fault_ns = min64(bare_fault_ns, gap);
    window_work_ns += min64(max64(0, gap), least_window_work_ns());
    region->window_faults++;
    window_faults++;
    *resumed = progress_clock();
    window_paging_ns += *resumed - arrived_ns;
}
