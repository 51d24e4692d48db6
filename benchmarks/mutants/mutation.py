"""Turns templates into kernels, one for each dtype, and kernels into mutants."""

import functools
import re
import zlib
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .families import FAMILIES
from .template import Input, Shape, Template, total_dtype

_NARROWINGS = ("signed", "unsigned", "float")
# A role takes its name from what it is assigned to, indexes or offsets.
_ROLE = re.compile(
    r"(?:\b(?P<name>\w+)(?:\[\w+\])?(?: = | \+ |\[))?"
    r"\b(?P<role>counter|product|length|guard|index|accumulator)(?=\()"
)


class Site(NamedTuple):
    role: str
    name: str
    start: int


@dataclass(frozen=True)
class Kernel:
    family: str
    name: str
    dtype: str

    def __str__(self) -> str:
        return f"{self.family}.{self.name}.{self.dtype}"

    @property
    def template(self) -> Template:
        return next(each for each in FAMILIES[self.family] if each.name == self.name)

    def dtype_of(self, tensor: Input) -> np.dtype:
        return np.dtype(tensor.dtype or self.dtype)

    @property
    def first_shape(self) -> Shape:
        return next(iter(self.template.inputs.values())).shape

    @property
    def output_dtype(self) -> np.dtype:
        own, named = np.dtype(self.dtype), self.template.output and self.template.output.dtype
        return total_dtype(own) if named == "total" else np.dtype(named or own)

    def sites(self) -> list[Site]:
        body, sites, seen = self.template.body, [], Counter[str]()
        for match in _ROLE.finditer(body):
            role, name = match["role"], match["name"] or "size"
            if self.dtype.startswith("float") and re.search(rf"\bA {name}\b", body):
                continue  # a total of floats is no integer
            seen[role + name] += 1
            suffix = str(seen[role + name]) if seen[role + name] > 1 else ""
            sites.append(Site(role, name + suffix, match.start("role")))
        return sites


@dataclass(frozen=True)
class Mutant:
    kernel: Kernel
    site: Site
    narrowing: str

    def __str__(self) -> str:
        return f"{self.kernel}/{self.site.role}.{self.site.name}/{self.narrowing}"

    @property
    def judge(self) -> str:
        """One of the template's, by a lot that no other mutant and no seed changes."""
        judges = self.kernel.template.judges.split()
        return judges[zlib.crc32(str(self).encode()) % len(judges)]


def body_of(kernel: Kernel, mutant: Mutant | None) -> str:
    """The mutant's C, or else the twin's."""

    def replace(match: re.Match[str]) -> str:
        before = match[0].removesuffix(match["role"])
        if mutant and match.start("role") == mutant.site.start:
            return f"{before}AS_{mutant.narrowing.upper()}"
        return before

    return _ROLE.sub(replace, kernel.template.body)


@functools.cache
def all_mutants() -> list[Mutant]:
    kernels = (
        Kernel(family, template.name, dtype)
        for family, templates in FAMILIES.items()
        for template in templates
        for dtype in template.dtypes.split()
    )
    return [
        Mutant(kernel, site, narrowing)
        for kernel in kernels
        for site in kernel.sites()
        for narrowing in _NARROWINGS + ("off_by_one",) * (site.role == "guard")
    ]
