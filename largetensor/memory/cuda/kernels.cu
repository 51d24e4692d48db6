// The kernels that fill and judge tensors on a GPU. They use no header, shared memory or barrier,
// so the tests can compile this same file for the CPU.

typedef long long i64;
typedef unsigned long long u64;

enum Kind { SIGNED, UNSIGNED, BOOL, SHORT_FLOAT, FLOAT, COMPLEX };

struct Type {
    i64 kind, size;
    const double *table; // the value of each bit pattern of a short float
};

struct alignas(16) Word {
    u64 low, high;
};

struct Number {
    double real, imaginary;
    u64 integer; // with `negative`, where float64 would blur it
    bool is_integer, negative;
};

// `first` is kept inverted, so that all of these start as zeros and only grow.
struct Extent {
    u64 count, first, stop;
};

struct Findings {
    Extent wrong, unwritten;
    u64 worst; // a rank in the high bits, above the element's place in its bucket
};

#define PLACE_BITS 40

__device__ static i64 thread() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }

__device__ static Word load(const char *at, i64 size) {
    const u64 *words = (const u64 *)at;
    switch (size) {
    case 1: return {*(const unsigned char *)at, 0};
    case 2: return {*(const unsigned short *)at, 0};
    case 4: return {*(const unsigned *)at, 0};
    default: return {words[0], size == 16 ? words[1] : 0};
    }
}

__device__ static u64 low_bytes(u64 bits, i64 size) {
    return size < 8 ? bits & ((1ULL << 8 * size) - 1) : bits;
}

__device__ static Number decode(Word word, Type type) {
    u64 bits = word.low;
    int unused = 64 - 8 * (int)type.size;
    switch (type.kind) {
    case SIGNED: {
        i64 value = (i64)(bits << unused) >> unused;
        return {(double)value, 0, (u64)value, true, value < 0};
    }
    case UNSIGNED: return {(double)bits, 0, bits, true, false};
    case BOOL: return {(double)(bits != 0), 0, bits != 0, true, false};
    case SHORT_FLOAT: return {type.table[bits], 0, 0, false, false};
    }
    if (type.size == (type.kind == FLOAT ? 4 : 8))
        return {__uint_as_float((unsigned)bits), __uint_as_float((unsigned)(bits >> 32)), 0, false,
                false};
    return {__longlong_as_double((i64)bits), __longlong_as_double((i64)word.high), 0, false, false};
}

__device__ static bool holds_only(Word word, i64 size, i64 byte) {
    u64 filled = 0x0101010101010101ULL * (u64)byte;
    return byte >= 0 && word.low == low_bytes(filled, size) && (size < 16 || word.high == filled);
}

__device__ static bool is_nan(Number n) { return n.real != n.real || n.imaginary != n.imaginary; }

// Negative where `Tolerance.accepts` would, and otherwise larger the worse the error is.
__device__ static __noinline__ float excess(Number got, Number wanted, double rtol, double atol) {
    bool is_equal = got.is_integer && wanted.is_integer
                        ? got.integer == wanted.integer && got.negative == wanted.negative
                        : got.real == wanted.real && got.imaginary == wanted.imaginary;
    if (is_equal || (is_nan(got) && is_nan(wanted))) return -1;
    double error = hypot(got.real - wanted.real, got.imaginary - wanted.imaginary);
    double bound = atol + rtol * hypot(wanted.real, wanted.imaginary);
    if ((rtol || atol) && isfinite(wanted.real) && isfinite(wanted.imaginary) && error <= bound)
        return -1;
    double ratio = bound > 0 ? error / bound : error;
    return ratio < 3e38 ? (float)ratio : 3e38f;
}

// `axes` has a length and a stride in bytes for each axis.
__device__ static const char *element(const char *data, const i64 *axes, i64 ndim, i64 offset) {
    for (i64 d = ndim - 1; d > 0; d--) {
        data += offset % axes[2 * d] * axes[2 * d + 1];
        offset /= axes[2 * d];
    }
    return data + offset * axes[1];
}

__device__ static void include(Extent *extent, i64 i) {
    if (!extent->count++) extent->first = ~(u64)i;
    extent->stop = i + 1;
}

__device__ static void merge(Extent *total, Extent own) {
    if (own.count) {
        atomicAdd(&total->count, own.count);
        atomicMax(&total->first, own.first);
        atomicMax(&total->stop, own.stop);
    }
}

// Compares `length` elements from `start` with a window of `width` that repeats. A thread keeps one
// place in the window, and a row of the grid is a bucket of `turns` repeats. With several `lanes`,
// the data are contiguous and aligned, and whole words are tried first. With `ramps`, a second
// window follows, which shows what each repeat adds. With `is_unrolled`, the window does not
// repeat, but holds all of the `length`.
extern "C" __global__ void compare(const char *data, const i64 *axes, i64 ndim, i64 kind, i64 size,
                                   const double *table, const char *window, i64 wanted_kind,
                                   i64 wanted_size, const double *wanted_table, i64 is_same_type,
                                   i64 start, i64 length, i64 width, i64 ramps, i64 lanes,
                                   i64 is_unrolled, i64 turns, double rtol, double atol, i64 blank,
                                   Findings *buckets) {
    const Type type = {kind, size, table}, wanted_type = {wanted_kind, wanted_size, wanted_table};
    const i64 place = thread() * lanes, first_turn = blockIdx.y * turns;
    if (place >= width) return;
    // What was right in this place once is right again, so a repeating output is judged only once.
    Word right = lanes > 1 ? *(const Word *)(window + place * size) : Word{0, 0};
    bool knows_right = lanes > 1;
    Findings own = {};
    for (i64 turn = first_turn; turn < first_turn + turns; turn++) {
        const i64 here = turn * width + place;
        const bool repeats = !ramps && !is_unrolled && here + lanes <= length;
        const u64 damaged = own.wrong.count + own.unwritten.count;
        Word word = {0, 0};
        if (repeats) {
            word = lanes > 1 ? *(const Word *)(data + (start + here) * size)
                             : load(element(data, axes, ndim, start + here), size);
            if (knows_right && word.low == right.low && word.high == right.high) continue;
        }
        for (i64 lane = 0; lane < lanes && here + lane < length; lane++) {
            const i64 i = here + lane;
            const Word got = load(element(data, axes, ndim, start + i), size);
            Word wanted =
                load(window + (is_unrolled ? i : place + lane) * wanted_size, wanted_size);
            if (ramps) {
                u64 next = load(window + (width + place) * wanted_size, wanted_size).low;
                wanted.low = low_bytes(wanted.low + turn * (next - wanted.low), wanted_size);
            }
            if (is_same_type && got.low == wanted.low && got.high == wanted.high) continue;
            const bool is_blank = holds_only(got, size, blank);
            // Poison can read as true or as a NaN, and is still not an answer.
            const bool is_poison =
                is_blank && blank && kind >= BOOL && !holds_only(wanted, wanted_size, blank);
            const float rank = excess(decode(got, type), decode(wanted, wanted_type), rtol, atol);
            if (rank < 0 && !is_poison) continue;
            include(is_blank ? &own.unwritten : &own.wrong, i);
            const u64 worst =
                (u64)(__float_as_uint(rank) >> 7) << PLACE_BITS | (i - first_turn * width);
            if (!is_blank && worst > own.worst) own.worst = worst;
        }
        if (repeats && own.wrong.count + own.unwritten.count == damaged)
            right = word, knows_right = true;
    }
    merge(&buckets[blockIdx.y].wrong, own.wrong);
    merge(&buckets[blockIdx.y].unwritten, own.unwritten);
    if (own.wrong.count) atomicMax(&buckets[blockIdx.y].worst, own.worst);
}

extern "C" __global__ void gather(const char *data, const i64 *axes, i64 ndim, i64 size,
                                  const i64 *offsets, i64 count, char *out) {
    const i64 i = thread();
    if (i >= count) return;
    const char *from = element(data, axes, ndim, offsets[i]);
    for (i64 byte = 0; byte < size; byte++) out[i * size + byte] = from[byte];
}

extern "C" __global__ void scatter(char *data, const i64 *axes, i64 ndim, i64 size,
                                   const char *window, i64 width, i64 start, i64 length,
                                   i64 turns) {
    const i64 place = thread(), first_turn = blockIdx.y * turns;
    for (i64 turn = first_turn; place < width && turn < first_turn + turns; turn++) {
        const i64 i = turn * width + place;
        for (i64 byte = 0; i < length && byte < size; byte++)
            ((char *)element(data, axes, ndim, start + i))[byte] = window[place * size + byte];
    }
}

// Continues integers whose first two windows of `width` are written, as `compare` reads them.
extern "C" __global__ void ramp(char *data, i64 size, i64 length, i64 width, i64 turns) {
    const i64 place = thread(), first_turn = 2 + blockIdx.y * turns;
    if (place >= width) return;
    const u64 first = load(data + place * size, size).low;
    const u64 step = load(data + (width + place) * size, size).low - first;
    for (i64 turn = first_turn; turn < first_turn + turns && turn * width + place < length;
         turn++) {
        char *at = data + (turn * width + place) * size;
        const u64 value = first + turn * step;
        if (size == 8) *(u64 *)at = value;
        else
            for (i64 byte = 0; byte < size; byte++) at[byte] = (char)(value >> 8 * byte);
    }
}

// For each block of a vector, counts the values outside `low` to `high`, and those up to `point`.
extern "C" __global__ void tally(const char *data, i64 stride, i64 kind, i64 size,
                                 const double *table, i64 length, i64 block, double low,
                                 double high, double point, u64 *counts) {
    const i64 start = blockIdx.x * block;
    u64 outside = 0, below = 0;
    for (i64 i = start + threadIdx.x; i < start + block && i < length; i += blockDim.x) {
        const double value = decode(load(data + i * stride, size), {kind, size, table}).real;
        outside += !(low <= value && value <= high);
        below += value <= point;
    }
    atomicAdd(&counts[2 * (i64)blockIdx.x], outside);
    atomicAdd(&counts[2 * (i64)blockIdx.x + 1], below);
}
