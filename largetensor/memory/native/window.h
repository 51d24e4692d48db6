/* What the last few hundred faults were like, in all and for each region. Call with the books. */
#ifndef LT_WINDOW_H
#define LT_WINDOW_H

#include "region.h"

#define WINDOW_FAULTS 512
#define PASSES_PER_LAP 2

typedef struct {
    int64_t faults;
    int64_t work_ns; /* between them */
    int64_t paging_ns;
    int64_t jumps;       /* back to a far page that was visited before */
    int64_t whole_pages; /* faults that each stand for a huge page */
    int64_t turns;       /* faults of another thread than the last */
} Window;

extern Window window;

static inline bool window_is_full(void) { return window.faults >= WINDOW_FAULTS; }

/* `arrived_ns` is by `window_clock`, which needs no books. */
void window_note_fault(Region *region, int64_t offset, int64_t arrived_ns);
int64_t window_clock(void);
/* Whether the program only touched its chunks, and did not work through them. */
bool window_is_stalled(void);
void window_begin(void);

#endif
