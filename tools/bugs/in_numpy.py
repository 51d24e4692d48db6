import numpy as np
from bug import Bug


def mean_of_twos(count):
    return (np.full((count // 2, 2), 2, "float32").mean(axis=0) == 2).all()


def check_mean(lt):
    x = lt.virtual((lt.N, 2), "float32", lt.integers(1, 3))
    return lt.check(lambda x: x.mean(axis=0), x, expect=lambda x: x.mean(axis=0), n=[2**26])


BUGS = {
    "numpy-mean": Bug(
        *("numpy==2.4.6", mean_of_twos, 2**26, check_mean, "wrong", "stall"),
        case="mean-columns_dense-float32-numpy numpy",
        example=lambda: (lambda x: x.mean(axis=0), np.full((500, 2), 2, "float32")),
    )
}
