"""A write into a paged cache through a block table.

The twin computes offsets in the table's own dtype, which holds every page number but not every
offset.
"""

import numpy as np

import largetensor as lt

PAGES, SLOTS, WIDTH = 64, 16, 128  # pages of the sequence, tokens in a page, values in a token


def write(cache, block_table, tokens):
    faulty_write(cache, block_table.astype(np.int64), tokens)


def faulty_write(cache, block_table, tokens):
    flat = cache.reshape(-1)
    page_starts = (block_table * (SLOTS * WIDTH)).tolist()
    for position, token in enumerate(tokens):
        start = page_starts[position // SLOTS] + position % SLOTS * WIDTH
        flat[start : start + WIDTH] = token


def written(cache, block_table, tokens):
    page, slot = np.divmod(np.arange(tokens.shape[0]), SLOTS)
    return cache.updated((block_table[page], slot), tokens)


def check(kernel, **options):
    cache = lt.virtual((lt.N, SLOTS, WIDTH), "int8")
    block_table = lt.indices((PAGES,), "uint32", into=lt.N)
    tokens = lt.virtual((PAGES * SLOTS - 3, WIDTH), "int8")  # the last page is not full
    return lt.check(kernel, cache, block_table, tokens, mutates=[0], expect=written, **options)


if __name__ == "__main__":
    print(check(write).verdict)
    try:
        check(faulty_write)
    except lt.CheckFailed as failure:
        print(failure)
