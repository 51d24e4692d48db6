"""`x[indices]`, put off. An element that is asked for needs its indices, and then one of `x`."""

from collections.abc import Sequence

import numpy as np

from largetensor.backends.triton.buffers import Step, Version, gather, ranges_of, scatter
from largetensor.backends.triton.launcher.views import View
from largetensor.model import ranges
from largetensor.model.dtypes import Array, parse_dtype


class IndexingStep(Step):
    """The `indices` have one shape, and stand for the source's axes from `axis` on."""

    def __init__(
        self, number: int, source: View, axis: int, indices: Sequence[View], result: View
    ) -> None:
        self.number, self._source, self._axis = number, source, axis
        self._indices, self._result = indices, result
        for each in (source, *indices):
            each.buffer.is_frozen = True
        result.buffer.versions.append(Version(self, result.buffer, (result.start, result.stop)))

    def compute(self, version: Version, wanted: Array) -> None:
        source, itemsize = self._source, self._result.dtype.itemsize
        targets = np.concatenate(list(ranges.spread(wanted, itemsize)))
        coordinates, is_known = self._result.coordinates(targets)
        start, stop = self._axis, self._axis + len(self._indices[0].shape)
        picked = []
        for axis, view in enumerate(self._indices, start):
            addresses = view.addresses(dict(enumerate(coordinates[start:stop]))).reshape(-1)
            found = view.buffer.locate(addresses, view.dtype.itemsize, self.number)
            values, length = gather(found.places, parse_dtype(view.dtype)), source.shape[axis]
            if (found.is_known & ((values < -length) | (values >= length))).any():
                raise IndexError(f"an index is out of bounds for axis {axis} of length {length}")
            picked.append(np.broadcast_to(values % length, targets.shape))
            is_known, version.why = is_known & found.is_known, found.why or version.why
        places = dict(enumerate([*coordinates[:start], *picked, *coordinates[stop:]]))
        addresses = source.addresses(places).reshape(-1)[is_known]
        found = source.buffer.locate(addresses, itemsize, self.number)
        targets, version.why = targets[is_known][found.is_known], found.why or version.why
        values = gather(found.places[found.is_known], np.dtype(f"V{itemsize}"))
        scatter(targets + version.shadow.shift, values)
        version.settle(ranges_of(targets, itemsize), is_written=True)
