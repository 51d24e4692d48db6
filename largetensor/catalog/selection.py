"""From options to the cases that they choose."""

from __future__ import annotations

import copy
import dataclasses
import functools
import re
import secrets
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from largetensor.backends import get_backend
from largetensor.backends.operator_call import OperatorCall
from largetensor.backends.operators.names import aliases
from largetensor.catalog import operators, products_of
from largetensor.catalog.cases import CatalogCase, cases_of, operator_sets
from largetensor.catalog.entry import Trait
from largetensor.catalog.profiles import PROFILES
from largetensor.catalog.shards import Division
from largetensor.config.options import OPTIONS, names_in, parse_seed
from largetensor.engine.case import Case
from largetensor.engine.listeners import FinishedCheck, listeners
from largetensor.engine.pipeline import run_case
from largetensor.engine.repro.dump import dump_folder
from largetensor.engine.repro.reproduction import reproduction
from largetensor.engine.settings import Settings
from largetensor.engine.targets.choose import choose_target, parse_settings
from largetensor.memory.cuda.driver import is_gpu
from largetensor.model.dtypes import DType, parse_dtype
from largetensor.model.errors import UsageError, unknown_choice
from largetensor.model.outcome import Outcome, Verdict
from largetensor.model.resolution import Resolution
from largetensor.model.sources import BOUNDARIES
from largetensor.model.switches import PORTABLE_VARIABLE, is_switched_on
from largetensor.model.tolerance import Tolerance
from largetensor.report.recording import result_of
from largetensor.report.result import (
    Result,
)

# What the command that repeats a case must carry over, where it is not the default.
_REPEATED = ("backend", "device", "profile", "boundaries", "budget", "max-memory", "timeout")
_FITS_ANYWAY = 2**24


def _timeout(text: Any) -> float | None:
    try:
        return None if text is None else float(text)
    except ValueError:
        raise UsageError(f"the timeout must be a number, not {text!r}") from None


def parse_boundaries(text: str) -> tuple[int, ...]:
    matches = [
        re.fullmatch(r"\s*(2(?:\^|\*\*))?([0-9]{1,14})\s*", part) for part in text.split(",")
    ]
    counts = [2 ** min(int(m[2]), 64) if m[1] else int(m[2]) for m in matches if m]
    if not all(matches) or not all(2**8 <= count <= 2**40 for count in counts):
        raise UsageError(
            f"cannot use {text!r} as boundaries: give counts from 2^8 to 2^40, like 2^31,2^32"
        )
    return tuple(sorted(set(counts)))


def _in_lower_case(values: Iterable[str] | None) -> list[str]:
    return names_in(value.lower() for value in values or ())


def _operator_called(name: str) -> str:
    if name in operators():
        return name
    for op in operators():
        if name in aliases(op):
            return op
    raise unknown_choice("operator", name, operators())


class Selection:
    def __init__(
        self,
        options: Mapping[str, Any],
        durations: Mapping[str, float] | None = None,
        configured: Sequence[str] = (),
        more_backends: Sequence[str] = (),
    ) -> None:
        """`durations` balance the shards, and `configured` names the settings in pyproject.toml."""
        self._options, self._configured = options, configured
        if options["profile"] not in PROFILES:
            raise unknown_choice("profile", options["profile"], PROFILES)
        seed = parse_seed(options["seed"])
        self.settings = parse_settings(
            options["backend"],
            options["device"],
            options["tier"] or "mocked",
            options["budget"],
            options["max-memory"],
            _timeout(options["timeout"]),
            secrets.randbelow(10**6) if seed is None else seed,
        )
        self.sets = operator_sets(options["backend"])
        _ = self.sets[0].operators  # a usage error where it has none
        self._libraries = [self.sets, *map(operator_sets, more_backends)]
        given = options["boundaries"]
        self.boundaries = () if given is None else parse_boundaries(given)
        self._dump = dump_folder(options.get("dump"))
        self._dtypes = [parse_dtype(name).name for name in _in_lower_case(options["dtype"])]
        found: list[CatalogCase] = []
        if names := _in_lower_case(options["op"]):
            for name in names:
                found += self._named(name)
        else:
            for op in operators():
                found += self._cases_of(op, options["profile"], self._dtypes)
        every = list({case.id: case for case in found}.values())
        division = Division(every, options.get("shard"), durations)
        self.cases, self.division = division.own(every), division.digest

    def with_seed(self, seed: int) -> Selection:
        reseeded = copy.copy(self)
        reseeded.settings = dataclasses.replace(self.settings, seed=seed)
        return reseeded

    def _cases_of(self, op: str, profile: str, dtypes: Iterable[str]) -> list[CatalogCase]:
        found: list[CatalogCase] = []
        for sets in self._libraries:
            on_gpu = is_gpu(self.settings.device or sets[0].device)
            found += cases_of(op, profile, sets, list(dtypes), on_gpu)
        return found

    def every_id(self, op: str) -> set[str]:
        """In any profile and dtype, and on the libraries' sets that were not asked for too."""
        libraries = [list(map(get_backend, sets[0].operator_sets)) for sets in self._libraries]
        cases = [c for sets in libraries for c in cases_of(op, "full", sets)]
        return {
            dataclasses.replace(c, dtype=d).id for c in cases for d in (c.dtype, *c.entry.dtypes)
        }

    def _named(self, name: str) -> list[CatalogCase]:
        """An operator, one of its variants or one case, from the first profile that has it."""
        given, _, rest = name.partition("-")
        op = _operator_called(given)
        variant, _, rest = rest.partition("-")
        dtype, _, backend = rest.partition("-")
        dtypes = [parse_dtype(dtype).name] if dtype else self._dtypes
        for profile in (self._options["profile"], "broad", "full"):
            cases = self._cases_of(op, profile, dtypes)
            if found := [
                c
                for c in cases
                if variant in ("", c.entry.variant) and backend in ("", c.backend.lower())
            ]:
                return found
        if backend and any(c.entry.variant == variant for c in cases):
            raise UsageError(f"{name} is no case of {self._options['backend']}: pass its --backend")
        raise unknown_choice(
            f"variant of {op}", variant, dict.fromkeys(c.entry.variant for c in cases)
        )

    def result(self, case: CatalogCase, tier: str, outcome: Outcome) -> Result:
        settings = self.settings_of(case, tier)
        return result_of(case.id, case.entry.op, case.dtype, settings, outcome)

    def settings_of(self, case: CatalogCase, tier: str) -> Settings:
        own = get_backend(case.backend).device  # CuPy's is a GPU even where none is named
        target = choose_target(tier, self.settings.device or own)
        return dataclasses.replace(self.settings, backend=case.backend, target=target)

    def _command(self, case: CatalogCase, tier: str) -> str:
        command = ["largetensor", "run", case.id, f"--seed={self.settings.seed}"]
        configured = self._configured  # there, leaving out is no default
        if tier != "mocked" or "tier" in configured:
            command.append(f"--tier={tier}")
        if is_switched_on(PORTABLE_VARIABLE):
            command.append("--portable")
        is_added = all(case.backend != each.name for each in self.sets)
        for name in _REPEATED:
            value = case.backend if name == "backend" and is_added else self._options[name]
            if value != OPTIONS[name].get("default") or name in configured:
                command.append(f"--{name}={value}")
        return shlex.join(command)

    def engine_case(self, case: CatalogCase, tier: str) -> Case:
        entry, variation = case.entry, case.variation
        boundaries = self.boundaries or variation.boundaries
        is_classic = entry.classic_n and not self.boundaries and boundaries[-1] == BOUNDARIES[-1]
        rtol, atol = _tolerances(case)
        inputs, settings = entry.inputs(case.dtype), self.settings_of(case, tier)
        return Case(
            OperatorCall(entry.caller, case.backend, variation.threads, settings.device),
            inputs,
            entry.expect and functools.partial(entry.expect, **entry.options),
            verify=entry.verify,
            mutates=entry.mutates,
            scratch=entry.scratch,
            boundaries=boundaries,
            n=[entry.classic_n] if is_classic and entry.classic_n else (),
            shares_sizes=variation.shares_sizes and not self.boundaries,
            is_paced=self._options["timeout"] is None,
            rtol=rtol,
            atol=atol,
            is_approximate=Trait.APPROXIMATES in entry.traits,
            reads_values=Trait.SHAPE_ONLY not in entry.traits,
            dtypes=_promoted(case) if Trait.PROMOTES in entry.traits else (),
            products=products_of(entry.op),
            backward=case.gradients,
            gradcheck=case.gradcheck,
            settings=settings,
            name=entry.op,
            command=self._command(case, tier),
            id=case.id,
            dump=self._dump,
        )

    def run(self, case: CatalogCase, tier: str) -> Outcome:
        if case.why_unsupported:
            return Outcome(Verdict.UNSUPPORTED, f"{case.id}: {case.why_unsupported}")
        is_paged = self.settings_of(case, tier).target.is_paged
        if case.entry.physical_only and is_paged and not self._is_small:
            reason = f"{case.id} runs on the physical tier: {case.entry.physical_only}"
            return Outcome(Verdict.NO_ROOM, reason)
        ran = self.engine_case(case, tier)
        outcome = run_case(ran)
        is_strict = bool(self._options.get("strict"))
        check = FinishedCheck(ran, outcome, is_strict, lambda: reproduction(ran, outcome))
        for listener in listeners():
            listener.on_outcome(check)
        return outcome

    @property
    def _is_small(self) -> bool:
        """Whether any values fit mocked memory, repeating or not."""
        return bool(self.boundaries) and max(self.boundaries) <= _FITS_ANYWAY


def _tolerances(case: CatalogCase) -> tuple[float | None, float | None]:
    """With None, the engine goes by the output's dtype."""
    if case.entry.op in get_backend(case.backend).operators.in_float32:
        single = Tolerance.for_values("float32")
        return single.rtol, single.atol
    if case.variation.gradcheck or case.entry.traits & (Trait.ROUNDS | Trait.APPROXIMATES):
        return None, None
    return 0, 0


def _promoted(case: CatalogCase) -> tuple[DType, ...]:
    inputs = Resolution(case.entry.inputs(case.dtype), 3, 0, ()).arguments
    dtype = get_backend(case.backend).promoted(
        case.entry.op, *(getattr(x, "dtype", x) for x in inputs)
    )
    return () if dtype is None else (dtype,)
