"""Gives the arguments of a case their values at one N."""

import itertools
from collections.abc import Sequence
from typing import Any

from largetensor.model import sources
from largetensor.model.nesting import leaves, replaced
from largetensor.model.symbols import Derived
from largetensor.model.tensor import Tensor
from largetensor.model.virtual import Operation, Source, Virtual, tensors_in, with_n

_SEEDS_PER_CASE = 1000


class Resolution:
    """One period serves all the tensors, and those without a seed get one by position."""

    def __init__(
        self, arguments: Any, n: int, seed: int, boundaries: Sequence[int], is_aliased: bool = False
    ) -> None:
        self._n, self._seed, self._is_aliased = n, seed, is_aliased
        self._boundaries = tuple(sorted({*boundaries, *sources.BOUNDARIES}))
        self._seen: set[int] = set()
        self._derived: dict[int, Any] = {}
        self._sources: dict[int, Source] = {}
        self._resolved: dict[int, Virtual] = {}
        self._discover(arguments)
        self._give_seeds()
        self._period = sources.period_for([each.shape for each in self._sources.values()])
        self.arguments = self._resolve(arguments)

    @property
    def index_spaces(self) -> list[int]:
        """The lengths of the axes that `lt.indices` point into."""
        found = self._sources.values()
        return [each.arguments[0] for each in found if each.make is sources.indices]

    @property
    def origins(self) -> list[Source]:
        """What the virtual tensors are made from, with their shapes and seeds settled."""
        return list(self._sources.values())

    def _discover(self, value: Any) -> None:
        for leaf in leaves(value):
            if isinstance(leaf, Derived) and id(leaf) not in self._derived:
                self._derived[id(leaf)] = leaf.function(self._n)
                self._discover(self._derived[id(leaf)])
            elif isinstance(leaf, Virtual) and id(leaf) not in self._seen:
                self._seen.add(id(leaf))
                if isinstance(leaf.recipe, Operation):
                    self._discover((leaf.recipe.arguments, leaf.recipe.options))
                elif isinstance(leaf.recipe, Source):
                    self._discover(leaf.recipe.arguments)
                    self._sources[id(leaf)] = self._sized(leaf.recipe)

    def _sized(self, source: Source) -> Source:
        return source._replace(
            shape=sources.checked_shape(with_n(source.shape, self._n)),
            arguments=replaced(source.arguments, self._number),
        )

    def _give_seeds(self) -> None:
        """Two inputs with one seed would hide a kernel that reads the wrong one."""
        taken = {source.seed for source in self._sources.values()}
        free = (s for s in itertools.count(self._seed * _SEEDS_PER_CASE) if s not in taken)
        for key, source in self._sources.items():
            if source.seed is None:
                self._sources[key] = source._replace(seed=next(free))

    def _number(self, leaf: Any) -> Any:
        return with_n(self._derived[id(leaf)] if isinstance(leaf, Derived) else leaf, self._n)

    def _resolve(self, value: Any) -> Any:
        def resolve_leaf(leaf: Any) -> Any:
            if isinstance(leaf, Derived):
                return self._resolve(self._derived[id(leaf)])
            if not isinstance(leaf, Virtual):
                return self._number(leaf)
            if id(leaf) not in self._resolved:
                self._resolved[id(leaf)] = Virtual(self._build(leaf))
            return self._resolved[id(leaf)]

        return replaced(value, resolve_leaf)

    def _build(self, virtual: Virtual) -> Tensor:
        recipe = virtual.recipe
        if isinstance(recipe, Tensor):
            return recipe
        if isinstance(recipe, Operation):
            arguments, options = tensors_in(self._resolve((recipe.arguments, recipe.options)))
            return recipe.law(*arguments, **options)
        source = self._sources[id(virtual)]
        neighbours = tuple((each.shape, each.dtype) for each in self._sources.values())
        setting = sources.Setting(
            self._period, source.seed or 0, self._boundaries, neighbours, self._is_aliased
        )
        return source.make(setting, source.shape, source.dtype, *source.arguments)
