#include "region.h"

#include <sys/mman.h>

#include "os.h"
#include "spans.h"
#include "store.h"

#define LEAF_VIEWS 256
#define LEAF_BYTES (LEAF_VIEWS * (int64_t)sizeof(View))

Region *granule_owners[GRANULES];
static int64_t regions_created;
Region *regions;

/* Some first-level caches (AMD's) cannot hold two lines whose addresses are a multiple of 256 MiB
 * apart. A loop over the same index of two tensors would miss at every step. */
static int64_t next_lead(int64_t alignment) {
    int64_t lead = regions_created * HUGE_CHUNK % (256 * MIB);
    return lead - lead % alignment;
}

static void set_owner(const Region *region, Region *owner) {
    int64_t first = (int64_t)(uintptr_t)region->reserved / GRANULE;
    for (int64_t i = 0; i < region->reserved_size / GRANULE; i++)
        __atomic_store_n(&granule_owners[first + i], owner, __ATOMIC_RELEASE);
}

static int64_t leaf_span(const Region *region) { return region->chunk * LEAF_VIEWS; }
static int64_t leaf_count(const Region *region) { return region->length / leaf_span(region) + 1; }
static int64_t directory_size(const Region *region) {
    return leaf_count(region) * (int64_t)sizeof(View *);
}
static int64_t bitmap_size(const Region *region) { return region->length / HUGE_CHUNK / 8 + 1; }

Region *region_create(int64_t size, View initial, int64_t guard, int64_t alignment) {
    if (size > LARGEST_REGION) return NULL;
    int64_t length = round_up(max64(size, 1), os_page_size());
    guard = round_up(guard, GRANULE);
    int64_t lead = next_lead(alignment), whole = round_up(lead + length, GRANULE) + 2 * guard;
    uint8_t *start = os_reserve(NULL, whole + GRANULE);
    if (!start) return guard > GRANULE ? region_create(size, initial, GRANULE, alignment) : NULL;

    Region *region = store_allocate(sizeof *region);
    region->serial = ++regions_created;
    region->reserved = aligned_within(start, whole, GRANULE);
    region->reserved_size = whole;
    region->base = region->reserved + guard + lead;
    region->size = size;
    region->length = length;
    region->chunk = length < HUGE_CHUNK ? SMALL_CHUNK : HUGE_CHUNK;
    region->initial = view_retain(initial);
    region->leaves = store_allocate(directory_size(region));
    region->touched = store_allocate(bitmap_size(region));
    region->visited = store_allocate(bitmap_size(region));
    if ((region->next = regions)) regions->previous = region;
    __atomic_store_n(&regions, region, __ATOMIC_SEQ_CST);
    set_owner(region, region);
    os_note_region();
    status->mocked_bytes += size;
    return region;
}

static void free_table(const Region *region) {
    for (int64_t leaf = 0; leaf < leaf_count(region); leaf++) {
        if (!region->leaves[leaf]) continue;
        for (int i = 0; i < LEAF_VIEWS; i++) form_release(region->leaves[leaf][i].form);
        store_free(region->leaves[leaf], LEAF_BYTES);
    }
    store_free(region->leaves, directory_size(region));
}

void region_forget_views(Region *region) {
    for (int i = 0; i < RECENT_VIEWS; i++) {
        form_release(region->hints.recent[i].form);
        region->hints.recent[i] = (View){NULL, 0};
    }
    form_release(region->hints.long_period.form);
    region->hints.long_period = (View){NULL, 0};
    for (int i = 0; i < TILED_FORMS; i++) {
        form_release(region->hints.tiled[i]);
        region->hints.tiled[i] = NULL;
    }
}

void region_unmap(const Region *region) {
    set_owner(region, NULL);
    munmap(region->reserved, (size_t)region->reserved_size);
}

void region_destroy(Region *region) {
    if (region->next) region->next->previous = region->previous;
    Region **link = region->previous ? &region->previous->next : &regions;
    __atomic_store_n(link, region->next, __ATOMIC_RELAXED);
    free_table(region);
    spans_free(region);
    region_forget_views(region);
    form_release(region->initial.form);
    status->mocked_bytes -= region->size;
    status->touched_bytes -= region->touched_bytes;
    store_free(region->touched, bitmap_size(region));
    store_free(region->visited, bitmap_size(region));
    store_free(region, sizeof *region);
}

View region_view(const Region *region, int64_t offset) {
    const View *leaf = region->leaves[offset / leaf_span(region)];
    View view = leaf ? leaf[offset / region->chunk % LEAF_VIEWS] : region->initial;
    return view.form ? view : region->initial;
}

void region_set_view(Region *region, int64_t offset, View view) {
    View **leaf = &region->leaves[offset / leaf_span(region)];
    if (!*leaf) *leaf = store_allocate(LEAF_BYTES);
    View *entry = &(*leaf)[offset / region->chunk % LEAF_VIEWS];
    form_release(entry->form);
    *entry = view;
}

View region_extent(const Region *region, int64_t offset, int64_t *size) {
    View view = region_view(region, offset);
    int64_t end = offset - offset % region->chunk, limit = min64(offset + *size, region->length);
    do {
        int64_t unit = region->leaves[end / leaf_span(region)] ? region->chunk : leaf_span(region);
        end += unit - end % unit;
    } while (end < limit && view_equal(region_view(region, end), view));
    *size = min64(end, limit) - offset;
    return view;
}

View region_extent_over_gaps(const Region *region, int64_t offset, int64_t *size) {
    static uint8_t gap[SMALL_CHUNK];
    int64_t limit = min64(offset + *size, region->length);
    View view = region_extent(region, offset, size);
    while (region->chunk == SMALL_CHUNK && !view.form->one_off && offset + *size < limit) {
        int64_t end = offset + *size, part = limit - end;
        View next = region_extent(region, end, &part);
        if (!view_equal(next, view)) {
            if (!view_equal(next, region->initial)) break;
            view_render(next, end, gap, part = min64(part, SMALL_CHUNK));
            if (view_match(view, end, gap, part) < part) break;
        }
        *size += part;
    }
    return view;
}

void region_render(const Region *region, int64_t offset, uint8_t *out, int64_t size) {
    for (int64_t done = 0, part; done < size; done += part) {
        part = size - done;
        View view = region_extent(region, offset + done, &part);
        view_render(view, offset + done, out + done, part);
    }
}

Form *region_slice(const Region *region, int64_t offset, int64_t size) {
    int64_t count = 0, capacity = (size / region->chunk + 2) * (int64_t)sizeof(Piece);
    Piece *pieces = store_allocate(capacity);
    for (int64_t done = 0, part; done < size; done += part) {
        part = size - done;
        View view = region_extent(region, offset + done, &part);
        pieces[count++] = (Piece){done, view_moved(view, offset)};
    }
    Form *form = form_of_pieces(pieces, count, size);
    store_free(pieces, capacity);
    return form;
}

int64_t region_table_cost(const Region *region, int64_t chunk) {
    int64_t leaves = 0;
    for (int64_t leaf = 0; leaf < leaf_count(region); leaf++)
        leaves += region->leaves[leaf] != NULL;
    return leaves * LEAF_BYTES * region->chunk / chunk;
}

void region_rechunk(Region *region, int64_t chunk) {
    Region old = *region;
    region->chunk = chunk;
    region->leaves = store_allocate(directory_size(region));
    for (int64_t offset = 0; offset < region->length;) {
        int64_t reach = region->length - offset, length = region_chunk_length(region, offset);
        View view = region_extent(&old, offset, &reach);
        if (reach < length) {
            Form *merged = region_slice(&old, offset, length);
            merged->one_off = true;
            region_set_view(region, offset, (View){merged, -offset});
            offset += length;
            continue;
        }
        int64_t end = offset + max64(length, reach - reach % chunk);
        if (!view_equal(view, region->initial))
            for (; offset < end; offset += chunk)
                region_set_view(region, offset, view_retain(view));
        offset = end;
    }
    free_table(&old);
}

bool region_visit(Region *region, int64_t offset) {
    int64_t page = offset / HUGE_CHUNK;
    if (region->visited[page / 8] >> page % 8 & 1) return true;
    region->visited[page / 8] |= (uint8_t)(1 << page % 8);
    region->visited_bytes += HUGE_CHUNK;
    return false;
}

void region_unvisited(const Region *region, int64_t *start, int64_t *stop) {
    *start = *stop = 0;
    for (int64_t page = 0, from = 0; page * HUGE_CHUNK < region->size; page++) {
        int64_t end = min64((page + 1) * HUGE_CHUNK, region->size);
        if (region->visited[page / 8] >> page % 8 & 1) from = end;
        if (end - from <= *stop - *start) continue;
        *start = from;
        *stop = end;
    }
}

void region_touch(Region *region, int64_t offset, int64_t size) {
    for (int64_t page = offset / HUGE_CHUNK; page * HUGE_CHUNK < offset + size; page++) {
        if (region->touched[page / 8] >> page % 8 & 1) continue;
        region->touched[page / 8] |= (uint8_t)(1 << page % 8);
        int64_t bytes = min64(HUGE_CHUNK, region->length - page * HUGE_CHUNK);
        region->touched_bytes += bytes;
        status->touched_bytes += bytes;
    }
    status->peak_touched_bytes = max64(status->peak_touched_bytes, status->touched_bytes);
}

void region_move_touched(Region *from, Region *to) {
    status->touched_bytes -= from->touched_bytes;
    from->touched_bytes = 0;
    for (int64_t page = 0; page * HUGE_CHUNK < min64(from->length, to->length); page++)
        if (from->touched[page / 8] >> page % 8 & 1) region_touch(to, page * HUGE_CHUNK, 1);
}
