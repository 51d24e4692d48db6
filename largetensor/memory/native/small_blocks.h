/* Once real memory runs short, blocks that are too small for a region of their own share one, as
 * slots of equal size. Call these without the lock. */
#ifndef LT_SMALL_BLOCKS_H
#define LT_SMALL_BLOCKS_H

#include "region.h"

#define LEAST_SLOT (16 * KIB)
#define SLOT_ALIGNMENT (LEAST_SLOT / 8)

/* Real memory runs short when it has grown much from now on. */
void small_blocks_restart(void);
/* Null where the real allocator is to serve it. It may hold an earlier block's bytes. */
void *small_block_take(int64_t size);
void small_block_release(Region *region, void *block);

#endif
