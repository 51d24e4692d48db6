/* Memory as macOS has it. Elsewhere it takes the same paths, so that they are tested there. */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>
#ifdef __APPLE__
#include <malloc/malloc.h>
#define malloc_usable_size malloc_size
#else
#include <malloc.h>
#endif

#include "descriptors.h"
#include "os.h"

int64_t os_page_size(void) { return max64(getpagesize(), 16 * KIB); }
int os_frame_file(void) { return descriptor_of_temporary_file(); }

/* On a full disk, a store into a hole of the file would look like the program's own crash. */
Backing os_back_frame(void *frame, int64_t size, int descriptor, int64_t offset) {
    static uint8_t zeros[HUGE_CHUNK];
    (void)frame;
    errno = descriptor_write(descriptor, zeros, size, offset);
    return errno ? BACKING_REFUSED : BACKING_SMALL_PAGES;
}

void os_release_file_range(int descriptor, int64_t offset, int64_t size) {
#ifdef __APPLE__
    fcntl(descriptor, F_PUNCHHOLE, &(fpunchhole_t){.fp_offset = offset, .fp_length = size});
#else
    fallocate(descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, size);
#endif
}

static void *inaccessible(void *address, int64_t size) {
    int flags = MAP_PRIVATE | MAP_ANON | MAP_NORESERVE | (address ? MAP_FIXED : 0);
    void *reserved = mmap(address, (size_t)size, PROT_NONE, flags, -1, 0);
    return reserved == MAP_FAILED ? NULL : reserved;
}

#ifdef __APPLE__
void *os_reserve(void *address, int64_t size) { return inaccessible(address, size); }
#else
/* Inaccessible pages raise SIGBUS on macOS. Here, those past the end of a file do. With the
 * address as the offset, neighbours merge into one mapping. */
void *os_reserve(void *address, int64_t size) {
    static int empty_file = -1;
    if (empty_file < 0 && (empty_file = descriptor_of_temporary_file()) < 0) return NULL;
    void *start = address ? address : inaccessible(NULL, size);
    if (!start) return NULL;
    if (!os_map_frame(start, size, true, empty_file, (int64_t)(uintptr_t)start)) {
        if (!address) munmap(start, (size_t)size);
        return NULL;
    }
    keep_out_of_dumps(start, size);
    return start;
}
#endif

bool os_map_frame(void *address, int64_t size, bool writable, int descriptor, int64_t offset) {
    int protection = PROT_READ | (writable ? PROT_WRITE : 0), flags = MAP_SHARED | MAP_FIXED;
    return mmap(address, (size_t)size, protection, flags, descriptor, offset) != MAP_FAILED;
}

bool os_move_pages(void *from, void *to, int64_t size) {
    (void)from, (void)to, (void)size;
    return false;
}

bool os_counts_aliases(void) { return false; }
int64_t os_private_bytes(void) { return 0; }

/* So a write takes two faults: the second shows that reading was not enough. */
Access os_fault_access(const void *context) {
    (void)context;
    return ACCESS_UNKNOWN;
}

size_t os_allocation_size(void *pointer) { return malloc_usable_size(pointer); }
