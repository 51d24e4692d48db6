/* Changes to whole pages of a region, as mmap and its kin make them. Call with the lock. */
#ifndef LT_LINUX_PAGES_H
#define LT_LINUX_PAGES_H

#include "spans.h"

typedef struct {
    Region *region;
    int64_t offset, size;
} Pages;

static inline uint8_t *pages_address(Pages pages) { return pages.region->base + pages.offset; }

/* The leading pages that share a state. */
Pages pages_first_span(Pages pages, SpanState *state);
static inline Pages pages_after(Pages pages, Pages first) {
    return (Pages){pages.region, pages.offset + first.size, pages.size - first.size};
}

void pages_clear(Pages pages);
/* Keeps their contents. None of them may be real. */
void pages_protect(Pages pages, SpanState state);
/* Drops their contents, and any real mapping among them. */
void pages_reset(Pages pages, SpanState state);
/* Moves their contents into writable memory of the system's. False when it has none. */
bool pages_make_real(Pages pages);
/* The same, while other threads use them. They must be paged, and stay as protected as they are. */
void pages_pin(Pages pages, SpanState state);
/* Gives those that are pinned back to the pager. */
void pages_unpin(Pages pages);
/* Starts a fresh region with their contents, by sharing stored forms. */
void pages_share(Pages pages, Region *fresh);

#endif
