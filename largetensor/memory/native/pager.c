#include "pager.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "aliases.h"
#include "codec.h"
#include "descriptors.h"
#include "frames.h"
#include "os.h"
#include "spans.h"
#include "spill.h"

#define HUGE_FRAMES 2048
#define SMALL_FRAMES (512 * MIB / SMALL_CHUNK)
#define POOLS_SIZE (HUGE_FRAMES * HUGE_CHUNK + SMALL_FRAMES * SMALL_CHUNK)
#define RENDERINGS_START (POOLS_SIZE + SLIDES * LONGEST_SLIDE)
_Static_assert(RENDERINGS_START % HUGE_CHUNK == 0, "renderings lie on huge pages");
#define FILE_SIZE (RENDERINGS_START + RENDERINGS * LONGEST_RENDERING)
#define BUCKET_BITS 16

/* A pool starts small enough to stay in cache. It grows by a frame whenever an evicted chunk is
 * soon needed again, and shrinks by one after this many faults. */
#define FAULTS_PER_SHRINK 32
/* Turns that such a chunk then skips eviction for, so that one slow stream grows no pool. */
#define SPARED_TURNS 7
/* In a larger pool most chunks were missed, and would be spared long after their last use. */
#define MOST_SPARING_FRAMES 256
/* A stream that has not moved for this long has ended, and its slide is for another. */
#define ABANDONED_AFTER_FAULTS 256
#define MOST_FUTILE_FAULTS 10000
#define KEPT_IDLE_BYTES (32 * MIB)

typedef struct {
    int64_t frame_size, capacity, least_target, file_offset;
    Frame *frames;
    Frame resident, idle, unbacked; /* heads of circular lists */
    Frame *last_left; /* of the resident ones that streams have left, which come first */
    int64_t ever_used, resident_count, target, faults, evictions;
} Pool;

typedef struct {
    Frame *frames;
    const uint8_t *evicted;
    int64_t evicted_from, evicted_at;
    int64_t lag; /* how many chunks behind its stream it was, or 0 */
} Bucket;

static Frame huge_frames[HUGE_FRAMES], small_frames[SMALL_FRAMES];
static Pool pools[2];
static Bucket buckets[1 << BUCKET_BITS];
static int frame_file = -1;
static uint8_t *frame_memory;
static int64_t futile_faults; /* in a row */

static Frame *first_of(Frame *list) { return list->next == list ? NULL : list->next; }

static void move_after(Frame *frame, Frame *place) {
    if (place == frame) return;
    frame->previous->next = frame->next;
    frame->next->previous = frame->previous;
    frame->previous = place;
    frame->next = place->next;
    place->next = frame->next->previous = frame;
}

static void make_alone(Frame *frame) { frame->previous = frame->next = frame; }
static Pool *pool_of(const Region *region) { return &pools[region->chunk == SMALL_CHUNK]; }
static int64_t all_faults(void) { return pools[0].faults + pools[1].faults; }
static uint8_t *address_of(const Frame *frame) { return frame->region->base + frame->offset; }
static int64_t length_of(const Frame *frame) {
    return region_chunk_length(frame->region, frame->offset);
}

uint8_t *frame_data(const Frame *frame) { return frame_memory + frame->file_offset; }

static Bucket *bucket_of(const uint8_t *address) {
    return &buckets[(uintptr_t)address / SMALL_CHUNK * 0x9E3779B97F4A7C15u >> (64 - BUCKET_BITS)];
}

/* A limit on the size of files, as a scan sets, is meant for the disk, and this file is memory. */
static int size_frame_file(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0) return errno;
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
    int error = ftruncate(frame_file, FILE_SIZE) != 0 ? errno : 0;
    setrlimit(RLIMIT_FSIZE, &limit);
    return error;
}

int pager_open(void) {
    frame_file = os_frame_file();
    int error = frame_file < 0 ? errno : size_frame_file();
    if (error) return error;
    if (!frame_memory) {
        uint8_t *start = os_reserve(NULL, FILE_SIZE + HUGE_CHUNK);
        if (!start) return errno;
        frame_memory = (uint8_t *)(uintptr_t)round_up((int64_t)(uintptr_t)start, HUGE_CHUNK);
    }
    if (mmap(frame_memory, FILE_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, frame_file,
             0) == MAP_FAILED)
        return errno;
    keep_out_of_dumps(frame_memory, FILE_SIZE);
    slides_open(frame_memory + POOLS_SIZE, frame_file, POOLS_SIZE);
    aliases_open(frame_memory + RENDERINGS_START, frame_file, RENDERINGS_START);

    pools[0] = (Pool){.frame_size = HUGE_CHUNK,
                      .capacity = HUGE_FRAMES,
                      .least_target = 5,
                      .frames = huge_frames};
    pools[1] = (Pool){.frame_size = SMALL_CHUNK,
                      .capacity = SMALL_FRAMES,
                      .least_target = 64,
                      .frames = small_frames,
                      .file_offset = HUGE_FRAMES * HUGE_CHUNK};
    for (Pool *pool = pools; pool < pools + 2; pool++) {
        make_alone(&pool->resident);
        make_alone(&pool->idle);
        make_alone(&pool->unbacked);
        pool->last_left = &pool->resident;
        pool->target = pool->least_target;
    }
    status->frame_bytes = 0;
    return 0;
}

bool pager_is_open(void) { return pools[0].frames != NULL; }

void pager_reopen_after_fork(void) {
    descriptor_close(frame_file);
    int error = pager_open();
    if (error) core_stop(STOP_SYSTEM, error);
}

static void move_resident(Pool *pool, Frame *frame, Frame *place) {
    if (pool->last_left == frame) pool->last_left = frame->previous;
    move_after(frame, place);
}

static void make_idle(Frame *frame) {
    Pool *pool = pool_of(frame->region);
    Frame **link = &bucket_of(address_of(frame))->frames;
    while (*link != frame) link = &(*link)->same_bucket;
    *link = frame->same_bucket;
    pool->resident_count--;
    move_resident(pool, frame, frame->content.form ? pool->idle.previous : &pool->idle);
}

void frame_drop_slide(Frame *frame) {
    slide_release(frame->slide);
    frame->slide = NULL;
    frame->clean_moves = 0;
}

static void retire(Frame *frame) {
    frame_drop_slide(frame);
    status->mapped_bytes -= length_of(frame);
    make_idle(frame);
}

static void forget_content(Frame *frame) {
    form_release(frame->content.form);
    frame->content.form = NULL;
}

/* Pages that the program has protected or replaced keep what it gave them. */
void frame_set_mapping(const Frame *frame, Mapping mapping) {
    for (int64_t done = 0, part; done < length_of(frame); done += part) {
        part = length_of(frame) - done;
        SpanState state = span_at(frame->region, frame->offset + done, &part);
        if (!span_is_paged(state)) continue;
        uint8_t *address = address_of(frame) + done;
        bool writable = mapping == MAP_WRITABLE && state == SPAN_WRITABLE;
        bool changed = mapping == UNMAP ? os_reserve(address, part) != NULL
                                        : os_map_frame(address, part, writable, frame_file,
                                                       frame->file_offset + done);
        if (!changed) core_stop(STOP_SYSTEM, errno);
    }
}

static void evict(Frame *frame) {
    /* Unmapped first, so that no other thread writes while it is encoded. */
    frame_set_mapping(frame, UNMAP);
    if (frame->dirty) codec_store(frame->region, frame->offset, frame_data(frame));
    retire(frame);
}

static void note_eviction(Pool *pool, const Frame *frame, int64_t lag) {
    Bucket *bucket = bucket_of(address_of(frame));
    bucket->evicted = address_of(frame);
    bucket->evicted_from = frame->region->serial;
    bucket->evicted_at = pool->evictions++;
    bucket->lag = lag;
}

static void evict_oldest(Pool *pool) {
    Frame *frame;
    while ((frame = pool->resident.next)->spared-- > 0)
        move_resident(pool, frame, pool->resident.previous);
    note_eviction(pool, frame, 0);
    evict(frame);
}

static bool release_idle_frame(Pool *pool) {
    Frame *frame = first_of(&pool->idle);
    if (!frame) return false;
    forget_content(frame);
    os_release_file_range(frame_file, frame->file_offset, pool->frame_size);
    status->frame_bytes -= pool->frame_size;
    move_after(frame, &pool->unbacked);
    return true;
}

static int64_t room_for_frames(void) {
    int64_t most = settings.budget - status->stored_bytes;
    return status->frame_limit ? min64(most, status->frame_limit) : most;
}

int64_t pager_room(void) { return room_for_frames() - aliases_rendered_bytes(); }

/* How many more bytes may be taken only for speed. */
static int64_t spare_room(void) { return room_for_frames() / 2 - status->frame_bytes; }

void frame_seek_slide(Frame *frame, View content) {
    Pool *pool = pool_of(frame->region);
    for (Frame *other = pool->resident.next, *next; other != &pool->resident; other = next) {
        next = other->next;
        if (other->slide && all_faults() - other->settled_at > ABANDONED_AFTER_FAULTS) evict(other);
    }
    frame->slide = slide_take(content, spare_room());
}

static void end_aliases(Region *region) {
    for (Region *each = regions; each; each = each->next)
        if (!region || each == region) aliases_end(each, true);
}

static int64_t age_of_oldest(Pool *pool) {
    const Frame *frame = first_of(&pool->resident);
    return frame ? all_faults() - frame->settled_at : -1;
}

static void make_room(Pool *pool) {
    Pool *other = &pools[pool == pools];
    while (pool->resident_count >= pool->target) evict_oldest(pool);
    for (;;) {
        int64_t growth = first_of(&pool->idle) ? 0 : pool->frame_size;
        if (status->frame_bytes + growth <= room_for_frames()) return;
        if (release_idle_frame(other) || release_idle_frame(pool)) continue;
        Pool *older = age_of_oldest(other) > age_of_oldest(pool) ? other : pool;
        if (older->resident_count) evict_oldest(older);
        else if (aliases_rendered_bytes()) end_aliases(NULL);
        else core_stop(STOP_INCOMPRESSIBLE, spill_error());
    }
}

static Frame *take_frame(Pool *pool, View content) {
    Frame *frame;
    if (content.form)
        for (frame = pool->idle.next; frame != &pool->idle; frame = frame->next)
            if (view_equal(frame->content, content)) return frame;
    frame = first_of(&pool->idle);
    bool may_grow = pool->frame_size <= spare_room() && pool->ever_used < pool->capacity;
    if (frame && !(frame->content.form && may_grow)) return frame;
    if (!(frame = first_of(&pool->unbacked))) {
        frame = &pool->frames[pool->ever_used];
        frame->file_offset = pool->file_offset + pool->ever_used++ * pool->frame_size;
        make_alone(frame);
        forget_content(frame); /* a forked child inherits the record, but not the frame */
    }
    status->frame_bytes += pool->frame_size;
    int64_t at = frame->file_offset;
    Backing backing = os_back_frame(frame_memory + at, pool->frame_size, frame_file, at);
    if (backing == BACKING_REFUSED) core_stop(STOP_SYSTEM, errno);
    status->huge_frames += backing == BACKING_HUGE_PAGE;
    return frame;
}

static void make_dirty(Frame *frame) {
    frame->dirty = true;
    forget_content(frame);
    frame->region->window_writes++;
    frame->region->written = true;
    frame->region->written_reach =
        max64(frame->region->written_reach, frame->offset + length_of(frame));
    region_touch(frame->region, frame->offset, 1);
}

/* Chunks at the same phase of one period hold the same bytes. */
View chunk_content(const Region *region, int64_t offset) {
    View view = region_view(region, offset), none = {NULL, 0};
    if (region_chunk_length(region, offset) < HUGE_CHUNK) return none;
    for (int64_t size = HUGE_CHUNK; view.form->kind == FORM_PIECES;) {
        View piece = view_piece(view, offset, &size);
        if (size < HUGE_CHUNK) break;
        view = piece;
    }
    if (view.form->one_off || view.form->kind == FORM_AFFINE) return none;
    return (View){view.form, floor_mod(offset + view.shift, view.form->period)};
}

static View shareable_content(const Region *region, int64_t offset) {
    return region->shares_frames ? chunk_content(region, offset) : (View){NULL, 0};
}

Frame *frame_at(const Region *region, int64_t offset) {
    Frame *frame = bucket_of(region->base + offset)->frames;
    while (frame && address_of(frame) != region->base + offset) frame = frame->same_bucket;
    return frame;
}

static Frame *filled_frame(Pool *pool, Region *region, int64_t offset) {
    make_room(pool);
    View content = shareable_content(region, offset);
    Frame *frame = take_frame(pool, content);
    if (!content.form || !view_equal(frame->content, content)) {
        region->window_renderings++;
        forget_content(frame);
        if (content.form) frame->content = view_retain(content);
        view_render(region_view(region, offset), offset, frame_data(frame),
                    region_chunk_length(region, offset));
    }
    return frame;
}

static int64_t most_frames(const Pool *pool) {
    return min64(pool->capacity, settings.budget / pool->frame_size);
}

void pager_use_all_room(void) {
    for (Pool *pool = pools; pool < pools + 2; pool++)
        pool->target = max64(pool->target, most_frames(pool));
}

static bool was_evicted_lately(const Region *region, int64_t offset) {
    const Pool *pool = pool_of(region);
    const Bucket *bucket = bucket_of(region->base + offset);
    bool is_kept = shareable_content(region, offset).form; /* so a second fault costs little */
    return !is_kept && bucket->evicted == region->base + offset &&
           bucket->evicted_from == region->serial &&
           (uint64_t)(pool->evictions - bucket->evicted_at) <= (uint64_t)most_frames(pool);
}

static void count_fault(Pool *pool) {
    if (++pool->faults % FAULTS_PER_SHRINK == 0 && pool->target > pool->least_target)
        pool->target--;
}

void frame_vacate(Frame *frame, int64_t lag) {
    count_fault(pool_of(frame->region));
    note_eviction(pool_of(frame->region), frame, lag);
    make_idle(frame);
}

void frame_settle(Frame *frame, bool writable) {
    Pool *pool = pool_of(frame->region);
    Bucket *bucket = bucket_of(address_of(frame));
    frame->settled_at = all_faults();
    frame->spared = 0;
    frame->dirty = frame->is_left = false;
    if (writable) make_dirty(frame);
    frame->same_bucket = bucket->frames;
    bucket->frames = frame;
    move_after(frame, pool->resident.previous);
    pool->resident_count++;
    futile_faults = 0;
}

/* Among thousands of streams, the oldest chunk is as likely to be in use as any. */
static void note_chunk_left(Region *region, int64_t fault) {
    Pool *pool = pool_of(region);
    if (pool->target <= MOST_SPARING_FRAMES || !is_stream_entry(fault)) return;
    int64_t inside = fault % region->chunk;
    Frame *left =
        frame_at(region, fault - inside + (inside < STREAM_ENTRY ? -1 : 1) * region->chunk);
    if (!left || left->is_left) return;
    left->is_left = true;
    move_resident(pool, left, pool->last_left);
    pool->last_left = left;
}

static void page_in(Region *region, int64_t fault, bool writable) {
    Pool *pool = pool_of(region);
    int64_t offset = fault - fault % region->chunk;
    bool missed = was_evicted_lately(region, offset);
    if (missed && pool->target < most_frames(pool)) pool->target++;
    int64_t lag = bucket_of(region->base + offset)->lag;
    if (missed) streams_note_miss(region, lag);
    count_fault(pool);

    Frame *frame = filled_frame(pool, region, offset);
    frame->region = region;
    frame->offset = offset;
    frame_set_mapping(frame, writable ? MAP_WRITABLE : MAP_READ_ONLY);
    frame_settle(frame, writable);
    status->mapped_bytes += length_of(frame);
    /* A stream that looks back is soon done with it. Spared, it would crowd out the newest. */
    if (missed && !lag && pool->target <= MOST_SPARING_FRAMES) frame->spared = SPARED_TURNS;
    /* Not on a miss, or an access that straddles two chunks would evict each in turn. */
    if (!missed && region->chunk == SMALL_CHUNK) note_chunk_left(region, fault);
}

static void make_writable(Frame *frame) {
    if (slide_is_showing(frame->slide))
        view_render(region_view(frame->region, frame->offset), frame->offset, frame_data(frame),
                    HUGE_CHUNK);
    make_dirty(frame);
    frame_set_mapping(frame, MAP_WRITABLE);
    frame_drop_slide(frame);
    futile_faults = 0;
}

/* The system's own first fault on a page of a file can be slow enough to pass for the program's
 * work, and hide a stall. So it is taken here, without changing the byte. */
__attribute__((no_sanitize("thread"))) void take_first_fault(uint8_t *byte, bool writable) {
    if (writable) __atomic_fetch_add((volatile uint8_t *)byte, 0, __ATOMIC_RELAXED);
    else (void)*(volatile uint8_t *)byte;
}

static bool allows(const Region *region, int64_t offset, Access access) {
    if (offset < 0 || offset >= region->length || access == ACCESS_EXECUTE) return false;
    SpanState state = span_at(region, offset, &(int64_t){1});
    return access == ACCESS_WRITE ? state == SPAN_WRITABLE : span_is_paged(state);
}

bool frame_may_pass_to(const Region *region, int64_t fault, Access access) {
    int64_t start = fault - fault % region->chunk;
    /* Only making room gives frames back, when stored forms or another process need the budget. */
    return allows(region, fault, access) && status->frame_bytes <= room_for_frames() &&
           !region->aliased && !frame_at(region, start) && !was_evicted_lately(region, start);
}

static bool was_pinned_meanwhile(const Region *region, int64_t offset, Access access) {
    return offset >= 0 && offset < region->length && access != ACCESS_EXECUTE &&
           span_at(region, offset, &(int64_t){1}) == SPAN_PINNED;
}

static bool alias_serves(Region *region, int64_t offset) {
    /* What the streams beside it need stays theirs. */
    int64_t room = room_for_frames() - room_for_frames() / 8 - status->frame_bytes;
    return region->aliased && alias_map(region, offset, chunk_content(region, offset), room);
}

bool pager_serve(Region *region, int64_t offset, Access access) {
    if (was_pinned_meanwhile(region, offset, access)) return ++futile_faults < MOST_FUTILE_FAULTS;
    if (!allows(region, offset, access)) return false;
    int64_t start = offset - offset % region->chunk;
    Frame *frame = frame_at(region, start);
    if (is_aliased(region, start)) {
        if (access == ACCESS_READ) return ++futile_faults < MOST_FUTILE_FAULTS;
        aliases_drop(region, start, 1);
    } else if (!frame && access != ACCESS_WRITE && alias_serves(region, start)) {
        futile_faults = 0;
        return true;
    }
    if (!frame) page_in(region, offset, access == ACCESS_WRITE);
    else if (!frame->dirty && access != ACCESS_READ) make_writable(frame);
    /* Another thread got here first; if it keeps happening, the fault is not about paging. */
    else return ++futile_faults < MOST_FUTILE_FAULTS;
    if (access == ACCESS_UNKNOWN)
        take_first_fault(region->base + offset, frame && allows(region, offset, ACCESS_WRITE));
    return true;
}

static void each_frame(const Region *region, void (*visit)(Frame *)) {
    for (Pool *pool = pools; pool < pools + 2; pool++)
        for (Frame *frame = pool->resident.next, *next; frame != &pool->resident; frame = next) {
            next = frame->next;
            if (!region || frame->region == region) visit(frame);
        }
}

static void evict_if_dirty(Frame *frame) {
    if (frame->dirty) evict(frame);
}

void pager_flush(const Region *region) { each_frame(region, evict_if_dirty); }

void pager_evict(Region *region) {
    end_aliases(region);
    each_frame(region, evict);
}

void pager_discard(Region *region) {
    aliases_end(region, false);
    each_frame(region, retire);
}

void pager_evict_range(Region *region, int64_t offset, int64_t size) {
    aliases_drop(region, offset, size);
    Frame *resident = &pool_of(region)->resident;
    for (Frame *frame = resident->next, *next; frame != resident; frame = next) {
        next = frame->next;
        if (frame->region == region && frame->offset < offset + size &&
            offset < frame->offset + length_of(frame))
            evict(frame);
    }
}

void pager_release_surplus(void) {
    for (Pool *pool = pools; pool < pools + 2; pool++) {
        while (status->frame_bytes - status->mapped_bytes > KEPT_IDLE_BYTES &&
               release_idle_frame(pool))
            pool->target = max64(pool->least_target, pool->target - 1);
    }
}

void pager_trim(void) {
    for (Pool *pool = pools; pool < pools + 2; pool++) {
        pool->target = pool->least_target;
        while (pool->resident_count > pool->target) evict_oldest(pool);
        while (release_idle_frame(pool)) continue;
    }
}
