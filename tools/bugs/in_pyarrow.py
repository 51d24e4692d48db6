import numpy as np
from bug import Bug

WIDTH = 2**20  # bytes in the one value that is taken again and again


def offsets_after_take(indices):
    import pyarrow

    taken = pyarrow.array([b"x" * WIDTH], pyarrow.binary()).take(indices)
    return np.frombuffer(taken.buffers()[1], "int32", len(indices) + 1)


def keeps_its_offsets(count):
    return offsets_after_take(np.zeros(count // WIDTH, "int32"))[-1] == count


def check_take(lt):
    import pyarrow

    return lt.check(
        offsets_after_take,
        lt.virtual((lt.N,), "int32", lt.constant(0)),
        expect=lambda indices: np.arange(len(indices) + 1) * WIDTH,
        raises=(pyarrow.ArrowInvalid, pyarrow.ArrowCapacityError),
        n=[2**31 // WIDTH + 8],
    )


BUGS = {
    "pyarrow-take": Bug(
        "pyarrow==11.0.0 numpy==1.24.2",
        *(keeps_its_offsets, 2**31 + 8 * WIDTH, check_take, "wrong", "truncated to 32 bits"),
        fixed="pyarrow==27.0.0",
    )
}
