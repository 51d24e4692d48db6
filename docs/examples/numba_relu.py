"""A Numba kernel that is handed its output and a count. The twin declares the count an int32."""

import numba

import largetensor as lt


def relu_loop(x, out, count):
    for i in range(count):
        out[i] = max(x[i], 0)


relu = numba.njit("void(int8[::1], int8[::1], int64)")(relu_loop)
faulty_relu = numba.njit("void(int8[::1], int8[::1], int32)")(relu_loop)


def check(kernel, **options):
    x, out = lt.virtual((lt.N,), "int8"), lt.empty((lt.N,), "int8")
    return lt.check(kernel, x, out, lt.N, **options)


if __name__ == "__main__":
    print(check(relu).verdict)
    try:
        check(faulty_relu)
    except lt.CheckFailed as failure:
        print(failure)
