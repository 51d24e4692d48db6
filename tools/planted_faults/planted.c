/* Kernels that are right when small, each beside a twin that is right at any size.
 * BITS is the width of the faulty integers: 32 as in real code, or 16 to meet the fault early.
 * Build with -fwrapv, so that the overflows do what they do in practice. */
#include <stdint.h>
#include <string.h>

#if BITS == 32
typedef int32_t narrow;
typedef uint32_t unarrow;
#else
typedef int16_t narrow;
typedef uint16_t unarrow;
#endif

#define BLOCK 256
#define COLUMNS 50

/* The faulty kernel and its twin differ only in the type T. */
#define PAIR(name, faulty_type, parameters, ...) \
    void name parameters { typedef faulty_type T; __VA_ARGS__ } \
    void name##_twin parameters { typedef int64_t T; __VA_ARGS__ }

#define MAP (const int8_t *restrict x, int8_t *restrict out, int64_t n)

static inline void negate_block(const int8_t *restrict x, int8_t *restrict out, int64_t count) {
    for (int64_t i = 0; i < count; i++) out[i] = (int8_t)-x[i];
}

static inline int64_t left(int64_t n, int64_t i) { return n - i < BLOCK ? n - i : BLOCK; }

PAIR(signed_counter, narrow, MAP,
    T at = 0;
    for (int64_t i = 0; i < n; i += BLOCK, at += BLOCK) negate_block(x + at, out + i, left(n, i));
)

PAIR(unsigned_counter, unarrow, MAP,
    T at = 0;
    for (int64_t i = 0; i < n; i += BLOCK, at += BLOCK) negate_block(x + at, out + i, left(n, i));
)

PAIR(truncated_length, unarrow, MAP, negate_block(x, out, (T)n);)

PAIR(wrapped_write, unarrow, MAP,
    for (int64_t i = 0; i < n; i += BLOCK) negate_block(x + i, out + (T)i, left(n, i));
)

PAIR(row_stride, unarrow, MAP,
    for (int64_t row = 0; row < n; row++)
        negate_block(x + (T)(row * COLUMNS), out + row * COLUMNS, COLUMNS);
)

PAIR(byte_offset, unarrow, (const int16_t *x, int8_t *out, int64_t n),
    for (int64_t i = 0; i < n; i += BLOCK) {
        const int16_t *block = (const int16_t *)((const char *)x + (T)(i * 2));
        for (int64_t j = 0; j < left(n, i); j++) out[i + j] = (int8_t)-block[j];
    }
)

PAIR(endless_loop, unarrow, MAP,
    for (volatile T i = 0; i < n; i += BLOCK) negate_block(x + i, out + i, left(n, i));
)

/* The partial block at the end is handled only if its start fits the type. */
PAIR(dropped_block, unarrow, MAP,
    int64_t whole = n - n % BLOCK;
    negate_block(x, out, whole);
    if ((T)whole == whole) negate_block(x + whole, out + whole, n - whole);
)

/* Clears the output, then sets one element, unless its index looks negative. */
PAIR(lost_write, narrow, (int8_t *out, int64_t n, int64_t at),
    memset(out, 0, (size_t)n);
    if ((T)at >= 0 && (T)at == at) out[at] = 1;
)

static int64_t position_of_maximum(const int8_t *x, int64_t n) {
    int8_t top = INT8_MIN;
    for (int64_t i = 0; i < n; i++) top = x[i] > top ? x[i] : top;
    return (const int8_t *)memchr(x, top, (size_t)n) - x;
}

narrow returned_index(const int8_t *x, int64_t n) { return (narrow)position_of_maximum(x, n); }
int64_t returned_index_twin(const int8_t *x, int64_t n) { return position_of_maximum(x, n); }

int64_t float_index(const int8_t *x, int64_t n) { return (int64_t)(float)position_of_maximum(x, n); }
int64_t float_index_twin(const int8_t *x, int64_t n) { return position_of_maximum(x, n); }
