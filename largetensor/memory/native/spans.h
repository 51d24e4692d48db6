/* What mmap and its kin have made of each stretch of a region's pages. Call with the lock. */
#ifndef LT_SPANS_H
#define LT_SPANS_H

#include "region.h"

typedef enum {
    SPAN_WRITABLE,
    SPAN_READ_ONLY,
    SPAN_NO_ACCESS,
    SPAN_UNMAPPED, /* still reserved, so that the region's address space stays its own */
    SPAN_REAL,     /* a mapping of the system's, which the pager leaves alone */
    SPAN_PINNED,   /* writable, and real only because a call of the system needed it so */
} SpanState;

/* Lasts until the next span starts. */
typedef struct Span {
    int64_t start;
    SpanState state;
} Span;

static inline bool span_is_paged(SpanState state) { return state <= SPAN_READ_ONLY; }

/* The state at `offset`; lowers `*size` to how far that state reaches. A share of the lock does. */
SpanState span_at(const Region *region, int64_t offset, int64_t *size);
/* The caller evicts the frames of these pages first. */
void spans_set(Region *region, int64_t offset, int64_t size, SpanState state);
bool spans_include(const Region *region, int64_t offset, int64_t size, SpanState state);
void spans_free(Region *region);

#endif
