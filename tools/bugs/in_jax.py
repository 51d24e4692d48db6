import numpy as np
from bug import Bug

JAX = "jax==0.10.2 jaxlib==0.10.2"


def finds_the_last(count):
    import jax

    (x := np.zeros(count, "int8"))[-1] = 9
    return int(jax.device_put(x).argmax()) == count - 1


def check_argmax(lt):
    x, options = lt.virtual((lt.N,), "int8"), {"backend": "jax", "boundaries": [2**31]}
    return lt.check(lambda x: x.argmax(), x, expect=lambda x: x.argmax(), **options)


def counts(x):
    import jax.numpy as jnp

    return jnp.histogram(x, bins=2, range=(0, 4))[0]


def counts_all(count):
    return counts(np.full(count, 3, "float32")).tolist() == [0, count]


def check_histogram(lt):
    x = lt.virtual((lt.N,), "float32", lt.integers(2, 4))
    return lt.check(counts, x, expect=lambda x: np.array([0, x.size]), backend="jax", n=[2**25])


def small_argmax():
    import jax.numpy as jnp

    return jnp.argmax, jnp.zeros(1000, "int8").at[-1].set(9)


def small_histogram():
    import jax.numpy as jnp

    return counts, jnp.full(1000, 3, "float32")


BUGS = {
    "jax-argmax": Bug(
        *(JAX, finds_the_last, 2**31 + 2**10, check_argmax, "wrong", "truncated to 32 bits"),
        case="argmax-flat-int8-jax jax",
        example=small_argmax,
    ),
    "jax-histogram": Bug(
        *(JAX, counts_all, 2**25, check_histogram, "wrong", "stall"),
        case="histogram-flat-float32-jax jax",
        example=small_histogram,
    ),
}
