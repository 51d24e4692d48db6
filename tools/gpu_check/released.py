"""Kernels of released Triton libraries, as their users call them."""

import functools
import pkgutil
from importlib.util import find_spec

import largetensor as lt

_LIGER = "liger_kernel.transformers.functional:liger_"
_WIDTH, _CHANNELS = 4096, 32


def _rows():
    return lt.virtual((lt.N, _WIDTH), "bfloat16")


def _scales(count=_WIDTH, dtype="bfloat16"):
    return lt.virtual((count,), dtype, lt.uniform(0.5, 1.5))


def _calls():
    per_channel = [_scales(_CHANNELS, "float32") for _ in range(2)]
    signals = lt.virtual((lt.N, _CHANNELS, 1024), "float32")
    return {
        _LIGER + "rms_norm": (_rows(), _scales(), 1e-6),
        _LIGER + "layer_norm": (_rows(), _scales(), _scales(), 1e-6),
        _LIGER + "softmax": (_rows(),),
        _LIGER + "swiglu": (_rows(), _rows()),
        _LIGER + "group_norm": (signals, *per_channel, _CHANNELS, 8, 1e-6),
        "fla.modules.activations:swiglu": (_rows(), _rows()),
        "torchao.kernel.blockwise_quantization:fp8_blockwise_act_quant": (_rows(),),
    }


def _check(path, inputs, **options):
    def kernel(*arguments):
        return pkgutil.resolve_name(path)(*arguments)  # Triton decides on import how it will run

    return lt.check(kernel, *inputs, backend="torch", boundaries=[2**31], **options)


def installed(device):
    """A name and a check for each call whose library is there."""
    for path, inputs in _calls().items():
        if find_spec(package := path.partition(".")[0]):
            name = f"{package}-{path.rpartition(':')[2]}"
            yield name, functools.partial(_check, path, inputs, device=device)
