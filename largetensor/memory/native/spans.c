#include "spans.h"

#include "store.h"

SpanState span_at(const Region *region, int64_t offset, int64_t *size) {
    if (!region->spans) return SPAN_WRITABLE;
    int64_t low = 0, high = region->span_count;
    while (high - low > 1) {
        int64_t middle = low + (high - low) / 2;
        if (region->spans[middle].start <= offset) low = middle;
        else high = middle;
    }
    if (high < region->span_count) *size = min64(*size, region->spans[high].start - offset);
    return region->spans[low].state;
}

bool spans_include(const Region *region, int64_t offset, int64_t size, SpanState state) {
    for (int64_t done = 0, part; done < size; done += part) {
        part = size - done;
        if (span_at(region, offset + done, &part) == state) return true;
    }
    return false;
}

void spans_free(Region *region) {
    store_free(region->spans, region->span_capacity * (int64_t)sizeof(Span));
    status->mocked_bytes += region->unpaged_bytes;
}

void spans_set(Region *region, int64_t offset, int64_t size, SpanState state) {
    int64_t capacity = region->span_count + 3, count = 0, unpaged = 0, pinned = 0;
    Span *spans = store_allocate(capacity * (int64_t)sizeof(Span));
    for (int64_t at = 0, part; at < region->length; at += part) {
        part = at == offset ? size : (at < offset ? offset : region->length) - at;
        SpanState here = at == offset ? state : span_at(region, at, &part);
        if (count == 0 || spans[count - 1].state != here) spans[count++] = (Span){at, here};
        if (!span_is_paged(here)) unpaged += part;
        if (here == SPAN_PINNED) pinned += part;
    }
    spans_free(region);
    region->spans = spans;
    region->span_count = count;
    region->span_capacity = capacity;
    region->pinned_bytes = pinned;
    region->unpaged_bytes = min64(unpaged, region->size);
    status->mocked_bytes -= region->unpaged_bytes;
}
