/* Real memory for forms and tables. It counts against the budget. Call with the lock.
 *
 * Not malloc: a signal handler that interrupts malloc may touch mocked memory, and a faulty
 * kernel may damage malloc's heap. */
#ifndef LT_STORE_H
#define LT_STORE_H

#include "core.h"

/* Zeroed. Stops the process if there is none. */
void *store_allocate(int64_t size);
void store_free(void *memory, int64_t size);

#endif
