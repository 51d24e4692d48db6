"""The simulated GPU, for a user's own process."""

import contextlib

from largetensor.backends import get_backend
from largetensor.backends.capabilities.devices import INTERPRETER
from largetensor.backends.triton import gpu


def pretend_gpu() -> contextlib.AbstractContextManager[None]:
    """Lets this process import a Triton library that looks for a GPU while it loads.

    While it is open, PyTorch and Triton report an H100, as they do in the worker of
    a check with `device="interpreter"`, and tensors that are made on "cuda" lie on the host. It
    runs no kernel. On a machine with a GPU it does nothing.

    >>> import largetensor as lt
    >>> with lt.pretend_gpu():  # doctest: +SKIP
    ...     import flag_gems
    """
    get_backend("torch", INTERPRETER)  # which says what is not installed
    import torch

    return contextlib.nullcontext() if torch.cuda.is_available() else gpu.installed()
