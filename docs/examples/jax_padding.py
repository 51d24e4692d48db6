"""A jitted JAX function that zeroes each row's padding.

The twin finds an element's column from its flat index, which is an int32 in JAX's default mode.
"""

import jax
import jax.numpy as jnp

import largetensor as lt

WIDTH = 1000


@jax.jit
def zero_padding(x, lengths):
    return jnp.where(jnp.arange(WIDTH) < lengths[:, None], x, 0)


@jax.jit
def faulty_zero_padding(x, lengths):
    columns = jnp.arange(x.size).reshape(x.shape) % WIDTH
    return jnp.where(columns < lengths[:, None], x, 0)


def check(kernel, **options):
    x = lt.virtual((lt.N, WIDTH), "int8")
    lengths = lt.virtual((lt.N,), "int32", lt.integers(1, WIDTH))
    return lt.check(kernel, x, lengths, backend="jax", **options)


if __name__ == "__main__":
    print(check(zero_padding).verdict)
    try:
        check(faulty_zero_padding)
    except lt.CheckFailed as failure:
        print(failure)
