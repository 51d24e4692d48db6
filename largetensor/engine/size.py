"""One run of a case that has been planned."""

from typing import NamedTuple

from largetensor.model.outcome import Coverage, SizeKind, SizeOutcome, ValueChange, Verdict


class Size(NamedTuple):
    label: str
    n: int
    elements: int  # of the largest tensor or index space
    input_bytes: int
    tensor_bytes: int  # outputs included
    itemsize: int  # of the largest tensor
    aliased_bytes: int = 0  # of the inputs that are only read, which a GPU can mock
    input_dtype: str = ""
    kind: SizeKind = SizeKind.GIVEN
    boundary: int = 0  # that it is near
    is_largest: bool = False
    dtypes: tuple[str, ...] = ()  # that the outputs had at the control size
    covered: Coverage = Coverage()  # at the control size
    changes: tuple[ValueChange, ...] = ()  # to the inputs' values
    spared: tuple[int, ...] = ()  # the outputs that are not judged under those
    may_hide_faults: bool = False  # whether its values alone might pass a faulty kernel
    follows_a_pass: bool = False  # of a smaller large size
    is_verified: bool = True  # or else it is run only to be measured
    is_explained: bool = True  # if it is wrong

    @property
    def is_control(self) -> bool:
        return self.kind is SizeKind.CONTROL

    @property
    def footprint(self) -> int:
        """What its need of memory is taken to grow with."""
        return self.tensor_bytes or self.elements

    def outcome(self, verdict: Verdict, diagnosis: str = "") -> SizeOutcome:
        return SizeOutcome(
            self.label,
            self.n,
            self.elements,
            verdict,
            diagnosis=diagnosis,
            kind=self.kind,
            input_dtype=self.input_dtype,
        )
