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

static void clear_in_chunk(Region *region, int64_t offset, int64_t size) {
    static uint8_t data[HUGE_CHUNK];
    int64_t start = offset - offset % region->chunk, length = region_chunk_length(region, start);
    if (size < length) {
        region_render(region, start, data, length);
        memset(data + (offset - start), 0, (size_t)size);
        codec_store(region, start, data);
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

bool pages_make_real(Pages pages) {
    Region *region = pages.region;
    pager_evict_range(region, pages.offset, pages.size);
    /* Evicted pages are an untouched reservation, which only lacks the permission. */
    if (mprotect(pages_address(pages), (size_t)pages.size, PROT_READ | PROT_WRITE) != 0)
        return false;
    for (int64_t at = pages.offset, end = at + pages.size, part; at < end; at += part) {
        part = end - at;
        View view = region_extent(region, at, &part);
        if (!is_zero(view)) view_render(view, at, region->base + at, part);
    }
    spans_set(region, pages.offset, pages.size, SPAN_REAL);
    pages_clear(pages);
    return true;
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
