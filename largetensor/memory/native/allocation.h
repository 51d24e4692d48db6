/* Blocks of memory: large ones are regions, and the rest are the real allocator's. Call these
 * without the lock. */
#ifndef LT_ALLOCATION_H
#define LT_ALLOCATION_H

#include <stdlib.h>

#include "small_blocks.h"
#include "spans.h"

#define WIDEST_GUARD (64 * GIB) /* 2^32 elements of 16 bytes */

/* Null when there is no address space. */
Region *allocate_filled(int64_t size, int64_t filler, int64_t alignment);
Region *allocate_mapping(int64_t size, SpanState state);
void free_region(Region *region);
int64_t clamped_size(size_t size);

/* `caller` is the code that asks. */
bool block_is_large(size_t size, const void *caller);
/* For one that is not large: null, unless it is to share a region with others. */
void *block_shared(size_t size, const void *caller);
void *block_mocked(size_t size, int64_t filler, int64_t alignment);
void *block_poisoned(void *memory, size_t size);

/* These keep the contracts of malloc, calloc, realloc, malloc_usable_size and free. */
void *block_allocate(size_t size, const void *caller);
void *block_zeroed(size_t count, size_t item, const void *caller);
void *block_resize(void *pointer, size_t size, const void *caller);
size_t block_size(void *pointer);

/* Any other pointer into a region is the program's bug, and the real allocator will say so. */
static inline Region *region_of_block(const void *pointer) {
    Region *region = region_at(pointer);
    if (!region || region->is_mapping) return NULL;
    int64_t offset = (const uint8_t *)pointer - region->base;
    return (region->slot ? offset % region->slot : offset) == 0 ? region : NULL;
}

static inline void block_free(void *pointer) {
    Region *region = region_of_block(pointer);
    if (!region) free(pointer);
    else if (region->slot) small_block_release(region, pointer);
    else free_region(region);
}

#endif
