"""A program that is written for a GPU runs on the virtual one, with a torch that has no CUDA."""

import subprocess
import sys
import textwrap

import numpy as np
import torch
from triton_programs import explore, program

from qdlab import api
from qdlab.compilers.adapter import Program
from qdlab.compilers.python.notebook import Notebook
from qdlab.observer import Observer
from qdlab.options import Options

DOUBLE = """
import torch
@triton.jit
def double(x_ptr, out_ptr, N: tl.constexpr):
    i = tl.arange(0, N)
    tl.store(out_ptr + i, tl.load(x_ptr + i) * 2)
def doubled(x):
    assert x.is_cuda and x.device == torch.device("cuda", 0)
    out = torch.empty_like(x)
    double[(1,)](x.contiguous(), out, x.numel())
    return out
"""


def test_tensors_move_as_they_would_between_two_memories():
    trace = explore(
        DOUBLE
        + """
assert torch.cuda.is_available() and torch.cuda.get_device_capability() == (8, 0)
host = torch.from_numpy(np.ones(4, np.float32))
moved = [host.cuda(), host.to("cuda:0"), host.to(device=0), torch.as_tensor(host, device="cuda")]
assert not host.is_cuda and moved[0].cuda() is moved[0]
for each in moved:
    before = each.cpu()
    double[(1,)](each, each, 4)
    assert (host[0], before[0], each[0], before.device.type) == (1, 1, 2, "cpu")
try:
    host.to(1)
except RuntimeError as error:
    print(str(error).partition(":")[0])
torch.cuda.synchronize()
start, generator = torch.cuda.Event(enable_timing=True), torch.Generator(device="cuda").manual_seed(1)
with torch.cuda.device(0), torch.cuda.stream(torch.cuda.Stream()):
    start.record()
    doubled(torch.rand(4, device="cuda", generator=generator))
print(triton.testing.do_bench(lambda: doubled(moved[0])))

class Double(torch.autograd.Function):
    forward = staticmethod(lambda context, x: doubled(x))
    backward = staticmethod(lambda context, gradient: doubled(gradient))
layer = torch.nn.Linear(4, 4).to("cuda")
optimiser = torch.optim.SGD(layer.parameters(), lr=1)
torch.compile(Double.apply)(layer(moved[0])).sum().backward()
optimiser.step()
torch.set_default_device("cuda")
print(layer.bias.grad.tolist(), doubled(torch.ones(4, dtype=torch.bfloat16)).tolist())
"""
    )
    assert (trace.verdict, trace.failure) == ("agrees", None), trace.message
    assert trace.stdout == "CUDA error\nnan\n[2.0, 2.0, 2.0, 2.0] [2.0, 2.0, 2.0, 2.0]\n"
    assert sum("nothing is timed" in note or "torch.compile" in note for note in trace.notes) == 2


def test_descriptors_and_pointers_in_tensors():
    trace = explore("""
        import torch
        from triton.tools.tensor_descriptor import TensorDescriptor
        @triton.jit
        def copy(source, table_ptr):
            target = tl.load(table_ptr).to(tl.pointer_type(tl.float32))
            tl.store(target + tl.arange(0, 8), source.load([1, 0]).reshape(8))
        x, out = torch.arange(16.0, device="cuda").view(2, 8), torch.zeros(8, device="cuda")
        copy[(1,)](TensorDescriptor.from_tensor(x, [1, 8]), torch.tensor([out.data_ptr()], device="cuda"))
        print(out[7].item())
    """)
    assert (trace.verdict, trace.stdout) == ("agrees", "15.0\n"), trace.message


def test_a_notebook_s_bf16_tensor_is_written_back():
    namespace = {"given": torch.ones(4, dtype=torch.bfloat16)}
    source = program(DOUBLE + "double[(1,)](given, given, 4)\nmade = doubled(given)\n")
    trace = api.run(Program("<cell>", source=source, notebook=Notebook(namespace)), Options(arch="cpu"), Observer())
    assert trace.verdict == "agrees", trace.message
    assert (namespace["given"].tolist(), np.float32(namespace["made"]).tolist()) == ([2] * 4, [4] * 4)


def test_under_pytest_the_gpu_appears_only_once_the_suite_itself_imports_triton(tmp_path):
    (tmp_path / "test_both.py").write_text(
        textwrap.dedent("""
            import sys
            import torch.utils._triton

            def test_torch_alone():
                torch.utils._triton.has_triton_package()
                assert "triton" in sys.modules and not torch.cuda.is_available()

            def test_triton():
                import triton
                assert torch.cuda.is_available()
        """)
    )
    command = [sys.executable, "-m", "pytest", "--qdlab", "--qdlab-arch=cpu", "-q", "-p", "no:cacheprovider"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "2 passed" in done.stdout, done.stdout


def test_what_is_written_through_an_address_is_compared():
    trace = explore(
        """
        import torch
        @triton.jit
        def by_table(lookup_ptr, table_ptr):
            out_ptr = tl.multiple_of(tl.load(table_ptr + 1).to(tl.pointer_type(tl.int32)), 16)
            i = tl.arange(0, 512)
            tl.store(out_ptr + i, tl.load(lookup_ptr + 16 + (i - 256) % 16))
        lookup, out = torch.arange(32, dtype=torch.int32).cuda(), torch.zeros(512, dtype=torch.int32).cuda()
        by_table[(1,)](lookup, torch.tensor([0, out.data_ptr()]).cuda())
    """
    )
    assert (trace.verdict, trace.guilty.name) == ("miscompiled", "convert-triton-gpu-to-llvm")
    assert "(*table_ptr[1])[1]: 1 before, 17 after" in trace.message


def test_code_that_torch_calls_back_sees_its_tensors_on_the_gpu():
    trace = explore(
        DOUBLE
        + """
import io
import torch.utils.checkpoint
@torch.library.custom_op("ours::doubled", mutates_args=(), device_types="cuda")
def operator(x: torch.Tensor) -> torch.Tensor:
    return doubled(x)
x = torch.ones(4, device="cuda", requires_grad=True)
torch.utils.checkpoint.checkpoint(lambda t: t * doubled(t), x, use_reentrant=False).sum().backward()
torch.save(x.grad, file := io.BytesIO())
with torch.autocast("cuda", torch.bfloat16):
    kind = (x[None] @ x[:, None]).dtype
print(operator(torch.load(io.BytesIO(file.getvalue()), map_location="cuda")).tolist(), kind)
"""
    )
    assert (trace.verdict, trace.stdout) == ("agrees", "[4.0, 4.0, 4.0, 4.0] torch.bfloat16\n"), trace.message
    assert any("autocast" in note for note in trace.notes)


def test_an_error_of_torch_s_is_not_called_qdlab_s():
    trace = explore(DOUBLE + "doubled(torch.ones(4, device='cuda'))[9]")
    assert trace.message.startswith("IndexError: index 9")
