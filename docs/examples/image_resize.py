"""A C image resize through ctypes. The twin computes its row offset in an `int`."""

import ctypes
import subprocess
import tempfile

import numpy as np

import largetensor as lt

SOURCE = """
#include <stdint.h>

/* Each output pixel is the mean of 4 x 4 input pixels. */
void shrink(const uint8_t *image, uint8_t *restrict out, int out_height, int out_width) {
    int width = 4 * out_width;
    for (int y = 0; y < out_height; y++, out += out_width) {
        const uint8_t *top = image + (OFFSET)y * 4 * width;
        for (int64_t x = 0; x < out_width; x++) {
            uint16_t total = 8;
            for (int64_t row = 0; row < 4; row++)
                for (int64_t column = 0; column < 4; column++)
                    total += top[row * width + 4 * x + column];
            out[x] = total / 16;
        }
    }
}
"""
BUILD = tempfile.TemporaryDirectory()  # the worker loads the libraries from here


def compiled(offset_type):
    path = f"{BUILD.name}/shrink_{offset_type}.so"
    # Signed overflow is undefined; -fwrapv makes the twin fail alike under every compiler.
    flags = ["-O3", "-fwrapv", "-shared", "-fPIC", f"-DOFFSET={offset_type}"]
    subprocess.run(["cc", *flags, "-xc", "-", "-o", path], input=SOURCE, text=True, check=True)
    library = ctypes.CDLL(path)
    pixels = np.ctypeslib.ndpointer(np.uint8, ndim=2, flags="C")
    library.shrink.argtypes = [pixels, pixels, ctypes.c_int, ctypes.c_int]
    library.shrink.restype = None

    def shrink(image):
        out = np.empty((image.shape[0] // 4, image.shape[1] // 4), np.uint8)
        library.shrink(image, out, *out.shape)
        return out

    return shrink


shrink, faulty_shrink = compiled("int64_t"), compiled("int")


def check(kernel, **options):
    return lt.check(kernel, lt.virtual((lt.N * 4, 7680), "uint8"), **options)


if __name__ == "__main__":
    print(check(shrink).verdict)
    try:
        check(faulty_shrink)
    except lt.CheckFailed as failure:
        print(failure)
