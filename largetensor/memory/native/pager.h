/* Backs the chunks in use with frames of real memory, within the budget. Call with the lock. */
#ifndef LT_PAGER_H
#define LT_PAGER_H

#include "region.h"

/* A stream enters a small chunk this near one of its ends. */
#define STREAM_ENTRY 256

static inline bool is_stream_entry(int64_t offset) {
    return (offset + STREAM_ENTRY) % SMALL_CHUNK < 2 * STREAM_ENTRY;
}

/* Returns an errno or 0. */
int pager_open(void);
bool pager_is_open(void);
/* Forgets the frames, which the parent process still uses. */
void pager_reopen_after_fork(void);
/* False when the access is one that physical memory would have refused too. */
bool pager_serve(Region *region, int64_t offset, Access access);
/* Brings the region's stored forms up to date. */
void pager_flush(const Region *region);
/* Null evicts every region. */
void pager_evict(Region *region);
void pager_evict_range(Region *region, int64_t offset, int64_t size);
void pager_discard(Region *region);
/* The most that frames may take just now. */
int64_t pager_room(void);
/* Lets the pools grow to that at once, and not by a frame for each miss. */
void pager_use_all_room(void);
/* Gives unused frames back to the system. */
void pager_trim(void);
/* The same, but keeps enough for the next region, and evicts nothing. */
void pager_release_surplus(void);

/* Serves the fault if it is a stream moving on. Call with the books, which it may put down. */
bool streams_serve(Region *region, int64_t fault, Access access);
/* Hears that a chunk which was evicted `lag` chunks behind a stream, or 0, is needed again. */
void streams_note_miss(Region *region, int64_t lag);

/* When the window is full: changes chunk sizes to suit, and stops a process that only pages. */
void progress_review(void);
/* A new run is not charged with the stalls of those before it. */
void progress_restart(void);

#endif
