"""The other names that the array API standard and NumPy have for the catalog's operators."""

# Where the standard's name is not the catalog's.
_STANDARD = {"cumprod": "cumulative_prod", "cumsum": "cumulative_sum", "norm": "vector_norm"}
_SAME_CALL = {
    "abs": ("absolute",),
    "acos": ("arccos",),
    "acosh": ("arccosh",),
    "asin": ("arcsin",),
    "asinh": ("arcsinh",),
    "atan": ("arctan",),
    "atan2": ("arctan2",),
    "atanh": ("arctanh",),
    "bitwise_invert": ("invert", "bitwise_not"),
    "bitwise_left_shift": ("left_shift",),
    "bitwise_right_shift": ("right_shift",),
    "concat": ("concatenate",),
    "conj": ("conjugate",),
    "deg2rad": ("radians",),
    "divide": ("true_divide",),
    "gammaln": ("lgamma",),
    "max": ("amax",),
    "min": ("amin",),
    "permute_dims": ("transpose",),
    "pow": ("power",),
    "rad2deg": ("degrees",),
    "remainder": ("mod",),
    "round": ("around",),
    "trapezoid": ("trapz",),
}
# These select an operator, but take other arguments.
_OTHER_CALL = {
    "advanced_index": ("getitem",),
    "index_put": ("setitem",),
    "pick": ("take_along_axis", "gather"),
}


def names_of(op: str) -> tuple[str, ...]:
    """The names under which a library may have it, the standard's first."""
    return (*([_STANDARD[op]] if op in _STANDARD else []), op, *_SAME_CALL.get(op, ()))


def aliases(op: str) -> tuple[str, ...]:
    return (*(name for name in names_of(op) if name != op), *_OTHER_CALL.get(op, ()))
