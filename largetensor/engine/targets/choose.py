"""The one place that turns a tier and a device into a target."""

import numbers

from largetensor.backends import get_backend
from largetensor.backends.capabilities.devices import INTERPRETER
from largetensor.engine.settings import DEFAULT_TIMEOUT, TIERS, Settings
from largetensor.engine.target import Target
from largetensor.engine.targets.auto import AutoTarget
from largetensor.engine.targets.cuda.target import CudaTarget, MockedCudaTarget
from largetensor.engine.targets.interpreter.target import (
    MockedInterpreterTarget,
    PhysicalInterpreterTarget,
)
from largetensor.engine.targets.mocked import MockedTarget
from largetensor.engine.targets.physical import PhysicalTarget
from largetensor.memory.budget import DEFAULT_BUDGET, parse_budget
from largetensor.memory.cuda.driver import is_gpu
from largetensor.model.errors import UsageError, unknown_choice
from largetensor.model.quantities import parse_bytes

AUTO = "auto"  # no tier of its own: its results are those of the mocked one
_ON_THE_HOST: dict[str, type[Target]] = {
    "mocked": MockedTarget,
    "physical": PhysicalTarget,
    AUTO: AutoTarget,
}
_ON_A_GPU: dict[str, type[Target]] = {"mocked": MockedCudaTarget, "physical": CudaTarget}
_IN_THE_INTERPRETER: dict[str, type[Target]] = {
    "mocked": MockedInterpreterTarget,
    "physical": PhysicalInterpreterTarget,
}


def choose_target(tier: str = "mocked", device: str | None = None) -> Target:
    if tier not in (*TIERS, AUTO):
        raise unknown_choice("tier", tier, (*TIERS, AUTO))
    if tier == AUTO and (is_gpu(device) or device == INTERPRETER):
        tier = "mocked"
    if is_gpu(device):
        return _ON_A_GPU[tier](device)
    if device == INTERPRETER:
        return _IN_THE_INTERPRETER[tier](device)
    return _ON_THE_HOST[tier](None if device == "cpu" else device)


def parse_settings(
    backend: str = "numpy",
    device: str | None = None,
    tier: str = "mocked",
    budget: object = None,
    max_memory: object = None,
    timeout: object = None,
    seed: object = None,
) -> Settings:
    if timeout is not None and not (isinstance(timeout, numbers.Real) and float(timeout) > 0):
        raise UsageError(f"a timeout must be a number of seconds above zero, not {timeout!r}")
    if not isinstance(seed, numbers.Integral | None):
        raise UsageError(f"a seed must be a whole number, not {seed!r}")
    library = get_backend(backend, device)
    return Settings(
        choose_target(tier, library.device),
        library.name,
        parse_budget(DEFAULT_BUDGET if budget is None else budget),
        None if max_memory is None else parse_bytes(max_memory, "memory limit"),
        DEFAULT_TIMEOUT if timeout is None else float(timeout),
        int(seed or 0),
    )
