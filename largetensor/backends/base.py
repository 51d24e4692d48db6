"""The class that every backend derives from."""

from typing import Any

from largetensor.backends.capabilities.allocator import AllocatorSupport
from largetensor.backends.capabilities.catalog import CatalogSupport
from largetensor.backends.capabilities.devices import DeviceSupport
from largetensor.backends.capabilities.gradients import GradientSupport
from largetensor.backends.capabilities.pickling import PicklingSupport
from largetensor.backends.capabilities.precision import PrecisionSupport
from largetensor.backends.capabilities.scripts import ScriptSupport
from largetensor.backends.capabilities.settings import SettingsSupport
from largetensor.model.dtypes import DType


class Backend(
    CatalogSupport,
    GradientSupport,
    ScriptSupport,
    PicklingSupport,
    AllocatorSupport,
    SettingsSupport,
    PrecisionSupport,
    DeviceSupport,
):
    """An array library, with one set of its operators.

    A subclass gives `name`, `version`, `owns`, `from_numpy` and `to_numpy`, which `core.py`
    describes. Everything else is optional: each base class is one capability, in a file of its
    own under `capabilities/`, and a subclass overrides the members of those that it has.
    """

    def astype(self, value: Any, dtype: DType) -> Any:
        """One of its arrays in another dtype. One on a GPU does not pass through the host."""
        if self.gpu:
            return self.operators.astype(value, dtype.name)
        return self.from_numpy(self.to_numpy(value).astype(dtype))
