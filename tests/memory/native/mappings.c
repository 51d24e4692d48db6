/* Uses mmap and its kin as allocators do. */
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>

#include "driver.h"
#include "probes.h"

#define SIZE (96 * MIB)
#define USED (7 * MIB) /* of it, which keeps a sweep of every call short */

static char *remapped(void *old, size_t old_size, size_t size, int flags, void *target) {
    char *memory = mremap(old, old_size, size, flags, target);
    TRY(memory != MAP_FAILED);
    return memory;
}

static void trim(void) {
    char *memory = mapped(NULL, SIZE, READ_WRITE, PRIVATE);
    CHECK(all(memory, USED, 0));
    count_up(memory, USED);
    TRY(munmap(memory, 3 * PAGE) == 0 && munmap(memory + SIZE - PAGE, PAGE) == 0);
    CHECK(counts_up(memory + 3 * PAGE, USED - 3 * PAGE, 3 * PAGE));
    CHECK(faults(memory + 3 * PAGE - 1, 0) && faults(memory + SIZE - PAGE, 0));
    REFUSES(mprotect(memory, PAGE, PROT_READ), ENOMEM);
    REFUSES(munmap(memory + 1, PAGE), EINVAL);
    REFUSES(munmap(memory + 3 * PAGE, 0), EINVAL);
    REFUSES(mremap(memory, PAGE, 2 * PAGE, MREMAP_MAYMOVE), EFAULT);
    CHECK(mapped(memory, PAGE, READ_WRITE, PRIVATE | MAP_FIXED_NOREPLACE) == memory);
    REFUSES(mmap(memory, PAGE, READ_WRITE, PRIVATE | MAP_FIXED_NOREPLACE, -1, 0), EEXIST);
    REFUSES(mmap(memory + PAGE, USED, READ_WRITE, PRIVATE | MAP_FIXED_NOREPLACE, -1, 0), EEXIST);
    CHECK(all(memory, PAGE, 0));
    TRY(munmap(memory, PAGE) == 0 && munmap(memory + 3 * PAGE, SIZE - 4 * PAGE) == 0);
    CHECK(faults(memory + 3 * PAGE, 0));
    REFUSES(mmap(NULL, (size_t)1 << 60, READ_WRITE, PRIVATE, -1, 0), ENOMEM);
}

static void commit(void) {
    char *memory = mapped(NULL, 4096 * MIB, PROT_NONE, PRIVATE | MAP_NORESERVE);
    CHECK(faults(memory, 0));
    TRY(mprotect(memory, PAGE, READ_WRITE) == 0);
    CHECK(getcwd(memory, PAGE) && memory[0] == '/' && faults(memory + PAGE, 0));
    char *heap = memory + 2 * PAGE;
    TRY(mprotect(heap, SIZE, READ_WRITE) == 0 && mprotect(heap, SIZE, READ_WRITE) == 0);
    count_up(heap, USED);
    TRY(mprotect(heap + PAGE, PAGE, PROT_READ) == 0);
    CHECK(!faults(heap, 1) && faults(heap + PAGE, 1) && !faults(heap + PAGE, 0));
    TRY(mprotect(heap + 5 * PAGE, PAGE, PROT_NONE) == 0);
    TRY(mprotect(heap + 5 * PAGE, PAGE, PROT_NONE) == 0);
    CHECK(faults(heap + 5 * PAGE, 0));
    TRY(mprotect(heap + 5 * PAGE, PAGE, READ_WRITE) == 0);
    TRY(mprotect(heap + 5 * PAGE, 2 * PAGE, READ_WRITE | PROT_EXEC) == 0);
    TRY(mlock(heap, PAGE) == 0 && mlock(&recovery, 1) == 0);
    CHECK(counts_up(heap, USED, 0));
    mapped(heap, SIZE, PROT_NONE, PRIVATE | MAP_FIXED);
    CHECK(faults(heap + 5 * PAGE, 0));
    mapped(heap, SIZE, READ_WRITE, PRIVATE | MAP_FIXED);
    CHECK(all(heap, USED, 0) && memory[0] == '/');
    char *elsewhere = mapped(heap, PAGE, READ_WRITE, PRIVATE); /* only a hint */
    CHECK(elsewhere != heap);
    TRY(mprotect(elsewhere, PAGE, PROT_READ) == 0 && madvise(elsewhere, PAGE, MADV_NORMAL) == 0);
    TRY(munmap(memory, 4096 * MIB) == 0);
}

static void purge(void) {
    char *memory = mapped(NULL, SIZE, READ_WRITE, PRIVATE);
    count_up(memory, USED);
    TRY(madvise(memory + PAGE, 5 * MIB, MADV_DONTNEED) == 0);
    CHECK(all(memory + PAGE, 5 * MIB, 0));
    TRY(madvise(memory, SIZE, MADV_WILLNEED) == 0 && madvise(memory + USED, MIB, MADV_FREE) == 0);
    REFUSES(madvise(memory, SIZE, 9999), EINVAL);
    REFUSES(madvise(memory, SIZE, MADV_REMOVE), EINVAL);
    size_t rest = PAGE + 5 * MIB;
    CHECK(counts_up(memory, PAGE, 0) && counts_up(memory + rest, USED - rest, rest));
    mapped(memory, PAGE, READ_WRITE, PRIVATE | MAP_FIXED)[0] = 1;
    REFUSES(madvise(memory, PAGE, 9999), EINVAL);
    TRY(madvise(memory, SIZE, MADV_DONTNEED) == 0);
    CHECK(all(memory, USED, 0));

    void *block; /* an allocator may purge what it got from another */
    TRY(posix_memalign(&block, 2 * MIB, USED) == 0);
    count_up(block, USED);
    TRY(madvise(block, 4 * MIB, MADV_DONTNEED) == 0 && mprotect(block, PAGE, READ_WRITE) == 0);
    TRY(mprotect(block, PAGE, PROT_READ) == 0 && mprotect(block, PAGE, READ_WRITE) == 0);
    TRY(block = realloc(block, 2 * USED));
    CHECK(all(block, 4 * MIB, 0) && counts_up((char *)block + 4 * MIB, USED - 4 * MIB, 4 * MIB));
    free(block);
}

static void remap(void) {
    char *memory = remapped(mapped(NULL, PAGE, READ_WRITE, PRIVATE), PAGE, MIB, MREMAP_MAYMOVE, 0);
    count_up(memory, MIB);
    memory = remapped(memory, MIB, SIZE, MREMAP_MAYMOVE, NULL);
    CHECK(counts_up(memory, MIB, 0) && all(memory + MIB, USED, 0));
    count_up(memory, USED);
    size_t kept = 5 * MIB + PAGE;
    TRY(munmap(memory, PAGE) == 0);
    CHECK(remapped(memory + PAGE, SIZE - PAGE, kept, 0, NULL) == memory + PAGE);
    CHECK(remapped(memory + PAGE, kept, kept, 0, NULL) == memory + PAGE);
    REFUSES(mremap(memory + PAGE, PAGE, 2 * PAGE, 0), ENOMEM);
    REFUSES(mremap(memory + PAGE, PAGE, 0, 0), EINVAL);
    REFUSES(mremap(memory + PAGE, PAGE, PAGE, MREMAP_FIXED, memory), EINVAL);
    REFUSES(mremap(memory + PAGE, kept + PAGE, SIZE, MREMAP_MAYMOVE), EFAULT);
    memory = remapped(memory + PAGE, kept, SIZE, MREMAP_MAYMOVE, NULL);
    CHECK(counts_up(memory, kept, PAGE) && all(memory + kept, USED, 0));
    memory = remapped(memory, SIZE, 2 * SIZE, MREMAP_MAYMOVE, NULL);
    char *target = mapped(NULL, SIZE, PROT_NONE, PRIVATE) + PAGE;
    TRY(mprotect(memory, kept, PROT_READ) == 0);
    CHECK(remapped(memory, kept, kept, MREMAP_MAYMOVE | MREMAP_FIXED, target) == target);
    CHECK(counts_up(target, kept, PAGE) && faults(memory, 0) && faults(target, 1));
}

static void moves(void) {
    char *memory = mapped(NULL, SIZE, READ_WRITE, PRIVATE),
         *page = mapped(NULL, PAGE, READ_WRITE, PRIVATE);
    count_up(memory, MIB);
    char *copy = remapped(memory, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, NULL);
    CHECK(counts_up(copy, MIB, 0) && all(memory, MIB, 0));
    TRY(mprotect(copy, SIZE, PROT_NONE) == 0);
    copy = remapped(copy, SIZE, 2 * SIZE, MREMAP_MAYMOVE, NULL);
    CHECK(faults(copy, 0));
    TRY(mprotect(copy, SIZE, PROT_READ) == 0);
    CHECK(counts_up(copy, MIB, 0));

    /* A page of the system's own goes in, and out again. */
    memset(page, 5, PAGE);
    memset(memory, 9, 3 * PAGE);
    REFUSES(mremap(memory + PAGE + 1, PAGE, SIZE, MREMAP_MAYMOVE), EINVAL);
    page = remapped(page, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, memory + PAGE);
    CHECK(all(memory, PAGE, 9) && all(memory + PAGE, PAGE, 5) && all(memory + 2 * PAGE, PAGE, 9));
    page = remapped(page, PAGE, 2 * PAGE, MREMAP_MAYMOVE, NULL);
    CHECK(all(page, PAGE, 5) && faults(memory + PAGE, 0));
    char *twin = remapped(page, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, NULL);
    CHECK(all(twin, PAGE, 5) && all(page, PAGE, 0));

    char *shared = mapped(NULL, SIZE, READ_WRITE, MAP_SHARED | MAP_ANONYMOUS);
    shared[0] = 1;
    char *alias = remapped(shared, 0, SIZE, MREMAP_MAYMOVE, NULL);
    shared = remapped(remapped(shared, SIZE, PAGE, MREMAP_MAYMOVE, NULL), PAGE, SIZE,
                      MREMAP_MAYMOVE, NULL);
    shared[1] = 2;
    CHECK(alias[0] == 1 && alias[1] == 2);
}

static void overlay(void) {
    char *memory = mapped(NULL, SIZE, READ_WRITE, PRIVATE), first;
    int file = open(".", O_RDWR | O_TMPFILE, 0600);
    TRY(file >= 0 && ftruncate(file, (off_t)PAGE) == 0);
    TRY(mmap(memory + PAGE, PAGE, READ_WRITE, MAP_SHARED | MAP_FIXED, file, 0) == memory + PAGE);
    memset(memory, 7, USED);
    REFUSES(mmap(memory, PAGE, READ_WRITE, MAP_SHARED | MAP_FIXED, -1, 0), EBADF);
    TRY(pread(file, &first, 1, 0) == 1 && pwrite(file, "\1", 1, 0) == 1);
    CHECK(first == 7 && memory[PAGE] == 1);
    CHECK(all(memory, PAGE, 7) && all(memory + PAGE + 1, USED - PAGE - 1, 7));
    CHECK(all(mapped(NULL, SIZE, PROT_READ | PROT_EXEC, PRIVATE), PAGE, 0));
}

static void forks(void) {
    char *own = mapped(NULL, SIZE, READ_WRITE, PRIVATE);
    char *shared = mapped(NULL, SIZE, READ_WRITE, MAP_SHARED | MAP_ANONYMOUS);
    count_up(own, USED);
    pid_t child = fork();
    if (child == 0) {
        shared[SIZE - 1] = (char)counts_up(own, USED, 0);
        memset(own, 1, USED);
        _exit(0);
    }
    await(child);
    CHECK(shared[SIZE - 1] == 1 && counts_up(own, USED, 0));
}

static void *churn(void *part) {
    for (int round = 0; round < 3; round++) {
        count_up(part, SIZE / 4 - PAGE);
        CHECK(counts_up(part, SIZE / 4 - PAGE, 0));
        TRY(madvise(part, SIZE / 4 - PAGE, MADV_DONTNEED) == 0);
        CHECK(all(part, SIZE / 4 - PAGE, 0));
    }
    return NULL;
}

static void threads(void) {
    char *memory = mapped(NULL, SIZE, READ_WRITE, PRIVATE);
    pthread_t each[4];
    for (size_t i = 0; i < 4; i++)
        pthread_create(&each[i], NULL, churn, memory + i * (SIZE / 4 - PAGE));
    for (size_t i = 0; i < 4; i++) pthread_join(each[i], NULL);
}

int main(int count, char **arguments) {
    start_core(40 * MIB, 4 * MIB);
    SCENARIO(trim);
    SCENARIO(commit);
    SCENARIO(purge);
    SCENARIO(remap);
    SCENARIO(moves);
    SCENARIO(overlay);
    SCENARIO(forks);
    SCENARIO(threads);
    return 2;
}
