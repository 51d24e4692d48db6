"""Chooses where a case's expectation comes from."""

from typing import Any

from largetensor.engine.arguments import Resolved
from largetensor.engine.case import UNCHECKED, Case
from largetensor.engine.oracle.expectation import ClosedForm, Expectation
from largetensor.engine.oracle.ordered import OrderedRows, SeveralOracles
from largetensor.engine.oracle.picking import PICKING, PickOracle
from largetensor.engine.oracle.rows import RowOracle
from largetensor.model.errors import UsageError


class _PropertyOnly(Expectation):
    """`verify` judges the outputs. Slices only show how large they get, where they can."""

    def __init__(self, oracle: RowOracle) -> None:
        self._oracle: RowOracle | None = oracle

    def shapes(self, resolved: Resolved, n: int) -> list[Any]:
        try:
            return self._oracle.shapes(resolved, n) if self._oracle else []
        except UsageError:
            self._oracle = None
            return []


def _by_other_ways(case: Case) -> Expectation:
    if case.follows == UNCHECKED:
        return _PropertyOnly(RowOracle(case))
    ways = set(case.follows) if isinstance(case.follows, tuple) else {case.follows}
    if not ways & set(PICKING):
        return OrderedRows(case)
    if ways <= {*PICKING, UNCHECKED}:
        return PickOracle(case)
    return SeveralOracles(OrderedRows(case), PickOracle(case))


def expectation_of(case: Case) -> Expectation:
    if case.expect:
        return ClosedForm(case)
    if case.oracle:
        return case.oracle(case)
    if case.follows:
        return _by_other_ways(case)
    oracle = RowOracle(case)
    has_rows = case.reference or case.combine or case.halo or not case.verify
    return oracle if has_rows else _PropertyOnly(oracle)
