"""The peak of each ragged row, in rows stored end to end. The twin keeps offsets as uint32."""

import numpy as np

import largetensor as lt

# N counts groups of these rows, so any slice along N holds whole rows.
LENGTHS = [40_000, 7, 1, 25_528]


def find_peaks(values, offsets):
    rows = zip(offsets[:-1].tolist(), np.diff(offsets).tolist(), strict=True)
    return np.array([values[start : start + length].argmax() for start, length in rows])


def faulty_find_peaks(values, offsets):
    return find_peaks(values, offsets.astype(np.uint32))


def offsets_of(groups):
    return np.append(0, np.tile(LENGTHS, groups).cumsum())


def check(kernel, **options):
    values = lt.virtual((lt.N * sum(LENGTHS),), "int8")
    return lt.check(kernel, values, lt.derived(offsets_of), **options)


if __name__ == "__main__":
    print(check(find_peaks).verdict)
    try:
        check(faulty_find_peaks)
    except lt.CheckFailed as failure:
        print(failure)
