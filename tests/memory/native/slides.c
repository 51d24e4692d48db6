/* Streams that only read, and all that can befall the chunk that a slide is showing. */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "driver.h"
#include "probes.h"
#include "values.h"

#define CHUNKS 72
#define SIZE (CHUNKS * HUGE_CHUNK)
#define STEP (2 * KIB)
#define READERS 6

static uint8_t plain[SIZE];
static Source source = {.state = 1};

static bool system_moves_pages(void) {
#ifdef PORTABLE
    return false;
#else
    void *page = mapped(NULL, PAGE, PROT_READ, MAP_SHARED | MAP_ANON);
    return syscall(SYS_mremap, page, PAGE, PAGE, MREMAP_MAYMOVE | 4 /* DONTUNMAP */, 0) != -1;
#endif
}

static uint8_t *periodic(int64_t period, int64_t size) {
    fill_with_noise(&source, plain, period);
    repeat_from(plain, period, min64(size, SIZE));
    Form *form = lt_form_of_bytes(plain, period);
    uint8_t *paged = lt_allocate(size, form);
    TRY(paged);
    lt_form_release(form);
    return paged;
}

static void read_chunk(const uint8_t *paged, int64_t chunk, bool ascends) {
    for (int64_t done = 0; done < HUGE_CHUNK; done += STEP) {
        int64_t at = chunk * HUGE_CHUNK + (ascends ? done : HUGE_CHUNK - STEP - done);
        CHECK(memcmp(paged + at, plain + at, STEP) == 0);
    }
}

/* Beyond a whole number of frames, which is what a slide's last cycle takes. */
static int64_t odd_frame_bytes(void) { return lt_status()->frame_bytes % HUGE_CHUNK; }

static void free_and_check(uint8_t *paged) {
    lt_free(paged);
    lt_trim();
    CHECK(!lt_status()->frame_bytes && !lt_status()->mapped_bytes && !lt_status()->stored_bytes);
}

static void periods(void) {
    /* The cycle is 0 where no slide is needed, or none is long enough. */
    const int64_t cycles[][2] = {{29, 29 * PAGE},          {29 * KIB, 29 * PAGE}, {64 * KIB, 0},
                                 {251 * PAGE, 251 * PAGE}, {257 * PAGE, 0},       {29 * 1001, 0}};
    for (int round = 0; round < 2 * COUNT(cycles); round++) {
        uint8_t *paged = periodic(cycles[round / 2][0], SIZE);
        lt_trim();
        for (int64_t i = 0; i < CHUNKS; i++)
            read_chunk(paged, round % 2 ? i : CHUNKS - 1 - i, round % 2);
        CHECK(odd_frame_bytes() == system_moves_pages() * cycles[round / 2][1]);
        free_and_check(paged);
    }
}

static void change(uint8_t *paged, int64_t at) { paged[at] = ++plain[at]; }

static void read_in_child(uint8_t *paged, int64_t chunk) {
    pid_t child = fork();
    if (child == 0) {
        for (int64_t i = chunk - 20; i <= chunk; i++) read_chunk(paged, i, true);
        change(paged, chunk * HUGE_CHUNK);
        _exit(0);
    }
    await(child);
}

enum { WRITE_HERE, WRITE_NEXT, MARK_AHEAD, OTHER_PERIOD, PROTECT, FORK, TRIM, SHRINK, EVENTS };

/* The stream has just read that chunk. */
static void befall(int event, uint8_t *paged, int64_t chunk) {
    int64_t start = chunk * HUGE_CHUNK, inside = start + below(&source, HUGE_CHUNK);
    if (event == WRITE_HERE) change(paged, inside);
    if (event == WRITE_NEXT) change(paged, start + HUGE_CHUNK);
    if (event == FORK) read_in_child(paged, chunk);
    if (event == TRIM) lt_trim();
    if (event == SHRINK) lt_configure(5 * MIB, 4 * MIB, POISON);
#ifndef PORTABLE
    if (event == PROTECT) {
        uint8_t *ahead = paged + start + 2 * HUGE_CHUNK + PAGE;
        TRY(mprotect(ahead, PAGE, READ_WRITE | PROT_EXEC) == 0); /* which makes it real */
        change(paged, ahead - paged);
    }
#endif
}

static void meet(int event, int64_t chunks) {
    lt_configure(40 * MIB, 4 * MIB, POISON);
    uint8_t *paged = periodic(29 * KIB, chunks * HUGE_CHUNK);
    int64_t chunk = 20 + below(&source, 2), ahead = (chunk + 1) * HUGE_CHUNK;
    if (event == MARK_AHEAD) change(paged, ahead + below(&source, HUGE_CHUNK));
    if (event == OTHER_PERIOD) {
        repeat_from(plain + ahead, 3 * PAGE, chunks * HUGE_CHUNK - ahead);
        memcpy(paged + ahead, plain + ahead, (size_t)(chunks * HUGE_CHUNK - ahead));
    }
    lt_read(paged, 1, 0, 1, &(uint8_t){0}); /* stores what was written */
    for (int pass = 0; pass < 2; pass++)
        for (int64_t i = 0; i < chunks; i++) {
            read_chunk(paged, i, true);
            if (pass || i != chunk) continue;
            befall(event, paged, chunk);
            read_chunk(paged, i, true);
        }
    free_and_check(paged);
}

static void events(void) {
    for (int event = 0; event < EVENTS; event++) meet(event, 48);
}

/* For the sweep of failing calls. */
static void briefly(void) { meet(WRITE_HERE, 22); }

typedef struct {
    pthread_t thread;
    uint8_t *paged;
    int64_t first;
    _Atomic int64_t chunk;
} Reader;

/* Only the first half of each chunk, since the second is being written. */
static void *read_halves(void *argument) {
    Reader *reader = argument;
    for (int64_t i = 0; i < CHUNKS; i++) {
        int64_t chunk = (reader->first + i) % CHUNKS;
        atomic_store_explicit(&reader->chunk, chunk, memory_order_relaxed);
        for (int64_t at = chunk * HUGE_CHUNK; at < chunk * HUGE_CHUNK + MIB; at += STEP)
            CHECK(memcmp(reader->paged + at, plain + at, STEP) == 0);
    }
    return NULL;
}

/* There are more streams than slides, and some follow each other through the same chunks. */
static void threads(void) {
    lt_configure(128 * MIB, 4 * MIB, POISON);
    for (int round = 0; round < 6; round++) {
        uint8_t *paged = periodic(29 * KIB, SIZE);
        Reader readers[READERS];
        int64_t count = 1 + round;
        for (Reader *each = readers; each < readers + count; each++) {
            *each = (Reader){.paged = paged, .first = below(&source, 3) * CHUNKS / 3};
            TRY((errno = pthread_create(&each->thread, NULL, read_halves, each)) == 0);
        }
        for (int turn = 0; turn < 8; turn++) {
            usleep(5000);
            int64_t start = readers[below(&source, count)].chunk * HUGE_CHUNK;
            change(paged, start + MIB + below(&source, MIB));
        }
        for (int i = 0; i < count; i++) pthread_join(readers[i].thread, NULL);
        CHECK(memcmp(paged, plain, SIZE) == 0);
        free_and_check(paged);
    }
}

static void skim(const volatile uint8_t *paged, int64_t chunks) {
    for (int64_t i = 0; i < chunks; i++) (void)paged[i * HUGE_CHUNK];
}

static void abandoned(void) {
    lt_configure(128 * MIB, 4 * MIB, POISON);
    lt_trim();
    for (int i = 0; i < 4; i++) skim(periodic(3, 20 * HUGE_CHUNK), 20);
    CHECK(odd_frame_bytes() == system_moves_pages() * 4 * 3 * PAGE);
    skim(periodic(29, GIB), 320);
    CHECK(odd_frame_bytes() / PAGE >= system_moves_pages() * 29);
}

/* A kernel that looks back at every edge is soon left with two frames. */
static void looking_back(void) {
    volatile uint8_t *paged = periodic(29, GIB);
    int64_t before = lt_status()->faults;
    for (int64_t at = HUGE_CHUNK; at < 480 * HUGE_CHUNK; at += HUGE_CHUNK)
        CHECK(paged[at] == plain[at % 29] && paged[at - 1] == plain[(at - 1) % 29]);
    CHECK(lt_status()->faults - before <= 480 + 3);
}

int main(int count, char **arguments) {
    start_core(40 * MIB, 4 * MIB);
    SCENARIO(periods);
    SCENARIO(events);
    SCENARIO(briefly);
    SCENARIO(threads);
    SCENARIO(abandoned);
    SCENARIO(looking_back);
    return 2;
}
