"""Device steps, the real run and `qdlab.kernel` for LLVM modules, up to the layer that calls CuPy."""

from pathlib import Path

import numpy as np
import pytest
from cpu_card import array

import qdlab
from qdlab import QdlabError

SCALED = (Path(__file__).with_name("programs") / "scaled.ll").read_text()
REVERSE = """
@tile = internal addrspace(3) global [8 x i32] undef
declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
declare i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
declare void @llvm.nvvm.barrier0()
define ptx_kernel void @reverse.rows(ptr %x, i8 %plus) {
  %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %b = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %own = getelementptr [8 x i32], ptr %x, i32 %b, i32 %t
  %value = load i32, ptr %own
  %slot = getelementptr i32, ptr addrspace(3) @tile, i32 %t
  store i32 %value, ptr addrspace(3) %slot
  call void @llvm.nvvm.barrier0()
  %mirror = sub i32 7, %t
  %other = getelementptr i32, ptr addrspace(3) @tile, i32 %mirror
  %moved = load i32, ptr addrspace(3) %other
  %wide = sext i8 %plus to i32
  %sum = add i32 %moved, %wide
  store i32 %sum, ptr %own
  ret void
}
"""
PROGRAM = """
import gpu
rows = [[1, 2, 3], [4, 5, 6]]
calls = 0
@gpu.kernel
def swap(a, b):
    global calls
    a[0], a[1] = a[1], b
    calls += 1
    print("kernel", len(b))
@gpu.kernel
def scale(factor):
    rows[gpu.block.x][gpu.thread.x] *= factor
for i in range(2):
    swap(rows, [i] * 3, grid=1, block=1)
    scale(rows[0][2] + 2, grid=2, block=3)
print(rows, calls)
"""


def rows(count=2):
    return np.arange(8 * count, dtype=np.int32).reshape(count, 8)


def test_a_fault_in_the_device_module_is_blamed(tamper):
    def faulty(request, answer):
        return (
            answer.replace("sub i32 7,", "xor i32 3,") if (request[0], request[-1]) == ("parse", "device") else answer
        )

    tamper(faulty)
    trace = qdlab.explore(REVERSE, args=[rows(), -1], grid=2, block=8, passes="", arch="cpu")
    assert (trace.verdict, trace.guilty.name, trace.ran_on) == (
        "miscompiled",
        "offload",
        "cpu (emulating the GPU grid)",
    )


def test_a_warp_shuffles():
    text = """declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
    declare i32 @llvm.nvvm.shfl.sync.down.i32(i32, i32, i32, i32)
    define ptx_kernel void @k(ptr %out) {
      %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
      %other = call i32 @llvm.nvvm.shfl.sync.down.i32(i32 -1, i32 %t, i32 3, i32 6175)
      %own = getelementptr i32, ptr %out, i32 %t
      store i32 %other, ptr %own
      ret void
    }"""
    out = np.zeros(64, np.int32)
    assert qdlab.explore(text, args=[out], block=64, passes="", arch="cpu").verdict == "agrees"
    assert out.tolist() == [t + 3 if t % 8 < 5 else t for t in range(64)]  # 6175 is for segments of 8 lanes


@pytest.mark.parametrize(("fault", "verdict"), [(None, "agrees"), (("sext i8", "zext i8"), "backend")])
def test_the_real_run_gives_the_results(cpu_card, fault, verdict):
    cpu_card += [fault] if fault else []
    x = rows()
    trace = qdlab.explore(REVERSE, args=[x, -1], grid=2, block=8, passes="")
    assert (trace.verdict, trace.ran_on) == (verdict, "cuda (stand-in)")
    np.testing.assert_array_equal(x, rows()[:, ::-1] + (255 if fault else -1))
    assert [(each.name, each.threads) for each in trace.kernel().functions] == [("reverse_rows", 8)]


def test_pointers_globals_and_printing_cross_to_the_device_and_back(cpu_card):
    emulated, real = (qdlab.explore(PROGRAM, arch=arch, passes="sroa") for arch in ("cpu", "cuda"))
    assert (real.verdict, real.ran_on) == ("agrees", "cuda (stand-in)")
    assert real.stdout == emulated.stdout == "kernel 3\nkernel 3\n[[0, 0, 0], [2, 2, 2]] 2\n"


def test_a_global_that_is_left_behind_is_so_on_the_device_too(cpu_card):
    out = np.ones(4, np.float32)
    trace = qdlab.explore(SCALED, args=[out], block=4, fold_globals="none", passes="")
    assert (trace.verdict, trace.guilty.name, trace.ran_on) == ("miscompiled", "offload", "cuda (stand-in)")
    assert not out.any()


def test_structs_are_packed_as_the_ptx_declares(cpu_card):
    text = """define ptx_kernel void @k({ i8, double, ptr } %s, <2 x i16> %v, ptr byval([2 x i32]) %pair, i1 %on) {
      %small = extractvalue { i8, double, ptr } %s, 0
      %real = extractvalue { i8, double, ptr } %s, 1
      %out = extractvalue { i8, double, ptr } %s, 2
      %lane = extractelement <2 x i16> %v, i32 1
      %second = getelementptr i32, ptr %pair, i32 1
      %kept = load i32, ptr %second
      %a = sitofp i8 %small to double
      %b = sitofp i16 %lane to double
      %c = sitofp i32 %kept to double
      %ab = fmul double %a, %b
      %abc = fmul double %ab, %c
      %sum = fadd double %abc, %real
      %chosen = select i1 %on, double %sum, double 0.0
      store double %chosen, ptr %out
      ret void
    }"""
    out = np.zeros(1)
    trace = qdlab.explore(text, args=[-2, 0.5, out, 9, 3, np.array([9, 5], np.int32), 1], passes="")
    assert (trace.verdict, trace.ran_on, out[0]) == ("agrees", "cuda (stand-in)", -29.5)
    with pytest.raises(QdlabError, match="takes a struct"):
        qdlab.kernel(trace)


def test_a_callable_has_the_programs_grid_unless_it_is_given_another(cpu_card):
    reverse = qdlab.kernel(qdlab.explore(REVERSE, grid=2, block=8, passes="", no_check=True), "reverse.rows")
    for options, done in [({}, 2), ({"grid": (3, 1)}, 3)]:
        reverse(x := array(rows(3)), -5, **options)
        np.testing.assert_array_equal(x, [*(rows(3)[:done, ::-1] - 5), *rows(3)[done:]])
    with pytest.raises(QdlabError, match="`plus` must be a number that fits int8"):
        reverse(x, 300)
    with pytest.raises(QdlabError, match="grid must be a positive integer"):
        reverse(x, 1, grid=0)
    with pytest.raises(QdlabError, match="needs grid= and block="):
        qdlab.kernel(qdlab.explore(REVERSE, passes="", no_check=True, arch="cpu"))(x, 1)


def test_a_quadrants_trace_has_no_callable():
    with pytest.raises(QdlabError, match="only inside Quadrants' runtime"):
        qdlab.kernel(qdlab.load(Path(__file__).parents[2] / "samples" / "v1.qdtrace"))


@pytest.mark.parametrize(("name", "words"), [("swap", "calls.*, which the module's host"), ("scale", "rows")])
def test_a_kernel_that_needs_its_host_is_no_callable(cpu_card, name, words):
    with pytest.raises(QdlabError, match=words):
        qdlab.kernel(qdlab.explore(PROGRAM, passes="", no_check=True, arch="cpu"), name)
