"""What PyTorch and Triton report of an H100 with 80 GB."""

import uuid
from dataclasses import dataclass

CUDA_VERSION = "13.0"


@dataclass(frozen=True)
class Properties:
    """As `torch.cuda.get_device_properties` names them."""

    name: str = "NVIDIA H100 80GB HBM3"
    gcnArchName: str = name
    major: int = 9
    minor: int = 0
    multi_processor_count: int = 132
    warp_size: int = 32
    max_threads_per_block: int = 1024
    max_threads_per_multi_processor: int = 2048
    regs_per_multiprocessor: int = 65536
    shared_memory_per_block: int = 49152
    shared_memory_per_block_optin: int = 232448
    shared_memory_per_multiprocessor: int = 233472
    L2_cache_size: int = 52428800
    total_memory: int = 85017493504
    clock_rate: int = 1980000  # kHz
    memory_clock_rate: int = 2619000
    memory_bus_width: int = 5120
    is_integrated: int = 0
    is_multi_gpu_board: int = 0
    pci_bus_id: int = 0
    pci_device_id: int = 0
    pci_domain_id: int = 0
    uuid: object = uuid.UUID(int=0)


H100 = Properties()
TRITON_PROPERTIES = {
    "max_shared_mem": H100.shared_memory_per_block_optin,
    "max_num_regs": H100.regs_per_multiprocessor,
    "multiprocessor_count": H100.multi_processor_count,
    "warpSize": H100.warp_size,
    "sm_clock_rate": H100.clock_rate,
    "mem_clock_rate": H100.memory_clock_rate,
    "mem_bus_width": H100.memory_bus_width,
}
