/* Does the same random things to mocked and to plain memory, and compares them.
 *
 * model SEED OPERATIONS THREADS BUDGET LARGEST_BLOCK */
#include <pthread.h>
#include <sys/mman.h>

#include "driver.h"
#include "values.h"

#define BLOCKS 3
#define MOST_THREADS 64
#define THRESHOLD (16 * KIB)
#define STRIPE 4099 /* so that threads share pages, and stripes straddle chunks */

typedef struct {
    uint8_t *paged, *plain;
    int64_t size;
    int64_t cursor;
} Block;

typedef struct {
    Source source;
    int64_t index, operations;
    Block blocks[BLOCKS];
    int64_t stripe;
    bool is_child;
} Thread;

static int64_t thread_count, largest, rarity;
static Block shared;
static _Atomic int64_t spilling; /* rare operations that left something on disk */
static _Atomic int64_t forks;

/* A sanitizer's allocator may be left locked in the child of a fork. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
static pthread_mutex_t allocating = PTHREAD_MUTEX_INITIALIZER;
#define ALONE(step) (pthread_mutex_lock(&allocating), step, pthread_mutex_unlock(&allocating))
#else
#define ALONE(step) (step)
#endif

static uint8_t *plain_memory(void) {
    void *memory =
        mmap(NULL, (size_t)largest, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    TRY(memory != MAP_FAILED && !lt_stretch(memory, 1, &(Stretch){0}));
    return memory;
}

static void compare(const Block *block, int64_t at, int64_t size) {
    CHECK(memcmp(block->paged + at, block->plain + at, (size_t)size) == 0);
}

static int64_t some_size(Source *source) {
    return below(source, 8) ? 1 + below(source, largest) : length_up_to(source, largest);
}

static void renew(Source *source, Block *block) {
    bool zeroed = below(source, 2);
    block->size = some_size(source);
    ALONE(free(block->paged));
    size_t size = (size_t)block->size;
    ALONE(block->paged = zeroed             ? calloc(size, 1)
                         : below(source, 4) ? malloc(size)
                                            : realloc(NULL, size));
    TRY(block->paged);
    CHECK(lt_stretch(block->paged, 1, &(Stretch){0}) == (block->size >= THRESHOLD));
    memset(block->plain, zeroed ? 0 : POISON, size);
}

static void resize(Source *source, Block *block) {
    int64_t size = some_size(source), kept = min64(size, block->size);
    ALONE(block->paged = realloc(block->paged, (size_t)size));
    TRY(block->paged);
    block->size = size;
    /* What a block gains is undefined, but stays what it first reads as. */
    memcpy(block->plain + kept, block->paged + kept, (size_t)(size - kept));
    compare(block, max64(0, kept - 64), min64(kept, 64));
}

/* Mostly near the last access, or paging would be all that is tested. Often across an edge. */
static int64_t some_place(Source *source, Block *block, int64_t size) {
    int64_t at = block->cursor + below(source, 8 * KIB) - 4 * KIB;
    int64_t chunk = below(source, 2) ? SMALL_CHUNK : HUGE_CHUNK;
    if (below(source, 32) == 0) {
        at = below(source, block->size);
        if (below(source, 2)) at -= at % chunk + below(source, size);
    }
    return block->cursor = max64(0, min64(at, block->size - size));
}

static void write_range(Source *source, Block *block, int64_t most) {
    int64_t size = length_up_to(source, min64(most, block->size));
    int64_t at = some_place(source, block, size);
    fill(source, block->plain + at, size, at);
    memcpy(block->paged + at, block->plain + at, (size_t)size);
}

static void read_range(Source *source, Block *block, int64_t most) {
    int64_t size = length_up_to(source, min64(most, block->size));
    compare(block, some_place(source, block, size), size);
}

/* One instruction that reads and writes, at any alignment. */
static void update_word(Source *source, Block *block) {
    typedef uint64_t Loose __attribute__((aligned(1), may_alias));
    if (block->size < 8) return;
    int64_t at = some_place(source, block, 8);
    uint64_t gain = noise(source);
    CHECK((*(Loose *)(block->paged + at) += gain) == (*(Loose *)(block->plain + at) += gain));
}

static void copy_range(Source *source, Block *to, Block *from, int64_t most) {
    int64_t size = length_up_to(source, min64(most, min64(to->size, from->size)));
    int64_t at = some_place(source, to, size), start = some_place(source, from, size);
    memmove(to->paged + at, from->paged + start, (size_t)size);
    memmove(to->plain + at, from->plain + start, (size_t)size);
}

/* A pass from one end to the other, which the pager serves from a single frame. */
static void stream(Source *source, Block *block) {
    bool writes = below(source, 3), ascends = below(source, 2);
    if (writes) fill(source, block->plain, block->size, 0);
    for (int64_t done = 0, part; done < block->size; done += part) {
        part = min64(block->size - done, 2 * KIB);
        int64_t at = ascends ? done : block->size - done - part;
        if (writes) memcpy(block->paged + at, block->plain + at, (size_t)part);
        else compare(block, at, part);
    }
}

static void use_stripe(Thread *thread) {
    Source *source = &thread->source;
    int64_t rounds = largest / STRIPE / thread_count;
    if (below(source, 16) == 0) thread->stripe = below(source, rounds);
    int64_t at = (thread->stripe * thread_count + thread->index) * STRIPE;
    int64_t size = length_up_to(source, STRIPE), start = at + below(source, STRIPE - size + 1);
    fill(source, shared.plain + start, size, start - at);
    memcpy(shared.paged + start, shared.plain + start, (size_t)size);
    compare(&shared, at, STRIPE);
}

static void compare_blocks(Thread *thread) {
    for (Block *each = thread->blocks; each < thread->blocks + BLOCKS; each++)
        compare(each, 0, each->size);
}

static void operate(Thread *thread);

/* Both go on at once, and neither may see the other's writes. */
static void split(Thread *thread) {
    pid_t child;
    ALONE(child = fork());
    TRY(child >= 0);
    if (child == 0) noise(&thread->source);
    thread->is_child = true;
    for (int i = 0; i < min64(50, thread->operations); i++) operate(thread);
    compare_blocks(thread);
    if (child == 0) _exit(0);
    thread->is_child = false;
    await(child);
    forks++;
}

/* Only the pager's own lock orders its counters. */
__attribute__((no_sanitize("thread"), noinline)) static bool has_spilled(void) {
    return lt_status()->spilled_bytes > 0;
}

static void operate_rarely(Thread *thread, Block *block, Block *other) {
    Source *source = &thread->source;
    int64_t at = below(source, block->size), choice = below(source, 24);
    if (choice < 3) renew(source, block);
    else if (choice < 6) resize(source, block);
    else if (choice < 9) stream(source, block);
    else if (choice < 13) write_range(source, block, largest);
    else if (choice < 15) read_range(source, block, largest);
    else if (choice < 17) copy_range(source, block, other, largest);
    else if (choice < 20) check_stretch(block->paged + at, block->plain + at, block->size - at);
    else if (choice < 22)
        check_stored(block->paged + at, block->plain + at, length_up_to(source, block->size - at));
    else if (choice < 23) lt_trim();
    else if (!thread->is_child) split(thread);
    spilling += has_spilled();
}

static void operate(Thread *thread) {
    Source *source = &thread->source;
    Block *block = &thread->blocks[below(source, BLOCKS)];
    Block *other = &thread->blocks[below(source, BLOCKS)];
    int64_t choice = below(source, 10);
    if (below(source, rarity) == 0) operate_rarely(thread, block, other);
    else if (choice < 3) write_range(source, block, 16 * KIB);
    else if (choice < 6) read_range(source, block, 16 * KIB);
    else if (choice < 8) update_word(source, block);
    else if (choice < 9) copy_range(source, block, other, 16 * KIB);
    else use_stripe(thread);
}

static void *work(void *argument) {
    Thread *thread = argument;
    for (Block *each = thread->blocks; each < thread->blocks + BLOCKS; each++) {
        each->plain = plain_memory();
        renew(&thread->source, each);
    }
    for (int64_t i = 0; i < thread->operations; i++) operate(thread);
    compare_blocks(thread);
    return NULL;
}

int main(int count, char **arguments) {
    static Thread threads[MOST_THREADS];
    pthread_t running[MOST_THREADS];
    CHECK(count == 6);
    int64_t seed = atoll(arguments[1]), operations = atoll(arguments[2]);
    thread_count = atoll(arguments[3]), largest = atoll(arguments[5]);
    rarity = min64(200, operations / 40 + 1); /* a short run does each thing too */
    start_core(atoll(arguments[4]), THRESHOLD);
    lt_status()->rows = 2 + seed % 7, lt_status()->row_period = 1 + seed % 2; /* mostly untrue */
    shared = (Block){calloc((size_t)largest, 1), plain_memory(), largest, 0};
    TRY(shared.paged);
    for (int64_t i = 0; i < thread_count; i++) {
        uint64_t state = noise(&(Source){.state = (uint64_t)(seed * MOST_THREADS + i)});
        threads[i] = (Thread){{.state = state}, i, .operations = operations / thread_count};
        TRY((errno = pthread_create(&running[i], NULL, work, &threads[i])) == 0);
    }
    for (int64_t i = 0; i < thread_count; i++) pthread_join(running[i], NULL);
    compare(&shared, 0, largest);

    const Status *counters = lt_status();
    free(shared.paged);
    for (int64_t i = 0; i < thread_count * BLOCKS; i++)
        free(threads[i / BLOCKS].blocks[i % BLOCKS].paged);
    lt_trim();
    CHECK(!counters->mocked_bytes && !counters->stored_bytes && !counters->spilled_bytes);
    CHECK(!counters->frame_bytes && !counters->mapped_bytes && !counters->touched_bytes);
    printf("%lld faults, %lld spilling, %lld forks\n", (long long)counters->faults,
           (long long)spilling, (long long)forks);
    return 0;
}
