"""The LLVM adapter and `qdlab.kernel` on a GPU. These need the whole product, but not MLIR."""

import numpy as np
import pytest
from gpu import recordings

import qdlab
from qdlab.run.cuda import device

pytestmark = pytest.mark.gpu

STORE = """
declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
define ptx_kernel void @store(ptr %out, i64 %first, float %value) {
  %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %start = getelementptr float, ptr %out, i64 %first
  %own = getelementptr float, ptr %start, i32 %t
  store float %value, ptr %own
  ret void
}
"""
LISTS = """
import gpu
rows = [[1, 2, 3], [4, 5, 6]]
calls = 0
@gpu.kernel
def swap(a, b):
    global calls
    a[0], a[1] = a[1], b
    calls += 1
    print("kernel", len(b))
for i in range(2):
    swap(rows, [i] * 3, grid=1, block=1)
print(rows, calls)
"""


@pytest.fixture(autouse=True)
def cupy():
    if device.here() is None:
        pytest.skip("needs an NVIDIA GPU")
    pytest.importorskip("qdlab.api")
    return pytest.importorskip("cupy")


def test_cupy_arguments_are_updated_and_the_kernel_is_timed(cupy):
    out = cupy.zeros(16, "float32")
    trace = qdlab.explore(STORE, args=[out[::2], 2, 1.5], block=4)
    assert (trace.verdict, trace.ran_on) == ("agrees", device.here().label), trace.message
    assert cupy.flatnonzero(out).tolist() == [4, 6, 8, 10]
    (function,) = trace.kernel().functions
    assert 0 < function.seconds < 0.01 and function.registers > 0 and 0 < function.occupancy <= 1
    qdlab.kernel(trace, "store")(out, 0, 7.0, block=16)
    assert out.tolist() == [7.0] * 16


def test_the_same_cupy_array_twice_and_two_that_overlap(cupy):
    text = "define ptx_kernel void @k(ptr %a, ptr %b) {\nstore i32 5, ptr %a\n%v = load i32, ptr %b\n"
    text += "%w = add i32 %v, 1\nstore i32 %w, ptr %b\nret void\n}"
    x = cupy.zeros(4, "int32")
    assert qdlab.explore(text, args=[x, x]).verdict == "agrees" and x.tolist() == [6, 0, 0, 0]
    with pytest.raises(qdlab.QdlabError, match="overlap"):
        qdlab.explore(text, args=[x[:3], x[1:]])


def test_lists_globals_and_printing():
    trace = qdlab.explore(LISTS)
    assert (trace.verdict, trace.ran_on) == ("agrees", device.here().label), trace.message
    assert trace.stdout == "kernel 3\nkernel 3\n[[0, 0, 0], [1, 1, 1]] 2\n"


def test_an_illegal_address_spares_the_notebook(cupy):
    mine = cupy.arange(4)
    trace = qdlab.explore(STORE, args=[np.zeros(4, np.float32), 1 << 36, 1.0], block=4, no_check=True)
    assert "illegal address" in trace.failure.message and not trace.ran_on.startswith("cuda")
    assert int(mine.sum()) == 6
    assert qdlab.explore(STORE, args=[np.zeros(4, np.float32), 0, 1.0], block=4).ran_on == device.here().label


def test_a_saved_mlir_trace_is_callable(cupy):
    saxpy = qdlab.kernel(qdlab.load(recordings.FOLDER / "saxpy.qdtrace"), "saxpy")
    x, y = cupy.arange(1000, dtype="float32"), cupy.ones(1000, "float32")
    saxpy(2.0, x, y)
    np.testing.assert_array_equal(y.get(), 2 * np.arange(1000) + 1)
