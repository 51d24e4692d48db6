"""The real memory that mocked memory may use."""

from largetensor.memory.system import is_portable
from largetensor.model.errors import UsageError
from largetensor.model.quantities import GIB, MIB, format_bytes, parse_bytes

DEFAULT_BUDGET = "512MiB"
LEAST_BUDGET = 64 * MIB
LARGE_ALLOCATION = 4 * MIB
# Of host memory, for the libraries and compilers that CUDA loads only when a kernel needs them.
CUDA_LIBRARIES = 3 * GIB
USE_PHYSICAL_MEMORY = 'Use the physical tier, or tier="auto", to run it in real memory'


def parse_budget(budget: object) -> int:
    size = parse_bytes(budget, "budget")
    if size < LEAST_BUDGET:
        raise UsageError(
            f"a budget of {format_bytes(size)} is too small: the least is "
            f"{format_bytes(LEAST_BUDGET)}, and the default is {DEFAULT_BUDGET}"
        )
    return min(size, 2**60)


def pager_share(budget: int) -> int:
    """The rest is for small allocations and for verifying."""
    return budget * 5 // 8


def budget_for(frames: int) -> str:
    """One whose pager has room for so many bytes, as a user would write it."""
    return f"{-(-frames * 2 // GIB)}GiB"


def escaped(elsewhere: str) -> str:
    """What to say when real memory outgrows the budget, though the pager keeps to its share."""
    if is_portable():
        return (
            "allocations escaped mocked memory. In portable mode it catches only NumPy's arrays, "
            "from the thread that was called"
        )
    return (
        "allocations escaped mocked memory. It catches malloc and its kin from 4 MiB, private "
        "anonymous mmap from 64 MiB and a large total of blocks from 16 KiB, but not many small "
        f"blocks, shared memory or {elsewhere}"
    )
