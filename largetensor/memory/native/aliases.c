#include "aliases.h"

#include <errno.h>

#include "os.h"
#include "store.h"

/* Each may be a mapping of its own, of which a process gets 65,530. */
#define MOST_ALIASES 20000
#define TABLES_PER_CHUNK (4 * KIB)

/* A page of it starts at each phase of the form that a chunk of its region can have. */
typedef struct {
    const Region *region; /* null while it is free */
    View content;
    int64_t size;
} Rendering;

static Rendering renderings[RENDERINGS];
static uint8_t *rendering_memory;
static int rendering_file;
static int64_t first_offset, alias_count;

void aliases_open(uint8_t *memory, int file, int64_t file_offset) {
    rendering_memory = memory;
    rendering_file = file;
    first_offset = file_offset;
}

static int64_t place_of(const Rendering *rendering) {
    return (rendering - renderings) * LONGEST_RENDERING;
}

static int64_t bitmap_size(const Region *region) { return region->length / HUGE_CHUNK / 8 + 1; }

void aliases_begin(Region *region) {
    if (!region->aliased) region->aliased = store_allocate(bitmap_size(region));
}

bool is_aliased(const Region *region, int64_t offset) {
    int64_t chunk = offset / HUGE_CHUNK;
    return region->aliased && region->aliased[chunk / 8] >> chunk % 8 & 1;
}

static void count(Region *region, int64_t offset, int64_t change) {
    int64_t chunk = offset / HUGE_CHUNK;
    region->aliased[chunk / 8] ^= (uint8_t)(1 << chunk % 8);
    alias_count += change;
    status->mapped_bytes += change * HUGE_CHUNK;
    status->aliased_bytes += change * HUGE_CHUNK;
}

/* The greatest common divisor of a period and a page. */
static int64_t grain_of(int64_t period) { return min64(period & -period, os_page_size()); }

/* Where the rendering has the bytes of `content`, or -1. */
static int64_t window_on(const Rendering *rendering, View content) {
    int64_t period = content.form->period, grain = grain_of(period), phases = period / grain;
    int64_t ahead = floor_mod(content.shift - rendering->content.shift, period);
    if (rendering->content.form != content.form || ahead % grain) return -1;
    /* Divides by a page, modulo the number of phases, which is odd if there is any halving. */
    int64_t pages = ahead / grain;
    for (int64_t step = grain; step < os_page_size(); step *= 2)
        pages = (pages % 2 ? pages + phases : pages) / 2;
    return pages * os_page_size();
}

static Rendering *rendering_for(const Region *region, View content, int64_t room) {
    Rendering *unused = NULL;
    for (Rendering *each = renderings; each < renderings + RENDERINGS; each++) {
        if (each->region == region && window_on(each, content) >= 0) return each;
        if (!each->region) unused = each;
    }
    int64_t phases = content.form->period / grain_of(content.form->period);
    if (!unused || !form_is_settled(content.form) || phases > LONGEST_RENDERING) return NULL;
    int64_t size = (phases - 1) * os_page_size() + HUGE_CHUNK;
    if (size > min64(room, LONGEST_RENDERING)) return NULL;
    *unused = (Rendering){region, view_retain(content), size};
    status->frame_bytes += size;
    view_render(content, 0, rendering_memory + place_of(unused), size);
    return unused;
}

bool alias_map(Region *region, int64_t offset, View content, int64_t room) {
    int64_t most = min64(MOST_ALIASES, settings.budget / 4 / TABLES_PER_CHUNK);
    if (!region->aliased || region->spans || !content.form || alias_count >= most) return false;
    const Rendering *rendering = rendering_for(region, content, room);
    if (!rendering) return false;
    int64_t at = first_offset + place_of(rendering) + window_on(rendering, content);
    count(region, offset, 1); /* first, or a supervisor would take the pages for escaped memory */
    if (!os_map_frame(region->base + offset, HUGE_CHUNK, false, rendering_file, at))
        core_stop(STOP_SYSTEM, errno);
    return true;
}

static void drop(Region *region, int64_t offset, int64_t size, bool is_mapped) {
    int64_t end = min64(offset + size, region->length);
    for (int64_t at = offset - offset % HUGE_CHUNK; region->aliased && at < end; at += HUGE_CHUNK) {
        if (!is_aliased(region, at)) continue;
        if (is_mapped && !os_reserve(region->base + at, HUGE_CHUNK)) core_stop(STOP_SYSTEM, errno);
        count(region, at, -1);
    }
}

void aliases_drop(Region *region, int64_t offset, int64_t size) {
    drop(region, offset, size, true);
}

void aliases_end(Region *region, bool is_mapped) {
    if (!region->aliased) return;
    drop(region, 0, region->length, is_mapped);
    store_free(region->aliased, bitmap_size(region));
    region->aliased = NULL;
    for (Rendering *each = renderings; each < renderings + RENDERINGS; each++) {
        if (each->region != region) continue;
        os_release_file_range(rendering_file, first_offset + place_of(each), each->size);
        status->frame_bytes -= each->size;
        form_release(each->content.form);
        *each = (Rendering){0};
    }
}

int64_t aliases_rendered_bytes(void) {
    int64_t size = 0;
    for (int i = 0; i < RENDERINGS; i++) size += renderings[i].size;
    return size;
}
