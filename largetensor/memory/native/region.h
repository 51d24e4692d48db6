/* A region is one mocked allocation: guarded address space, and the stored form of each chunk. */
#ifndef LT_REGION_H
#define LT_REGION_H

#include "form.h"

#define LARGEST_REGION ((int64_t)1 << 44)
#define RECENT_VIEWS 4
#define TILED_FORMS 2
#define STREAM_LAGS 2

/* What the codecs remember about a region. */
typedef struct {
    View recent[RECENT_VIEWS];
    View long_period;      /* which outlasts the recent ones, since it is slow to find again */
    int64_t costly_chunks; /* stored one after another */
    int64_t next_search;   /* at this many of them */
    int64_t run_bytes, run_cost; /* all that was stored since they began, and what it took */
    int64_t overdue_bytes;       /* the part of it since the call had had its chance to fit */
    Form *tiled[TILED_FORMS];    /* the last to fit again first */
    int64_t tiling_tries, untiled_chunks;
} Hints;

typedef struct Region {
    int64_t serial; /* unlike its address, never used again */
    uint8_t *base;
    int64_t size;      /* as requested */
    int64_t length;    /* in whole pages */
    uint8_t *reserved; /* with its guards */
    int64_t reserved_size;
    int64_t chunk;
    View initial; /* what chunks hold until they are first stored */
    View **leaves;
    uint8_t *touched; /* a bit for each huge page that physical memory would have backed */
    int64_t touched_bytes;
    int64_t visited_bytes;
    uint8_t *visited;      /* a bit for each huge page that the program has faulted on */
    int64_t written_reach; /* the end of the last chunk that it has written */
    int64_t lap_faults, lap_reach;
    bool written;
    bool is_mapping;    /* made by mmap, so it is no block of malloc's */
    struct Span *spans; /* null while all pages are writable */
    int64_t span_count, span_capacity, unpaged_bytes, pinned_bytes;
    int64_t window_faults, window_writes, window_renderings, poor_windows;
    int64_t window_returns; /* faults on what the program had visited, and left */
    int64_t window_follows; /* faults on a huge page that one of the last few was on */
    int64_t returns, alias_tries;
    int64_t small_tries, small_delay; /* of small chunks; the windows until the next */
    uint8_t *aliased;                 /* a bit for each chunk that is; null unless they may be */
    int64_t slot;                     /* the size of the small blocks that share it, or 0 */
    struct Slots *slots;
    /* Above zero, a chunk is evicted once a stream is one chunk past it, or two. */
    int64_t stream_credits[STREAM_LAGS];
    int64_t failed_tries; /* of a lag whose credit had only just come back */
    bool shares_frames;   /* idle frames are kept, for chunks with the same bytes */
    Hints hints;
    struct Region *previous, *next;
} Region;

extern Region *regions;

/* Needs no lock. */
static inline bool any_region(void) { return __atomic_load_n(&regions, __ATOMIC_SEQ_CST) != NULL; }

/* Null when there is no address space for it. `alignment` is a power of two, up to GRANULE. */
Region *region_create(int64_t size, View initial, int64_t guard, int64_t alignment);
void region_unmap(const Region *region);
/* Of a region that is unmapped, and has no frames. */
void region_destroy(Region *region);
/* Those of its hints. */
void region_forget_views(Region *region);

/* Reservations are whole granules of address space, so a table finds an address's region. */
#define GRANULE GIB
#define GRANULES (((int64_t)1 << 48) / GRANULE)
extern Region *granule_owners[GRANULES] __attribute__((visibility("hidden")));

/* The region whose body or guards hold the address. Needs no lock. Inline: every free asks. */
static inline Region *region_at(const void *address) {
    uintptr_t granule = (uintptr_t)address / GRANULE;
    return granule < GRANULES ? __atomic_load_n(&granule_owners[granule], __ATOMIC_ACQUIRE) : NULL;
}

static inline int64_t region_chunk_length(const Region *region, int64_t offset) {
    return min64(region->chunk, region->length - offset);
}

/* These see stored forms only: the caller evicts frames that hold newer data. */
View region_view(const Region *region, int64_t offset);
/* Takes over the caller's reference. */
void region_set_view(Region *region, int64_t offset, View view);
/* The stored view at `offset`; lowers `*size` to how far that view reaches. */
View region_extent(const Region *region, int64_t offset, int64_t *size);
/* The same, but carries on over small chunks that sparse writes missed, if their bytes fit. */
View region_extent_over_gaps(const Region *region, int64_t offset, int64_t *size);
void region_render(const Region *region, int64_t offset, uint8_t *out, int64_t size);
/* A new form whose period is the region's stored bytes from `offset`. */
Form *region_slice(const Region *region, int64_t offset, int64_t size);
void region_rechunk(Region *region, int64_t chunk);
int64_t region_table_cost(const Region *region, int64_t chunk);

/* Says whether its huge page had been visited before. */
bool region_visit(Region *region, int64_t offset);
/* The longest stretch of huge pages that were never visited. */
void region_unvisited(const Region *region, int64_t *start, int64_t *stop);
void region_touch(Region *region, int64_t offset, int64_t size);
/* Moves the record of touched pages, as remapping a physical allocation would move the pages. */
void region_move_touched(Region *from, Region *to);

#endif
