"""What code that was written for CUDA sees with device="interpreter". Only workers are patched."""

import subprocess
import sys
from pathlib import Path

import pytest

import largetensor as lt

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")
tl = triton.language
cuda_launchers = pytest.importorskip("cuda_launchers")

ROWS = lt.virtual((lt.N, 1024), "float32")
slow = pytest.mark.slow


def interpreted(fn, *inputs, **options):
    options = {"backend": "torch", "device": "interpreter", "boundaries": [2**31], **options}
    try:
        return lt.check(fn, *inputs, **options)
    except (lt.CheckFailed, lt.CheckSkipped) as error:
        return error.outcome


def after(first):
    """The outcome of a launcher that starts with this."""

    def launch(x):
        if len(x) < 64:
            first(x)
        return cuda_launchers.double(x)

    return interpreted(launch, ROWS)


def probing(x, wide):
    import cuda_probe

    return cuda_probe.double(x, wide)


@pytest.mark.parametrize(
    ("fn", "backward"),
    [
        (probing, False),
        pytest.param(cuda_launchers.Double.apply, True, marks=slow),
        pytest.param(cuda_launchers.custom, False, marks=slow),
        pytest.param(cuda_launchers.traceable, False, marks=slow),
        pytest.param(torch.ops.cuda_launchers.custom.default, False, marks=slow),
        pytest.param(torch.ops.cuda_launchers.plain, False, marks=slow),
    ],
    ids=["probe at import", "backward", "custom_op", "triton_op", "overload", "Library.impl"],
)
def test_a_launcher_for_cuda_gets_its_verdict(fn, backward):
    twin, faulty = (interpreted(fn, ROWS, wide, backward=backward) for wide in (True, False))
    assert twin.verdict == "passed", twin.diagnosis
    assert twin.programs, twin.diagnosis
    assert faulty.verdict == "crashed", faulty.diagnosis
    assert "int32 overflow at" in faulty.cause
    assert "cuda_launchers.py" in faulty.cause
    assert "CustomOpDef" not in faulty.diagnosis


@pytest.mark.parametrize("name", ["neg", pytest.param("square", marks=slow)])
def test_a_replacement_for_pytorchs_own_operator_is_what_gets_checked(name):
    twin = interpreted(cuda_launchers.overriding, ROWS, True, name, expect=lambda x, *_: 2 * x)
    assert twin.verdict == "passed", twin.diagnosis
    faulty = interpreted(cuda_launchers.overriding, ROWS, False, name)
    assert "int32 overflow at" in faulty.cause, faulty.diagnosis


def the_card(x):
    card = torch.cuda.get_device_properties(x.device)
    assert (card.multi_processor_count, card.shared_memory_per_block_optin) == (132, 232448)
    assert torch.cuda.get_device_capability() == (9, 0)
    assert "H100" in torch.cuda.get_device_name(0)
    driver = triton.runtime.driver.active
    assert driver.utils.get_device_properties(driver.get_current_device())["warpSize"] == 32
    assert driver.get_active_torch_device() == x.device
    assert driver.get_current_stream(0) == 0
    assert len(triton.testing.do_bench(lambda: x + 1, quantiles=(0.5, 0.2))) == 2
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record(), end.record()
    assert start.elapsed_time(end) >= 0


def the_tensors(x):
    generator = torch.Generator(device=x.device)
    assert isinstance(generator, torch.Generator)
    with torch.device("cuda"):
        by_default = torch.ones(2)
    made = [
        by_default,
        torch.randn(2, device=0, generator=generator),
        torch.tensor([1], device="cuda:0"),
        torch.zeros_like(x, device=x.device),
        x.new_ones(2, device=x.device),
        torch.ones(2, device="cpu", pin_memory=True).cuda(non_blocking=True),
        x.cpu().to(x.device, torch.float16),
        torch.nn.Linear(2, 2, device="cuda").to("cuda").cuda().weight,
    ]
    assert all(y.is_cuda and y.get_device() == 0 and y.device.type == "cuda" for y in made)
    assert x.cuda() is x
    assert x.to(device=x.device) is x
    assert x.type() == "torch.cuda.FloatTensor"
    host = x.cpu()
    assert host.is_cpu
    assert host.device.type == "cpu"
    assert host.cpu() is host
    assert len({each.data_ptr() for each in (x, host, host.cuda())}) == 3
    assert torch.empty(2, device="meta").device.type == "meta"


def the_autocast(x):
    class Narrow(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cuda", cast_inputs=torch.float16)
        def forward(context, y):
            return y

    with torch.autocast("cuda", torch.bfloat16):
        assert torch.is_autocast_enabled()
        assert (x @ x.T).dtype == torch.bfloat16
        assert Narrow.apply(x).dtype == torch.float16
    assert (x @ x.T).dtype == Narrow.apply(x).dtype == torch.float32


def the_products(x):
    if "dtype" in torch.ops.aten.mm.overloads():
        half, total = torch.full((2, 3), 255.0, dtype=torch.bfloat16), torch.ones(2, 2)
        assert torch.mm(half, half.T, out_dtype=torch.float32)[0, 0] == 3 * 255**2
        torch.addmm(total, half, half.T, out_dtype=torch.float32, alpha=2, out=total)
        assert total[0, 0] == 1 + 6 * 255**2


def the_compiled_kernel(x):
    kernel, y = cuda_launchers._double, torch.empty_like(x)
    assert isinstance(kernel, triton.runtime.JITFunction)
    assert kernel.params[2].is_constexpr
    compiled = kernel.warmup(x, y, 1024, tl.int64, grid=(1,))
    assert compiled.n_regs
    assert compiled.metadata.shared
    compiled[len(x), 1, 1](x, y)
    assert torch.equal(y, 2 * x)


def test_the_launcher_sees_an_h100():
    parts = (the_card, the_tensors, the_autocast, the_products, the_compiled_kernel)
    outcome = after(lambda x: [each(x) for each in parts])
    assert outcome.verdict == "passed", outcome.diagnosis
    assert not torch.ones(1).is_cuda


def imports_an_extension(x):
    import cuda_probe

    assert cuda_probe.optional_cuda is None
    cuda_probe.fused_scan_cuda.forward(x)


def captures_a_graph(x):
    torch.cuda.CUDAGraph()


def calls_a_compiled_operator(x):
    if not hasattr(torch.ops.compiled, "scan"):
        torch.library.define("compiled::scan", "(Tensor x) -> Tensor")
        kernels = torch.compiled_scan = torch.library.Library("compiled", "IMPL")
        kernels.m.impl("scan", "CUDA", torch.clone, False)  # as an extension does, from C++
    torch.ops.compiled.scan(x)


@pytest.mark.parametrize(
    ("first", "named"),
    [
        (imports_an_extension, "`fused_scan_cuda.forward` is in a compiled extension"),
        (captures_a_graph, "a CUDA graph"),
        (calls_a_compiled_operator, "`compiled::scan`, compiled for CUDA alone"),
    ],
)
def test_what_needs_a_real_gpu_is_named(first, named):
    outcome = after(first)
    assert outcome.verdict == "unsupported", outcome.diagnosis
    assert named in outcome.diagnosis, outcome.diagnosis


@slow
def test_an_error_deep_in_pytorch_names_the_launchers_line():
    outcome = after(lambda x: torch.nn.Sequential(torch.nn.Linear(3, 3))(x))
    assert outcome.verdict == "error"
    assert Path(__file__).name in outcome.diagnosis
    assert "Linear(3, 3)" in outcome.diagnosis


@slow
def test_pretend_gpu_lets_the_users_own_process_import_a_library(monkeypatch):
    script = (
        "import largetensor as lt, torch\n"
        "with lt.pretend_gpu(): import cuda_probe\n"
        "assert not torch.ones(1).is_cuda\n"
        "rows = lt.virtual((lt.N, 1024), 'float32')\n"
        "on = {'backend': 'torch', 'boundaries': [2**31]}\n"
        "assert lt.check(cuda_probe.double, rows, True, device='interpreter', **on).programs\n"
        "add = torch.compile(lambda x: x + torch.ones(2), backend='eager')\n"
        "assert add(torch.ones(2)).tolist() == [2, 2]"
    )
    monkeypatch.setenv("PYTHONPATH", str(Path(cuda_launchers.__file__).parent), prepend=":")
    subprocess.run([sys.executable, "-c", script], check=True)
