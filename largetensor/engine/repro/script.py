"""Writes the script for one failed run."""

import contextlib
import math
import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from largetensor.backends import get_backend
from largetensor.backends.operator_call import OperatorCall
from largetensor.backends.spelling import Spelling
from largetensor.engine.arguments import Argument, Resolved, tensor_arguments
from largetensor.engine.case import Case
from largetensor.engine.gradients.calls import Backward
from largetensor.engine.repro.arrays import NotPortable, number
from largetensor.engine.repro.namespace import Namespace
from largetensor.engine.values.changes import with_changes
from largetensor.model.dtypes import DTYPES, ML_FLOATS, DType, parse_dtype
from largetensor.model.nesting import leaves
from largetensor.model.outcome import SizeOutcome, Verdict
from largetensor.model.quantities import format_bytes
from largetensor.model.virtual import Virtual

_AS_LIST = "result = result if isinstance(result, (tuple, list)) else [result]"

_CHECK_ELEMENTS = """\
for index, expected in {elements}:
    got = {element} if index else output
    got = got.item() if hasattr(got, "item") else got
    if not ({agrees}):
        sys.exit(f"wrong at {{index}}: got {{got}}, expected {{expected}}")"""

_CHECK_SHAPE = """\
if tuple(np.shape(output)) != {shape}:
    sys.exit(f"wrong shape: got {{np.shape(output)}}, expected {shape}")"""

_CHECK_DTYPE = """\
if str(output.dtype).rpartition(".")[2] != {dtype!r}:
    sys.exit(f"wrong dtype: got {{output.dtype}}, expected " + {dtype!r})"""


def smallest_failure(sizes: Iterable[SizeOutcome]) -> SizeOutcome:
    failed = [size for size in sizes if size.verdict.is_size_bug]
    if not failed:
        raise NotPortable("it failed at no large size, so it shows no size bug in the library")
    return min(failed, key=lambda size: size.n)


def _comment(text: str) -> str:
    printable = "".join(each if each.isprintable() else " " for each in text)
    return textwrap.fill(printable, 100, initial_indent="# ", subsequent_indent="#   ")


def _value(text: str) -> str:
    if text in ("True", "False"):
        return text
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return number(kind(text))
    return number(complex(text))


def _spelling(case: Case, dtype: DType | None = None) -> Spelling:
    backend = get_backend(case.settings.backend, case.settings.device)
    if (spelling := case.settings.target.spelling(backend, dtype)) is None:
        raise NotPortable(f"the {case.settings.backend} backend has no `spelling` for scripts")
    return spelling


def _variable_for(argument: Argument) -> str:
    """Such as `x0`, or `x1_2` for the third tensor inside the second input."""
    wish = f"x{argument.key}" if argument.member is None else f"x{argument.key}_{argument.member}"
    return re.sub(r"\W+", "_", wish)


def _place(names: Namespace, argument: Argument, case: Case) -> None:
    value = argument.value
    wish, spelling = _variable_for(argument), _spelling(case, value.dtype)
    if spelling.on_gpu and isinstance(value, Virtual):
        names.gpu_array(value.tensor, wish, spelling)
        return
    name = names.array(value.tensor if isinstance(value, Virtual) else value, wish)
    if (expression := spelling.from_numpy.format(name)) != name:
        names.converted(value, expression)


def _backward_call(names: Namespace, case: Case, inputs: Sequence[Any]) -> list[str]:
    fn, source = case.fn, _spelling(case).pull_back
    assert isinstance(fn, Backward)
    if fn.forward.written or not source:
        raise NotPortable("a script can differentiate only what a function returns")
    names.functions.append(source)
    *primals, cotangents = inputs
    varied = names.arguments([leaves(primals)[i] for i in (*fn.places, *fn.others)], {})
    used = [i for i, each in enumerate(cotangents) if each is not None]
    given = names.to_source([cotangents[i] for i in used])
    return [
        f"def forward({varied}):",
        f"    result = call({names.arguments(primals[:-1], primals[-1])})",
        f"    {_AS_LIST}",
        f"    return [{', '.join(f'result[{i}]' for i in used)}]\n",
        f"result = pull_back(forward, [{varied}], {given})",
    ]


def _wrong_argument(mismatch: dict[str, Any], arguments: Iterable[Argument]) -> Argument | None:
    """None where a returned value was wrong."""
    if "argument" not in mismatch:
        return None
    for each in arguments:
        if each.name == mismatch["argument"]:
            return each
    raise NotPortable(f"the call has no {mismatch['argument']}, which its result says was wrong")


def _output(
    names: Namespace, mismatch: dict[str, Any], case: Case, arguments: list[Argument]
) -> list[str]:
    """Statements that set `output` to the tensor that was wrong."""
    if argument := _wrong_argument(mismatch, arguments):
        if mismatch["is_parent"] and isinstance(argument.value, Virtual):
            return [f"output = {names.array(argument.value.tensor.root)}"]
        return [f"output = {names.to_source(argument.value)}"]
    index = int(mismatch["returned"])
    lines = [_AS_LIST]
    # A buffer that the kernel hands back counts as an argument, and not as a returned value.
    if given := [a.value for a in arguments if a.is_buffer or a.position in case.mutates]:
        lines += [
            f"result = [r for r in result if all(r is not x for x in {names.to_source(given)})]"
        ]
    return [*lines, f"output = result[{index}]"]


def _checks(mismatch: dict[str, Any], element: str = "output[index]") -> list[str]:
    lines = [_CHECK_SHAPE.format(shape=tuple(map(int, mismatch["shape"])))]
    if "dtype" in mismatch:
        lines.append(_CHECK_DTYPE.format(dtype=str(mismatch["dtype"])))
    wrong = [each for each in mismatch.get("elements", ()) if each["wrong"]]
    # Real memory that was never written may hold the right value by chance, so the last ones too.
    chosen = {tuple(map(int, e["at"])): _value(e["expected"]) for e in wrong[:1] + wrong[-2:]}
    if chosen:
        agrees, rtol, atol = "got == expected", float(mismatch["rtol"]), float(mismatch["atol"])
        if rtol or atol:
            agrees += f" or abs(got - expected) <= {atol:g} + {rtol:g} * abs(expected) < np.inf"
        if any("nan" in value for value in chosen.values()):
            agrees += " or (got != got and expected != expected)"
        elements = ", ".join(f"({index}, {value})" for index, value in chosen.items())
        lines.append(
            _CHECK_ELEMENTS.format(elements=f"[{elements}]", element=element, agrees=agrees)
        )
    return lines


def _main(names: Namespace, case: Case, failure: SizeOutcome, resolved: Resolved) -> list[str]:
    inputs, options = resolved
    arguments = list(tensor_arguments(resolved))
    for argument in {id(each.value): each for each in arguments}.values():
        _place(names, argument, case)
    spelling = _spelling(case)
    if isinstance(case.fn, Backward):
        lines = _backward_call(names, case, inputs)
    else:
        lines = [f"result = call({names.arguments(inputs, options)})"]
    lines += filter(None, [spelling.finish])
    if case.raises:
        refusal = f"except {names.to_source(case.raises)}:\n    return  # it may refuse this size"
        lines = ["try:", textwrap.indent("\n".join(lines), "    "), refusal]
    if failure.verdict is Verdict.TIMEOUT:
        timer = f"{names.module('faulthandler')}.dump_traceback_later"
        seconds = max(case.settings.timeout, round(failure.seconds))
        lines.insert(0, f"{timer}({seconds:g}, exit=True)")
        lines.append("faulthandler.cancel_dump_traceback_later()")
    if failure.verdict is Verdict.WRONG:
        if not failure.mismatch:
            raise NotPortable(f"it has no wrong element to check: {failure.diagnosis}")
        lines += _output(names, failure.mismatch, case, arguments)
        if spelling.on_gpu:
            return lines + _checks(failure.mismatch, spelling.on_gpu.element)
        if (converted := spelling.to_numpy.format("output")) != "output":
            lines.append(f"output = {converted}")
        lines += _checks(failure.mismatch)
    return lines


def _wrong_itemsize(failure: SizeOutcome, resolved: Resolved) -> int:
    if argument := _wrong_argument(failure.mismatch, tensor_arguments(resolved)):
        return argument.value.dtype.itemsize
    dtypes = [parse_dtype(d) for d in failure.dtypes if d in DTYPES + ML_FLOATS]
    return max((each.itemsize for each in dtypes), default=1)


def _memory(case: Case, failure: SizeOutcome, resolved: Resolved, array_bytes: int) -> int:
    """What the failed run touched, what it should have written besides, and the script's copies."""
    spelling = _spelling(case)
    copies = array_bytes if spelling.copies else 0
    staged = array_bytes if spelling.stages else 0
    need = max(failure.need_bytes or 0, array_bytes) + copies
    if failure.mismatch:
        elements = sum(stop - start for start, stop in failure.unwritten)
        if spelling.copies_back:
            elements += math.prod(failure.mismatch["shape"])
        need += elements * _wrong_itemsize(failure, resolved)
    at_start = array_bytes + copies + staged
    return max(at_start, need)


def _need(case: Case, failure: SizeOutcome, resolved: Resolved, sizes: list[int]) -> str:
    """For the header. `sizes` are those of the script's arrays."""
    if gpu := _spelling(case).on_gpu:
        building = sum(sizes)
        if gpu.doubles:
            building += max(sizes, default=0)
        return f"{format_bytes(max(failure.need_bytes or 0, building))} of GPU memory"
    return f"{format_bytes(_memory(case, failure, resolved, sum(sizes)))} of real memory"


def script_of(case: Case, failure: SizeOutcome, version: str | None = None) -> str:
    """Exits with 0 on a correct library. `version` is the one that failed, if not this one."""
    backend = get_backend(case.settings.backend, case.settings.device)
    names, spelling = Namespace(backend), _spelling(case)
    for module in spelling.modules:
        names.module(module)
    names.assignments += spelling.setup
    fn = case.fn.forward.fn if isinstance(case.fn, Backward) else case.fn
    if gpu := spelling.on_gpu:
        names.environment |= gpu.environment
        if gpu.creating_on_device and isinstance(fn, OperatorCall):
            names.assignments.append(gpu.creating_on_device)
    names.define_call(fn)
    resolved = with_changes(case, failure.changes).resolved(failure.n).arguments
    statements = "\n".join([*_main(names, case, failure, resolved), 'print("correct")'])
    need = _need(case, failure, resolved, names.array_sizes)
    is_complete = failure.verdict is Verdict.WRONG and failure.need_bytes
    header = [
        f"Needs {'about' if is_complete else 'at least'} {need}.",
        "Exits with 0 where the library is correct, and otherwise shows the bug.",
        f"{failure.verdict} on {backend.name} {version or backend.version}: {failure.call}",
        "It was seen in Triton's interpreter, not on a GPU."
        * case.settings.target.samples_programs,
        failure.diagnosis.partition("\n")[0],
        failure.cause and f"likely cause: {failure.cause}",
    ]
    imports = sorted(names.imports, key=lambda line: (line != "import sys", line))
    if names.environment:
        imports[:0] = ["import os", f"os.environ.update({names.environment})"]
    parts = [
        "\n".join([*map(_comment, filter(None, header)), *imports]),
        *names.functions,
        f"def main():\n{textwrap.indent(statements, '    ')}",
        "\n".join(names.assignments),
        'if __name__ == "__main__":\n    main()',
    ]
    return "\n\n\n".join(filter(None, parts)) + "\n"
