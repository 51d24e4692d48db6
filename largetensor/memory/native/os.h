/* The seam: all that the core needs beyond POSIX. A port supplies these and nothing else. */
#ifndef LT_OS_H
#define LT_OS_H

#include "core.h"

/* A descriptor for zeroed memory that can be mapped at several addresses, or -1. */
int os_frame_file(void);
/* Backs a frame with a huge page where the system can. */
bool os_make_huge(void *frame, int64_t size);
void os_release_file_range(int descriptor, int64_t offset, int64_t size);
/* Inaccessible address space, at `address` unless that is null. Null on failure. */
void *os_reserve(void *address, int64_t size);
bool os_map_frame(void *address, int64_t size, bool writable, int descriptor, int64_t offset);
void os_keep_out_of_dumps(void *address, int64_t size);
Access os_fault_access(const void *context);
size_t os_allocation_size(void *pointer);
/* One line a frame, as `library(symbol+offset)[address]`. Once prepared, a handler may call it. */
void os_prepare_stack(void);
void os_write_stack(int descriptor);
/* Whether the range is private, anonymous, readable and writable. */
bool os_is_plain_memory(const void *address, size_t size);

typedef struct {
    const char *name;
    void (*replacement)(void);
} Hook;

#define HOOK(name) {#name, (void (*)(void))hooked_##name}

/* Redirects every library but this one, now and when loaded later. Returns an errno or 0. */
int os_redirect(const Hook *hooks, int count);
bool os_inside_libc(const void *code);
/* Whether the code belongs to the object that provides malloc. */
bool os_inside_allocator(const void *code);

#endif
