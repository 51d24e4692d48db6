"""The catalog as pytest tests. The plugin gives each one its cases."""

import pytest

from largetensor.catalog.cases import CatalogCase
from largetensor.plugin.catalog_session import SESSION


@pytest.mark.mocked
def test_mocked(request: pytest.FixtureRequest, catalog_case: CatalogCase) -> None:
    request.config.stash[SESSION].run(request.node, catalog_case, "mocked")


@pytest.mark.physical
def test_physical(request: pytest.FixtureRequest, catalog_case: CatalogCase) -> None:
    request.config.stash[SESSION].run(request.node, catalog_case, "physical")


@pytest.mark.physical
def test_default_gpu(request: pytest.FixtureRequest) -> None:
    """Stands for CuPy's cases where they cannot be collected."""
    gpu = request.config.stash[SESSION].gpu
    assert gpu
    pytest.skip(gpu.why_unusable)
