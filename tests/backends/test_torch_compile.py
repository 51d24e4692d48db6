"""What `torch.compile` made reaches the worker and a script, as it was compiled.
`ci/versions libraries` runs these on the oldest and the newest PyTorch."""

import pytest

import largetensor as lt
from largetensor.engine.case import Case
from largetensor.engine.repro.arrays import NotPortable
from largetensor.engine.repro.namespace import Namespace
from largetensor.engine.targets.choose import parse_settings
from largetensor.engine.worker import pickling

torch = pytest.importorskip("torch")
torch_compile = pytest.importorskip("largetensor.backends.torch.compile")

X = lt.virtual((lt.N, 4), "float32")


def doubled_if_compiled(x):
    return x * 2 if torch.compiler.is_compiling() else x


class Scaled(torch.nn.Module):
    offset = 0.5

    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Dropout()).eval()
        self.register_buffer("scale", torch.arange(4.0))

    def forward(self, x):
        return doubled_if_compiled(self.layers(x) * self.scale + self.offset)


def eager(graph, inputs, mode=None, options=None):
    """A user's backend, under the name of a built-in one."""
    return lambda *arguments: [each + 1 for each in graph(*arguments)]


def sent(fn):
    case = Case(fn, (X,), abs, settings=parse_settings("torch"))
    return pickling.unpack(pickling.pack(case, case.settings)).fn


def scripted(fn):
    names, script = Namespace(), {}
    spelled = names.to_source(fn)
    source = "\n".join([*names.imports, *names.functions, *names.assignments, f"fn = {spelled}"])
    assert "largetensor" not in source
    exec(source, script)
    return script["fn"]


def compiled_in_place(module, **options):
    module.compile(**options)
    return module


@pytest.fixture(params=[sent, scripted])
def copy_of(request, monkeypatch):
    monkeypatch.setattr("largetensor.backends.torch.pickling.prepare_compiler", lambda _: None)
    torch.compiler.reset()
    return request.param


@pytest.mark.parametrize(
    "options",
    [
        {"backend": "inductor", "fullgraph": True, "dynamic": False},
        {"backend": "inductor", "fullgraph": False, "dynamic": None, "options": {"cpp.threads": 1}},
        {"backend": "aot_eager", "fullgraph": False, "dynamic": True},
        {"backend": "eager", "fullgraph": True, "dynamic": None, "mode": "max-autotune"},
        {"backend": "eager", "fullgraph": False, "dynamic": False, "options": {"a": 1}},
    ],
)
@pytest.mark.parametrize("source", [doubled_if_compiled, torch.neg, torch.nn.ReLU()], ids=type)
def test_the_options_are_kept(copy_of, source, options):
    compilation = torch_compile.compilation_of(copy_of(torch.compile(source, **options)))
    assert compilation.options == options
    assert type(compilation.source) is type(source)


def test_inductors_mode_is_kept(copy_of):
    copy = copy_of(torch.compile(torch.neg, mode="max-autotune"))
    assert copy.get_compiler_config()["max_autotune"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.compile(doubled_if_compiled, backend=eager, fullgraph=True),
        lambda: torch.compile(Scaled(), backend="eager", fullgraph=True),
        lambda: compiled_in_place(Scaled(), backend=eager),
        lambda: torch._dynamo.optimize(eager)(doubled_if_compiled),
    ],
    ids=["own backend", "module", "in place", "optimize"],
)
def test_a_copy_computes_the_same(copy_of, make):
    original, x = make(), torch.arange(8.0).reshape(2, 4)
    assert torch.equal(copy_of(original)(x), original(x))


def test_a_module_that_was_compiled_in_place_stays_compiled(copy_of):
    copy = copy_of(compiled_in_place(Scaled(), backend="eager", dynamic=True))
    options = torch_compile.options_in_place(copy)
    assert options == {"backend": "eager", "fullgraph": False, "dynamic": True}


def test_what_is_kept_from_the_compiler_stays_so(copy_of):
    for source in (torch.nn.ReLU(), lambda x: x.relu()):
        copy = copy_of(torch.compiler.disable(source))
        assert type(torch_compile.kept_from_compiler(copy)) is type(source)
        assert copy(torch.tensor([-1, 1])).tolist() == [0, 1]


def test_no_script_leaves_out_a_hook():
    module = torch.nn.ReLU()
    module.register_forward_hook(lambda module, inputs, output: -output)
    with pytest.raises(NotPortable):
        scripted(torch.compile(module, backend="eager"))


@pytest.mark.slow
def test_a_kernel_stays_compiled_in_any_number_of_shapes(small_check):
    compiled = torch.compile(doubled_if_compiled, backend="eager", dynamic=False)

    def kernel(x):
        for length in range(2, 12):
            compiled(torch.ones(length))
        return compiled(x)

    small_check(kernel, X, expect=lambda x: x * 2, backend="torch")


@pytest.mark.slow
def test_a_triton_kernel_is_sent_with_the_triton_that_this_pytorch_brings():
    triton = pytest.importorskip("triton")

    @triton.jit(do_not_specialize=["count"])
    def kernel(x, count):
        pass

    assert sent(kernel).do_not_specialize == ["count"]
