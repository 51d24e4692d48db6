"""What is known of one real bug, and how to run it in a process that has its library."""

import importlib
import json
import sys
from collections.abc import Callable
from typing import NamedTuple

MODULES = ("numpy", "torch", "jax", "mxnet", "mlx", "opencv", "onnxruntime", "pyarrow")
SMALL = 2**21  # elements, at which every library is right


class Bug(NamedTuple):
    broken: str  # the packages, as pip takes them
    program: Callable  # a plain one. From a count of elements to whether the library was right
    large: int
    check: Callable  # calls lt.check
    verdict: str
    diagnosis: str  # a part of it
    fixed: str = ""
    case: str = ""  # of the catalog's full profile, and then its backend
    # Gives the function and the arguments of the program's own call at a small count, for
    # lt.check_example. A bug that is in no function of dense arrays has none.
    example: Callable | None = None


def bugs():
    """No library is imported until one of its bugs runs."""
    tables = (importlib.import_module(f"in_{module}").BUGS for module in MODULES)
    return {name: bug for table in tables for name, bug in table.items()}


def main(name, task):
    bug = bugs()[name]
    if task in ("small", "large"):
        try:
            return 0 if bug.program(SMALL if task == "small" else bug.large) else 3
        except MemoryError:
            raise
        except Exception as error:
            print(f"{type(error).__name__}: {error}"[:300])
            return 4
    import largetensor as lt

    try:
        outcome = bug.check(lt) if task == "check" else lt.check_example(*bug.example())
    except (lt.CheckFailed, lt.CheckSkipped) as error:
        outcome = error.outcome
    print(json.dumps({"verdict": outcome.verdict, "diagnosis": outcome.diagnosis}))
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
