#include "store.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#define SLAB (256 * KIB)
#define LARGEST_SLOT (16 * KIB)
#define LEAST_STEP 16

/* Slots of one size, after this header. It lies at a multiple of SLAB, so a slot finds it. */
typedef struct Slab {
    struct Slab *next, **link; /* among the slabs with room */
    void *freed;               /* each freed slot holds the next one's address */
    int64_t untouched, live;
} Slab;

static Slab *with_room[LARGEST_SLOT / LEAST_STEP + 1];

static uint8_t *mapped(int64_t size) {
    void *memory = mmap(NULL, (size_t)size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (memory == MAP_FAILED) core_stop(STOP_SYSTEM, errno);
    return memory;
}

/* Wastes at most an eighth. */
static int64_t slot_for(int64_t size) {
    int64_t step = LEAST_STEP;
    while (16 * step < size) step *= 2;
    return round_up(size, step);
}

static bool is_full(const Slab *slab, int64_t slot) {
    return !slab->freed && slab->untouched + slot > SLAB;
}

static void enlist(Slab *slab, int64_t slot) {
    slab->link = &with_room[slot / LEAST_STEP];
    if ((slab->next = *slab->link)) slab->next->link = &slab->next;
    *slab->link = slab;
}

static void delist(Slab *slab) {
    if ((*slab->link = slab->next)) slab->next->link = slab->link;
}

static Slab *new_slab(int64_t slot) {
    Slab *slab = aligned_within(mapped(2 * SLAB), SLAB, SLAB);
    slab->untouched = round_up(sizeof *slab, LEAST_STEP);
    enlist(slab, slot);
    return slab;
}

void *store_allocate(int64_t size) {
    status->stored_bytes += size;
    if (size > LARGEST_SLOT) return mapped(size);
    int64_t slot = slot_for(size);
    Slab *slab = with_room[slot / LEAST_STEP] ? with_room[slot / LEAST_STEP] : new_slab(slot);
    void *memory = slab->freed ? slab->freed : (uint8_t *)slab + slab->untouched;
    if (slab->freed) slab->freed = *(void **)memory;
    else slab->untouched += slot;
    slab->live++;
    if (is_full(slab, slot)) delist(slab);
    return memset(memory, 0, (size_t)slot);
}

void store_free(void *memory, int64_t size) {
    if (!memory) return;
    status->stored_bytes -= size;
    if (size > LARGEST_SLOT) {
        munmap(memory, (size_t)size);
        return;
    }
    int64_t slot = slot_for(size);
    Slab *slab = (Slab *)((uintptr_t)memory / SLAB * SLAB);
    if (is_full(slab, slot)) enlist(slab, slot);
    *(void **)memory = slab->freed;
    slab->freed = memory;
    /* The last one stays, or a slot that comes and goes would map a slab each time. */
    if (--slab->live > 0 || !with_room[slot / LEAST_STEP]->next) return;
    delist(slab);
    munmap(slab, SLAB);
}
