#include "aliases.h"

#include <errno.h>

#include "os.h"
#include "store.h"

/* Each may be a mapping of its own, of which a process gets 65,530. */
#define MOST_ALIASES 20000
#define TABLES_PER_CHUNK (4 * KIB)
/* Rendering a byte takes about as long as mapping this many by small pages. */
#define LENGTH_PER_HUGE_RENDERING 8

/* A page of it starts at each phase of the form that a chunk of its region can have. */
typedef struct {
    const Region *region; /* null while it is free */
    View content;
    int64_t page; /* a huge one maps a chunk with one table entry, but needs more room */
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
static int64_t grain_of(int64_t period, int64_t page) { return min64(period & -period, page); }

/* Where the rendering has the bytes of `content`, or -1. */
static int64_t window_on(const Rendering *rendering, View content) {
    int64_t period = content.form->period, grain = grain_of(period, rendering->page);
    int64_t ahead = floor_mod(content.shift - rendering->content.shift, period);
    if (rendering->content.form != content.form || ahead % grain) return -1;
    /* Divides by a page, modulo the number of phases, which is odd if there is any halving. */
    int64_t pages = ahead / grain, phases = period / grain;
    for (int64_t step = grain; step < rendering->page; step *= 2)
        pages = (pages % 2 ? pages + phases : pages) / 2;
    return pages * rendering->page;
}

static int64_t size_to_render(const Form *form, int64_t page) {
    int64_t phases = min64(form->period / grain_of(form->period, page), LONGEST_RENDERING);
    return round_up((phases - 1) * page + HUGE_CHUNK, HUGE_CHUNK);
}

static void render(const Rendering *rendering) {
    for (int64_t done = 0; done < rendering->size; done += HUGE_CHUNK) {
        int64_t at = place_of(rendering) + done;
        /* The system also maps small pages faster if they are parts of a huge one. */
        if (os_back_frame(rendering_memory + at, HUGE_CHUNK, rendering_file, first_offset + at) ==
            BACKING_REFUSED)
            core_stop(STOP_SYSTEM, errno);
        view_render(rendering->content, done, rendering_memory + at, HUGE_CHUNK);
    }
}

static Rendering *rendering_for(const Region *region, View content, int64_t room) {
    Rendering *unused = NULL;
    for (Rendering *each = renderings; each < renderings + RENDERINGS; each++) {
        if (each->region == region && window_on(each, content) >= 0) return each;
        if (!each->region) unused = each;
    }
    if (!unused || !form_is_settled(content.form)) return NULL;
    int64_t most_for_speed = min64(room / 4, region->length / LENGTH_PER_HUGE_RENDERING);
    bool is_huge = status->huge_frames && size_to_render(content.form, HUGE_CHUNK) <=
                                              min64(most_for_speed, LONGEST_RENDERING);
    int64_t page = is_huge ? HUGE_CHUNK : os_page_size(), size = size_to_render(content.form, page);
    if (size > min64(room, LONGEST_RENDERING)) return NULL;
    *unused = (Rendering){region, view_retain(content), page, size};
    status->frame_bytes += size;
    render(unused);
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
