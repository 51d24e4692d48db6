"""The templates, by family."""

from . import loops, moves, paths, reductions, rows, values

FAMILIES = {
    "elementwise": loops.ELEMENTWISE,
    "blocked": loops.BLOCKED,
    "threaded": loops.THREADED,
    "aligned": paths.ALIGNED,
    "guarded": paths.GUARDED,
    "rowwise": rows.ROWWISE,
    "planes": rows.PLANES,
    "in_place": values.IN_PLACE,
    "several": values.SEVERAL,
    "masks": values.MASKS,
    "saturating": values.SATURATING,
    "reductions": reductions.REDUCTIONS,
    "counts": reductions.COUNTS,
    "scans": moves.SCANS,
    "gathers": moves.GATHERS,
    "scatters": moves.SCATTERS,
}
