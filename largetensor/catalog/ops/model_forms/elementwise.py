"""Every elementwise operator that takes real floats, on wide rows."""

from largetensor.catalog.entry import Entry, Trait
from largetensor.catalog.ops import activations, binary, comparison, search, unary
from largetensor.catalog.ops.model_forms.form import as_form, exact, halved, rounding
from largetensor.catalog.ops.model_forms.inputs import CHANNELS, IMAGES, WIDE
from largetensor.catalog.ops.unary import FRACTION
from largetensor.catalog.ops.values import small
from largetensor.model.patterns import mask
from largetensor.model.virtual import virtual

# Their kinks keep finite differences away, but they do have a backward pass.
_KINKED = ("clip", "fmax", "fmin", "copysign", "nan_to_num", "remainder", "fmod")


def _wide(entry: Entry) -> Entry:
    assert entry.in_shape
    traits = entry.traits & (Trait.ROUNDS | Trait.APPROXIMATES | Trait.GRADIENTS)
    if entry.op in _KINKED:
        traits |= Trait.GRADIENTS
    form = as_form(entry, "wide", traits, inputs=entry.in_shape(WIDE), expect=None)
    return form.but(differentiated=[0]) if entry.op == "copysign" else form


def _of_family(entries: list[Entry]) -> list[Entry]:
    on_rows = [entry for entry in entries if entry.in_shape and entry.variant == "rows"]
    return [_wide(entry) for entry in on_rows if "float16" in entry.dtypes]


FORMS = [
    *_of_family([*unary.ENTRIES, *binary.ENTRIES, *comparison.ENTRIES]),
    *_of_family(activations.ENTRIES),
    exact(
        "where",
        "wide",
        lambda d: (virtual(WIDE, "bool", mask(0.4)), virtual(WIDE, d), virtual(WIDE, d)),
    ),
    rounding("prelu", "images", lambda d: (virtual(IMAGES, d), small(CHANNELS, d, FRACTION))).but(
        differentiated=[0]
    ),
    halved(binary.ENTRIES, "polyval", "flat", expect=None, differentiated=[1]),
    halved(search.ENTRIES, "searchsorted", "many_values"),
    halved(search.ENTRIES, "digitize", "flat"),
    halved(search.ENTRIES, "isin", "flat"),
]
