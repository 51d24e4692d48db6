"""Declares a model form."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from largetensor.catalog.entry import FLOATS, HALVES, Entry, Inputs, Trait

PREFIX = "model_"  # of every variant, so that `-k model_` selects the forms


def as_form(entry: Entry, name: str, traits: Trait, **changes: Any) -> Entry:
    """The entry in float16, with these traits in place of its own."""
    return dataclasses.replace(
        entry,
        variant=PREFIX + name,
        dtype="float16",
        dtypes=(*HALVES, *FLOATS),
        traits=Trait.MODEL | traits,
        classic_n=None,
        **changes,
    )


def exact(op: str, name: str, inputs: Inputs, /, **options: Any) -> Entry:
    """Rows along N are independent, and neither pass rounds. Small slices are the oracle."""
    return as_form(Entry(op, name, inputs, None, options), name, Trait.GRADIENTS)


def rounding(op: str, name: str, inputs: Inputs, /, **options: Any) -> Entry:
    """The same, for an operator that computes."""
    return exact(op, name, inputs, **options).but(Trait.APPROXIMATES)


def halved(entries: Sequence[Entry], op: str, variant: str, **changes: Any) -> Entry:
    """One of a family's own entries in half precision, with its closed form."""
    entry = next(each for each in entries if (each.op, each.variant) == (op, variant))
    kept = Trait.APPROXIMATES | Trait.GRADIENTS | Trait.INDEXED | Trait.SHAPE_ONLY
    return as_form(entry, variant, entry.traits & kept, **changes)


def forward_only(form: Entry) -> Entry:
    return dataclasses.replace(form, traits=form.traits & ~Trait.GRADIENTS)


def in_bfloat16(form: Entry) -> Entry:
    return form.but(dtype="bfloat16")


def without_bfloat16(form: Entry) -> Entry:
    """For sums that a library may keep in the dtype itself, where 8 bits would show their order."""
    return form.but(dtypes=("float16", *FLOATS))


def through(adapter: str, form: Entry) -> Entry:
    """Calls this one of the backend's operators in place of the form's own."""
    return form.but(call=lambda xp, *inputs: getattr(xp, adapter)(*inputs), needs=[adapter])


def channels_last(form: Entry) -> Entry:
    """For a form whose first input has the channels on its last axis. The output and its cotangent
    have them there too."""
    op, options = form.op, dict(form.options)
    return form.but(
        variant=f"{form.variant}_channels_last",
        call=lambda xp, *inputs: xp.channels_last(getattr(xp, op), *inputs, **options),
        needs=["channels_last"],
    )
