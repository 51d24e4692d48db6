/* Uses memory as allocators do. Each scenario must hold on real memory and on mocked memory. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGE ((size_t)getpagesize())
#define MIB ((size_t)1 << 20)
#define SIZE (96 * MIB)
#define READ_WRITE (PROT_READ | PROT_WRITE)
#define PRIVATE (MAP_PRIVATE | MAP_ANONYMOUS)
#define CHECK(condition)                                                                           \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))

static sigjmp_buf recovery;

static void recover(int number) { siglongjmp(recovery, number); }

static int faults(volatile char *address, int writes) {
    signal(SIGSEGV, recover);
    int faulted = sigsetjmp(recovery, 1);
    if (!faulted && writes) *address = *address;
    else if (!faulted) (void)*address;
    signal(SIGSEGV, SIG_DFL);
    return faulted;
}

static char *mapped(void *address, size_t size, int protection, int flags) {
    char *memory = mmap(address, size, protection, flags, -1, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

static int all(const char *memory, size_t size, char value) {
    return memory[0] == value && memcmp(memory, memory + 1, size - 1) == 0;
}

static void count_up(char *memory, size_t size) {
    for (size_t i = 0; i < size / 8; i++) ((uint64_t *)memory)[i] = i;
}

static int counts_up(const char *memory, size_t size, size_t from) {
    for (size_t i = 0; i < size / 8; i++)
        if (((const uint64_t *)memory)[i] != from / 8 + i) return 0;
    return 1;
}

static void trim(void) {
    char *memory = mapped(NULL, SIZE, READ_WRITE, PRIVATE);
    CHECK(all(memory, SIZE, 0));
    count_up(memory, SIZE);
    CHECK(munmap(memory, 3 * PAGE) == 0 && munmap(memory + SIZE - PAGE, PAGE) == 0);
    CHECK(counts_up(memory + 3 * PAGE, SIZE - 4 * PAGE, 3 * PAGE));
    CHECK(faults(memory + 3 * PAGE - 1, 0) && faults(memory + SIZE - PAGE, 0));
    CHECK(mprotect(memory, PAGE, PROT_READ) == -1 && errno == ENOMEM);
    CHECK(munmap(memory + 1, PAGE) == -1 && errno == EINVAL);
    CHECK(munmap(memory + 3 * PAGE, SIZE - 4 * PAGE) == 0);
    CHECK(msync(memory + 3 * PAGE, PAGE, MS_ASYNC) == -1 && errno == ENOMEM);
}

static void commit(void) {
    char *memory = mapped(NULL, 4096 * MIB, PROT_NONE, PRIVATE | MAP_NORESERVE);
    CHECK(faults(memory, 0) && mprotect(memory, PAGE, READ_WRITE) == 0);
    CHECK(getcwd(memory, PAGE) && memory[0] == '/' && faults(memory + PAGE, 0));
    char *heap = memory + 2 * PAGE;
    CHECK(mprotect(heap, SIZE, READ_WRITE) == 0);
    count_up(heap, SIZE);
    CHECK(mprotect(heap + PAGE, PAGE, PROT_READ) == 0);
    CHECK(!faults(heap, 1) && faults(heap + PAGE, 1) && !faults(heap + PAGE, 0));
    CHECK(mprotect(heap + 5 * PAGE, PAGE, PROT_NONE) == 0 && faults(heap + 5 * PAGE, 0));
    CHECK(mprotect(heap + 5 * PAGE, PAGE, READ_WRITE) == 0 && counts_up(heap, SIZE, 0));
    mapped(heap, SIZE, PROT_NONE, PRIVATE | MAP_FIXED);
    CHECK(faults(heap + 5 * PAGE, 0));
    mapped(heap, SIZE, READ_WRITE, PRIVATE | MAP_FIXED);
    CHECK(all(heap, SIZE, 0) && memory[0] == '/');
}

static void purge(void) {
    char *memory = mapped(NULL, SIZE, READ_WRITE, PRIVATE);
    count_up(memory, SIZE);
    CHECK(madvise(memory + PAGE, 9 * MIB, MADV_DONTNEED) == 0 && all(memory + PAGE, 9 * MIB, 0));
    CHECK(madvise(memory, SIZE, MADV_WILLNEED) == 0 && madvise(memory, SIZE, 9999) == -1);
    size_t rest = PAGE + 9 * MIB;
    CHECK(counts_up(memory, PAGE, 0) && counts_up(memory + rest, SIZE - rest, rest));
}

static void remap(void) {
    char *memory = mapped(NULL, MIB, READ_WRITE, PRIVATE);
    count_up(memory, MIB);
    memory = mremap(memory, MIB, SIZE, MREMAP_MAYMOVE);
    CHECK(counts_up(memory, MIB, 0) && all(memory + MIB, SIZE - MIB, 0));
    count_up(memory, SIZE);
    size_t kept = 9 * MIB + PAGE;
    CHECK(munmap(memory, PAGE) == 0 &&
          mremap(memory + PAGE, SIZE - PAGE, kept, 0) == memory + PAGE);
    memory = mremap(memory + PAGE, kept, SIZE, MREMAP_MAYMOVE);
    CHECK(counts_up(memory, kept, PAGE) && all(memory + kept, SIZE - kept, 0));
    char *target = mapped(NULL, SIZE, PROT_NONE, PRIVATE) + PAGE;
    CHECK(mremap(memory, kept, kept, MREMAP_MAYMOVE | MREMAP_FIXED, target) == target);
    CHECK(counts_up(target, kept, PAGE) && faults(memory, 0));
}

static void overlay(void) {
    char *memory = mapped(NULL, SIZE, READ_WRITE, PRIVATE), first;
    int file = open("overlay", O_RDWR | O_CREAT, 0600);
    CHECK(ftruncate(file, (off_t)PAGE) == 0);
    CHECK(mmap(memory + PAGE, PAGE, READ_WRITE, MAP_SHARED | MAP_FIXED, file, 0) == memory + PAGE);
    memset(memory, 7, SIZE);
    CHECK(pread(file, &first, 1, 0) == 1 && first == 7 && pwrite(file, "\1", 1, 0) == 1);
    CHECK(memory[PAGE] == 1 && all(memory, PAGE, 7) && all(memory + PAGE + 1, SIZE - PAGE - 1, 7));
}

static void forks(void) {
    char *own = mapped(NULL, SIZE, READ_WRITE, PRIVATE);
    char *shared = mapped(NULL, SIZE, READ_WRITE, MAP_SHARED | MAP_ANONYMOUS);
    count_up(own, SIZE);
    if (fork() == 0) {
        shared[SIZE - 1] = (char)counts_up(own, SIZE, 0);
        memset(own, 1, SIZE);
        _exit(0);
    }
    CHECK(wait(NULL) > 0 && shared[SIZE - 1] == 1 && counts_up(own, SIZE, 0));
}

static void *churn(void *part) {
    for (int round = 0; round < 3; round++) {
        count_up(part, SIZE / 4 - PAGE);
        CHECK(counts_up(part, SIZE / 4 - PAGE, 0));
        CHECK(madvise(part, SIZE / 4 - PAGE, MADV_DONTNEED) == 0 && all(part, SIZE / 4 - PAGE, 0));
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

/* Closes every descriptor first, as daemons do. */
static void files(void) {
    char *out = malloc(SIZE), *in = calloc(SIZE, 1);
    for (int descriptor = 3; descriptor < 1024; descriptor++) close(descriptor);
    FILE *file = fopen("data", "w+");
    count_up(out, SIZE);
    CHECK(fwrite_unlocked(out, 8, 2 * MIB, file) == 2 * MIB && fflush(file) == 0);
    struct iovec halves[] = {{in, 8 * MIB - 8}, {in + 8 * MIB - 8, 8 * MIB}};
    CHECK(preadv(fileno(file), halves, 2, 8) == 16 * MIB - 8 && counts_up(in, 16 * MIB - 8, 8));
    CHECK(read(open("data", O_RDONLY), in, SIZE) == 16 * MIB && counts_up(in, 16 * MIB, 0));
    CHECK(counts_up(out, SIZE, 0) && unlink("data") == 0);
}

int main(int count, char **arguments) {
#define SCENARIO(name)                                                                             \
    if (count == 2 && strcmp(arguments[1], #name) == 0) return name(), 0
    SCENARIO(trim);
    SCENARIO(commit);
    SCENARIO(purge);
    SCENARIO(remap);
    SCENARIO(overlay);
    SCENARIO(forks);
    SCENARIO(threads);
    SCENARIO(files);
    return 2;
}
