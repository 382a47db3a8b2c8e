"""The real run and `qdlab.kernel`, up to the layer that calls CuPy. `tests/gpu` has the same on a GPU."""

import numpy as np
import pytest
from cpu_card import array

import qdlab
from qdlab import QdlabError
from qdlab.run.cuda import device, runner

RNG = np.random.default_rng(1)


def floats(*shape):
    return RNG.uniform(-1, 1, shape).astype(np.float32)


def axpy(programs, **options):
    return qdlab.explore(programs / "axpy.mlir", args=[2.0, floats(300)[::2], floats(150)], **options)


def test_the_real_run_is_compared_and_timed(programs, cpu_card):
    trace = qdlab.explore(programs / "matmul.mlir")
    assert (trace.verdict, trace.ran_on) == ("agrees", "cuda (stand-in)")
    assert "and the real run give the same results" in trace.message and "not executed" not in trace.message
    assert ".target sm_86" in trace.kernel().steps[-1].text
    assert [(each.name, each.threads, each.seconds > 0) for each in trace.kernel().functions] == [
        ("matmul_kernel", 256, True),
        ("matmul_kernel_1", 256, True),
    ]
    assert all(launch.seconds > 0 for launch in trace.kernel().launches)


@pytest.mark.parametrize("no_check", [False, True])
def test_the_host_goes_on_from_the_devices_results(programs, cpu_card, no_check):
    cpu_card.append(("0x3FE0000000000000", "0x3FD0000000000000"))
    x = np.full(40, 20, np.float32)
    trace = qdlab.explore(programs / "halve.mlir", args=[x, 3.0], no_check=no_check)
    assert (qdlab.results(trace)["result"], set(x), trace.ran_on) == (2, {1.25}, "cuda (stand-in)")
    assert (trace.verdict, trace.guilty) == ("unchecked" if no_check else "backend", None)
    assert no_check or "3 executed, 2 in the real run" in trace.message


def test_a_library_that_rounds_otherwise_is_no_fault(cpu_card):
    cpu_card.append(("call float @__nv_exp2f", "call float @nearly"))
    nearly = """define float @nearly(float %x) {
      %exact = call float @__nv_exp2f(float %x)
      %bits = bitcast float %exact to i32
      %lower = sub i32 %bits, 1
      %rounded = bitcast i32 %lower to float
      ret float %rounded
    }"""
    cpu_card.append(("attributes #0", f"{nearly}\nattributes #0"))
    trace = qdlab.explore(
        """func.func @f(%x: tensor<4xf32>) -> tensor<4xi32> {
          %p = math.exp2 %x : tensor<4xf32>
          %n = arith.fptosi %p : tensor<4xf32> to tensor<4xi32>
          return %n : tensor<4xi32>
        }""",
        args=[[1, 2, 3, 4]],
    )
    assert (trace.verdict, trace.stdout) == ("agrees", "[1 3 7 15]\n")


def test_a_crash_is_named_and_the_next_run_works(programs, cpu_card):
    cpu_card.append(("  ret void", "  store volatile i32 0, ptr inttoptr (i64 16 to ptr)\n  ret void"))
    trace = axpy(programs)
    assert (trace.verdict, trace.ran_on) == ("undecided", "cpu (emulating the GPU grid)")
    assert "`axpy_kernel` failed on the GPU: the process that holds the GPU was killed by SIGSEGV" in trace.message
    cpu_card.clear()
    assert (axpy(programs).verdict, qdlab.last().ran_on) == ("agrees", "cuda (stand-in)")


def test_a_program_with_a_fault_is_not_launched(programs, cpu_card):
    trace = qdlab.explore(programs / "axpy.mlir", args=[2.0, floats(3), floats(9)])
    assert (trace.verdict, trace.ran_on) == ("user-error", "cpu (emulating the GPU grid)")
    assert "`axpy` did not run on a GPU: its run on the CPU stops at a fault." in trace.notes


@pytest.mark.parametrize(
    ("gpu", "options", "words"),
    [
        (None, {"arch": "cuda"}, "no GPU was found"),
        (
            device.Gpu("old", 80, (11, 8)),
            {},
            "driver is too old for this PTX: version 8.0 needs a driver for CUDA 12.0",
        ),
        (device.Gpu("A100", 80, (13, 0)), {"sm": 90}, "the PTX is for sm_90, and the A100 is sm_80"),
        (device.Gpu("bare", 80, (12, 2)), {}, "pip install 'qdlab[cuda12]'"),
    ],
)
def test_with_no_usable_gpu_the_cpu_runs_it_and_says_so(programs, monkeypatch, gpu, options, words):
    monkeypatch.setattr(device, "here", lambda: gpu)
    monkeypatch.setattr(runner, "has_cupy", lambda: "qdlab[" not in words)
    trace = axpy(programs, no_check=True, **options)
    assert trace.ran_on == "cpu (emulating the GPU grid)"
    assert words in trace.notes[0]
    with pytest.raises(QdlabError, match="needs an NVIDIA GPU" if gpu is None else words[:12]):
        qdlab.kernel(trace)


def test_arch_cpu_leaves_the_gpu_alone(programs, cpu_card):
    trace = axpy(programs, arch="cpu", no_check=True)
    assert (trace.ran_on, trace.notes) == ("cpu (emulating the GPU grid)", [])


def test_a_saved_trace_gives_a_callable_for_any_size(programs, cpu_card, tmp_path):
    qdlab.explore(programs / "matmul.mlir", no_check=True, arch="cpu", save=tmp_path / "t.qdtrace")
    matmul = qdlab.kernel(qdlab.load(tmp_path / "t.qdtrace"), "matmul")
    for rows, inner, columns in [(17, 9, 33), (1, 1, 1), (0, 3, 2), (17, 9, 33)]:
        a, b = floats(rows, inner), floats(inner, columns)
        np.testing.assert_allclose(matmul(array(a), array(b)), a @ b, rtol=1e-4, atol=1e-6)


def test_a_callable_works_in_place_and_refuses_what_does_not_fit(programs, cpu_card):
    function = qdlab.kernel(axpy(programs, no_check=True, arch="cpu"), "axpy_kernel")
    x = array(floats(600))
    for a, view in [(2.0, x[:200]), (-3, x[200:400]), (0.5, x[::-3])]:
        y = array(before := floats(200))
        assert function(a, view, y) is None
        np.testing.assert_allclose(y, a * view + before, rtol=1e-5, atol=1e-6)
    for arguments, options, words in [
        ((1.0, x), {}, r"`axpy\(a, x, y\)` takes 3 arguments, not 2"),
        ((1.0, np.asarray(x), x), {}, "`x` must be a CuPy array"),
        ((1.0, x, x.astype(float)), {}, "`y` must have dtype float32, not float64"),
        ((1.0, x, x[::2]), {}, "`y` must be contiguous"),
        ((1.0, x.reshape(2, 300), x), {}, r"`x` must have shape \(\?\), not \(2, 300\)"),
        (("a", x[:200], y), {}, "`a` must be a number that fits float32"),
        ((1.0, x, x), {"grid": 4}, "works out its own grid"),
    ]:
        with pytest.raises(QdlabError, match=words):
            function(*arguments, **options)


def test_a_scalar_that_sizes_the_grid_and_a_copy(cpu_card):
    trace = qdlab.explore(
        """func.func @head(%x: memref<?xi16>, %n: i32, %by: i16) -> (memref<?xi16>, i32) {
          %c0 = arith.constant 0 : index
          %size = memref.dim %x, %c0 : memref<?xi16>
          %out = memref.alloc(%size) : memref<?xi16>
          memref.copy %x, %out : memref<?xi16> to memref<?xi16>
          %count = arith.index_cast %n : i32 to index
          %twice = arith.addi %by, %by : i16
          %view = memref.subview %out[1] [%count] [1] : memref<?xi16> to memref<?xi16, strided<[1], offset: 1>>
          linalg.fill ins(%twice : i16) outs(%view : memref<?xi16, strided<[1], offset: 1>>)
          %rest = arith.muli %n, %n : i32
          return %out, %rest : memref<?xi16>, i32
        }""",
        args=[np.arange(5, dtype=np.int16), 2, 4],
    )
    assert (trace.verdict, trace.stdout) == ("agrees", "[0 8 8 3 4] 4\n")
    head, x = qdlab.kernel(trace), np.arange(300, dtype=np.int16)
    for n, by, wrapped in [(2, 4, 8), (200, 4, 8), (200, 20000, -25536), (0, 1, 2)]:
        out, square = head(array(x), n, by)
        assert (out.tolist(), square) == ([0, *[wrapped] * n, *range(n + 1, 300)], n * n)


def test_host_code_beyond_a_plan_is_refused_by_name(programs, cpu_card):
    trace = qdlab.explore(programs / "halve.mlir", args=[floats(40), 3.0], no_check=True)
    with pytest.raises(QdlabError, match=r"its host code has a `cf\.br`"):
        qdlab.kernel(trace)
    with pytest.raises(QdlabError, match="no GPU function called 'other'; it has halve"):
        qdlab.kernel(trace, "other")
