"""Simple functions under the usual ways of walking a flat tensor."""

import numpy as np

from ..template import Input, N, Output, Template, total

ELEMENTWISE = [
    Template(
        "negate",
        "int8 float32",
        """
        int64_t n = length(size);
        for (int64_t i = 0; i < n; i = counter(i + 1)) out[index(i)] = -x[index(i)];
        """,
        np.negative,
    ),
    Template(
        "to_float",
        "uint8 int16",
        """
        for (int64_t left = length(size); left > 0; left = counter(left - 1)) *out++ = *x++;
        """,
        lambda x: x.astype("float32"),
        output=Output(dtype="float32", is_passed=True),
    ),
    Template(
        "twice_by_bytes",
        "uint16 int32 float64",
        """
        for (int64_t i = 0; i < size; i++) {
            int64_t source = product(i * (int64_t)sizeof(T));
            int64_t target = product(i * (int64_t)sizeof(T));
            T value = *(T *)((char *)x + source);
            *(T *)((char *)out + target) = value + value;
        }
        """,
        lambda x: x + x,
    ),
]

BLOCKED = [
    Template(
        "invert",
        "uint8 int16 uint64",
        """
        int64_t blocks = length(size / BLOCK);
        for (int64_t b = 0; b < blocks; b = counter(b + 1)) {
            int64_t start = product(b * BLOCK);
            for (int j = 0; j < BLOCK; j++) out[start + j] = ~x[start + j];
        }
        int64_t done = product(blocks * BLOCK);
        for (int64_t i = done; i < size; i = counter(i + 1)) out[i] = ~x[i];
        """,
        np.invert,
    ),
    Template(
        "copy",
        "int8 float16",
        """
        for (int64_t start = 0; start < size; start = counter(start + BLOCK)) {
            int64_t left = length(size - start);
            T *from = x + index(start), *to = out + index(start);
            for (int j = 0; j < MIN(left, BLOCK); j++) to[j] = from[j];
        }
        """,
        np.positive,
        output=Output(is_passed=True),
    ),
    Template(
        "unrolled",
        "int32 float32",
        """
        int64_t whole = length(size - size % 8), i = 0;
        for (; i < whole; i = counter(i + 8))
            for (int j = 0; j < 8; j++) out[i + j] = x[i + j] + 1;
        int64_t rest = index(size / 8 * 8);
        for (int j = 0; j < size % 8; j++) out[rest + j] = x[rest + j] + 1;
        """,
        lambda x: x + 1,
    ),
]

THREADED = [
    Template(
        "chunks",
        "int8 float32",
        """
        int64_t n = length(size), chunk = length((n + threads - 1) / threads);
        int64_t begin = product(thread * chunk), end = index(MIN(begin + chunk, n));
        for (int64_t i = begin; i < end; i = counter(i + 1)) out[i] = -x[i];
        """,
        np.negative,
        threads=4,
    ),
    Template(
        "shares",
        "uint16 float64",
        """
        int64_t begin = product(size * thread) / threads;
        int64_t end = product(size * (thread + 1)) / threads;
        for (int64_t i = begin; i < end; i = counter(i + 1)) out[i] = x[i] + x[i];
        """,
        lambda x: x + x,
        output=Output(is_passed=True),
        threads=3,
    ),
    Template(
        "rows",
        "int64 float16",
        """
        int64_t first = rows * thread / threads, last = rows * (thread + 1) / threads;
        int64_t start = product(first * width), count = length((last - first) * width);
        for (int64_t i = 0; i < count; i = counter(i + 1)) out[start + i] = -x[start + i];
        """,
        np.negative,
        {"x": Input((N, 12))},
        axes="rows width",
        threads=2,
    ),
    Template(
        "sum",
        "uint8 int32",
        """
        int64_t begin = index(size * thread / threads), end = index(size * (thread + 1) / threads);
        A part = 0;
        for (int64_t i = begin; i < end; i = counter(i + 1)) part = accumulator(part + x[i]);
        __atomic_fetch_add(out, part, __ATOMIC_RELAXED);
        """,
        total,
        output=Output((), "total", is_zeroed=True),
        threads=3,
        judges="expect sum",
    ),
]
