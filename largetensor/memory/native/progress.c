/* Tells a program that works through its chunks from one that only touches them. */
#include <pthread.h>

#include "pager.h"

#define WINDOW_FAULTS 512
/* No program reads a huge chunk this fast, so with less time between faults it skips most of it. */
#define LEAST_WORK_NS 10000
#define PATIENCE_NS 8000000000
#define PATIENCE_PASSES 8
#define THREAD_SLOTS 251

static int64_t last_fault_ns[THREAD_SLOTS];
static int64_t window_faults, window_work_ns, window_paging_ns;
static int64_t stalled_faults, stalled_ns;
static bool last_chance;

static void rechunk(Region *region, int64_t chunk) {
    pager_evict(region);
    region_rechunk(region, chunk);
}

static bool is_busy(const Region *region) { return region->window_faults >= WINDOW_FAULTS / 16; }

/* Small chunks cost less to touch, and many more of them fit the budget. */
static void answer_stall(void) {
    if (last_chance) core_stop(STOP_THRASHING);
    int64_t chunks = 0;
    for (Region *region = regions; region; region = region->next) {
        if (!is_busy(region)) continue;
        if (region->chunk == HUGE_CHUNK &&
            region_table_cost(region, SMALL_CHUNK) < settings.budget / 8)
            rechunk(region, SMALL_CHUNK);
        chunks += region->length / region->chunk;
    }
    stalled_faults += WINDOW_FAULTS;
    stalled_ns += window_paging_ns + window_work_ns;
    if (stalled_ns < PATIENCE_NS || stalled_faults < PATIENCE_PASSES * chunks) return;

    /* Fast passes over small chunks look like a stall too. Over huge ones they do not. */
    last_chance = true;
    for (Region *region = regions; region; region = region->next)
        if (region->chunk == SMALL_CHUNK && region->length >= HUGE_CHUNK) rechunk(region, HUGE_CHUNK);
}

void progress_note_fault(Region *region, int64_t started_ns, int64_t finished_ns) {
    int64_t *last = &last_fault_ns[(uintptr_t)pthread_self() % THREAD_SLOTS];
    window_work_ns += min64(max64(0, started_ns - *last), WINDOW_FAULTS * LEAST_WORK_NS);
    window_paging_ns += finished_ns - started_ns;
    *last = finished_ns;
    region->window_faults++;
    if (++window_faults < WINDOW_FAULTS) return;

    if (window_work_ns < WINDOW_FAULTS * LEAST_WORK_NS) answer_stall();
    else stalled_faults = stalled_ns = 0, last_chance = false;
    window_faults = window_work_ns = window_paging_ns = 0;
    for (Region *each = regions; each; each = each->next) each->window_faults = 0;
}
