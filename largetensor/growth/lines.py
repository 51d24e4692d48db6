"""Writes a grown call as the lines of an `lt.check`.

The check that runs is made by running these lines, so `outcome.source` cannot differ from it.
"""

from __future__ import annotations

import functools
import importlib
import keyword
import linecache
import re
import zlib
from collections.abc import Callable, Collection, Mapping
from fractions import Fraction
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from largetensor.backends import get_backend
from largetensor.engine.gradient_options import Gradients
from largetensor.growth import domain
from largetensor.growth.domain import Domain
from largetensor.growth.example import ArrayPlace, Example, NumberPlace
from largetensor.growth.recipe import BUFFER, MUTATED, Recipe
from largetensor.growth.ties import Relation
from largetensor.model import closed_forms
from largetensor.model.dtypes import Array
from largetensor.model.nesting import leaves
from largetensor.model.symbols import Under

_MODULES = {"lt": importlib.import_module("largetensor"), "np": np, "closed_forms": closed_forms}
_RESERVED = (*_MODULES, "call", "result", "float", "slice")


class CheckCall(NamedTuple):
    """`lt.check(fn, *inputs, **options)`."""

    fn: Callable[..., Any]
    inputs: tuple[Any, ...]
    options: dict[str, Any]


class Evaluated(NamedTuple):
    call: CheckCall
    arrays: list[Any]  # what stands for each of the example's


def _in_n(scale: Fraction, extra: int, n: str = "lt.N") -> str:
    text = n if scale == 1 else f"{scale} * {n}"
    return f"{text} {'+' if extra > 0 else '-'} {abs(extra)}" if extra else text


class _Length(NamedTuple):
    """`scale * N + extra`, for `Strides.parent_shape`."""

    scale: Fraction
    extra: int

    def __rmul__(self, factor: Any) -> Any:
        return _Length(self.scale * factor, self.extra * factor)

    def __add__(self, more: Any) -> Any:
        return _Length(self.scale, self.extra + more)

    def __repr__(self) -> str:
        return _in_n(self.scale, self.extra)


def _is_literal(value: Any) -> bool:
    if type(value) is float:
        return bool(np.isfinite(value))
    return value is None or value is ... or type(value) in (bool, int, str, bytes)


def _literal(value: Any) -> str:
    if type(value) is int and value >= 2**15 and value.bit_count() == 1:
        return f"2**{value.bit_length() - 1}"
    if type(value) is str and not {"'", '"'} & set(value):
        return repr(value).replace("'", '"')
    return "..." if value is ... else repr(value)


def _dict(texts: Mapping[str, str]) -> str:
    return "{" + ", ".join(f"{_literal(key)}: {text}" for key, text in texts.items()) + "}"


@functools.lru_cache(maxsize=256)
def _compiled(text: str) -> CodeType:
    """A failure's script and its traceback show the lines."""
    name = f"<check_example {zlib.crc32(text.encode()):08x}>"
    linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
    return compile(text, name, "exec")


class CheckLines:
    """`objects` are the values that the lines use by name, and that have no short source."""

    def __init__(
        self, example: Example, recipe: Recipe, function: str = "fn", avoided: Collection[str] = ()
    ) -> None:
        self._example, self._recipe, self._ties = example, recipe, recipe.ties
        self._avoided = {*_RESERVED, *avoided, example.backend, re.split(r"\W", function)[0]}
        self._taken = set(self._avoided)
        self._function = function
        self.objects: dict[str, Any] = {}
        self.statements: list[str] = []
        self.names = [self._new_name(self._wish(i)) for i in range(len(example.arrays))]
        for index, name in enumerate(self.names):
            self._define(index, name)
        self._keys = [key for key, _ in example.places()]
        self._is_wrapped = self._needs_wrapping()
        if self._is_wrapped:
            self._wrap()
        self.arguments = self._arguments()
        self.options = self._options()

    def _new_name(self, wish: str) -> str:
        name = re.sub(r"\W|^(?=\d)", "_", wish) + "_" * keyword.iskeyword(wish)
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def _wish(self, index: int) -> str:
        array = self._example.arrays[index]
        name = self._example.name_of_argument(array.argument) or f"x{array.argument}"
        return name if array.member is None else f"{name}_{array.member}"

    def _object(self, value: Any, wish: str) -> str:
        name = self._new_name(wish)
        self.objects[name] = value
        return name

    def _length(self, relation: Relation) -> _Length:
        return _Length(relation.scale * self._ties.step, relation.extra)

    def _shape(self, index: int) -> list[Any]:
        shape: list[Any] = list(self._example.arrays[index].shape)
        if index in self._ties.axes:
            axis, relation = self._ties.axes[index]
            shape[axis] = self._length(relation)
        return shape

    def _define(self, index: int, name: str) -> None:
        array = self._example.arrays[index]
        if text := self._tied_values(index, name) or self._made(index, name):
            self.statements.append(f"{name} = {text}")
        elif view := array.strides.view_source:
            parent = self._object(array.strides.parent_of(array.values), f"{name}_values")
            self.statements.append(f"{name} = {parent}{view}")
        else:
            self.objects[name] = array.values

    def _tied_values(self, index: int, name: str) -> str:
        """Of an array whose values follow N."""
        ties, values = self._ties, self._example.arrays[index].values
        dtype = f'"{values.dtype}"'
        if index in ties.pointers:
            into = _in_n(Fraction(ties.pointers[index] * ties.step), 0)
            return f"lt.indices({values.shape}, {dtype}, into={into})"
        if index in ties.shapes:
            entries = [str(each) for each in values.tolist()]
            place, relation = ties.shapes[index]
            entries[place] = _in_n(*self._length(relation), "n")
            return f"lt.derived(lambda n: np.array([{', '.join(entries)}], {dtype}))"
        if not (way := ties.offsets.get(index)):
            return ""
        whole = values.astype(np.int64)
        if way != "lengths":
            whole = np.diff(whole, append=[ties.step // ties.stretch] if way == "starts" else [])
        text = f"np.tile({[int(each) * ties.stretch for each in whole]}, n)"
        if way != "lengths":
            text = f"np.append(0, {text}.cumsum())" + ("[:-1]" if way == "starts" else "")
        return f"lt.derived(lambda n: {text}.astype({dtype}))"

    def _made(self, index: int, name: str) -> str:
        """Empty for an array that keeps the example's values."""
        array, own = self._example.arrays[index], self._recipe.domains.get(index)
        shape = tuple(array.strides.parent_shape(self._shape(index)))
        if self._recipe.written.get(index) == BUFFER:
            return f'lt.empty({shape}, "{array.values.dtype}"){array.strides.view_source}'
        if own is None:
            return ""
        text = self._values(index, name, own, shape)
        return text and text + array.strides.view_source

    def _values(self, index: int, name: str, own: Domain, shape: tuple[Any, ...]) -> str:
        """Of the array's parent, whose axes are in the order of memory."""
        array = self._example.arrays[index]
        dtype, order = f'"{array.values.dtype}"', array.strides.order
        typed = f"{dtype}, {own.pattern}" if own.pattern else dtype
        grown = order.index(self._ties.axes[index][0]) if index in self._ties.axes else None
        if own.kind == domain.PATTERN:
            text = f"lt.virtual({shape}, {typed})"
            if own.special:
                # A mask would put it on all the marked elements, which are the telling ones.
                mask = f'lt.virtual({shape}, "int8") % {max(2, round(1 / own.share))} == 1'
                text = f"np.where({mask}, {own.special}, {text}).astype({dtype})"
            return text
        if own.kind == domain.RAMP and not array.strides.is_slice:
            ramp = f"lambda i: i + {int(array.values[0])}, period=1, step=1"
            return f"lt.formula({shape}, {dtype}, {ramp})"
        if own.kind == domain.SORTED and grown in (None, order.index(own.axis)):
            return self._sorted(index, own, shape, typed)
        return self._rows(index, name, own.kind == domain.SCALED_ROWS, shape, grown)

    def _sorted(self, index: int, own: Domain, shape: tuple[Any, ...], typed: str) -> str:
        strides = self._example.arrays[index].strides
        axis = strides.order.index(own.axis)
        text = f"closed_forms.sort(lt.virtual(({shape[axis]},), {typed}))"
        if strides.steps[axis] < 0:
            text = f"{text}[::-1].astype({typed.partition(',')[0]})"
        if len(shape) == 1:
            return text
        key = ", ".join(":" if d == axis else "None" for d in range(len(shape)))
        return (
            f"closed_forms.broadcast_to({text}[{key}], {shape}).astype({typed.partition(',')[0]})"
        )

    def _rows(
        self, index: int, name: str, is_scaled: bool, shape: tuple[Any, ...], grown: int | None
    ) -> str:
        """The example's own rows in a pattern. Arrays of one length keep theirs together."""
        array = self._example.arrays[index]
        parent, dtype = array.strides.parent_of(array.values), f'"{array.values.dtype}"'
        if grown is None and not is_scaled:
            return ""
        if grown is not None:  # padding is no row
            own = array.values.transpose(array.strides.order).shape[grown]
            step = array.strides.steps[grown]
            parent = parent.take(np.arange(own) * abs(step) + (-step - 1) * (step < 0), grown)
        rows = self._object(parent, f"{name}_rows")
        text = f"lt.formula({parent.shape}, {dtype}, lambda *i: {rows}[i])"
        if grown is not None:
            pattern = f"lt.integers(0, {parent.shape[grown]})"
            numbers = f'lt.virtual(({shape[grown]},), "int64", {pattern}, seed=1)'
            text += f"[{':, ' * grown}{numbers}]"
        if not is_scaled:
            return text
        lengths = tuple(n if d == grown else 1 for d, n in enumerate(shape))
        real = np.empty(0, array.values.dtype).real.dtype
        return f'({text} * lt.virtual({lengths}, "{real}", lt.uniform(0.5, 1)))'

    def _source(self, value: Any, wish: str) -> str:
        if isinstance(value, ArrayPlace):
            return self.names[value.index]
        if isinstance(value, NumberPlace):
            if value.index in self._ties.numbers:
                return repr(self._length(self._ties.numbers[value.index]))
            value = self._example.numbers[value.index]
        if _is_literal(value):
            return _literal(value)
        if isinstance(value, Under):
            return f"lt.under({_literal(value.elements)})"
        if isinstance(value, Gradients):
            given = ((name, each) for name, each in vars(value).items() if each is not None)
            return f"lt.Gradients({', '.join(f'{k}={self._source(v, k)}' for k, v in given)})"
        if isinstance(value, slice):
            return f"slice({self._listed((value.start, value.stop, value.step), wish)})"
        if not isinstance(value, list | tuple | dict):
            return self._object(value, wish or "value")
        if isinstance(value, dict):
            pairs = (f"{self._source(k, wish)}: {self._source(v, wish)}" for k, v in value.items())
            text = f"{{{', '.join(pairs)}}}"
        elif hasattr(value, "_fields"):
            return f"{self._object(type(value), type(value).__name__)}({self._listed(value, wish)})"
        elif isinstance(value, list):
            text = f"[{self._listed(value, wish)}]"
        else:
            text = f"({self._listed(value, wish)}{',' if len(value) == 1 else ''})"
        if type(value) in (list, tuple, dict):
            return text
        return f"{self._object(type(value), type(value).__name__)}({text})"

    def _listed(self, values: Any, wish: str) -> str:
        return ", ".join(self._source(each, wish) for each in values)

    def _arrays_in(self, argument: Any) -> list[int]:
        return [each.index for each in leaves(argument) if isinstance(each, ArrayPlace)]

    def _mutated(self) -> list[int | str]:
        written = self._recipe.written
        places = [(key, self._arrays_in(argument)) for key, argument in self._example.places()]
        return [key for key, inside in places if any(written.get(i) == MUTATED for i in inside)]

    def _needs_wrapping(self) -> bool:
        """`lt.check` takes flat results, one library's arrays, and `mutates` by position."""
        return (
            self._recipe.parts is not None
            or bool(self._example.parameters)
            or any(each.is_foreign for each in self._example.arrays)
            or any(isinstance(key, str) for key in self._mutated())
        )

    def _inner_call(self, passed: Mapping[int | str, str]) -> str:
        example = self._example
        args = [text for key, text in passed.items() if isinstance(key, int)]
        keywords = {key: passed[key] for key in example.kwargs if key not in example.parameters}
        if not example.parameters:
            listed = [*args, *(f"{key}={text}" for key, text in keywords.items())]
            return f"{self._function}({', '.join(listed)})"
        return get_backend(example.backend).call_with_parameters.format(
            fn=self._function,
            parameters=_dict({key: passed[key] for key in example.parameters}),
            args=f"({', '.join(args)}{',' if len(args) == 1 else ''})",
            kwargs=_dict(keywords),
        )

    def _wrap(self) -> None:
        example, taken = self._example, self._taken
        parameters, passed = [], {}
        self._taken = set(self._avoided)  # the function's own scope
        for key, argument in example.places():
            name = passed[key] = self._new_name(example.name_of_argument(key) or f"x{key}")
            if isinstance(argument, ArrayPlace) and example.arrays[argument.index].is_foreign:
                passed[key] = f"np.asarray({name})"
            parameters.append(name)
        self._taken = taken
        call = self._inner_call(passed)
        body = [f"return {call}"]
        if (parts := self._recipe.parts) is not None:
            returned = ", ".join(f"result{part}" for part in parts)
            body = [f"result = {call}", f"return {returned}"] if parts else [call]
        lines = "".join(f"\n    {line}" for line in body)
        self.statements.insert(0, f"def call({', '.join(parameters)}):{lines}")

    def _arguments(self) -> list[str]:
        example = self._example
        texts = {k: self._source(v, example.name_of_argument(k)) for k, v in example.places()}
        if self._is_wrapped:
            return ["call", *texts.values()]
        keywords = {key: texts.pop(key) for key in example.kwargs}
        last = [f"kwargs={_dict(keywords)}"] if keywords else []
        return [self._function, *texts.values(), *last]

    def _key(self, key: int | str) -> int | str:
        return self._keys.index(key) if self._is_wrapped else key

    def _options(self) -> dict[str, str]:
        example, recipe = self._example, self._recipe
        options: dict[str, Any] = {
            "combine": recipe.combine,
            "halo": recipe.halo,
            "mutates": [self._key(key) for key in self._mutated()],
            "backend": example.backend if example.backend != "numpy" else None,
            "device": example.device,
        }
        options = {name: value for name, value in options.items() if value}
        if wanted := dict.fromkeys(example.arrays[i].argument for i in recipe.gradients):
            options["backward"] = Gradients(inputs=[self._key(key) for key in wanted])
        options |= recipe.options
        if "scratch" in options and "mutates" not in recipe.options:
            options["mutates"] = [
                i for i in options.get("mutates", ()) if i not in options["scratch"]
            ]
        return {name: self._source(value, name) for name, value in options.items()}

    def evaluated(self, stand_ins: Mapping[int, Array] | None = None) -> Evaluated:
        """`stand_ins` replace, by their ids, arrays among the objects."""

        def collect(fn: Callable[..., Any], *inputs: Any, **options: Any) -> None:
            found.append(CheckCall(fn, inputs, options))

        found: list[CheckCall] = []
        options = [f"{name}={text}" for name, text in self.options.items()]
        lines = [*self.statements, f"_collect({', '.join([*self.arguments, *options])})"]
        objects = {name: (stand_ins or {}).get(id(v), v) for name, v in self.objects.items()}
        names = {**_MODULES, **objects, self._function: self._example.fn, "_collect": collect}
        if self._example.parameters:
            names[self._example.backend] = importlib.import_module(self._example.backend)
        exec(_compiled("\n".join(lines) + "\n"), names)
        return Evaluated(found[0], [names[each] for each in self.names])
