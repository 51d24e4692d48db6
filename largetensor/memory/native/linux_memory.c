#include <fcntl.h>
#include <malloc.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include "descriptors.h"
#include "linux_calls.h"
#include "linux_hooks.h"
#include "linux_peers.h"
#include "linux_traps.h"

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

bool os_counts_aliases(void) { return true; }

int64_t os_private_bytes(void) {
    char text[128] = {0}, *next = text;
    int file = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
    if (file < 0) return 0;
    (void)!read(file, text, sizeof text - 1);
    close(file);
    int64_t pages[3]; /* all, resident, and those of files or shared */
    for (int i = 0; i < COUNT(pages); i++) pages[i] = strtoll(next, &next, 10);
    return (pages[1] - pages[2]) * os_page_size();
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

size_t os_allocation_size(void *pointer) { return malloc_usable_size(pointer); }

int os_install_hooks(void) {
    /* Whatever takes mocked memory comes before what gives it out. */
    static int (*const steps[])(void) = {
        os_install_signal_hooks, install_descriptor_hooks, install_io_hooks,
        install_socket_hooks,    install_stdio_hooks,      install_call_hooks,
        install_exec_hooks,      install_lock_hooks,       install_stack_hooks,
        install_traps,           install_peer_hooks,       install_allocation_hooks,
        install_mapping_hooks,
    };
    int error = 0;
    for (int i = 0; i < COUNT(steps) && !error; i++) error = steps[i]();
    return error;
}

void os_note_region(void) {
    refuse_hidden_ring("io_uring");
    resume_trapping();
}

void os_after_fork(void) {
    peers_after_fork();
    trap_this_thread();
}
