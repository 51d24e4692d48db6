/* Access patterns that the pager treats in ways of their own, and what it tells Python of them. */
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>

#include "driver.h"
#include "form.h"
#include "probes.h"
#include "values.h"

#define SIZE (48 * MIB)

typedef struct {
    int64_t base, size, written, filler, overrun;
} RegionInfo;

Form *lt_form_of_pieces(const Piece *pieces, int64_t count, int64_t period);
bool lt_describe(const void *address, RegionInfo *info);
int lt_share_status(int descriptor);

static _Alignas(8) uint8_t plain[SIZE];

/* Rows of 1000 bytes that count to seven, and 4000 that are all nines. */
static uint8_t *rows(void) {
    Piece pieces[] = {{0, {lt_form_of_bytes((const uint8_t *)"\0\1\2\3\4\5\6", 7), 0}},
                      {1000, {lt_form_of_bytes((const uint8_t *)"\11", 1), 0}}};
    for (int64_t at = 0; at < SIZE; at++) plain[at] = at % 5000 < 1000 ? at % 5000 % 7 : 9;
    uint8_t *paged = lt_allocate(SIZE, lt_form_of_pieces(pieces, 2, 5000));
    TRY(paged);
    return paged;
}

static void check_all(const uint8_t *paged) {
    for (int64_t at = 0; at < SIZE;) at += check_stretch(paged + at, plain + at, SIZE - at);
    CHECK(memcmp(paged, plain, SIZE) == 0);
}

static void streams(void) {
    for (int64_t ascends = 0; ascends < 2; ascends++) {
        uint8_t *in = rows(), *out = (uint8_t *)allocated(SIZE);
        plain[SIZE / 2 + MIB] = in[SIZE / 2 + MIB] = 77; /* spoils one guess halfway */
        for (int64_t done = 0; done < SIZE; done += KIB) {
            int64_t at = ascends ? done : SIZE - KIB - done;
            memcpy(out + at, in + at, KIB);
        }
        check_all(out);
        for (int64_t done = 0; done < SIZE; done += WORD) {
            int64_t at = ascends ? done : SIZE - WORD - done;
            *(Word *)(in + at) = *(Word *)(plain + at) = (uint64_t)at;
        }
        check_all(in);
    }
}

/* Most chunks are as the pager guesses but for one bit, which is often near a block's edge. */
static void near_misses(void) {
    static const int64_t periods[] = {1,        29,        127,       4095,         5000,
                                      29 * KIB, 128 * KIB, 129 * KIB, 300 * KIB + 8};
    Source source = {.state = 1};
    for (int round = 0; round < 2 * COUNT(periods); round++) {
        fill_with_noise(&source, plain, periods[round / 2]);
        repeat_from(plain, periods[round / 2], SIZE);
        for (int64_t chunk = HUGE_CHUNK; chunk < SIZE - HUGE_CHUNK; chunk += HUGE_CHUNK) {
            if (below(&source, 4) == 0) continue;
            int64_t edge = below(&source, 8) * 256 * KIB, away = length_up_to(&source, 256 * KIB);
            plain[chunk + (below(&source, 2) ? edge + away - 1 : edge + 256 * KIB - away)] ^= 4;
        }
        uint8_t *out = malloc(SIZE);
        TRY(out);
        for (int64_t done = 0; done < SIZE; done += 2 * KIB) {
            int64_t at = round % 2 ? done : SIZE - 2 * KIB - done;
            CHECK(all((char *)out + at, 2 * KIB, POISON));
            memcpy(out + at, plain + at, 2 * KIB);
        }
        check_all(out);
        free(out);
    }
}

#define CROWD 3
#define SHARE (SIZE / CROWD)

typedef struct {
    pthread_t thread;
    uint8_t *in, *out;
    _Atomic int64_t done;
    int64_t meddled;
} Copy;

static void *copy_share(void *argument) {
    Copy *copy = argument;
    for (int64_t at = 0; at < SHARE; at += 2 * KIB) {
        memcpy(copy->out + at, copy->in + at, 2 * KIB);
        atomic_store_explicit(&copy->done, at + 2 * KIB, memory_order_release);
    }
    return NULL;
}

/* A stream is mostly at the edge of a chunk, moving its frame. This uses both sides of that edge.
 */
static void meddle(Copy *copy, const uint8_t *right) {
    int64_t at;
    while (!(at = copy->done)) sched_yield();
    CHECK(at == SHARE || copy->in[at] == right[at]);
    copy->meddled = at - 1;
    CHECK(copy->out[at - 1]++ == right[at - 1]);
}

static void crowd(void) {
    uint8_t *in = rows();
    Source source = {.state = 1};
    for (int round = 0; round < 20; round++) {
        uint8_t *out = (uint8_t *)allocated(SIZE);
        Copy copies[CROWD];
        for (int i = 0; i < CROWD; i++) {
            copies[i] = (Copy){.in = in + i * SHARE, .out = out + i * SHARE};
            TRY((errno = pthread_create(&copies[i].thread, NULL, copy_share, &copies[i])) == 0);
        }
        for (int64_t far = below(&source, SHARE); copies[0].done < far;) usleep(100);
        if (round % 4 == 0) lt_trim();
        for (int i = 0; i < CROWD; i++) meddle(&copies[i], plain + i * SHARE);
        for (int i = 0; i < CROWD; i++) {
            pthread_join(copies[i].thread, NULL);
            copies[i].out[copies[i].meddled]--;
        }
        CHECK(memcmp(out, plain, SIZE) == 0);
        free(out);
    }
}

static _Atomic int64_t arrivals;

/* Streams from one side into the middle one of each three chunks, just as the other side does. */
static void *run_into_middle(void *outer_byte) {
    volatile uint8_t *byte = outer_byte;
    int64_t inward = (uintptr_t)byte % 2 ? 1 : -1;
    for (int64_t turn = 1; turn <= SIZE / HUGE_CHUNK / 3; turn++, byte += 3 * HUGE_CHUNK) {
        byte[0] = 1;
        for (arrivals++; arrivals < 2 * turn;) sched_yield();
        byte[inward] = 2;
    }
    return NULL;
}

static void collisions(void) {
    for (int round = 0; round < 10; round++) {
        uint8_t *paged = (uint8_t *)allocated(SIZE);
        pthread_t other;
        arrivals = 0;
        TRY((errno = pthread_create(&other, NULL, run_into_middle, paged + HUGE_CHUNK - 1)) == 0);
        run_into_middle(paged + 2 * HUGE_CHUNK);
        pthread_join(other, NULL);
        for (uint8_t *middle = paged + HUGE_CHUNK; middle < paged + SIZE; middle += 3 * HUGE_CHUNK)
            CHECK(!memcmp(middle - 1, "\1\2", 2) && !memcmp(middle + HUGE_CHUNK - 1, "\2\1", 2));
        free(paged);
    }
}

static atomic_bool is_over;

static void *skim(void *paged) {
    for (int64_t at = 0; !is_over; at = (at + HUGE_CHUNK) % (64 * GIB)) {
        (void)((volatile uint8_t *)paged)[at];
        usleep(1000);
    }
    return NULL;
}

static int64_t nanoseconds(clockid_t clock) {
    struct timespec now;
    TRY(clock_gettime(clock, &now) == 0);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

/* A kernel's time limit leaves paging out, so a slow move must count though quick ones overtake
 * it, and none may count twice. */
static void paging_time(void) {
    pthread_t reader;
    Source source = {.state = 1};
    uint8_t *out = (uint8_t *)allocated(GIB);
    int64_t started = nanoseconds(CLOCK_MONOTONIC), before = lt_status()->paging_ns, in_faults = 0;
    TRY((errno = pthread_create(&reader, NULL, skim, allocated(64 * GIB))) == 0);
    for (uint8_t *chunk = out; chunk < out + 100 * HUGE_CHUNK; chunk += HUGE_CHUNK) {
        in_faults -= nanoseconds(CLOCK_THREAD_CPUTIME_ID);
        *(volatile uint8_t *)chunk = 1;
        in_faults += nanoseconds(CLOCK_THREAD_CPUTIME_ID);
        for (int64_t at = 0; at < HUGE_CHUNK; at += 256 * KIB)
            fill_with_noise(&source, chunk + at, 4 * KIB);
    }
    is_over = true;
    pthread_join(reader, NULL);
    int64_t counted = lt_status()->paging_ns - before;
    CHECK(counted >= in_faults * 9 / 10 && counted <= nanoseconds(CLOCK_MONOTONIC) - started);
}

/* Writes far apart make the chunks small, and leave some of them as they began. */
static void strides(void) {
    uint8_t *wide = (uint8_t *)allocated(GIB);
    int64_t stride = HUGE_CHUNK / 4 + SMALL_CHUNK / 2;
    for (int64_t at = 0; at < GIB; at += stride) wide[at] = 1;
    for (int64_t at = 0, part; at < GIB; at += part) {
        Stretch claim;
        CHECK(lt_stretch(wide + at, GIB - at, &claim) && !claim.ramps);
        part = claim.size;
        CHECK(claim.period >= part || claim.period % stride == 0 || floor_mod(-at, stride) >= part);
    }
}

/* A pass that would take every small chunk goes back to huge ones. */
static void short_strides(void) {
    volatile uint8_t *wide = (uint8_t *)allocated(4 * GIB);
    int64_t before = lt_status()->faults;
    for (int64_t at = 0; at < 4 * GIB; at += SMALL_CHUNK) wide[at] = 1;
    CHECK(lt_status()->faults - before < 4 * GIB / HUGE_CHUNK * 3);
}

/* As many as nearly fill the budget, each of which crosses into its next chunk at its own time. */
static void many_streams(void) {
    const int64_t count = 28 * MIB / SMALL_CHUNK, width = 24 * SMALL_CHUNK + 1000 * WORD;
    volatile Word *paged = (Word *)allocated(count * width);
    int64_t before = lt_status()->faults;
    for (int64_t column = 0; column < width; column += 8 * WORD)
        for (int64_t row = 0; row < count; row++) paged[(row * width + column) / WORD] = 7;
    CHECK(lt_status()->faults - before < count * width / SMALL_CHUNK * 3 / 2);
    for (int64_t at = 0; at < count * width; at += 8 * WORD) CHECK(paged[at / WORD] == 7);
}

static void jump_for_ever(void) {
    volatile char *paged = allocated(GIB), *idle = allocated(SIZE);
    idle[0] = 1;
    for (Source source = {.state = 1};;) paged[below(&source, GIB / SMALL_CHUNK) * SMALL_CHUNK] = 1;
}

static void walk_down_columns(void) {
    const int64_t side = 1 << 17;
    volatile char *paged = allocated(side * side);
    for (int64_t column = 0; column < side; column++)
        for (int64_t row = 0; row < side; row++) paged[row * side + column] = 1;
}

/* With nothing to gain from either size of chunk, a worker soon ends with its reason. */
static void check_is_stopped(void (*work)(void)) {
    int file = open(".", O_RDWR | O_TMPFILE, 0600), ending;
    TRY(file >= 0 && ftruncate(file, sizeof(Status)) == 0);
    if (fork() == 0) alarm(120), TRY(lt_share_status(file) == 0), work(), _exit(0);
    Status last;
    CHECK(wait(&ending) > 0 && WIFEXITED(ending));
    CHECK(read(file, &last, sizeof last) == sizeof last && last.stop_reason == STOP_THRASHING);
    CHECK(last.faults < 1 << 20);
}

static void jumps(void) { check_is_stopped(jump_for_ever); }
static void columns(void) { check_is_stopped(walk_down_columns); }

/* What is not stored must not be answered for. */
static void questions(void) {
    uint8_t *paged = rows(), item;
    CHECK(lt_read(paged + 1, 1, 0, 1, &item) && item == 1);
    CHECK(!lt_read(paged - 1, 1, 0, 1, &item) && !lt_read(paged, 1, SIZE, 2, &item));
    CHECK(!lt_read(paged, 1, 0, 1, paged + 1));
    CHECK(lt_gather(paged, 3, &(int64_t){2}, 1, 1, &item) && item == paged[2]);
    CHECK(!lt_gather(paged, SIZE + 1, &(int64_t){SIZE}, 1, 1, &item));
    CHECK(!lt_gather(paged, 1, (int64_t *)paged, 1, 1, &item));
    CHECK(!lt_gather(paged, 1, &(int64_t){0}, 1, 1, paged));
    Form *letters = lt_form_of_bytes((const uint8_t *)"ab", 2);
    CHECK(!lt_allocate((int64_t)1 << 60, letters));

    RegionInfo info;
    uint8_t *odd = lt_allocate(SIZE - 5, letters);
    CHECK((odd - paged) % (256 * MIB) != 0); /* or the two would compete for lines of cache */
    CHECK(lt_describe(odd, &info) && info.filler == -1 && !info.written && !info.overrun);
    odd[SIZE - 3] = 0;
    CHECK(lt_describe(odd, &info) && info.written && info.overrun == 3);
#ifndef PORTABLE
    char *mapping = mapped(NULL, 2 * SIZE, READ_WRITE, PRIVATE);
    CHECK(lt_stretch(mapping, SIZE, &(Stretch){0}));
    TRY(mprotect(mapping + PAGE, PAGE, READ_WRITE | PROT_EXEC) == 0); /* which makes it real */
    Stretch claim;
    CHECK(!lt_stretch(mapping, SIZE, &claim) || !lt_stretch(mapping + claim.size, 1, &claim));

    /* Nothing may spread from a region into its guard, or promise what paging cannot keep. */
    char *last = mapping + 2 * SIZE - PAGE;
    REFUSES(mprotect(last, 2 * PAGE, PROT_READ), ENOMEM);
    REFUSES(mmap(last, 2 * PAGE, READ_WRITE, PRIVATE | MAP_FIXED, -1, 0), ENOMEM);
    REFUSES(madvise(last, PAGE, MADV_WIPEONFORK), EINVAL);
    TRY(madvise(last + PAGE, PAGE, MADV_NORMAL) == 0);
    last[0] = 1;
    TRY(madvise(last, PAGE, 24 /* MADV_DONTNEED_LOCKED */) == 0);
    CHECK(last[0] == 0);
#endif
}

/* The pager keeps out of the low numbers, which programs choose, under a low limit too. */
static void few_descriptors(void) {
    struct rlimit limit;
    TRY(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    limit.rlim_cur = 64;
    TRY(setrlimit(RLIMIT_NOFILE, &limit) == 0);
    int lowest = dup(0);
    close(lowest);
    uint8_t *paged = (uint8_t *)allocated(SIZE);
    fill_with_noise(&(Source){.state = 1}, plain, SIZE);
    memcpy(paged, plain, SIZE);
    CHECK(lt_status()->spilled_bytes > 0 && dup(0) == lowest);
    check_all(paged);
}

/* Each chunk shares a long period with one other. Spilling the first would keep its form alive. */
static void twins(void) {
    const int64_t size = HUGE_CHUNK - SMALL_CHUNK, period = SMALL_CHUNK * 5 / 16;
    lt_configure(384 * KIB, 16 * KIB, POISON);
    Source source = {.state = 1};
    for (int64_t at = 0; at < size; at += 2 * SMALL_CHUNK) {
        fill_with_noise(&source, plain + at, period);
        repeat_from(plain + at, period, 2 * SMALL_CHUNK);
    }
    uint8_t *paged = (uint8_t *)allocated(size);
    for (int64_t at = 0; at < size; at += 4 * KIB) memcpy(paged + at, plain + at, 4 * KIB);
    CHECK(lt_status()->spilled_bytes > 0 && memcmp(paged, plain, size) == 0);

    /* A short period is still worth keeping, with two thirds of the budget stored. */
    lt_trim();
    lt_configure(lt_status()->stored_bytes * 3 / 2, 16 * KIB, POISON);
    int64_t spilled = lt_status()->spilled_bytes;
    repeat_from(plain, 200, size);
    paged = (uint8_t *)allocated(size);
    for (int64_t at = 0; at < size; at += 4 * KIB) memcpy(paged + at, plain + at, 4 * KIB);
    CHECK(memcmp(paged, plain, size) == 0);
    CHECK(lt_status()->spilled_bytes - spilled <= 2 * SMALL_CHUNK);
}

int main(int count, char **arguments) {
    start_core(40 * MIB, 4 * MIB);
    SCENARIO(streams);
    SCENARIO(near_misses);
    SCENARIO(crowd);
    SCENARIO(collisions);
    SCENARIO(paging_time);
    SCENARIO(strides);
    SCENARIO(short_strides);
    SCENARIO(many_streams);
    SCENARIO(jumps);
    SCENARIO(columns);
    SCENARIO(questions);
    SCENARIO(few_descriptors);
    SCENARIO(twins);
    return 2;
}
