/* The seam: what the core needs beyond POSIX. linux_*.c and portable_*.c each supply all of it. */
#ifndef LT_OS_H
#define LT_OS_H

#include <sys/mman.h>
#include <time.h>

#include "core.h"

typedef enum { BACKING_REFUSED, BACKING_SMALL_PAGES, BACKING_HUGE_PAGE } Backing;

int64_t os_page_size(void);
/* A kept descriptor for zeroed memory that can be mapped at several addresses, or -1. */
int os_frame_file(void);
/* Makes sure that the frame, which lies at `offset` of that file, can be written. */
Backing os_back_frame(void *frame, int64_t size, int descriptor, int64_t offset);
void os_release_file_range(int descriptor, int64_t offset, int64_t size);
/* Inaccessible address space, at `address` unless that is null. Null on failure. */
void *os_reserve(void *address, int64_t size);
bool os_map_frame(void *address, int64_t size, bool writable, int descriptor, int64_t offset);
/* Maps at `to` what is mapped at `from`, with its page table entries. `from` stays mapped. With a
 * null `to`, it only says whether the system can. */
bool os_move_pages(void *from, void *to, int64_t size);
/* Whether a supervisor can tell many mappings of a page from as many pages. */
bool os_counts_aliases(void);
/* The real memory that this process alone has, or 0 if that is not known. */
int64_t os_private_bytes(void);
Access os_fault_access(const void *context);
size_t os_allocation_size(void *pointer);
bool os_inside_libc(const void *code);
/* Both return an errno or 0. The first keeps other signal handlers behind the core's. */
int os_install_signal_hooks(void);
int os_install_hooks(void);
void os_after_fork(void);
/* Hears that a region has been made. */
void os_note_region(void);
/* As clock_gettime, for where all signals are blocked. */
void os_read_clock(clockid_t clock, struct timespec *now);

#define SECOND ((int64_t)1000000000)

static inline int64_t nanoseconds(struct timespec time) {
    return time.tv_sec * SECOND + time.tv_nsec;
}

static inline int64_t clock_ns(clockid_t clock) {
    struct timespec now = {0};
    os_read_clock(clock, &now);
    return nanoseconds(now);
}

static inline void keep_out_of_dumps(void *address, int64_t size) {
#ifdef MADV_DONTDUMP
    madvise(address, (size_t)size, MADV_DONTDUMP);
#else
    (void)address, (void)size;
#endif
}

#endif
