/* Moves data between mocked memory and the system through a real buffer: in one call where that
 * fits, and else in pieces that together give what the one call would. */
#ifndef LT_LINUX_TRANSFER_H
#define LT_LINUX_TRANSFER_H

#include "linux_pins.h"

typedef struct Transfer {
    const char *name;
    /* Makes the call for one piece. */
    ssize_t (*move)(struct Transfer *, const struct iovec *parts, int count);
    bool outward;
    int descriptor; /* -1 for none */
    int flags;
    bool has_offset;
    off_t offset;
    void *context; /* for `move` */

    bool lends_pages;   /* the system goes on using them after the call */
    bool may_skip;      /* the system may count bytes that it does not write */
    bool is_repeatable; /* it only peeks, so a second piece would start afresh */
    bool waits_for_all;

    /* For `move` to read. */
    size_t done;
    bool is_last_piece, is_socket;
    /* For `move` to set. */
    bool has_ended;
} Transfer;

static inline size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

ssize_t transfer(Transfer how, const struct iovec *parts, size_t count);

static inline ssize_t transfer_bytes(Transfer how, const void *bytes, size_t size) {
    return transfer(how, &(struct iovec){(void *)(uintptr_t)bytes, size}, 1);
}

/* The system refuses such a size, as it does a negative one, before it looks at the memory. */
static inline bool is_mocked_buffer(const void *bytes, size_t size) {
    return region_at(bytes) && size <= SSIZE_MAX &&
           any_paged(&(struct iovec){(void *)(uintptr_t)bytes, size}, 1);
}

bool is_mocked_vector(const struct iovec *parts, size_t count);

#endif
