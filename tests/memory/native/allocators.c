/* Uses malloc and its kin at the edges of their contracts. */
#include <malloc.h>
#include <sys/mman.h>

#include "driver.h"
#include "probes.h"

#define SIZE (5 * MIB)

static void use(void *block, size_t size, size_t alignment) {
    TRY(block);
    CHECK((uintptr_t)block % alignment == 0 && malloc_usable_size(block) >= size);
    memset((char *)block + size - 8, 3, 8);
    CHECK(all((char *)block + size - 8, 8, 3));
    free(block);
}

static void alignments(void) {
    for (size_t size = 4 * KIB; size <= SIZE; size *= 1024) {
        void *block = NULL;
        TRY(posix_memalign(&block, 4096, size) == 0);
        use(block, size, 4096);
        use(aligned_alloc(4096, size), size, 4096);
        use(aligned_alloc(4, size), size, 4);
        use(memalign(1, size), size, 1);
        use(memalign(64 * KIB, size), size, 64 * KIB);
        use(memalign(64 * MIB, size), size, 64 * MIB);
        use(aligned_alloc(32 * MIB, 32 * MIB), size, 32 * MIB);
        CHECK(posix_memalign(&block, 24, size) != 0 && posix_memalign(&block, 4, size) != 0);
        CHECK(posix_memalign(&block, (size_t)1 << 60, size) != 0);
    }
}

static void absurd(void) {
    volatile size_t most = SIZE_MAX;
    void *untouched = &untouched;
    CHECK(!malloc(most) && errno == ENOMEM);
    CHECK(!calloc(most / 2, 4) && !calloc(most / 4, 1));
    CHECK(posix_memalign(&untouched, 64, most / 4) == ENOMEM && untouched == &untouched);
    CHECK(!memalign(64, most / 4) && errno == ENOMEM);
#ifndef ADDRESSES /* whose own allocator overflows on it */
    CHECK(!memalign(most, SIZE));
#endif
    char *block = allocated(SIZE);
    block[SIZE - 1] = 1;
    CHECK(!realloc(block, most / 4) && block[SIZE - 1] == 1);
    free(block);
}

static void resizes(void) {
    char *block = NULL;
    size_t sizes[] = {64, 128, SIZE, 2 * SIZE, 3 * MIB, SIZE, 64, SIZE}, kept = 0;
    for (int i = 0; i < COUNT(sizes); kept = sizes[i++]) {
        TRY(block = realloc(block, sizes[i]));
        CHECK(counts_up(block, kept < sizes[i] ? kept : sizes[i], 0));
        count_up(block, sizes[i]);
    }
    free(realloc(block, 0));
}

/* The C library allocates these itself, and a program frees them. */
static void inner(void) {
    char *text = allocated(66 * MIB);
    for (size_t length = SIZE; length < 66 * MIB; length *= 13) {
        memset(text, 'x', length);
        char *copy = strdup(text);
        TRY(copy);
        CHECK(all(copy + length - SIZE, SIZE, 'x') && copy[length] == 0);
        free(copy);
    }
    free(text);
}

int main(int count, char **arguments) {
    start_core(40 * MIB, 4 * MIB);
    SCENARIO(alignments);
    SCENARIO(absurd);
    SCENARIO(resizes);
    SCENARIO(inner);
    return 2;
}
