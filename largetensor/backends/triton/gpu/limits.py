"""Tells an error that only a real GPU would cure from one that is the launcher's own."""

import re
import traceback

from largetensor.backends.errors import Unsupported, users_frame

_NEEDS = {
    r"Could not run '([\w:.]+)' with arguments from the 'CPU' backend"
    r"(?s:.*)only available for these backends: \[[^]]*\bCUDA\b": "`{}`, compiled for CUDA alone",
    r"(lib(?:cu|nv|nccl|c10_cuda|torch_cuda)\w*\.so)[.\d]*: cannot open": "{}",
    r"No module named '([\w.]*_cuda\w*)'": "the compiled extension `{}`",
    r"not compiled with CUDA|not linked with support for cuda|no NVIDIA driver|No CUDA GPUs"
    r"|CUDA driver version is insufficient|without ATen_cuda|instantiate dummy base class"
    r"|'torch._C' has no attribute '_cuda": "a part of CUDA that is not simulated",
}
# Python sees a GPU's tensors, so only compiled code complains like this.
_COMPLAINT = re.compile(r"is_cuda\(\)|(must|to) be (an? |on )?(the )?(CUDA|GPU)", re.IGNORECASE)


def _need(error: BaseException, last: traceback.FrameSummary) -> str:
    for pattern, need in _NEEDS.items():
        if found := re.search(pattern, str(error)):
            return need.format(*found.groups())
    is_from_python = (last.line or "").startswith(("raise", "assert"))
    if isinstance(error, RuntimeError) and _COMPLAINT.search(str(error)) and not is_from_python:
        return f"a compiled extension ({str(error).splitlines()[0]})"
    return ""


def need_of_a_gpu(error: BaseException | None) -> Unsupported | None:
    """For this error or one that caused it. It names the last line of the user's code."""
    while error:
        frames = traceback.extract_tb(error.__traceback__)
        if frames and (need := _need(error, frames[-1])):
            at = users_frame(error) or frames[-1]
            return Unsupported(f"{at.filename}:{at.lineno}: `{at.line}` needs a GPU, for {need}")
        error = error.__cause__
    return None
