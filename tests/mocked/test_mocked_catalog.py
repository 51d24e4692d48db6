"""The catalog on mocked memory: `pytest -m mocked`."""

from largetensor.plugin.catalog_tests import test_mocked

__all__ = ["test_mocked"]
