#include "linux_pins.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "allocation.h"
#include "linux_pages.h"

/* Each pin is a mapping, and a process may have only so many. */
#define LEAST_PIN (16 * KIB)

/* No region for an address in a guard, where the system is right to fail. */
static Pages bytes_at(const void *address, size_t size) {
    Region *region = region_at(address);
    int64_t offset = region ? (const uint8_t *)address - region->base : -1;
    if (offset < 0 || offset >= region->length || !size) return (Pages){0};
    return (Pages){region, offset, min64(clamped_size(size), region->length - offset)};
}

static int64_t pinned_bytes(void) {
    int64_t bytes = 0;
    for (const Region *region = regions; region; region = region->next)
        bytes += region->pinned_bytes;
    return bytes;
}

void pin(const char *call, const void *address, size_t size) {
    Pages bytes = bytes_at(address, size);
    if (!bytes.region) return;
    int64_t unit = max64(LEAST_PIN, getpagesize()), start = bytes.offset - bytes.offset % unit;
    int64_t end = min64(round_up(bytes.offset + bytes.size, unit), bytes.region->length);
    int saved_errno = errno;
    sigset_t saved;
    core_lock(&saved);
    for (Pages pages = {bytes.region, start, end - start}; pages.size;) {
        SpanState state;
        Pages span = pages_first_span(pages, &state);
        if (span_is_paged(state)) {
            if (pinned_bytes() + span.size > settings.budget)
                core_stop_call(call, STOP_TOO_MUCH_PINNED);
            pages_pin(span, state);
        }
        pages = pages_after(pages, span);
    }
    core_unlock(&saved);
    errno = saved_errno;
}

void pin_parts(const char *call, const struct iovec *parts, size_t count) {
    if (count > MOST_PARTS * MOST_PARTS) return;
    pin(call, parts, count * sizeof *parts);
    struct iovec part;
    for (size_t i = 0; i < count && read_safely(&part, parts + i, sizeof part); i++)
        pin(call, part.iov_base, part.iov_len);
}

void pin_message(const char *call, const struct msghdr *message) {
    struct msghdr copy;
    pin(call, message, sizeof copy);
    if (!read_safely(&copy, message, sizeof copy)) return;
    pin(call, copy.msg_name, copy.msg_namelen);
    pin(call, copy.msg_control, copy.msg_controllen);
    pin_parts(call, copy.msg_iov, (size_t)copy.msg_iovlen);
}

bool is_paged(const void *address, size_t *size, Access access) {
    Pages bytes = bytes_at(address, *size);
    if (!bytes.region) return false;
    SpanState state = SPAN_WRITABLE;
    if (__atomic_load_n(&bytes.region->spans, __ATOMIC_RELAXED)) {
        sigset_t saved;
        core_lock(&saved);
        bytes = pages_first_span(bytes, &state);
        core_unlock(&saved);
    }
    *size = (size_t)bytes.size;
    return access == ACCESS_WRITE ? state == SPAN_WRITABLE : span_is_paged(state);
}

static bool has_paged(const uint8_t *address, size_t size) {
    for (size_t done = 0, part; done < size; done += part) {
        part = size - done;
        if (is_paged(address + done, &part, ACCESS_READ)) return true;
    }
    return false;
}

bool any_paged(const struct iovec *parts, size_t count) {
    if (!any_region() || !parts || count > MOST_PARTS) return false;
    if (has_paged((const uint8_t *)parts, count * sizeof *parts)) return true;
    for (size_t i = 0; i < count; i++)
        if (has_paged(parts[i].iov_base, parts[i].iov_len)) return true;
    return false;
}

/* Some containers forbid process_vm_readv. None forbids a pipe, which holds at least a page. */
static bool read_through_pipe(void *to, const void *from, size_t size) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) core_stop(STOP_SYSTEM, errno);
    bool is_read =
        write(ends[1], from, size) == (ssize_t)size && read(ends[0], to, size) == (ssize_t)size;
    close(ends[0]), close(ends[1]);
    return is_read;
}

static bool read_real(void *to, const void *from, size_t size) {
    struct iovec own = {to, size}, other = {(void *)(uintptr_t)from, size};
    ssize_t got = process_vm_readv(getpid(), &own, 1, &other, 1, 0);
    return got < 0 && errno != EFAULT ? read_through_pipe(to, from, size) : got == (ssize_t)size;
}

bool read_safely(void *to, const void *from, size_t size) {
    int saved_errno = errno;
    bool is_read = from != NULL;
    for (size_t done = 0, part; done < size && is_read; done += part) {
        part = size - done;
        const uint8_t *next = (const uint8_t *)from + done;
        if (is_paged(next, &part, ACCESS_READ)) memcpy((uint8_t *)to + done, next, part);
        else is_read = read_real((uint8_t *)to + done, next, part);
    }
    errno = saved_errno;
    return is_read;
}
