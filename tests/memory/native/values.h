/* Data that fits each codec, or none, and what must hold of its stored form. After driver.h. */

/* Choices come from a fuzzer's bytes while they last, and then from the seed. */
typedef struct {
    uint64_t state;
    const uint8_t *bytes;
    size_t left;
} Source;

static inline uint64_t noise(Source *source) {
    uint64_t mixed = source->state += 0x9E3779B97F4A7C15u;
    mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9u;
    mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EBu;
    return mixed ^ mixed >> 31;
}

static inline int64_t below(Source *source, int64_t limit) {
    uint64_t value = 0;
    for (int64_t range = limit - 1; range; range >>= 8)
        value =
            value << 8 | (source->left ? source->left--, *source->bytes++ : noise(source) >> 56);
    return (int64_t)(value % (uint64_t)limit);
}

/* From 1 to `most`, with each order of magnitude as likely. */
static inline int64_t length_up_to(Source *source, int64_t most) {
    int64_t scale = (int64_t)1 << below(source, 65 - __builtin_clzll((uint64_t)most));
    return 1 + below(source, min64(scale, most));
}

static inline void fill_with_noise(Source *source, uint8_t *out, int64_t size) {
    for (int64_t at = 0; at < size; at += 8)
        memcpy(out + at, &(uint64_t){noise(source)}, (size_t)min64(8, size - at));
}

static inline void repeat_from(uint8_t *out, int64_t period, int64_t size) {
    for (int64_t at = period; at < size; at *= 2)
        memcpy(out + at, out, (size_t)min64(at, size - at));
}

static inline void fill_with_ramp(Source *source, uint8_t *out, int64_t size, int64_t width) {
    uint64_t values[64], steps[64];
    int64_t lanes = length_up_to(source, 64);
    for (int64_t i = 0; i < lanes; i++)
        values[i] = noise(source), steps[i] = noise(source) >> below(source, 64);
    for (int64_t at = 0, lane = 0; at < size; at += width, lane = (lane + 1) % lanes) {
        values[lane] += steps[lane];
        memcpy(out + at, &values[lane], (size_t)min64(width, size - at));
    }
}

/* `before` bytes ahead of `out` may be copied. */
static inline void fill(Source *source, uint8_t *out, int64_t size, int64_t before) {
    int64_t period = length_up_to(source, size);
    switch (below(source, 9)) {
    case 0: fill_with_noise(source, out, size); break;
    case 1: memset(out, (int)below(source, 256), (size_t)size); break;
    case 2: fill_with_ramp(source, out, size, 8); break;
    case 3: fill_with_ramp(source, out, size, 1 << below(source, 3)); break;
    case 4: /* rows that repeat, with a period of their own inside */
        fill(source, out, period, before);
        repeat_from(out, period, size);
        break;
    case 5: /* near misses, which a codec must not take for the pattern */
        fill(source, out, size, before);
        for (int64_t flips = length_up_to(source, 16); flips--;)
            out[below(source, size)] ^= (uint8_t)(1 << below(source, 8));
        break;
    case 6: /* one thing after another */
        fill(source, out, period, before);
        if (period < size) fill(source, out + period, size - period, before + period);
        break;
    case 7:
        period = before ? 1 + below(source, before) : 0;
        repeat_from(out - period, max64(period, 1), period + size);
        break;
    default: fill_with_noise(source, out, period); repeat_from(out, period, size);
    }
}

static inline uint64_t word_at(const uint8_t *bytes) {
    uint64_t word;
    return memcpy(&word, bytes, 8), word;
}

/* Verification skips what the core says repeats, so a false claim would pass a broken kernel. */
static inline int64_t check_stretch(const uint8_t *paged, const uint8_t *plain, int64_t size) {
    Stretch claim;
    if (!lt_stretch(paged, size, &claim)) return size;
    CHECK(claim.size > 0 && claim.size <= size && claim.period > 0);
    int64_t period = claim.period;
    if (!claim.ramps && period < claim.size)
        CHECK(memcmp(plain, plain + period, (size_t)(claim.size - period)) == 0);
    int64_t first_word = floor_mod(-(int64_t)(uintptr_t)paged, 8);
    for (int64_t at = first_word; claim.ramps && at + 2 * period + 8 <= claim.size; at += 8)
        CHECK(word_at(plain + at + 2 * period) - word_at(plain + at + period) ==
              word_at(plain + at + period) - word_at(plain + at));
    return claim.size;
}

static inline void check_stored(const uint8_t *paged, const uint8_t *plain, int64_t size) {
    uint8_t stored[8 * KIB];
    for (int64_t at = 0, part; at < size; at += part) {
        part = min64(size - at, sizeof stored);
        if (lt_read(paged + at, part, 0, 1, stored))
            CHECK(memcmp(stored, plain + at, (size_t)part) == 0);
    }
}
