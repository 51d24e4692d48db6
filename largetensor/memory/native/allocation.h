/* Blocks of memory: large ones are regions, and the rest are the real allocator's. Call these
 * without the lock. */
#ifndef LT_ALLOCATION_H
#define LT_ALLOCATION_H

#include <stdlib.h>

#include "spans.h"

#define WIDEST_GUARD (64 * GIB) /* 2^32 elements of 16 bytes */

/* Null when there is no address space. */
Region *allocate_filled(int64_t size, int64_t filler, int64_t alignment);
Region *allocate_mapping(int64_t size, SpanState state);
void free_region(Region *region);
int64_t clamped_size(size_t size);

/* `caller` is the code that asks. */
bool block_is_large(size_t size, const void *caller);
void *block_mocked(size_t size, int64_t filler, int64_t alignment);
void *block_poisoned(void *memory, size_t size);

/* These keep the contracts of malloc, calloc, realloc, malloc_usable_size and free. */
void *block_allocate(size_t size, const void *caller);
void *block_zeroed(size_t count, size_t item, const void *caller);
void *block_resize(void *pointer, size_t size, const void *caller);
size_t block_size(void *pointer);

/* Any other pointer into a region is the program's bug, and the real allocator will say so. */
static inline Region *region_starting_at(const void *pointer) {
    Region *region = region_at(pointer);
    return region && region->base == pointer && !region->is_mapping ? region : NULL;
}

static inline void block_free(void *pointer) {
    Region *region = region_starting_at(pointer);
    if (region) free_region(region);
    else free(pointer);
}

#endif
