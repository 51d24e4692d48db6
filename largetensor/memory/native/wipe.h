/* Compares and overwrites in one loop, which is most of what paging an output costs. */
#ifndef LT_WIPE_H
#define LT_WIPE_H

#include "core.h"

/* Fills `data` for as long as it equals `same`, which may lie further on in it. Says how far it
 * filled: all of `size` only if all was equal. */
int64_t wipe_equal(uint8_t *data, const uint8_t *same, int64_t size, uint8_t filler);

#endif
