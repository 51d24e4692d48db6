"""How many processors this process can keep busy."""

import math
import os
from pathlib import Path

from largetensor.memory import cgroups, slurm


def usable_cpus(root: Path = Path("/")) -> int:
    """The least of its affinity, its cgroups' quota rounded up, and its Slurm job's share."""
    has_affinity = hasattr(os, "sched_getaffinity")
    allowed = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return math.ceil(min(allowed, cgroups.cpu_quota(root), slurm.cpus_on_node() or math.inf))
