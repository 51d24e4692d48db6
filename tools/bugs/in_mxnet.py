import functools
import os

import numpy as np
from bug import Bug

MXNET = "mxnet==2.0.0b1 numpy==1.23.5"


def operators(kind):
    os.environ.setdefault("MXNET_CPU_MEM_POOL_TYPE", "Unpooled")
    import mxnet

    return getattr(mxnet, kind)


def marked_row(kind, count, place):
    row = operators(kind).zeros((1, count), dtype="int8")
    row[0:1, place : place + 1] = 9
    return row


def diagonal(x, k):
    return operators("nd").diag(x, k=k)


def reaches_the_last_diagonal(count):
    return diagonal(marked_row("nd", count, count - 1), count - 1).asnumpy().tolist() == [9]


def check_diag(lt):
    x, options = lt.virtual((1, lt.N), "int8"), {"backend": "mxnet_nd", "boundaries": [2**31]}
    return lt.check(diagonal, x, lt.N - 1, expect=lambda x, k: x[0, k:], **options)


def take(kind, x, columns):
    return operators(kind).take(x, columns, axis=1, mode="clip")


def takes(kind, place, count):
    place %= count
    columns = operators(kind).array([place], dtype="int64")
    return take(kind, marked_row(kind, count, place), columns).asnumpy().tolist() == [[9]]


def check_take(kind, boundary, lt):
    inputs = lt.virtual((1, lt.N), "int8"), lt.indices((16,), "int64", into=lt.N)
    options = {"backend": f"mxnet_{kind}", "boundaries": [boundary]}
    fn = functools.partial(take, kind)
    return lt.check(fn, *inputs, expect=lambda x, columns: x[:, columns], **options)


def rows_of(kind, offsets):
    return operators(kind).unravel_index(offsets, shape=(2, 3))[0]


def unravels(kind, count):
    rows = rows_of(kind, operators(kind).full((count,), 4, dtype="uint8"))
    return rows[count - 1 : count].asnumpy().tolist() == [1]


def check_unravel(kind, lt):
    offsets = lt.virtual((lt.N,), "uint8", lt.integers(0, 6))
    options = {"backend": f"mxnet_{kind}", "boundaries": [2**31]}
    fn = functools.partial(rows_of, kind)
    return lt.check(fn, offsets, expect=lambda x: (x // 3).astype(np.int64), **options)


def small_take(kind, place):
    columns = operators(kind).array([place % 1000], dtype="int64")
    return functools.partial(take, kind), marked_row(kind, 1000, place % 1000), columns


def small_unravel(kind):
    return functools.partial(rows_of, kind), operators(kind).full((1000,), 4, dtype="uint8")


def _take(kind, place, boundary, *symptom):
    program, check = (
        functools.partial(takes, kind, place),
        functools.partial(check_take, kind, boundary),
    )
    case = f"take-long_inner_axis-int8-mxnet_{kind} mxnet"
    example = functools.partial(small_take, kind, place)
    return Bug(MXNET, program, boundary + 2**6, check, *symptom, case=case, example=example)


def _unravel(kind):
    program, check = (functools.partial(each, kind) for each in (unravels, check_unravel))
    case = f"unravel_index-large_indices-int64-mxnet_{kind} mxnet"
    symptom, example = ("crashed", "elements below"), functools.partial(small_unravel, kind)
    return Bug(MXNET, program, 2**31 + 2**6, check, *symptom, case=case, example=example)


BUGS = {
    "mxnet-diag": Bug(
        *(
            MXNET,
            reaches_the_last_diagonal,
            2**31 + 2**6,
            check_diag,
            "refused",
            "Invalid Parameter",
        ),
        case="diag-long_axis-int8-mxnet_nd mxnet",
        example=lambda: (diagonal, marked_row("nd", 1000, 999), 999),
    ),
    **{f"mxnet-{k}-take": _take(k, -1, 2**31, "crashed", "below input 0") for k in ("nd", "np")},
    "mxnet-nd-take-wraps": _take("nd", 77, 2**32, "wrong", "first wrong element"),
    **{f"mxnet-{kind}-unravel": _unravel(kind) for kind in ("nd", "np")},
}
