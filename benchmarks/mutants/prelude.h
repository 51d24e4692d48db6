/* What every kernel may use. BITS, the word size, is 16 or 32. */
#include <math.h>
#include <pthread.h>
#include <stdint.h>

#if BITS == 16
typedef int16_t signed_t;
typedef uint16_t unsigned_t;
/* Scaled, so that it loses bits without overflowing at 65504: float does not overflow at 2^32. */
#define AS_FLOAT(v) ((int64_t)((float)(_Float16)((float)(v) / 4096) * 4096))
#define BLOCK 32
#else
typedef int32_t signed_t;
typedef uint32_t unsigned_t;
#define AS_FLOAT(v) ((int64_t)(float)(v))
#define BLOCK 256 /* as at 16 bits, a float holds the blocks' numbers up to UNSIGNED_LIMIT */
#endif

#define AS_SIGNED(v) ((int64_t)(signed_t)(v))
#define AS_UNSIGNED(v) ((int64_t)(unsigned_t)(v))
#define AS_OFF_BY_ONE(v) ((v) - 1) /* turns a guard's < into <= */

#define SIGNED_LIMIT ((int64_t)1 << (BITS - 1))
#define UNSIGNED_LIMIT ((int64_t)1 << BITS)

#define MIN(a, b) ((a) < (b) ? (a) : (b))
/* These let a NaN through, as NumPy does. */
#define LARGER(a, b) ((a) > (b) || (a) != (a) ? (a) : (b))
#define SMALLER(a, b) ((a) < (b) || (a) != (a) ? (a) : (b))
#define BEATS(a, best) ((a) > (best) || ((a) != (a) && (best) == (best)))
#define CLAMP(v, low, high) ((v) < (low) ? (low) : (v) > (high) ? (high) : (v))

typedef int64_t part_t(void **tensors, const int64_t *lengths, int64_t thread);

typedef struct {
    part_t *part;
    void **tensors;
    const int64_t *lengths;
    int64_t thread;
} job_t;

static void *work(void *argument) {
    job_t *job = argument;
    job->part(job->tensors, job->lengths, job->thread);
    return 0;
}

static int64_t launch(part_t *part, void **tensors, const int64_t *lengths, int threads) {
    if (threads == 1) return part(tensors, lengths, 0);
    pthread_t ids[threads];
    job_t jobs[threads];
    for (int t = 0; t < threads; t++) {
        jobs[t] = (job_t){part, tensors, lengths, t};
        if (pthread_create(&ids[t], 0, work, &jobs[t])) __builtin_abort();
    }
    for (int t = 0; t < threads; t++) pthread_join(ids[t], 0);
    return 0;
}
