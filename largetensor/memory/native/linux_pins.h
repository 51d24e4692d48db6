/* The system raises no signal for memory that is paged out: the call fails, or stops short. So a
 * buffer that cannot go through a copy is pinned, which makes its pages real until they are freed.
 * Call these without the lock. Memory that is not mocked is left alone. */
#ifndef LT_LINUX_PINS_H
#define LT_LINUX_PINS_H

#include <sys/socket.h>
#include <sys/uio.h>

#include "region.h"

#define PIN_SMALL (4 * KIB) /* holds any path, and any structure of a fixed size */
#define MOST_PARTS 1024     /* of a vector of buffers */

/* `call` is named if the process has to stop. */
void pin(const char *call, const void *address, size_t size);
void pin_parts(const char *call, const struct iovec *parts, size_t count);
void pin_message(const char *call, const struct msghdr *message);

/* Whether the pager would serve such an access. Lowers `*size` to how far that answer holds. */
bool is_paged(const void *address, size_t *size, Access access);
bool any_paged(const struct iovec *parts, size_t count);
/* Of up to a page. False, and no crash, for an address that cannot be read. */
bool read_safely(void *to, const void *from, size_t size);

#endif
