/* QEMU 7 keeps 6 MiB of records for each GiB that was ever mapped, and never reuses an address
 * that it chose, so one test would take 11 GiB. Given an address in use, it lets the host choose.
 */
#include <sys/mman.h>

#include "core.h"

void *__real_mmap(void *address, size_t size, int protection, int flags, int file, off_t offset);

void *__wrap_mmap(void *address, size_t size, int protection, int flags, int file, off_t offset) {
    static char in_use;
    if (!address && size >= GIB) address = &in_use;
    return __real_mmap(address, size, protection, flags, file, offset);
}
