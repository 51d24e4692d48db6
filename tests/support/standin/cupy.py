"""Imported in place of CuPy, this imports the installed one and makes it compute with NumPy.

Arrays, memory pointers and views stay CuPy's own. A name that CuPy lacks stays lacking, and each
call must fit the signature of the function that it replaces.
"""

import collections
import contextlib
import ctypes
import functools
import importlib.machinery
import importlib.util
import inspect
import os
import sys
import types
import weakref

import numpy as np
import scipy.sparse
import scipy.special

import standin
from largetensor.memory.cuda import driver, kernels

_others = [entry for entry in sys.path if entry != str(standin.FOLDER)]
_spec = importlib.machinery.PathFinder.find_spec("cupy", _others)
_this, cupy = sys.modules["cupy"], importlib.util.module_from_spec(_spec)
sys.modules.update(cupy=cupy, standin_cupy=_this)
_spec.loader.exec_module(cupy)
cupyx = importlib.import_module("cupyx")
importlib.import_module("cupyx.scipy.special")

_TAG = 1 << 55
_state = types.SimpleNamespace(ordinal=0, stream=0, pooled=0)
_pool = collections.defaultdict(list)  # like CuPy's, it hands freed memory out again as it is


def _gpu():
    return driver.device(_state.ordinal)


class _Block:
    def __init__(self, size):
        if not _pool[size]:
            try:
                _pool[size].append(int(_gpu().call("cuMemAlloc", size)))
                _state.pooled += size
            except MemoryError:
                if not any(_pool.values()):
                    raise cupy.cuda.memory.OutOfMemoryError(size, 0, 0) from None
                _free_all_blocks()
                return self.__init__(size)
        self.address = _pool[size].pop()
        weakref.finalize(self, _pool[size].append, self.address)


def _free_all_blocks():
    for size, addresses in _pool.items():
        while addresses:
            _state.pooled -= size
            _gpu().call("cuMemFree", addresses.pop())


def _array(address, shape, dtype, strides, owner):
    memory = cupy.cuda.UnownedMemory(address, 0, owner, _state.ordinal)
    return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0), strides)


def _empty(shape, dtype=float):
    block = _Block(max(1, int(np.prod(shape)) * np.dtype(dtype).itemsize))
    return _array(block.address, shape, dtype, None, block)


def _on_host(value):
    if isinstance(value, list | tuple):
        return type(value)(map(_on_host, value))
    if not isinstance(value, cupy.ndarray):
        return value
    interface = {
        "version": 3,
        "data": (value.data.ptr ^ _TAG, False),
        "shape": value.shape,
        "strides": value.strides,
        "typestr": f"|V{value.itemsize}",
    }
    holder = types.SimpleNamespace(__array_interface__=interface, on_device=value)
    return np.asarray(holder).view(value.dtype)


def _on_device(value):
    if isinstance(value, list | tuple):
        return tuple(map(_on_device, value))
    if not isinstance(value, np.ndarray | np.generic):
        return value
    base = value
    while base is not None and not hasattr(base, "on_device"):
        base = getattr(base, "base", None)
    if base is not None:
        return _array(value.ctypes.data ^ _TAG, value.shape, value.dtype, value.strides, value)
    _on_host(copy := _empty(value.shape, value.dtype))[...] = value
    return copy


def _require_fit(real, inputs, options):
    if isinstance(real, cupy.ufunc):
        assert len(inputs) - real.nin in (0, real.nout)
        for name in options.keys() - {"out", "dtype", "casting"}:
            raise TypeError(f"Wrong arguments {{{name!r}}}")
        return
    with contextlib.suppress(ValueError):  # a few compiled ones have none
        inspect.signature(real).bind(*inputs, **options)


def _twin(real, computing):
    def call(*inputs, **options):
        _require_fit(real, inputs, options)
        _gpu().free_bytes()  # which fails, as any call does, after a fault
        with np.errstate(all="ignore"):
            result = computing(*_on_host(inputs), **{k: _on_host(v) for k, v in options.items()})
        return _on_device(result)

    if isinstance(computing, np.ufunc):
        call.at = _twin(lambda a, indices, b: None, computing.at)
    return functools.wraps(real, updated=())(call)


def _drawing(name):
    def draw(*inputs, dtype=None, **options):
        return np.asarray(getattr(np.random, name)(*inputs, **options), dtype)

    return np.random.shuffle if name == "shuffle" else draw


class RawKernel:
    def __init__(self, code, name, options=(), backend="nvrtc"):
        self.code, self.name, self.options, self.backend = code, name, options, backend

    def __reduce__(self):
        return _raw_kernel, (self.code, self.name)

    def __call__(self, grid, block, args):
        path = standin.module_of(self.code, os.environ["LD_LIBRARY_PATH"])
        module = _gpu().call("cuModuleLoad", bytes(path))
        function = _gpu().call("cuModuleGetFunction", module, self.name.encode())
        values = tuple(
            each.data.ptr if hasattr(each, "strides") and each.ndim else int(each) for each in args
        )
        shape = (*(*grid, 1, 1)[:3], *(*block, 1, 1)[:3])
        parameters = (values, (ctypes.c_longlong,) * len(values))
        _gpu().call("cuLaunchKernel", function, *shape, 0, _state.stream, parameters, 0)


def _raw_kernel(*arguments):
    return RawKernel(*arguments)


_raw_kernel.__module__, cupy._raw_kernel = "cupy", _raw_kernel


@contextlib.contextmanager
def _stream(non_blocking=False):
    _state.stream = 7
    yield
    _state.stream = 0


def _replace(owner, name, new):
    assert hasattr(owner, name), f"CuPy has no {name}"
    setattr(owner, name, new)


def _bartlett(count):
    """Its kernel divides in float32."""
    ratios = np.arange(count, dtype="float32") / np.float32((count - 1) / 2)
    return np.where(ratios < 1, ratios, 2 - ratios.astype("float64"))


_DIFFERENT = {
    "take": lambda a, indices, axis=None, out=None: np.take(a, indices, axis, out, "wrap"),
    "take_along_axis": lambda a, at, axis: np.take_along_axis(a, at % a.shape[axis], axis),
    "sort": functools.partial(np.sort, kind="stable"),
    "argsort": functools.partial(np.argsort, kind="stable"),
    "from_dlpack": lambda x: x,
    "choose": lambda a, choices: np.choose(a, choices.reshape(choices.shape)),  # no list
    "bartlett": _bartlett,
}
for _real, _numpy in (
    *((cupy, np), (cupy.linalg, np.linalg), (cupy.fft, np.fft), (cupy.random, np.random)),
    (cupyx.scipy.special, scipy.special),
):
    for _name, _function in list(vars(_real).items()):
        _own = getattr(_numpy, _name, None) if _name[0] != "_" else None
        if callable(_own) and not isinstance(_own, type) and _name != "result_type":
            _own = _drawing(_name) if _numpy is np.random else _DIFFERENT.get(_name, _own)
            setattr(_real, _name, _twin(_function, _own))
_METHODS = "astype copy fill take sum __getitem__ __setitem__ __mul__ __rtruediv__"
for _name in _METHODS.split():
    _replace(cupy.ndarray, _name, _twin(getattr(cupy.ndarray, _name), getattr(np.ndarray, _name)))
_replace(cupyx, "rsqrt", _twin(cupyx.rsqrt, lambda x, out=None: np.divide(1, np.sqrt(x), out)))
_replace(cupy.ndarray, "get", lambda self, *_, **__: _on_host(self).copy())
_replace(cupy.cuda.runtime, "deviceSynchronize", lambda: _gpu().synchronize())
_replace(cupy, "empty", _empty)
_replace(cupy, "empty_like", lambda x: _empty(x.shape, x.dtype))
_replace(cupy, "RawKernel", RawKernel)
_replace(cupy.cuda, "Stream", _stream)
assert hasattr(cupy.cuda.Device, "use")
_replace(
    cupy.cuda,
    "Device",
    lambda i: types.SimpleNamespace(use=lambda: setattr(_state, "ordinal", i)),
)
_methods = {"free_all_blocks": _free_all_blocks, "total_bytes": lambda: _state.pooled}
assert all(hasattr(cupy.get_default_memory_pool(), name) for name in _methods)
_replace(cupy, "get_default_memory_pool", lambda: types.SimpleNamespace(**_methods))


@functools.cache
def _module(device, source):
    """The stand-in cannot run what NVRTC makes of it."""
    assert kernels.compiled(source, device.capability)
    path = standin.module_of(source, os.environ["LD_LIBRARY_PATH"])
    return device.call("cuModuleLoad", bytes(path))


_replace(kernels, "_generated_module", _module)


class _Sparse:
    def __init__(self, kind, *inputs, **options):
        _require_fit(kind, inputs, options)
        self._kind = kind
        self._matrix = getattr(scipy.sparse, kind.__name__)(*_on_host(inputs), **options)
        if hasattr(matrix := self._matrix, "indptr"):  # cuSPARSE gives them in the order of a warp
            lines = np.repeat(np.arange(len(matrix.indptr) - 1), np.diff(matrix.indptr))
            order = np.lexsort((matrix.indices % 32, lines))
            matrix.indices, matrix.data = matrix.indices[order], matrix.data[order]

    def __getattr__(self, name):
        assigned = "".join(inspect.getsource(each) for each in self._kind.__mro__[:-1])
        assert hasattr(self._kind, name) or f"self.{name} =" in assigned, f"CuPy has no {name}"
        found = getattr(self._matrix, name)
        return (lambda: _on_device(found())) if callable(found) else _on_device(found)

    def __matmul__(self, other):
        return _on_device(self._matrix @ _on_host(other))


_sparse = importlib.import_module("cupyx.scipy.sparse")
for _name in ("coo_matrix", "csr_matrix", "csc_matrix"):
    _replace(_sparse, _name, functools.partial(_Sparse, getattr(_sparse, _name)))
_plans = importlib.import_module("cupy.fft._cache")
assert hasattr(_plans.PlanCache, "clear")
_replace(_plans, "get_plan_cache", dict)
