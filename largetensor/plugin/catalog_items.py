"""Which case of the catalog a pytest item is."""

from typing import NamedTuple

import pytest

from largetensor.engine.settings import TIERS

FIXTURE = "catalog_case"


class CaseOnTier(NamedTuple):
    id: str
    tier: str

    @property
    def test_name(self) -> str:
        """As pytest names the tests of `catalog_tests`."""
        return f"test_{self.tier}[{self.id}]"


def tier_of(item: pytest.Item) -> str | None:
    return next((tier for tier in TIERS if item.get_closest_marker(tier)), None)


def case_of(item: pytest.Item) -> CaseOnTier | None:
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    # With no cases to give, pytest gives a placeholder.
    case_id, tier = getattr(parameters.get(FIXTURE), "id", None), tier_of(item)
    return CaseOnTier(case_id, tier) if case_id and tier else None


def case_id_in(node_id: str) -> str:
    return node_id.partition("[")[2].removesuffix("]")
