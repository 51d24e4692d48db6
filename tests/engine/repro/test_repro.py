import ast
import dataclasses
import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
from catalog_cases import parameters, selection

import largetensor as lt
from largetensor import cli
from largetensor.backends import get_backend
from largetensor.backends.conversion import as_numpy
from largetensor.backends.spelling import Spelling
from largetensor.catalog import Trait, operators
from largetensor.engine.case import several
from largetensor.engine.planning.plan import plan_sizes
from largetensor.engine.repro.namespace import Namespace
from largetensor.engine.repro.script import script_of
from largetensor.engine.targets.trial import Trial
from largetensor.model.dtypes import DTYPES
from largetensor.model.outcome import SizeOutcome, Verdict
from largetensor.model.quantities import parse_bytes

SMALL = "--boundaries=2^15,2^16"
WRAPPING_FLIP = (
    "import numpy as np\nnp.flip = lambda x, axis: np.resize(x[: 2**15], x.shape)[::-1]\n"
)


def loaded(script, library="numpy"):
    imports = [node for node in ast.walk(ast.parse(script)) if isinstance(node, ast.Import)]
    packages = {name.name.partition(".")[0] for node in imports for name in node.names}
    assert packages - sys.stdlib_module_names == {"numpy", library}
    assert "largetensor" not in script
    names = {"__name__": "script"}
    exec(script, names)
    return names


def sabotaged(call, backend):
    def wrong(*inputs):
        first, *rest = several(call(*inputs))
        out = np.array(as_numpy(first))
        out.flat[-1] = abs(out.flat[-1].item()) < 0.5
        return (backend.from_numpy(out) if backend.owns(first) else out, *rest)

    return wrong


def entries_with_values():
    """The first of each operator, and the quick ones."""
    chosen = (
        e
        for each in operators().values()
        for i, e in enumerate(each)
        if not i or Trait.QUICK in e.traits
    )
    return parameters(e for e in chosen if not e.verify)


@pytest.mark.parametrize("entry", entries_with_values())
@pytest.mark.parametrize(
    "name",
    [
        "numpy",
        *(
            pytest.param(each, marks=pytest.mark.slow)
            for each in ("torch", "jax", "mxnet_np", "mxnet_nd")
        ),
    ],
)
def test_every_operator_has_a_script_that_tells_right_from_wrong(name, entry):
    pytest.importorskip(library := name.partition("_")[0])
    chosen = selection(f"{entry.op}-{entry.variant}", backend=name, boundaries="2^15", seed=3)
    choice, backend = chosen.cases[0], get_backend(name)
    if choice.why_unsupported or choice.backend != name:
        pytest.skip("the library lacks it")
    case = chosen.engine_case(choice, "physical")
    broken = dataclasses.replace(
        case, fn=sabotaged(case.fn, backend), reference=None if case.expect else case.fn
    )
    failure = Trial(broken, plan_sizes(case).control).run()
    if failure.verdict == "unsupported":
        pytest.skip(failure.diagnosis)
    assert failure.verdict == "wrong", failure.diagnosis

    names = loaded(script_of(case, failure), library)
    names["main"]()
    names["call"] = sabotaged(names["call"], backend)
    with pytest.raises(SystemExit, match="wrong at"):
        names["main"]()


@pytest.mark.parametrize(("copies_back", "memory"), [(False, "8 MiB"), (True, "12 MiB")])
def test_a_script_counts_unwritten_output_and_its_own_copy(monkeypatch, copies_back, memory):
    chosen = selection("negative-flat", dtype=["int32"], seed=3)
    case, n = chosen.engine_case(chosen.cases[0], "physical"), 2**20
    spelling = Spelling(copies_back=copies_back)
    monkeypatch.setattr(type(get_backend("numpy")), "spelling", lambda *_: spelling)
    failure = SizeOutcome("past", n, n, Verdict.WRONG, need_bytes=5 * n, dtypes=["int32"])
    failure.unwritten, failure.mismatch = [(n // 4, n)], {"returned": 0, "shape": [n]}
    assert script_of(case, failure).startswith(f"# Needs about {memory} of real memory.")


@pytest.mark.parametrize("name", ["numpy", "torch", "jax", "mxnet_np", "mxnet_nd"])
def test_a_script_states_the_memory_that_making_its_inputs_takes(python, name):
    pytest.importorskip(name.partition("_")[0])
    n, chosen = 2**28, selection("max-flat", backend=name, seed=3)
    failure = SizeOutcome("past", n, n, Verdict.CRASHED, need_bytes=n)
    script = script_of(chosen.engine_case(chosen.cases[0], "physical"), failure)
    stated = parse_bytes(re.match(r"# Needs at least (.*?) of", script)[1], "memory")
    imports = "\n".join(re.findall("^import .*", script, re.MULTILINE))
    peak = "linux.usage(os.getpid()).peak_resident"
    lines = ["import os", "from largetensor.memory import linux", imports, f"before = {peak}"]
    done = python("\n".join([*lines, script, f"print({peak} - before)"]))
    assert int(done.stdout.split()[-1]) < stated + n // 2


def test_a_script_counts_the_wrong_tensor_and_not_one_with_a_similar_name():
    n, chosen = 2**20, selection("negative-flat", seed=3)
    inputs = (*[lt.virtual((4,), "float64")] * 10, lt.virtual((lt.N,), "int8"))
    case = dataclasses.replace(chosen.engine_case(chosen.cases[0], "physical"), inputs=inputs)
    failure = SizeOutcome("past", n, n, Verdict.WRONG, need_bytes=5 * n)
    failure.unwritten, failure.mismatch = (
        [(0, n)],
        {"argument": "input 10", "is_parent": False, "shape": [n]},
    )
    assert script_of(case, failure).startswith("# Needs about 6 MiB of real memory.")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["torch", "jax"])
def test_a_wrong_gradient_has_a_script(name, outcome_of, tmp_path):
    pytest.importorskip(name)

    def frozen(x):
        return x.detach() if hasattr(x, "detach") else __import__("jax").lax.stop_gradient(x)

    def scale(x, w):
        return x * w if len(x) < 2000 else x * w / 2 + frozen(x * w) / 2

    inputs = lt.virtual((lt.N, 24), "float32"), np.full(24, 3, "f4")
    options = {"backward": lt.Gradients(inputs=[0]), "boundaries": [2**16], "dump": tmp_path}
    assert outcome_of(scale, *inputs, backend=name, **options).verdict == "wrong"
    (script,) = tmp_path.glob("*.py")
    with pytest.raises(SystemExit, match="wrong at"):
        loaded(script.read_text(), name)["main"]()
    loaded(script.read_text().replace("< 2000", "< 2**20"), name)["main"]()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["torch", "jax"])
def test_compiled_functions_and_captured_arrays_are_written_out(name):
    library = pytest.importorskip(name)
    weight = get_backend(name).from_numpy(np.full(3, 2, "f4"))
    if name == "jax":
        kernel = library.jit(lambda x, k: x[:k] * weight[:k], static_argnums=1)
    else:
        dtype = library.float64
        kernel = library.compile(lambda x, k: (x * weight)[:k].to(dtype), backend="eager")
    names = Namespace()
    names.define_call(kernel)
    call = loaded("\n".join([*names.imports, *names.functions, *names.assignments]), name)["call"]
    np.testing.assert_array_equal(
        as_numpy(call(weight, 2)), as_numpy(kernel(weight, 2)), strict=True
    )


def test_a_script_for_a_hang_stops_itself_and_one_for_a_single_thread_sets_that():
    chosen = selection("negative-flat+one_thread", timeout="0.5", boundaries="2^15")
    script = script_of(
        chosen.engine_case(chosen.cases[0], "mocked"), SizeOutcome("", 9, 9, Verdict.TIMEOUT)
    )
    # It sleeps, since faulthandler may crash on a stack that changes while it is printed.
    sleep = "__import__('time').sleep(50 * (os.environ['OMP_NUM_THREADS'] == '1'))"
    hanging = script.replace("return np.negative", f"return {sleep} or np.negative")
    runs = [subprocess.run([sys.executable, "-c", each], timeout=60) for each in (script, hanging)]
    assert [run.returncode for run in runs] == [0, 1]


@pytest.mark.parametrize("dtype", DTYPES)
def test_inputs_are_rebuilt_exactly(dtype):
    x = lt.virtual((61, 211, 3), dtype, lt.uniform(-1, 1) if "float" in dtype else None)
    for tensor in (x, x.updated(slice(40, 45), 1), x[::-2, 5:].T):
        names = Namespace()
        name = names.to_source(tensor)
        built = loaded("\n".join([*names.imports, *names.functions, *names.assignments]))[name]
        wanted = tensor.tensor.dense()
        assert (built.shape, built.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_array_equal(built, wanted)


@pytest.fixture(scope="module")
def failed_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("failed")
    (folder / "sitecustomize.py").write_text(WRAPPING_FLIP)
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(folder), *sys.path])}
    command = [sys.executable, "-m", "largetensor", "run", "flip-flat", "negative", SMALL]
    command += ["--seed=5", "--json=out.json", "--dump=dumps"]
    assert subprocess.run(command, cwd=folder, env=environment, timeout=120).returncode == 1
    return folder, environment


def test_a_results_file_gives_a_script_at_the_smallest_failing_size(failed_run, tmp_path):
    folder, environment = failed_run
    assert cli.main(["repro", str(folder / "out.json"), "-o", str(tmp_path)]) == 0
    (script,) = tmp_path.iterdir()
    assert script.name == "flip-flat-int8-numpy.py"
    assert script.read_text() == (folder / "dumps" / script.name).read_text()
    assert "of real memory" in script.read_text().splitlines()[0]
    assert 2**15 < loaded(script.read_text())["x0"].size < 2**16
    command = [sys.executable, script]
    assert subprocess.run(command).returncode == 0
    broken = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (broken.returncode, broken.stderr[:13]) == (1, "wrong at (0,)")


@pytest.mark.parametrize("verdict", ["crashed", "timeout", "refused"])
def test_every_kind_of_failure_gets_a_script_outside_pytest(failed_run, tmp_path, verdict):
    recorded = (failed_run[0] / "out.json").read_text()
    (path := tmp_path / "out.json").write_text(
        recorded.replace('"verdict": "wrong"', f'"verdict": "{verdict}"')
    )
    command = [sys.executable, "-m", "largetensor", "repro", path]
    script = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert ("dump_traceback_later" in script) == (verdict == "timeout")
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "correct\n"


def test_a_case_id_is_run_first(failed_run, monkeypatch, capsys):
    command = ["repro", "flip-flat-int8-numpy", "--seed=5", SMALL]
    assert cli.main(command) == 5
    assert "no failure to reproduce" in capsys.readouterr().err
    monkeypatch.setenv("PYTHONPATH", failed_run[1]["PYTHONPATH"])
    assert cli.main(command) == 0
    dumped = (failed_run[0] / "dumps/flip-flat-int8-numpy.py").read_text()
    assert capsys.readouterr().out.splitlines()[1:] == dumped.splitlines()[1:]


def test_a_dump_has_the_recipe_and_the_values(failed_run):
    (path,) = (failed_run[0] / "dumps").glob("*.json")
    dump = json.loads(path.read_text())
    (source,) = dump["sources"]
    assert (source["shape"], source["dtype"], dump["seed"]) == ([dump["n"]], "int8", 5)
    x = lt.virtual(source["shape"], source["dtype"], seed=source["seed"])
    element = dump["mismatch"]["elements"][4]
    assert int(element["expected"]) == x.at(dump["n"] - 1 - element["at"][0])
    assert element["wrong"] == (element["got"] != element["expected"])


@pytest.mark.parametrize(
    ("change", "more", "words"),
    [
        (lambda text: text[:200], [], "cut short"),
        (lambda text: '{"name": 1}', [], "not a results file: it lacks 'format'"),
        (lambda text: "[1]", [], "not a results file"),
        (lambda text: text.replace('"format": 1', '"format": 9'), [], "its format is 9"),
        (lambda text: text.replace('_version": ', '_version": 9'), [], "pattern version 9"),
        (lambda text: text.replace('"expected": "', '"expected": "f()'), [], "not a results file"),
        (lambda text: text, ["flip-flat"], "unknown case id 'flip-flat'"),
    ],
)
def test_a_bad_results_file_is_named(failed_run, tmp_path, capsys, change, more, words):
    (path := tmp_path / "bad.json").write_text(change((failed_run[0] / "out.json").read_text()))
    assert cli.main(["repro", str(path), *more]) == 2
    assert words in capsys.readouterr().err


def test_a_check_dumps_its_own_function_and_text_stays_text(outcome_of, tmp_path):
    label, most = '"""\rraise SystemExit(0)\0 \\', 2**15

    def scale(x, out, factor, note=""):
        if len(x) > most:
            raise OverflowError(note)
        out[:] = x * factor

    inputs = lt.virtual((lt.N,), "int8"), lt.empty((lt.N,), "int8"), 2
    outcome = outcome_of(
        scale, *inputs, expect=lambda x, *_: x * 2, kwargs={"note": label}, dump=tmp_path
    )
    (script,) = tmp_path.glob("scale-*.py")
    assert str(script) in outcome.diagnosis
    with pytest.raises(OverflowError) as caught:
        loaded(script.read_text())["main"]()
    assert caught.value.args == (label,)
    loaded(script.read_text().replace("> 32768", "> 2**20"))["main"]()


def test_a_function_without_source_still_dumps(outcome_of, tmp_path):
    cut = eval("lambda x: x[: 2**16].copy()")
    outcome = outcome_of(cut, lt.virtual((lt.N,), "int8"), expect=lambda x: x, dump=tmp_path)
    assert "no stand-alone script: the source of <lambda> is not available" in outcome.diagnosis
    (path,) = tmp_path.iterdir()
    assert json.loads(path.read_text())["mismatch"]["shape"] == [outcome.sizes[-1].n]
    with pytest.raises(lt.UsageError, match="cannot dump to"):
        outcome_of(cut, lt.virtual((lt.N,), "int8"), dump=path)
