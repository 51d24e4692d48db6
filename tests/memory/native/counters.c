/* A supervisor takes shared memory that the counters do not cover for an escaped allocation. */
#include <sys/mman.h>
#include <sys/syscall.h>

#include "driver.h"

static uint8_t *paged;
static int64_t counted_at_unmapping = -1;

/* The core's calls come here too. */
int munmap(void *address, size_t size) {
    if ((uintptr_t)paged - (uintptr_t)address < size)
        counted_at_unmapping = lt_status()->mapped_bytes;
    return (int)syscall(SYS_munmap, address, size);
}

int main(void) {
    start_core(40 * MIB, 4 * MIB);
    Form *form = lt_form_of_bytes((uint8_t[]){1}, 1);
    TRY(paged = lt_allocate(GIB, form));
    for (int64_t i = 0; i < 3; i++) ((volatile uint8_t *)paged)[i * 100 * MIB]++;
    CHECK(lt_status()->mapped_bytes == 3 * HUGE_CHUNK);
    lt_free(paged);
    CHECK(counted_at_unmapping == 3 * HUGE_CHUNK);
    CHECK(lt_status()->mapped_bytes == 0);
    return 0;
}
