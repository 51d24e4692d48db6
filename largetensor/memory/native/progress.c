/* Finds a remedy for a program that only touches its chunks, or else stops it. */
#include "aliases.h"
#include "os.h"
#include "pager.h"
#include "window.h"

#define PATIENCE_PASSES 5
#define REUSES_PER_FAULT 128
#define MOST_POOR_WINDOWS 3
#define MOST_ALIAS_TRIES 4
#define FAULTS_PER_RETURN 16
/* A fault on a huge chunk costs about as much as this many on small ones. */
#define SMALL_FAULTS_PER_HUGE 6
#define MOST_SMALL_TRIES 8
/* However large the regions, a program that jumps at random gets no more faults than this. */
#define PATIENCE_JUMPS (1 << 17)
#define SHORT_PATIENCE_NS (SECOND / 2)

static int64_t stalled_pages, stalled_jumps, stalled_ns;
static bool last_chance, has_all_room;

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

static bool keeps_returning(const Region *region) {
    return is_busy(region) && 2 * region->window_returns > region->window_faults;
}

/* Random accesses show by their first few returns, long before most are. */
static bool begins_returning(const Region *region) {
    return is_busy(region) && FAULTS_PER_RETURN * region->window_returns > region->window_faults;
}

/* A pass or two are paged quickly enough. */
static bool is_paged_in_laps(const Region *region) {
    return keeps_returning(region) && window.paging_ns > window.work_ns &&
           region->returns > region->length / HUGE_CHUNK * PASSES_PER_LAP;
}

/* Small chunks cost less to touch, and many more of them fit the budget. Only a try shows whether
 * the program needs few of them, so each that fails defers the next. */
static void try_small_chunks(Region *region) {
    if (region->chunk == HUGE_CHUNK && region->small_delay-- <= 0 &&
        region_table_cost(region, SMALL_CHUNK) < settings.budget / 8)
        rechunk(region, SMALL_CHUNK);
}

static bool leaves_small_chunks(Region *region) {
    int64_t entries = region->window_faults - region->window_follows;
    if (region->chunk == HUGE_CHUNK || region->length < HUGE_CHUNK || !is_busy(region) ||
        region->window_faults < SMALL_FAULTS_PER_HUGE * entries)
        return false;
    region->small_tries = min64(region->small_tries + 1, MOST_SMALL_TRIES);
    region->small_delay = (int64_t)1 << 2 * region->small_tries;
    rechunk(region, HUGE_CHUNK);
    return true;
}

static bool begins_aliasing(Region *region, bool is_stalled) {
    bool is_costly = is_paged_in_laps(region) || (is_stalled && begins_returning(region));
    if (!is_costly || region->window_writes || region->aliased || region->length < 2 * HUGE_CHUNK ||
        region->alias_tries >= MOST_ALIAS_TRIES || !os_counts_aliases())
        return false;
    region->alias_tries++;
    region->shares_frames = false;
    rechunk(region, HUGE_CHUNK);
    pager_trim();
    aliases_begin(region);
    return true;
}

static bool is_served_by_aliases(const Region *region) {
    return region->aliased && 4 * region->window_renderings < region->window_faults;
}

/* What the program has visited of the regions that it keeps returning to. */
static int64_t wanted_bytes(void) {
    int64_t size = 0;
    for (const Region *region = regions; region; region = region->next)
        if (keeps_returning(region) && !is_served_by_aliases(region)) size += region->visited_bytes;
    return size;
}

static bool returns_to_write(void) {
    for (const Region *region = regions; region; region = region->next)
        if (begins_returning(region) && region->window_writes) return true;
    return false;
}

static void use_huge_chunks(void) {
    for (Region *region = regions; region; region = region->next)
        if (region->chunk == SMALL_CHUNK && region->length >= HUGE_CHUNK)
            rechunk(region, HUGE_CHUNK);
}

/* Stopping a worker costs one verdict. Stopping any other process costs all its work. */
static int64_t patience_seconds(void) {
    if (settings.preloaded) return 30;
    if (!core_is_supervised()) return 120;
    return status->expects_no_room ? 2 : 8;
}

static bool is_out_of_patience(int64_t pages) {
    return stalled_ns >= patience_seconds() * SECOND &&
           (stalled_pages >= PATIENCE_PASSES * pages || stalled_jumps >= PATIENCE_JUMPS);
}

/* How many huge pages the window's faults stand for. A stream takes many small chunks for one. */
static int64_t pages_passed(int64_t reuses) {
    int64_t pages = window.whole_pages - reuses + reuses / REUSES_PER_FAULT;
    return max64(0, pages) + (window.faults - window.whole_pages) * SMALL_CHUNK / HUGE_CHUNK;
}

static void answer_stall(void) {
    int64_t pages = 0, reuses = 0, wanted = wanted_bytes();
    status->wanted_bytes = max64(status->wanted_bytes, wanted);
    status->stalls_on_reads = wanted && !returns_to_write();
    if (last_chance) core_stop(STOP_THRASHING, 0);
    bool fits = wanted && wanted + wanted / 16 < pager_room();
    if (fits && !has_all_room) use_huge_chunks();
    if (fits) pager_use_all_room();
    has_all_room = fits;
    for (Region *region = regions; region; region = region->next) {
        if (!is_busy(region)) continue;
        if (is_served_by_aliases(region) || (fits && keeps_returning(region)))
            reuses += region->window_faults;
        else if (region->chunk == HUGE_CHUNK && goes_on_sharing(region))
            reuses += region->window_faults - region->window_renderings;
        else if (!fits) try_small_chunks(region);
        pages += region->visited_bytes / HUGE_CHUNK;
    }
    stalled_pages += pages_passed(reuses);
    stalled_ns += window.paging_ns + window.work_ns;
    if (!reuses) stalled_jumps += window.jumps;
    if (status->gives_up_reads && status->stalls_on_reads && !fits &&
        stalled_ns >= SHORT_PATIENCE_NS)
        core_stop(STOP_THRASHING, 0);
    if (!is_out_of_patience(pages)) return;

    /* Fast passes over small chunks look like a stall too. Over huge ones they do not. */
    last_chance = true;
    use_huge_chunks();
    pager_use_all_room();
}

/* One good window may be noise, so a stall is forgotten by degrees. */
static void note_work(void) {
    stalled_pages -= stalled_pages / 32;
    stalled_jumps -= stalled_jumps / 32;
    stalled_ns -= stalled_ns / 32;
    last_chance = false;
}

void progress_restart(void) {
    stalled_pages = stalled_jumps = stalled_ns = status->wanted_bytes = status->stalls_on_reads = 0;
    last_chance = has_all_room = false;
}

void progress_review(void) {
    bool is_stalled = window_is_stalled();
    bool has_remedy = false;
    for (Region *each = regions; each; each = each->next) {
        bool has_left = leaves_small_chunks(each);
        has_remedy |= begins_aliasing(each, is_stalled) || (has_left && each->small_tries == 1);
    }
    if (is_stalled && !has_remedy) answer_stall();
    else note_work();
    /* More streams than there are frames may each do enough at a visit to pass for work. */
    for (Region *each = regions; each && !is_stalled && !has_remedy; each = each->next)
        if (is_paged_in_laps(each) && !is_served_by_aliases(each) && !each->shares_frames)
            try_small_chunks(each);
    window_begin();
}
