"""Sums of ragged rows, stored end to end with their offsets. The twin keeps offsets as uint32."""

import numpy as np

import largetensor as lt

# N counts groups of these rows, so any slice along N holds whole rows.
LENGTHS = [40_000, 7, 0, 25_529]


def row_sums(values, offsets):
    rows = zip(offsets[:-1].tolist(), np.diff(offsets).tolist(), strict=True)
    return np.array([values[start : start + length].sum(dtype=np.int32) for start, length in rows])


def faulty_row_sums(values, offsets):
    return row_sums(values, offsets.astype(np.uint32))


def offsets_of(groups):
    return np.append(0, np.tile(LENGTHS, groups).cumsum())


def check(kernel, **options):
    values = lt.virtual((lt.N * sum(LENGTHS),), "int8")
    return lt.check(kernel, values, lt.derived(offsets_of), **options)


if __name__ == "__main__":
    print(check(row_sums).verdict)
    try:
        check(faulty_row_sums)
    except lt.CheckFailed as failure:
        print(failure)
