"""The catalog on physical memory: `pytest -m physical`."""

from largetensor.plugin.catalog_tests import test_default_gpu, test_physical

__all__ = ["test_default_gpu", "test_physical"]
