#include "small_blocks.h"

#include <errno.h>
#include <stdatomic.h>

#include "allocation.h"
#include "os.h"
#include "start.h"
#include "store.h"

#define SHARED_REGION (256 * MIB)
#define LARGEST_SLOT (SHARED_REGION / 8)
#define BYTES_PER_LOOK (4 * MIB)

/* The list is kept apart from the blocks, whose memory the holder of the lock must not touch. */
typedef struct Slots {
    int64_t ever_used, free_count;
    int32_t free[];
} Slots;

static _Atomic int64_t first_private, asked_bytes;
static atomic_bool is_short;

static int64_t private_bytes(void) { return os_private_bytes() - status->stored_bytes; }

void small_blocks_restart(void) {
    first_private = private_bytes();
    is_short = false;
}

/* A command's budget covers its libraries too, and its frames make way for them. */
static bool runs_short(int64_t size) {
    if (atomic_fetch_add(&asked_bytes, size) + size < BYTES_PER_LOOK) return is_short;
    int saved_errno = errno;
    asked_bytes = 0;
    if (settings.transparent) is_short = private_bytes() > settings.budget;
    else is_short = private_bytes() - first_private > settings.budget / 3;
    errno = saved_errno;
    return is_short;
}

/* Wastes at most an eighth. */
static int64_t slot_for(int64_t size) {
    int64_t step = SLOT_ALIGNMENT;
    while (16 * step < size) step *= 2;
    return round_up(size, step);
}

static int64_t capacity_of(int64_t slot) { return SHARED_REGION / slot; }
static int64_t list_size(int64_t slot) {
    return (int64_t)sizeof(Slots) + capacity_of(slot) * (int64_t)sizeof(int32_t);
}

static void *take_from(Region *region) {
    Slots *slots = region->slots;
    if (slots->free_count) return region->base + slots->free[--slots->free_count] * region->slot;
    bool is_full = slots->ever_used == capacity_of(region->slot);
    return is_full ? NULL : region->base + slots->ever_used++ * region->slot;
}

void *small_block_take(int64_t size) {
    if (size > LARGEST_SLOT || !runs_short(size) || start_pager() != 0) return NULL;
    int64_t slot = slot_for(size);
    void *block = NULL;
    sigset_t saved;
    core_lock(&saved);
    for (Region *region = regions; region && !block; region = region->next)
        if (region->slot == slot) block = take_from(region);
    core_unlock(&saved);
    Region *fresh = block ? NULL : allocate_filled(SHARED_REGION, settings.poison, 1);
    if (!fresh) return block;
    core_lock(&saved);
    fresh->slot = slot;
    fresh->slots = store_allocate(list_size(slot));
    block = take_from(fresh);
    core_unlock(&saved);
    return block;
}

void small_block_release(Region *region, void *block) {
    sigset_t saved;
    core_lock(&saved);
    Slots *slots = region->slots;
    slots->free[slots->free_count++] = (int32_t)(((uint8_t *)block - region->base) / region->slot);
    /* One that a single block comes and goes in stays, or each would map a region. */
    bool is_done = slots->free_count == slots->ever_used && (slots->ever_used > 1 || !is_short);
    if (is_done) {
        store_free(slots, list_size(region->slot));
        region->slot = 0;
    }
    core_unlock(&saved);
    if (is_done) free_region(region);
}
