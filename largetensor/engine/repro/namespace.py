"""The imports, functions and arrays of a script, gathered as its values are written."""

import builtins
import functools
import itertools
import keyword
import sys
import sysconfig
from collections.abc import Iterator
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from largetensor.backends import Backend, imported_backends
from largetensor.backends.operator_call import OperatorCall
from largetensor.backends.spelling import Spelling
from largetensor.engine.repro import arrays, packing
from largetensor.engine.repro.arrays import NotPortable
from largetensor.engine.repro.functions import OperatorNames, source_of
from largetensor.model.dtypes import Array, is_ml_float, is_numeric
from largetensor.model.tensor import Tensor
from largetensor.model.virtual import Virtual

_OWN_PACKAGE = __name__.partition(".")[0]
_THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_RESERVED = (
    *("np", "tl", "sys", "call", "main", "expand", "result", "output", "forward", "pull_back"),
    *("expand_on_gpu", "unpack", *packing.MODULES),
    *dir(builtins),
)


@functools.cache
def _distributed() -> set[str]:
    """Packages that pip knows, wherever they lie, as a library's own checkout does."""
    import importlib.metadata  # only now, since it takes a tenth of a check's start

    return set(importlib.metadata.packages_distributions()) - {"test", "tests"}


def _is_installed(module: str) -> bool:
    """Whether whoever runs the script can be expected to import it."""
    if module.partition(".")[0] in (_OWN_PACKAGE, "__main__"):
        return False
    if module not in sys.modules:
        return module in sys.stdlib_module_names
    path = getattr(sys.modules[module], "__file__", None)
    folders = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    if path is None or path.startswith(tuple(folders)) or "-packages" in path:
        return True
    return module.partition(".")[0] in _distributed()


def _global_names(value: Any) -> Iterator[tuple[str, str]]:
    """The installed modules that hold it, each with its name there."""
    for module, loaded in list(sys.modules.items()):
        for name, each in list(getattr(loaded, "__dict__", {}).items()):
            if each is value and _is_installed(module):
                yield module, name


class Namespace:
    def __init__(self, *own: Backend) -> None:
        """That of the case is asked first how to write an object."""
        self._backends = [*own, *imported_backends()]
        self.imports = {"import sys", "import numpy as np"}
        self.environment: dict[str, str] = {}  # set before anything is imported
        self.functions: list[str] = []
        self.assignments: list[str] = []
        self.array_sizes: list[int] = []  # in bytes, of those that are no views
        self._names: dict[int, tuple[Any, str]] = {}  # the value is kept, so that its id stays its
        self._taken = set(_RESERVED)

    def _named(self, value: Any, wish: str) -> str:
        wish = wish if wish.isidentifier() and not keyword.iskeyword(wish) else "function"
        numbered = (f"{wish}_{i}" for i in itertools.count(2))
        name = next(n for n in itertools.chain([wish], numbered) if n not in self._taken)
        self._taken.add(name)
        self._names[id(value)] = value, name
        return name

    def module(self, name: str) -> str:
        if not _is_installed(name):
            raise NotPortable(f"the call uses the module {name}, which a script cannot import")
        if name.partition(".")[0] == "numpy":
            return "np" + name.removeprefix("numpy")
        if name == "triton.language":
            self.imports.add(f"import {name} as tl")
            return "tl"
        self.imports.add(f"import {name}")
        return name

    def define_call(self, fn: Any) -> None:
        """As the script's `call`."""
        if isinstance(fn, OperatorCall):
            assert isinstance(fn.call, FunctionType)
            if fn.threads:
                self.environment |= dict.fromkeys(_THREAD_COUNTS, str(fn.threads))
            operators = OperatorNames(functools.partial(self._operator, fn))
            self.functions.insert(0, source_of(fn.call, "call", self.to_source, operators))
        else:
            body = f"    return {self.to_source(fn)}(*inputs, **options)"
            self.functions.insert(0, f"def call(*inputs, **options):\n{body}")

    def _operator(self, fn: OperatorCall, name: str) -> str:
        """The library's own goes by its name, even if it is patched here: it is what is tested."""
        if home := fn.operators.home_of(name):
            return f"{self.module(home[0].__name__)}.{home[1]}"
        return self.to_source(getattr(fn.operators, name))

    def _import_for(self, dtype: Any) -> None:
        if is_ml_float(dtype):
            self.module("ml_dtypes")

    def _define(self, source: str) -> None:
        if source not in self.functions:
            self.functions.append(source)

    def _values(self, array: Array) -> str:
        if array.size <= packing.MOST_UNPACKED or not is_numeric(array.dtype):
            return arrays.literal(array)
        self.imports |= {f"import {name}" for name in packing.MODULES}
        self._define(packing.UNPACK)
        return packing.packed(array)

    def _built(self, tensor: Tensor, spelling: Spelling) -> str:
        values, axes = arrays.held_values(tensor)
        text, gpu = spelling.from_numpy.format(self._values(values)), spelling.on_gpu
        if axes:
            self._define(gpu.expand if gpu else arrays.EXPAND)
            text = arrays.expansion("expand_on_gpu" if gpu else "expand", text, axes)
        shape = tuple(axis.length for axis in axes) or values.shape
        return text if shape == tensor.shape else f"{text}.reshape({tensor.shape})"

    def array(self, value: Tensor | Array, wish: str = "CAPTURED") -> str:
        """The name of a variable that holds it, as a NumPy array unless it is on the GPU by now."""
        if id(value) in self._names:
            return self._names[id(value)][1]
        self._import_for(value.dtype)
        if isinstance(value, np.ndarray):
            text = self._values(value)
        elif value.view_of:
            text = arrays.view(value, self.array(value.root, f"{wish}_parent"))
        else:
            text = self._built(value, Spelling())
        if not getattr(value, "view_of", None):
            self.array_sizes.append(value.nbytes)
        return self._assigned(value, wish, text)

    def gpu_array(self, tensor: Tensor, wish: str, spelling: Spelling) -> str:
        """The name of a variable that holds it as the library's array, built on the GPU."""
        assert spelling.on_gpu
        if id(tensor) in self._names:
            return self._names[id(tensor)][1]
        self._import_for(tensor.dtype)
        if tensor.view_of and spelling.on_gpu.view:
            root = self.gpu_array(tensor.root, f"{wish}_parent", spelling)
            return self._assigned(tensor, wish, arrays.view(tensor, root, spelling.on_gpu.view))
        self.array_sizes.append(tensor.nbytes)
        return self._assigned(tensor, wish, self._built(tensor, spelling))

    def _assigned(self, value: Any, wish: str, text: str) -> str:
        name = self._named(value, wish)
        self.assignments.append(f"{name} = {text}")
        return name

    def _callable(self, value: Any) -> str:
        if isinstance(value, functools.partial):
            listed = self.arguments((value.func, *value.args), value.keywords)
            return f"{self.module('functools')}.partial({listed})"
        name, home = getattr(value, "__name__", ""), getattr(value, "__module__", None) or "numpy"
        for module in (home.partition(".")[0], home.removesuffix(".core"), home):
            if _is_installed(module) and getattr(sys.modules.get(module), name, None) is value:
                return name if module == "builtins" else f"{self.module(module)}.{name}"
        if isinstance(value, staticmethod):
            return f"staticmethod({self.to_source(value.__func__)})"
        if isinstance(value, MethodType) and isinstance(value.__self__, type):
            return f"{self.to_source(value.__self__)}.{name}"
        if not isinstance(value, FunctionType):
            return self._object(value, "source")
        if own := self._of_a_library(value):  # a compiled function is a plain one to Python
            return own
        name = self._named(value, name)
        self.functions.append(source_of(value, name, self.to_source))
        return name

    def _object(self, value: Any, lacking: str) -> str:
        if own := self._of_a_library(value):
            return own
        for module, name in _global_names(value):
            return f"{self.module(module)}.{name}"
        for backend in self._backends:
            if found := backend.decorated(value, self.to_source):
                function, name = found.function, self._named(value, found.function.__name__)
                self.functions.append(
                    source_of(function, name, self.to_source, None, found.decorators)
                )
                return name
        raise NotPortable(f"the call uses a {type(value).__name__}, which has no {lacking}")

    def to_source(self, value: Any) -> str:
        """An expression for it."""
        if id(value) in self._names:
            return self._names[id(value)][1]
        if isinstance(value, Virtual | np.ndarray):
            return self.array(value.tensor if isinstance(value, Virtual) else value)
        if isinstance(value, np.generic):
            self._import_for(value.dtype)
            return arrays.literal(np.asarray([value])) + "[0]"
        if isinstance(value, np.dtype):
            self._import_for(value)
            return f"np.dtype({value.name!r})"
        if type(value) in (bool, int, float, complex):
            return arrays.number(value)
        if value is None or value is ... or type(value) in (str, bytes, range):
            return repr(value)
        if isinstance(value, slice):
            return f"slice({self.arguments((value.start, value.stop, value.step), {})})"
        if type(value) is list:
            return f"[{self.arguments(value, {})}]"
        if type(value) is tuple:
            listed = self.arguments(value, {})
            return f"({listed},)" if len(value) == 1 else f"({listed})"
        if type(value) is dict:
            pairs = (
                f"{self.to_source(key)}: {self.to_source(each)}" for key, each in value.items()
            )
            return "{" + ", ".join(pairs) + "}"
        if isinstance(value, ModuleType):
            return self.module(value.__name__)
        return self._callable(value) if callable(value) else self._object(value, "literal")

    def _of_a_library(self, value: Any) -> str | None:
        written = (backend.expression_for(value, self.to_source) for backend in self._backends)
        return next(filter(None, written), None)

    def arguments(self, inputs: Any, options: dict[str, Any]) -> str:
        return ", ".join(
            [*map(self.to_source, inputs), *([f"**{self.to_source(options)}"] if options else [])]
        )

    def converted(self, value: Any, expression: str) -> None:
        """From here on, `value` is written as a new variable with this value."""
        self._assigned(value, f"{self.to_source(value)}_tensor", expression)
