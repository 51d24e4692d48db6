#include <fcntl.h>
#include <malloc.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include "descriptors.h"
#include "linux_hooks.h"

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

int64_t os_page_size(void) { return getpagesize(); }
int os_frame_file(void) { return descriptor_keep(memfd_create("largetensor", MFD_CLOEXEC)); }

Backing os_back_frame(void *frame, int64_t size, int descriptor, int64_t offset) {
    (void)descriptor, (void)offset;
    if (size < HUGE_CHUNK) return BACKING_SMALL_PAGES;
    *(volatile char *)frame = 0; /* a range with no page at all is not collapsed */
    return madvise(frame, (size_t)size, MADV_COLLAPSE) ? BACKING_SMALL_PAGES : BACKING_HUGE_PAGE;
}

void os_release_file_range(int descriptor, int64_t offset, int64_t size) {
    fallocate(descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, size);
}

void *os_reserve(void *address, int64_t size) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address ? MAP_FIXED : 0);
    void *reserved = mmap(address, (size_t)size, PROT_NONE, flags, -1, 0);
    if (reserved == MAP_FAILED) return NULL;
    keep_out_of_dumps(reserved, size);
    return reserved;
}

bool os_map_frame(void *address, int64_t size, bool writable, int descriptor, int64_t offset) {
    int protection = PROT_READ | (writable ? PROT_WRITE : 0);
    int flags = MAP_SHARED | MAP_FIXED | MAP_POPULATE;
    return mmap(address, (size_t)size, protection, flags, descriptor, offset) != MAP_FAILED;
}

bool os_move_pages(void *from, void *to, int64_t size) {
    int flags = MREMAP_MAYMOVE | MREMAP_DONTUNMAP | (to ? MREMAP_FIXED : 0);
    void *moved = mremap(from, (size_t)size, (size_t)size, flags, to);
    if (moved != MAP_FAILED && !to) munmap(moved, (size_t)size);
    return moved != MAP_FAILED;
}

Access os_fault_access(const void *context) {
#if defined(__x86_64__)
    greg_t error = ((const ucontext_t *)context)->uc_mcontext.gregs[REG_ERR];
    if (error & 16) return ACCESS_EXECUTE;
    if (error & 2) return ACCESS_WRITE;
    return error ? ACCESS_READ : ACCESS_UNKNOWN; /* sandboxes may leave the code empty */
#else
    (void)context;
    return ACCESS_UNKNOWN;
#endif
}

bool is_plain_memory(const void *address, size_t size) {
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps) return false;
    unsigned long start, end, inode, first = (uintptr_t)address;
    char mode[5];
    bool plain = false;
    while (fscanf(maps, "%lx-%lx %4s %*x %*s %lu%*[^\n]", &start, &end, mode, &inode) == 4)
        if (start <= first && first + size <= end) plain = !inode && strcmp(mode, "rw-p") == 0;
    fclose(maps);
    return plain;
}

size_t os_allocation_size(void *pointer) { return malloc_usable_size(pointer); }

int os_install_hooks(void) {
    int error = os_install_signal_hooks();
    if (!error) error = install_descriptor_hooks();
    if (!error) error = install_io_hooks();
    if (!error) error = install_allocation_hooks();
    return error ? error : install_mapping_hooks();
}
