"""Quadrants' real CUDA back end. These need the whole product, besides a GPU and CuPy."""

import textwrap

import numpy as np
import pytest

from qdlab.run.cuda import device

pytestmark = pytest.mark.gpu

HEAD = "import numpy as np\nimport quadrants as qd\nqd.init(qd.cuda, fast_math=False)\n"
SAXPY = """
@qd.kernel
def saxpy(a: qd.f32, x: qd.types.ndarray(qd.f32, 1), y: qd.types.ndarray(qd.f32, 1)):
    for i in x:
        y[i] += a * x[i]
"""


@pytest.fixture
def run():
    """Runs a cell's text in a notebook that has these variables."""
    if device.here() is None:
        pytest.skip("needs an NVIDIA GPU")
    for needed in ("quadrants", "msgspec", "rapidfuzz"):
        pytest.importorskip(needed)
    from qdlab import compilers
    from qdlab.checks import triage, verdict
    from qdlab.compilers.adapter import Program
    from qdlab.compilers.python.notebook import Notebook
    from qdlab.execute.protocol import Checks
    from qdlab.observer import Observer
    from qdlab.options import Options

    def run(body, variables=None, **options):
        program = Program("<cell>", HEAD + textwrap.dedent(body), notebook=Notebook(variables or {}))
        trace = compilers.explore(program, Options(**options), Observer(), Checks(verdict.judge_kernel, triage.triage))
        verdict.judge_program(trace, checked=True)
        return trace

    return run


def test_fields_arrays_and_prints_agree_and_are_timed(run):
    trace = run("""
        grid = qd.field(qd.i32, (8, 8))
        sparse = qd.field(qd.f32)
        qd.root.pointer(qd.i, 4).dense(qd.i, 4).place(sparse)
        @qd.kernel
        def fill(a: qd.types.ndarray()) -> qd.i32:
            total = 0
            for i, j in grid:
                grid[i, j] = i * j + a[j]
                qd.atomic_add(total, i)
            print("total", total)
            return total
        @qd.kernel
        def touch():
            sparse[9] = 2.0
        @qd.kernel
        def twin():
            sparse[9] = 2.0
        a = qd.ndarray(qd.i32, 8)
        a.fill(3)
        print(fill(a))
        touch()
        twin()
    """)
    assert (trace.verdict, trace.ran_on) == ("agrees", device.here().label), trace.message
    assert trace.stdout == "total 224\n224\n"
    for kernel in trace.kernels:
        assert "the real run give" in kernel.message
        assert any(step.language == "ptx" for step in kernel.steps)
    assert 0 < trace.kernel("fill").function("all tasks").seconds < 1


@pytest.mark.parametrize("arch", ["cuda", "cpu"])
def test_cupy_arrays_go_in_and_come_back(run, arch):
    cupy = pytest.importorskip("cupy")
    x, y = cupy.arange(1000, dtype="float32"), cupy.ones(1000, "float32")
    trace = run(SAXPY + "saxpy(2.0, x, y)", {"x": x, "y": y}, arch=arch)
    assert trace.verdict == "agrees", trace.message
    assert trace.ran_on.startswith(arch)
    np.testing.assert_array_equal(y.get(), 2 * np.arange(1000) + 1)


def test_an_illegal_address_spares_the_notebook(run):
    cupy = pytest.importorskip("cupy")
    mine = cupy.arange(4)
    trace = run("""
        @qd.kernel
        def far(a: qd.types.ndarray(qd.f64, 1), at: qd.i32):
            a[at] = 1.0
        far(qd.ndarray(qd.f64, 4), 2_000_000_000)
    """)
    assert trace.verdict == "user-error"
    assert "illegal address" in trace.failure.message
    assert int(mine.sum()) == 6
    assert run(SAXPY + "saxpy(2.0, np.ones(4, 'f'), np.ones(4, 'f'))").verdict == "agrees"


def test_running_out_of_memory_is_named(run):
    trace = run("x = qd.ndarray(qd.f64, (1 << 20, 1 << 20))")
    assert "memory" in trace.failure.message.lower()
    assert trace.failure.where.line == 4


def test_cuda_tensors_go_in_and_come_back(run):
    torch = pytest.importorskip("torch")
    x, y = torch.arange(1000.0, device="cuda"), torch.ones(1000, device="cuda")
    assert run(SAXPY + "saxpy(2.0, x, y)", {"x": x, "y": y}).verdict == "agrees"
    assert torch.equal(y, 2 * x + 1)
