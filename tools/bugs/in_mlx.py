from bug import Bug

WIDTH = 2**16


def adds(count):
    import mlx.core

    ones = mlx.core.ones((count // WIDTH, WIDTH), dtype=mlx.core.int8)
    mlx.core.eval(ones)
    return (ones + 4)[-1, -1].item() == 5


def check_add(lt):
    x, options = lt.virtual((lt.N, WIDTH), "int8"), {"backend": "mlx.core", "boundaries": [2**31]}
    return lt.check(lambda x: x + 4, x, expect=lambda x: x + 4, **options)


def small_addition():
    import mlx.core

    return lambda x: x + 4, mlx.core.ones((4, WIDTH), dtype=mlx.core.int8)


BUGS = {
    "mlx-add": Bug(
        *("mlx[cpu]==0.32.2", adds, 2**31 + WIDTH, check_add, "wrong", "never written"),
        fixed="mlx[cpu]==0.32.5",
        case="add-rows-int8-mlx.core mlx.core",
        example=small_addition,
    )
}
