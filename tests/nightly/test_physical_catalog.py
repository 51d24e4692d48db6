"""The catalog on physical memory: `pytest -m physical`."""

from largetensor.suite.catalog_tests import test_physical

__all__ = ["test_physical"]
