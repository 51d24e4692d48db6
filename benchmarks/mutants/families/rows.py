"""Kernels on rows along N, and on planes with a short axis before N."""

import numpy as np

from ..template import Input, N, Output, Template, total


def _rms_norm(x: np.ndarray) -> np.ndarray:
    wide = x.astype("float64")
    return (wide / np.sqrt((wide * wide).mean(axis=1, keepdims=True) + 1e-6)).astype(x.dtype)


ROWWISE = [
    Template(
        "add_bias",
        "int8 uint32 float16",
        """
        int64_t n = length(rows);
        for (int64_t r = 0; r < n; r = counter(r + 1)) {
            T *from = x + product(r * width), *to = out + product(r * width);
            for (int64_t j = 0; j < width; j++) to[j] = from[j] + bias[j];
        }
        """,
        np.add,
        {"x": Input((N, 16)), "bias": Input((16,))},
        axes="rows width",
    ),
    Template(
        "sum",
        "uint8 int32 float32",
        """
        for (int64_t r = 0; r < rows; r = counter(r + 1)) {
            int64_t start = product(r * width), rest = index(r * width + width / 8 * 8);
            A sum = 0;
            for (int64_t v = 0; v < width / 8; v++)
                for (int j = 0; j < 8; j++) sum += x[start + v * 8 + j];
            for (int j = 0; j < width % 8; j++) sum += x[rest + j];
            out[r] = sum;
        }
        """,
        lambda x: total(x, 1),
        {"x": Input((N, 13))},
        Output((N,), "total"),
        axes="rows width",
    ),
    Template(
        "max",
        "int16 float32",
        """
        for (int64_t r = 0; r < rows; r = counter(r + 1)) {
            int64_t start = product(r * width), rest = index(r * width + width / 8 * 8);
            T best = x[rest];
            for (int64_t v = 0; v < width / 8; v++)
                for (int j = 0; j < 8; j++) best = LARGER(x[start + v * 8 + j], best);
            for (int j = 0; j < width % 8; j++) best = LARGER(x[rest + j], best);
            out[r] = best;
        }
        """,
        lambda x: x.max(axis=1),
        {"x": Input((N, 20))},
        Output((N,)),
        axes="rows width",
        reads_nan=True,
    ),
    Template(
        "argmax",
        "int64 float16",
        """
        int64_t n = length(size) / width;
        for (int64_t r = 0, start = 0; r < n; r++, start = index(start + width)) {
            int64_t best = 0;
            for (int64_t j = 1; j < width; j++)
                if (BEATS(x[start + j], x[start + best])) best = j;
            out[r] = best;
        }
        """,
        lambda x: x.argmax(axis=1),
        {"x": Input((N, 10))},
        Output((N,), "int64"),
        axes="rows width",
        reads_nan=True,
    ),
    Template(
        "rms_norm",
        "float32 float64",
        """
        for (int64_t r = 0; r < rows; r = counter(r + 1)) {
            T *measured = x + product(r * width), *scaled = x + product(r * width);
            double squares = 0;
            for (int64_t j = 0; j < width; j++) squares += (double)measured[j] * measured[j];
            double norm = sqrt(squares / width + 1e-6);
            for (int64_t j = 0; j < width; j++) out[r * width + j] = scaled[j] / norm;
        }
        """,
        _rms_norm,
        {"x": Input((N, 24))},
        axes="rows width",
        judges="rows",
    ),
    Template(
        "scale_by_row",
        "int16 float32",
        """
        for (int64_t i = 0; i < size; i = counter(i + 1)) {
            int64_t r = index(i) / 12;
            out[i] = x[i] * scale[r];
        }
        """,
        np.multiply,
        {"x": Input((N, 12)), "scale": Input((N, 1))},
    ),
]

_EACH_PLANE = """
    int64_t stride = length(size / planes);
    for (int64_t p = 0; p < planes; p++) {
        T *from = x + product(p * stride), *to = out + product(p * stride);
        for (int64_t i = 0; i < stride; i = counter(i + 1)) to[i] = -from[i];
    }
"""

PLANES = [
    Template(
        "negate_2", "int8 float64", _EACH_PLANE, np.negative, {"x": Input((2, N))}, axes="planes"
    ),
    Template(
        "negate_3",
        "int16 float32",
        _EACH_PLANE,
        np.negative,
        {"x": Input((3, N, 5))},
        Output(is_passed=True),
        axes="planes",
    ),
    Template(
        "negate_8",
        "int32 float16",
        _EACH_PLANE,
        np.negative,
        {"x": Input((8, N, 2, 4))},
        axes="planes",
    ),
    Template(
        "batch_and_channel",
        "uint8 int64",
        """
        for (int64_t b = 0; b < batch; b++)
            for (int64_t c = 0; c < channels; c++) {
                int64_t image = product(b * channels * pixels), plane = product(c * pixels);
                int64_t target = index((b * channels + c) * pixels);
                for (int64_t i = 0; i < pixels; i++) out[target + i] = ~x[image + plane + i];
            }
        """,
        np.invert,
        {"x": Input((2, 3, N))},
        axes="batch channels pixels",
    ),
    Template(
        "sum_of_planes",
        "int8 float32",
        """
        for (int64_t i = 0; i < pixels; i = counter(i + 1)) {
            A sum = 0;
            for (int64_t p = 0; p < planes; p++) {
                int64_t start = product(p * pixels);
                sum += x[index(start + i)];
            }
            out[i] = sum;
        }
        """,
        lambda x: total(x, 0),
        {"x": Input((3, N))},
        Output((N,), "total"),
        axes="planes pixels",
    ),
    Template(
        "max_of_each",
        "uint16 float32",
        """
        for (int64_t p = 0; p < planes; p++) {
            T *plane = x + product(p * pixels), best = *plane;
            for (int64_t i = 0; i < pixels; i = counter(i + 1)) best = LARGER(plane[i], best);
            out[p] = best;
        }
        """,
        lambda x: x.max(axis=1),
        {"x": Input((8, N))},
        Output((8,)),
        axes="planes pixels",
        reads_nan=True,
        judges="expect max",
    ),
]
