"""Kernels that choose a path by the size: a fast one when aligned, or a narrow one when small."""

import numpy as np

from ..template import Input, N, Output, Template, total

ALIGNED = [
    Template(
        "negate",
        "int8 int32 float16",
        """
        if (size % 16 == 0) {
            int64_t vectors = length(size) / 16;
            for (int64_t v = 0; v < vectors; v = counter(v + 1)) {
                T *from = x + product(v * 16), *to = out + product(v * 16);
                for (int j = 0; j < 16; j++) to[j] = -from[j];
            }
        } else {
            for (int64_t i = 0; i < size; i = counter(i + 1)) out[i] = -x[i];
        }
        """,
        np.negative,
    ),
    Template(
        "add",
        "uint16 float32",
        """
        if (size % 4 == 0) {
            int64_t n = length(size);
            for (int64_t i = 0; i < n; i = counter(i + 4)) {
                T *other = y + index(i);
                for (int j = 0; j < 4; j++) out[i + j] = x[i + j] + other[j];
            }
        } else {
            for (int64_t i = 0; i < size; i++) out[i] = x[i] + y[index(i)];
        }
        """,
        np.add,
        {"x": Input(), "y": Input()},
        Output(is_passed=True),
    ),
    Template(
        "sum",
        "int16 float64",
        """
        A sum = 0;
        if (size % 8 == 0) {
            A lanes[8] = {0};
            int64_t n = length(size);
            for (int64_t i = 0; i < n; i = counter(i + 8))
                for (int j = 0; j < 8; j++) lanes[j] += x[index(i) + j];
            for (int j = 0; j < 8; j++) sum += lanes[j];
        } else {
            for (int64_t i = 0; i < size; i++) sum += x[i];
        }
        *out = sum;
        """,
        total,
        output=Output((), "total"),
        judges="expect sum",
    ),
    Template(
        "row_pairs",
        "uint8 int64",
        """
        int64_t step = rows % 2 == 0 ? 2 : 1;
        for (int64_t r = 0; r < rows; r = counter(r + step)) {
            int64_t start = r * width;
            if (step == 2) start = product(r * width);
            for (int64_t j = 0; j < step * width; j++) out[start + j] = ~x[start + j];
        }
        """,
        np.invert,
        {"x": Input((N, 10))},
        axes="rows width",
    ),
]

GUARDED = [
    Template(
        "signed_path",
        "int8 int64 float32",
        """
        if (guard(size) < SIGNED_LIMIT)
            for (signed_t i = 0; i < (signed_t)size; i++) out[i] = -x[i];
        else
            for (int64_t i = 0; i < size; i = counter(i + 1)) out[i] = -x[i];
        """,
        np.negative,
    ),
    Template(
        "unsigned_path",
        "uint8 float16",
        """
        if (guard(size) < UNSIGNED_LIMIT)
            for (unsigned_t i = 0; i < (unsigned_t)size; i++) out[i] = x[i] + x[i];
        else
            for (int64_t i = 0; i < size; i++) out[i] = x[i] + x[i];
        """,
        lambda x: x + x,
        output=Output(is_passed=True),
    ),
    Template(
        "rows",
        "int16 float64",
        """
        int64_t elements = guard(rows * width);
        if (elements < SIGNED_LIMIT)
            for (signed_t i = 0; i < (signed_t)size; i++) out[i] = -x[i];
        else
            for (int64_t r = 0; r < rows; r++) {
                int64_t start = product(r * width);
                for (int64_t j = 0; j < width; j++) out[start + j] = -x[start + j];
            }
        """,
        np.negative,
        {"x": Input((N, 16))},
        axes="rows width",
    ),
    Template(
        "bytes",
        "uint16 float32",
        """
        int64_t bytes = size * sizeof(T);
        if (guard(bytes) < SIGNED_LIMIT)
            __builtin_memcpy(out, x, (signed_t)bytes > 0 ? (signed_t)bytes : 0);
        else
            for (int64_t i = 0; i < size; i++) out[i] = x[i];
        """,
        np.positive,
    ),
    Template(
        "count",
        "int8 uint32",
        """
        if (guard(size) < UNSIGNED_LIMIT) {
            unsigned_t count = 0;
            for (int64_t i = 0; i < size; i++) count += x[i] != 0;
            *out = count;
        } else {
            int64_t count = 0;
            for (int64_t i = 0; i < size; i++) count = accumulator(count + (x[i] != 0));
            *out = count;
        }
        """,
        lambda x: (x != 0).sum(),
        output=Output((), "int64"),
        judges="expect sum",
    ),
]
