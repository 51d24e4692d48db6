/* What the scenarios ask of memory. Each scenario holds with the core and without it. */
#include <setjmp.h>

#define PAGE ((size_t)getpagesize())
#define READ_WRITE (PROT_READ | PROT_WRITE)
#define PRIVATE (MAP_PRIVATE | MAP_ANONYMOUS)
/* For a call that must fail, and for this reason unless another was injected. */
#define REFUSES(call, error) (CHECK((intptr_t)(call) == -1), TRY(errno == (error)))

static sigjmp_buf recovery;

static inline void recover(int number) { siglongjmp(recovery, number); }

static inline int faults(volatile char *address, int writes) {
    signal(SIGSEGV, recover);
    int faulted = sigsetjmp(recovery, 1);
    if (!faulted && writes) *address = *address;
    else if (!faulted) (void)*address;
    signal(SIGSEGV, SIG_DFL);
    return faulted;
}

static inline char *mapped(void *address, size_t size, int protection, int flags) {
    char *memory = mmap(address, size, protection, flags, -1, 0);
    TRY(memory != MAP_FAILED);
    return memory;
}

static inline char *allocated(size_t size) {
    char *memory = calloc(size, 1);
    TRY(memory);
    return memory;
}

static inline int all(const char *memory, size_t size, char value) {
    return memory[0] == value && memcmp(memory, memory + 1, size - 1) == 0;
}

static inline void count_up(char *memory, size_t size) {
    for (size_t i = 0; i < size / 8; i++) ((uint64_t *)memory)[i] = i;
}

static inline int counts_up(const char *memory, size_t size, size_t from) {
    for (size_t i = 0; i < size / 8; i++)
        if (((const uint64_t *)memory)[i] != from / 8 + i) return 0;
    return 1;
}
