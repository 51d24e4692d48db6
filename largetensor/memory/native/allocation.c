#include "allocation.h"

#include <errno.h>
#include <string.h>

#include "os.h"
#include "pager.h"
#include "signals.h"
#include "start.h"

/* The C library hands its own buffers to system calls that no hook sees. */
#define LIBC_THRESHOLD (64 * MIB)
#define GUARD_PER_BYTE 64

static Region *filled_region(int64_t size, int64_t filler, int64_t alignment) {
    View initial = {form_of_bytes(&(uint8_t){(uint8_t)filler}, 1), 0};
    int64_t guard = min64(size, WIDEST_GUARD / GUARD_PER_BYTE) * GUARD_PER_BYTE;
    Region *region = region_create(size, initial, guard, alignment);
    form_release(initial.form);
    return region;
}

Region *allocate_filled(int64_t size, int64_t filler, int64_t alignment) {
    sigset_t saved;
    core_lock(&saved);
    Region *region = filled_region(size, filler, alignment);
    if (!region) status->refused_bytes = size;
    core_note_peak();
    reclaim_fault_signals();
    core_unlock(&saved);
    return region;
}

Region *allocate_mapping(int64_t size, SpanState state) {
    if (start_pager() != 0) return NULL;
    sigset_t saved;
    core_lock(&saved);
    Region *region = filled_region(size, 0, 1);
    if (region) region->is_mapping = true;
    if (region && state != SPAN_WRITABLE) spans_set(region, 0, region->length, state);
    core_note_peak();
    core_unlock(&saved);
    return region;
}

/* Not inline, or every free would pay for its stack frame. */
__attribute__((noinline)) void free_region(Region *region) {
    sigset_t saved;
    int saved_errno = errno;
    core_lock(&saved);
    /* First, since a supervisor takes mapped frames that are not counted for escaped memory. */
    region_unmap(region);
    pager_discard(region);
    region_destroy(region);
    if (settings.preloaded) pager_release_surplus(); /* a command never calls lt_trim */
    core_unlock(&saved);
    errno = saved_errno;
}

int64_t clamped_size(size_t size) { return size > INT64_MAX ? INT64_MAX : (int64_t)size; }

bool block_is_large(size_t size, const void *caller) {
    int64_t threshold = settings.threshold, request = clamped_size(size);
    if (!threshold) return false;
    if (request > status->largest_allocation) status->largest_allocation = request;
    return request >= threshold && (request >= LIBC_THRESHOLD || !os_inside_libc(caller));
}

void *block_shared(size_t size, const void *caller) {
    bool may_share = size >= LEAST_SLOT && settings.threshold && !os_inside_libc(caller);
    return may_share ? small_block_take(clamped_size(size)) : NULL;
}

void *block_mocked(size_t size, int64_t filler, int64_t alignment) {
    int error = start_pager();
    if (error) core_stop(STOP_SYSTEM, error);
    Region *region = allocate_filled(clamped_size(size), filler, alignment);
    if (!region) errno = ENOMEM;
    return region ? region->base : NULL;
}

/* Else a small output could inherit the right answer from memory that was freed. */
void *block_poisoned(void *memory, size_t size) {
    bool wanted = memory && settings.threshold && !settings.transparent;
    return wanted ? memset(memory, (int)settings.poison, size) : memory;
}

void *block_allocate(size_t size, const void *caller) {
    if (block_is_large(size, caller)) return block_mocked(size, settings.poison, 1);
    void *shared = block_shared(size, caller);
    return block_poisoned(shared ? shared : malloc(size), size);
}

void *block_zeroed(size_t count, size_t item, const void *caller) {
    size_t size;
    if (__builtin_mul_overflow(count, item, &size)) return calloc(count, item);
    if (block_is_large(size, caller)) return block_mocked(size, 0, 1);
    void *shared = block_shared(size, caller);
    return shared ? memset(shared, 0, size) : calloc(count, item);
}

size_t block_size(void *pointer) {
    Region *region = region_of_block(pointer);
    if (!region) return os_allocation_size(pointer);
    return (size_t)(region->slot ? region->slot : region->size);
}

/* Shares the stored forms of the whole chunks among `size` bytes, and says how many bytes. */
static int64_t share_chunks(Region *from, Region *to, int64_t size) {
    sigset_t saved;
    core_lock(&saved);
    pager_flush(from);
    region_rechunk(to, from->chunk);
    int64_t shared = size - size % from->chunk;
    for (int64_t offset = 0; offset < shared; offset += from->chunk)
        region_set_view(to, offset, view_retain(region_view(from, offset)));
    region_move_touched(from, to);
    to->written = true;
    core_unlock(&saved);
    return shared;
}

void *block_resize(void *pointer, size_t size, const void *caller) {
    if (!pointer) return block_allocate(size, caller);
    Region *old = region_of_block(pointer);
    if (!old && !block_is_large(size, caller)) return realloc(pointer, size);
    if (size == 0) {
        block_free(pointer);
        return NULL;
    }
    bool was_shared = old && old->slot;
    if (was_shared && size <= block_size(pointer) && size > block_size(pointer) / 2) return pointer;
    /* A region stays one while it is large, even once new allocations are no longer mocked. */
    bool large = !old || (!was_shared && size >= HUGE_CHUNK) || block_is_large(size, caller);
    uint8_t *memory = large ? block_mocked(size, settings.poison, 1) : block_shared(size, caller);
    if (!memory && !large) memory = malloc(size);
    if (!memory) return NULL;
    int64_t kept = min64((int64_t)size, (int64_t)block_size(pointer));
    bool can_share = old && !was_shared && kept >= HUGE_CHUNK && !old->spans;
    int64_t shared = can_share ? share_chunks(old, region_at(memory), kept) : 0;
    memcpy(memory + shared, (uint8_t *)pointer + shared, (size_t)(kept - shared));
    block_free(pointer);
    return memory;
}
