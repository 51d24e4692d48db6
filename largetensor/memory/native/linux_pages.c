#include "linux_pages.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "codec.h"
#include "os.h"
#include "pager.h"

static bool is_zero(View view) {
    return view.form->kind == FORM_BYTES && view.form->period == 1 && view.form->data[0] == 0;
}

Pages pages_first_span(Pages pages, SpanState *state) {
    *state = span_at(pages.region, pages.offset, &pages.size);
    return pages;
}

/* Null `bytes` are zeros. */
static void store_in_chunk(Region *region, int64_t offset, const uint8_t *bytes, int64_t size) {
    static uint8_t data[HUGE_CHUNK];
    int64_t start = offset - offset % region->chunk;
    region_render(region, start, data, region_chunk_length(region, start));
    if (bytes) memcpy(data + (offset - start), bytes, (size_t)size);
    else memset(data + (offset - start), 0, (size_t)size);
    codec_store(region, start, data);
}

static void clear_in_chunk(Region *region, int64_t offset, int64_t size) {
    int64_t start = offset - offset % region->chunk;
    if (size < region_chunk_length(region, start)) {
        store_in_chunk(region, offset, NULL, size);
    } else if (is_zero(region->initial)) {
        region_set_view(region, start, view_retain(region->initial));
    } else {
        region_set_view(region, start, (View){form_of_bytes(&(uint8_t){0}, 1), 0});
    }
}

void pages_clear(Pages pages) {
    Region *region = pages.region;
    pager_evict_range(region, pages.offset, pages.size);
    for (int64_t at = pages.offset, end = at + pages.size, part; at < end; at += part) {
        part = end - at;
        if (is_zero(region_extent(region, at, &part))) continue;
        part = min64(end - at, region->chunk - at % region->chunk);
        clear_in_chunk(region, at, part);
    }
}

void pages_protect(Pages pages, SpanState state) {
    pager_evict_range(pages.region, pages.offset, pages.size);
    spans_set(pages.region, pages.offset, pages.size, state);
    core_note_peak();
}

void pages_reset(Pages pages, SpanState state) {
    pages_clear(pages);
    if (!os_reserve(pages_address(pages), pages.size)) core_stop(STOP_SYSTEM, errno);
    pages_protect(pages, state);
}

/* Zeros are left untouched, and so take no memory. */
static void render_into_fresh(Pages pages, uint8_t *fresh) {
    for (int64_t done = 0, part; done < pages.size; done += part) {
        part = pages.size - done;
        View view = region_extent(pages.region, pages.offset + done, &part);
        if (!is_zero(view)) view_render(view, pages.offset + done, fresh + done, part);
    }
}

bool pages_make_real(Pages pages) {
    pager_evict_range(pages.region, pages.offset, pages.size);
    /* Evicted pages are an untouched reservation, which only lacks the permission. */
    if (mprotect(pages_address(pages), (size_t)pages.size, PROT_READ | PROT_WRITE) != 0)
        return false;
    render_into_fresh(pages, pages_address(pages));
    spans_set(pages.region, pages.offset, pages.size, SPAN_REAL);
    pages_clear(pages);
    return true;
}

/* The pager will see no access to them, so they count as read and written from now on. */
static void count_as_used(Pages pages) {
    Region *region = pages.region;
    int64_t end = pages.offset + pages.size;
    for (int64_t at = pages.offset - pages.offset % HUGE_CHUNK; at < end; at += HUGE_CHUNK)
        region_visit(region, at);
    region_touch(region, pages.offset, pages.size);
    region->written = true;
    region->written_reach = max64(region->written_reach, end);
}

void pages_pin(Pages pages, SpanState state) {
    size_t size = (size_t)pages.size;
    pager_evict_range(pages.region, pages.offset, pages.size);
    /* Filled elsewhere and then moved in, so that no thread sees them half full. */
    uint8_t *fresh = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (fresh == MAP_FAILED) core_stop(STOP_SYSTEM, errno);
    render_into_fresh(pages, fresh);
    bool is_writable = state == SPAN_WRITABLE;
    if (!is_writable && mprotect(fresh, size, PROT_READ) != 0) core_stop(STOP_SYSTEM, errno);
    int flags = MREMAP_MAYMOVE | MREMAP_FIXED;
    if (mremap(fresh, size, size, flags, pages_address(pages)) == MAP_FAILED)
        core_stop(STOP_SYSTEM, errno);
    spans_set(pages.region, pages.offset, pages.size, is_writable ? SPAN_PINNED : SPAN_REAL);
    count_as_used(pages);
}

static void unpin_span(Pages span) {
    Region *region = span.region;
    pager_evict_range(region, span.offset, span.size);
    for (int64_t at = span.offset, end = at + span.size, part; at < end; at += part) {
        part = min64(end - at, region->chunk - at % region->chunk);
        store_in_chunk(region, at, region->base + at, part);
    }
    if (!os_reserve(pages_address(span), span.size)) core_stop(STOP_SYSTEM, errno);
    spans_set(region, span.offset, span.size, SPAN_WRITABLE);
}

void pages_unpin(Pages pages) {
    while (pages.size) {
        SpanState state;
        Pages span = pages_first_span(pages, &state);
        if (state == SPAN_PINNED) unpin_span(span);
        pages = pages_after(pages, span);
    }
}

void pages_share(Pages pages, Region *fresh) {
    Region *from = pages.region;
    pager_evict_range(from, pages.offset, pages.size);
    for (int64_t at = 0; at < pages.size; at += fresh->chunk) {
        int64_t length = min64(fresh->chunk, pages.size - at), reach = length;
        View view = region_extent(from, pages.offset + at, &reach);
        if (reach < length) {
            Form *merged = region_slice(from, pages.offset + at, length);
            merged->one_off = true;
            region_set_view(fresh, at, (View){merged, -at});
        } else if (is_zero(view)) {
            continue;
        } else {
            region_set_view(fresh, at, view_retain(view_moved(view, pages.offset)));
        }
        region_touch(fresh, at, length);
    }
    fresh->written = true;
    pages_clear((Pages){fresh, pages.size, fresh->length - pages.size});
}
