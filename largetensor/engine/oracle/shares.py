"""What each class of rows adds to the outputs of a kernel that reduces over N."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from largetensor.engine.case import Case
from largetensor.engine.oracle.assembly import DoesNotFold
from largetensor.engine.oracle.combining import Share, merged
from largetensor.engine.oracle.expectation import Expected
from largetensor.engine.oracle.folding import Grouping, Guess, Input, guesses
from largetensor.engine.oracle.forms import OutputForm
from largetensor.engine.oracle.geometry import Units, cut_at
from largetensor.engine.oracle.learning import LEAST_TRUSTED, learnt, untried
from largetensor.engine.oracle.share_table import ShareTable, causes_at
from largetensor.engine.oracle.slices import SliceOutput
from largetensor.engine.oracle.thinning import MOST_MERGED, Places, changed, kept, places_in_share
from largetensor.model.axis import Axis
from largetensor.model.tensor import Tensor

Keep = Callable[[int, SliceOutput], SliceOutput]  # what is kept of the output with this index
Tables = list[tuple[ShareTable, Places]]  # for every output, with what is kept of it; or for none

_LEAST_TRUSTED_TO_FORECAST = 3
_UNUSED = SliceOutput(np.array(None), None)


@dataclass
class RowShares:
    """Of one set of inputs. `run` gives the outputs for one unit of them."""

    case: Case
    forms: Sequence[OutputForm]
    merges: Sequence[str | None]
    inputs: Sequence[Input]
    units: Units
    run: Callable[[int], list[SliceOutput]]
    poison: int
    has_guessed: bool = False

    def _tables(self, kind: str, rows_to_trust: int, places: dict[int, Places | None]) -> Tables:
        new = functools.partial(ShareTable, rows_to_trust)
        tables = [
            (learnt(self.case, f"{kind} shares of output {i}, {self.poison}", new), own)
            for i, own in places.items()
            if own
        ]
        return tables if len(tables) == len(self.merges) and self.units.rows == 1 else []

    def _results(self, unit: int, keep: Keep, tables: Tables) -> list[SliceOutput]:
        asked = [
            (table, causes)
            for (table, places), form in zip(tables, self.forms, strict=False)
            if not table.is_refuted
            and (causes := causes_at(self.inputs, form.shape, unit, places)) is not None
        ]
        recalled = [found for table, causes in asked if (found := table.recall(causes)) is not None]
        if len(recalled) == len(self.merges):
            self.has_guessed = True
            return [SliceOutput(values, None) for values in recalled]
        pairs = zip(self.run(unit), self.merges, strict=False)
        results = [keep(i, each) if how else _UNUSED for i, (each, how) in enumerate(pairs)]
        if len(asked) == len(results) and all(each.before is None for each in results):
            for (table, causes), each in zip(asked, results, strict=True):
                table.record(causes, each.values)
        return results

    def _shares(self, classes: Axis, keep: Keep, tables: Tables, start: int = 0) -> list[Share]:
        firsts, counts = classes.members(np.arange(classes.classes))
        return [
            Share(self._results(i, keep, tables), i, count, self.units.rows_in(i, i + 1))
            for i, count in zip(firsts.tolist(), counts.tolist(), strict=True)
            if count and i >= start
        ]

    def for_forecast(self, classes: Axis, start: int = 0) -> list[Share]:
        """Of a large output, only some elements. `start` leaves out the earlier units."""
        outputs = (i for i, how in enumerate(self.merges) if how)
        places = {i: places_in_share(self.forms[i].shape) for i in outputs}

        def keep(i: int, output: SliceOutput) -> SliceOutput:
            own = places[i]
            return changed(lambda values: values[own], output) if own else kept(output)

        tables = self._tables("thinned", _LEAST_TRUSTED_TO_FORECAST, places)
        return self._shares(cut_at(classes, start) if start else classes, keep, tables, start)

    def _groupings(self, output: int) -> Iterator[Grouping]:
        form = self.forms[output]
        ways = guesses(form, None) if math.prod(form.shape) > MOST_MERGED else ()
        for guess in untried(self.case, f"guesses at merged output {output}", ways):
            try:
                grouping = Grouping(form.shape, self.inputs, guess)
            except DoesNotFold:
                continue
            yield grouping

    def expected(self, classes: Axis, may_guess: bool) -> dict[int, Expected]:
        """By the index of each merged output."""
        ways = {i: how for i, how in enumerate(self.merges) if how}
        later = {i: self._groupings(i) for i in ways}
        groupings = {i: next(each, None) for i, each in later.items()}

        def keep(i: int, output: SliceOutput) -> SliceOutput:
            try:
                return changed(own.folded, output) if (own := groupings[i]) else kept(output)
            except DoesNotFold:
                groupings[i] = next(later[i], None)
                raise

        shares = None
        while shares is None:
            # Folding compares every element, so these few stand for all.
            places = {
                i: tuple(own.groups.firsts) if own and own.guess == Guess() else None
                for i, own in groupings.items()
            }
            tables = self._tables("folded", LEAST_TRUSTED, places) if may_guess else []
            with contextlib.suppress(DoesNotFold):
                shares = self._shares(classes, keep, tables)
        return {
            i: merged(ways[i], i, shares, self.units.n, own.unfolded if own else Tensor.from_array)
            for i, own in groupings.items()
        }
