"""`torch.cuda` and `torch.accelerator`, for one card on which all work is done at once."""

import contextlib
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.utils._triton

from largetensor.backends.errors import Unsupported
from largetensor.backends.triton.gpu.card import CUDA_VERSION, H100
from largetensor.backends.triton.gpu.disguise import disguise_module

DEVICE = torch.device("cuda", 0)


def giving(answer: Any) -> Callable[..., Any]:
    return lambda *_, **__: answer


class Scope(contextlib.ContextDecorator):
    """Selects a device or a stream, of which there is no choice."""

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *_: Any) -> None:
        pass


class Event:
    def __init__(self, *_: Any, **__: Any) -> None:
        self._seconds = 0.0

    def record(self, stream: Any = None) -> None:
        self._seconds = time.perf_counter()

    def elapsed_time(self, end_event: "Event") -> float:
        return 1000 * (end_event._seconds - self._seconds)

    device, cuda_event = DEVICE, 0
    wait = synchronize = giving(None)
    query = giving(True)


class Stream(Scope):
    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record()
        return event

    device, device_index, cuda_stream, stream_id, priority = DEVICE, 0, 0, 0, 0
    wait_event = wait_stream = synchronize = giving(None)
    query = giving(True)


class _Philox:
    """A card's default generator, whose seed and offset a launcher hands to `tl.rand`."""

    device = DEVICE

    def __init__(self) -> None:
        self._seeded_by = torch.initial_seed()
        self._state = self._fresh()

    def _fresh(self) -> Any:
        return torch.tensor([self._seeded_by % 2**63, 0]).view(torch.uint8)

    def get_state(self) -> Any:
        if self._seeded_by != torch.initial_seed():
            self.manual_seed(torch.initial_seed())
        return self._state.clone()

    def set_state(self, state: Any) -> None:
        self._state = state.clone()

    def manual_seed(self, seed: int) -> "_Philox":
        self._seeded_by = torch.default_generator.manual_seed(seed).initial_seed()
        self._state = self._fresh()
        return self

    def initial_seed(self) -> int:
        return int(self.get_state().view(torch.int64)[0])

    def get_offset(self) -> int:
        return int(self.get_state().view(torch.int64)[1])

    def set_offset(self, offset: int) -> None:
        self.set_state(torch.tensor([self.initial_seed(), offset]).view(torch.uint8))


class _Graph:
    def __init__(self, *_: Any, **__: Any) -> None:
        raise Unsupported("the launcher captures a CUDA graph, which needs a GPU")


def _device_module(device: Any = None) -> Any:
    return torch.cuda if device is None else torch.get_device_module(device)


_STREAM = Stream()
_ANSWERS = {
    True: "is_available is_initialized is_bf16_supported is_tf32_supported",
    False: "is_current_stream_capturing",
    None: "init synchronize set_device set_device_index set_device_idx set_stream empty_cache "
    "ipc_collect reset_peak_memory_stats reset_max_memory_allocated reset_max_memory_cached "
    "reset_accumulated_memory_stats set_per_process_memory_fraction set_sync_debug_mode",
    _STREAM: "current_stream default_stream",
    H100: "get_device_properties",
    H100.name: "get_device_name",
    (H100.total_memory, H100.total_memory): "mem_get_info get_memory_info",
}
_ZEROS = (
    "current_device current_device_index current_device_idx memory_allocated memory_reserved "
    "max_memory_allocated max_memory_reserved"
)
_SCOPES = "device device_of device_index stream StreamContext"


def install() -> None:
    shared = {
        **{name: giving(answer) for answer, names in _ANSWERS.items() for name in names.split()},
        **dict.fromkeys(_ZEROS.split(), giving(0)),
        **dict.fromkeys(_SCOPES.split(), Scope),
        "device_count": giving(1),
    }
    generator = _Philox()
    cuda = {
        "get_device_capability": giving((H100.major, H100.minor)),
        "get_arch_list": lambda: [f"sm_{H100.major}{H100.minor}"],
        "default_generators": (generator,),
        "get_rng_state": lambda device="cuda": torch.get_rng_state(),
        "set_rng_state": lambda state, device="cuda": torch.set_rng_state(state),
        "initial_seed": torch.initial_seed,
        **dict.fromkeys(("manual_seed", "manual_seed_all"), generator.manual_seed),
        **dict.fromkeys(("Stream", "ExternalStream"), Stream),
        **dict.fromkeys(("CUDAGraph", "graph", "make_graphed_callables"), _Graph),
        "Event": Event,
    }
    disguise_module(torch.cuda, shared | cuda)
    marks = dict.fromkeys(
        ("range_push", "range_pop", "range_start", "range_end", "mark"), giving(0)
    )
    disguise_module(torch.cuda.nvtx, marks | {"range": Scope})
    if hasattr(torch, "accelerator"):
        current = {"current_accelerator": giving(torch.device("cuda"))}
        disguise_module(torch.accelerator, shared | current)
    disguise_module(torch, {"get_device_module": _device_module})
    disguise_module(torch.version, {"cuda": torch.version.cuda or CUDA_VERSION, "hip": None})
    disguise_module(torch.backends.cuda, {"is_built": giving(True)})
    disguise_module(torch.utils._triton, {"has_triton": giving(True)})
