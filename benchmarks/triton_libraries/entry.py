"""A public function of a library, with the arguments of its one `lt.check` line."""

import functools
import pkgutil
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field

import torch

import largetensor as lt


def rows(*row, dtype="bfloat16", within=None):
    pattern = within and (lt.integers if "int" in dtype else lt.uniform)(*within)
    return lt.virtual((lt.N, *row), dtype, pattern)


def weight(*shape, dtype="bfloat16", within=(0.5, 1.5)):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.empty(shape).uniform_(*within, generator=generator).to(getattr(torch, dtype))


def _tensors_of(path, *inputs, **options):
    """It is imported in the worker alone, which saves this process the time and the memory."""
    result = pkgutil.resolve_name(path)(*inputs, **options)
    return tuple(filter(torch.is_tensor, result)) if isinstance(result, tuple | list) else result


def _loading(path, x):
    pkgutil.resolve_name(path)
    # PyTorch imports these at the first backward pass, and at the first custom operator.
    pkgutil.resolve_name("torch.fx.experimental.symbolic_shapes")
    pkgutil.resolve_name("torch._dynamo")
    return x + 1


@dataclass
class Entry:
    path: str
    inputs: tuple
    options: Mapping = field(default_factory=dict)  # for `lt.check`
    has_backward: bool = True
    # By pass, words of the cause, where it fails past 2^31 elements. The others are right.
    faults: Mapping[str, str] = field(default_factory=dict)
    is_from_gpu: bool = False  # an H100 said so; otherwise its source was read

    @property
    def passes(self):
        is_reached = self.has_backward and "forward" not in self.faults
        return ("forward", "backward") if is_reached else ("forward",)

    def load(self):
        """In the worker, so that no check is charged for an import."""
        loading, on = functools.partial(_loading, self.path), {"device": "interpreter"}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that it launches no kernel
            lt.check(loading, rows(dtype="int8"), n=[8], backend="torch", budget="1GiB", **on)

    def check(self, direction, boundary, timeout):
        is_backward, fn = direction == "backward", functools.partial(_tensors_of, self.path)
        options = {"boundaries": [boundary], "backward": is_backward, **self.options}
        if is_backward or "combine" in options:  # such kernels write gradients over their inputs
            along = (i for i, x in enumerate(self.inputs) if isinstance(x, lt.Virtual))
            floats = [i for i in along if "float" in str(self.inputs[i].dtype)]
            options["scratch"] = floats
        try:
            return lt.check(
                fn, *self.inputs, backend="torch", device="interpreter", timeout=timeout, **options
            )
        except (lt.CheckFailed, lt.CheckSkipped) as ended:
            return ended.outcome


def entry(path, *inputs, has_backward=True, forward=None, backward=None, gpu=False, **options):
    """`forward` and `backward` say where that pass is broken."""
    faults = {name: at for name, at in (("forward", forward), ("backward", backward)) if at}
    return Entry(path, inputs, options, has_backward, faults, gpu)


inference = functools.partial(entry, has_backward=False)
