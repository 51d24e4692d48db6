#include "wipe.h"

#include <string.h>

#define LINE 128
#define FETCHED_AHEAD (2 * KIB)

/* Defines a function that wipes whole lines, with vectors of that many bytes. The rest is its
 * attributes. */
#define WIPE_LINES(name, width, ...)                                                               \
    __VA_ARGS__ static int64_t name(uint8_t *data, const uint8_t *same, int64_t size,              \
                                    uint8_t filler) {                                              \
        typedef uint64_t Vector __attribute__((vector_size(width), aligned(1), may_alias));        \
        Vector wipe = (Vector){0} + filler * (UINT64_MAX / 255);                                   \
        int64_t done = 0;                                                                          \
        for (; done + LINE <= size; done += LINE) {                                                \
            Vector *line = (Vector *)(data + done), differs = {0};                                 \
            __builtin_prefetch(data + done + FETCHED_AHEAD, 1);                                    \
            __builtin_prefetch(data + done + FETCHED_AHEAD + LINE / 2, 1);                         \
            for (int i = 0; i < LINE / width; i++)                                                 \
                differs |= line[i] ^ ((const Vector *)(same + done))[i];                           \
            uint64_t any = 0;                                                                      \
            for (int i = 0; i < width / 8; i++) any |= differs[i];                                 \
            if (any) break;                                                                        \
            for (int i = 0; i < LINE / width; i++) line[i] = wipe;                                 \
        }                                                                                          \
        return done;                                                                               \
    }

WIPE_LINES(wipe_narrow, 16)
#if defined(__x86_64__) && defined(__linux__)
WIPE_LINES(wipe_wide, 32, __attribute__((target("avx2"))))
#define wipe_lines (__builtin_cpu_supports("avx2") ? wipe_wide : wipe_narrow)
#else
#define wipe_lines wipe_narrow
#endif

int64_t wipe_equal(uint8_t *data, const uint8_t *same, int64_t size, uint8_t filler) {
    int64_t done = wipe_lines(data, same, size, filler);
    if (memcmp(data + done, same + done, (size_t)(size - done)) != 0) return done;
    memset(data + done, filler, (size_t)(size - done));
    return size;
}
